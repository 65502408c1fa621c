/* Paddle's own test of its C API, step for step, but with a picture for its input and with its results checked.
 * Arguments: the model's folder, a case, and optionally `leak`, to leave the outputs as Paddle's test does. */
#include "recorded.h"

static char prog_file[4096], params_file[4096];
static Case recorded;
static bool leak;

static void run(PD_AnalysisConfig *config, bool ask_for_shape)
{
    const Recorded *expected = &recorded.outputs[0];
    PD_Tensor *input = PD_NewPaddleTensor();
    PD_PaddleBuf *buf = PD_NewPaddleBuf();
    CHECK(PD_PaddleBufEmpty(buf));
    int batch = 1, channel = 3, height = 300, width = 300;
    int shape[4] = {batch, channel, height, width};
    size_t length = sizeof(float) * (size_t)(batch * channel * height * width);
    float *data = (float *)malloc(length);
    CHECK(recorded.inputs[0].length == length);
    memcpy(data, recorded.inputs[0].data, length);
    PD_PaddleBufReset(buf, data, length);

    char name[6] = {'i', 'm', 'a', 'g', 'e', '\0'};
    PD_SetPaddleTensorName(input, name);
    PD_SetPaddleTensorDType(input, PD_FLOAT32);
    PD_SetPaddleTensorShape(input, shape, 4);
    PD_SetPaddleTensorData(input, buf);

    PD_Tensor *unused = PD_NewPaddleTensor(), *out_data = unused;
    int out_size;
    CHECK(PD_PredictorRun(config, input, 1, &out_data, &out_size, 1));
    CHECK(out_size == 1);
    CHECK(SAME_TEXT(PD_GetPaddleTensorName(out_data), expected->name));
    CHECK(PD_GetPaddleTensorDType(out_data) == PD_FLOAT32);
    PD_PaddleBuf *result = PD_GetPaddleTensorData(out_data);
    CHECK(PD_PaddleBufLength(result) == expected->length);
    check_values(expected, PD_PaddleBufData(result));
    printf("%s: %zu floats, the first %g\n", PD_GetPaddleTensorName(out_data),
           PD_PaddleBufLength(result) / sizeof(float), (double)*(float *)PD_PaddleBufData(result));
    PD_DeletePaddleTensor(input);
    if (ask_for_shape) {
        int *size;
        int *out_shape = PD_GetPaddleTensorShape(out_data, &size);
        CHECK(*size == 2 && out_shape[0] == expected->shape[0] && out_shape[1] == 6);
    }
    PD_DeletePaddleBuf(buf);

    check_tensor(expected, out_data);
    if (!leak)
        PD_DeletePaddleTensor(out_data);
    PD_DeletePaddleTensor(unused);
    PD_DeletePaddleBuf(result);
    PD_DeleteAnalysisConfig(config);
    free(data);
}

static void from_files(void)
{
    PD_AnalysisConfig *config = PD_NewAnalysisConfig();
    PD_SetModel(config, prog_file, params_file);
    PD_SetProgFile(config, prog_file);
    PD_SetParamsFile(config, params_file);
    CHECK(SAME_TEXT(PD_ProgFile(config), prog_file) && SAME_TEXT(PD_ParamsFile(config), params_file));
#ifdef __cplusplus /* with the default arguments of Paddle's header */
    PD_SwitchIrOptim(config);
    PD_SwitchSpecifyInputNames(config);
    PD_EnableTensorRtEngine(config, 1 << 20, 1, 3, Precision::kFloat32);
    CHECK(PD_IrOptim(config) && PD_SpecifyInputName(config));
#endif
    run(config, true);
}

static void dtype_is_kept(PD_DataType dtype)
{
    PD_Tensor *input = PD_NewPaddleTensor();
    PD_SetPaddleTensorDType(input, dtype);
    CHECK(PD_GetPaddleTensorDType(input) == dtype);
    PD_DeletePaddleTensor(input);
}

static void from_memory(void)
{
    PD_AnalysisConfig *config = PD_NewAnalysisConfig();
    size_t prog_size, params_size;
    char *prog = read_file(prog_file, &prog_size), *params = read_file(params_file, &params_size);
    PD_SetModelBuffer(config, prog, prog_size, params, params_size);
    free(prog);
    free(params);
    CHECK(SAME_TEXT(PD_ProgFile(config), "") && SAME_TEXT(PD_ParamsFile(config), ""));
    CHECK(PD_ModelFromMemory(config));
    run(config, false);
}

int main(int argc, char **argv)
{
    snprintf(prog_file, sizeof prog_file, "%s/__model__", argv[1]);
    snprintf(params_file, sizeof params_file, "%s/__params__", argv[1]);
    recorded = read_case(argv[2]);
    leak = argc > 3;
    from_files();
    dtype_is_kept(PD_INT32);
    dtype_is_kept(PD_INT64);
    dtype_is_kept(PD_UINT8);
    from_memory();
    free(recorded.bytes);
    return 0;
}
