/* Each mistake gets a message, and leaves everything usable. Arguments: fluid_ops/gather, and a case. */
#include "recorded.h"

static PD_AnalysisConfig *config;
static Case recorded;

static bool run_fails(const PD_AnalysisConfig *with, const PD_Tensor *inputs, int count)
{
    PD_Tensor *outputs = NULL;
    int out_size = -7;
    return !PD_PredictorRun(with, inputs, count, &outputs, &out_size, 1) && !outputs && out_size == -7;
}

static void buffers(void)
{
    char lent[8] = "1234567";
    PD_PaddleBuf *buf = PD_NewPaddleBuf();
    PD_Tensor *tensor = PD_NewPaddleTensor();
    CHECK(PD_PaddleBufResize(buf, 16) && PD_PaddleBufResize(buf, 4) && PD_PaddleBufLength(buf) == 16);
    REFUSED(!PD_PaddleBufResize(buf, SIZE_MAX), "out of memory");
    strcpy(PD_PaddleBufData(buf), "owned");
    PD_SetPaddleTensorData(tensor, buf);
    PD_PaddleBufReset(buf, (char *)PD_PaddleBufData(buf) + 1, 5);
    CHECK(SAME_TEXT(PD_PaddleBufData(buf), "wned"));
    PD_PaddleBufReset(buf, lent, sizeof lent);
    CHECK(SAME_TEXT(PD_PeekPaddleTensorData(tensor, NULL), "owned"));
    PD_SetPaddleTensorData(tensor, buf);
    CHECK(PD_PeekPaddleTensorData(tensor, NULL) == lent);
    REFUSED(!PD_PaddleBufResize(buf, 9), "borrowed");
    REFUSED((PD_PaddleBufReset(buf, NULL, 8), PD_PaddleBufEmpty(buf)), "data is null");
    PD_SetPaddleTensorName(tensor, "name");
    PD_SetPaddleTensorName(tensor, PD_GetPaddleTensorName(tensor) + 1);
    CHECK(SAME_TEXT(PD_GetPaddleTensorName(tensor), "ame"));
    PD_DeletePaddleTensor(tensor);
    PD_DeletePaddleBuf(buf);
}

static void models(void)
{
    PD_AnalysisConfig *other = PD_NewAnalysisConfig();
    REFUSED(run_fails(other, NULL, 0), "names no model");
    PD_SetModel(other, "no/such\xff/model", NULL);
    REFUSED(run_fails(other, NULL, 0), "/model: is missing");
    PD_SetModelBuffer(other, "<html>", 6, NULL, 0);
    REFUSED(!PD_NewPredictor(other), "web page");
    PD_SetModel(other, PD_ModelDir(config), NULL);
    check_run(other, &recorded);
    PD_SetInValid(other);
    REFUSED(!PD_NewPredictor(other), "invalid");
    PD_DeleteAnalysisConfig(other);
}

static void tensors(void)
{
    PD_Tensor *inputs = new_inputs(&recorded);
    size_t offsets[] = {0, 5}, count;
    REFUSED(run_fails(config, inputs, 3), "expected 4 input(s)");
    REFUSED(run_fails(config, inputs, 5), "array of 4");
    REFUSED(run_fails(config, inputs, -1), "in_size is -1");
    REFUSED(run_fails(config, PD_PaddleTensorAt(inputs, 1), 4), "array of 3");
    REFUSED(!PD_PaddleTensorAt(inputs, 4), "index is 4");
    REFUSED(!PD_NewPaddleTensors(-1), "count is -1");
    REFUSED((PD_DeletePaddleTensor(PD_PaddleTensorAt(inputs, 1)), true), "deleted whole");
    REFUSED(!PD_SetPaddleTensorLoD(inputs, 1, offsets, 2), "level is 1");
    REFUSED(!PD_GetPaddleTensorLoD(inputs, 0, &count), "level is 0");

#define SPOILS(call, words)                           \
    do {                                              \
        call;                                         \
        REFUSED(run_fails(config, inputs, 4), words); \
        set_tensor(inputs, &recorded.inputs[0]);      \
    } while (0)
    SPOILS(PD_SetPaddleTensorShape(inputs, (int[]){5, 3, 3}, 3), "'x': float32 [5, 3, 3] takes 180 bytes");
    SPOILS(PD_SetPaddleTensorShape(inputs, (int[]){1 << 30, 1 << 30, 1 << 30}, 3), "has 120");
    SPOILS(PD_SetPaddleTensorShape(inputs, (int[]){-5, -3, 2}, 3), "negative");
    SPOILS(PD_SetPaddleTensorShape(inputs, (int[]){30}, 1), "expected rank 3");
    SPOILS(PD_SetPaddleTensorShape(inputs, NULL, 3), "shape was refused");
    SPOILS(PD_SetPaddleTensorShape(inputs, (int[]){1}, 1000), "shape was refused");
    SPOILS(PD_SetPaddleTensorDType(inputs, (PD_DataType)99), "dtype is unknown");
    SPOILS(PD_SetPaddleTensorDType(inputs, PD_UINT8), "expected float32, got uint8");
    SPOILS(PD_SetPaddleTensorData(inputs, NULL), "has 0");
    PD_SwitchSpecifyInputNames(config, true);
    SPOILS(PD_SetPaddleTensorName(inputs, "y"), "unknown input 'y', missing input 'x'");

    Recorded beyond = recorded.inputs[1];
    beyond.data = (int[]){1000};
    beyond.shape = (int[]){1};
    set_tensor(PD_PaddleTensorAt(inputs, 1), &beyond);
    REFUSED(run_fails(config, inputs, 4), "gather");
    PD_DeletePaddleTensor(inputs);

    PD_ZeroCopyData data[5], *outputs;
    int out_size;
    for (int i = 0; i < 5; i++) {
        Recorded *input = &recorded.inputs[i % 4];
        data[i] = (PD_ZeroCopyData){input->name, input->data, input->dtype, input->shape, input->rank};
    }
    REFUSED(!PD_PredictorZeroCopyRun(config, data, 5, &outputs, &out_size), "twice");
    data[0].data = NULL;
    REFUSED(!PD_PredictorZeroCopyRun(config, data, 4, &outputs, &out_size), "has 0");
    data[0].name = NULL;
    REFUSED(!PD_PredictorZeroCopyRun(config, data, 4, &outputs, &out_size), "missing input 'x'");
}

static void predictors(void)
{
    PD_Predictor *predictor = PD_NewPredictor(config);
    PD_ZeroCopyTensor input = as_zero_copy(&recorded.inputs[0]), output = {.name = recorded.outputs[0].name};
    REFUSED(!PD_GetInputName(predictor, 4), "no input 4");
    REFUSED(!PD_GetOutputName(predictor, -1), "no output -1");
    REFUSED(!PD_GetZeroCopyOutput(predictor, &output), "has no value");
    REFUSED(!PD_ZeroCopyRun(predictor), "'x' has not been set");
    feed_predictor(predictor, &recorded);
    check_predictor(predictor, &recorded);
    REFUSED(!PD_GetZeroCopyOutput(predictor, &(PD_ZeroCopyTensor){.name = "x"}), "unknown output 'x'");

    /* A refused feed must not bring back the last run's answer. */
    input.shape.length = 3;
    REFUSED(!PD_SetZeroCopyInput(predictor, &input), "shape.length is 3");
    REFUSED(!PD_ZeroCopyRun(predictor), "'x' has not been set");
    REFUSED(!PD_GetZeroCopyOutput(predictor, &output), "has no value");
    input.name = "y";
    REFUSED(!PD_SetZeroCopyInput(predictor, &input), "unknown input 'y'; the model has 'x', 'flat'");
    input.name = NULL;
    REFUSED(!PD_SetZeroCopyInput(predictor, &input), "name is null");
    feed_predictor(predictor, &recorded);
    check_predictor(predictor, &recorded);
    PD_DeletePredictor(predictor);
}

int main(int argc, char **argv)
{
    CHECK(argc == 3 && SAME_TEXT(PD_GetLastError(), ""));
    config = config_for(argv[1]);
    recorded = read_case(argv[2]);
    buffers();
    models();
    tensors();
    predictors();
    check_run(config, &recorded);
    PD_DeleteAnalysisConfig(config);
    free(recorded.bytes);
    return 0;
}
