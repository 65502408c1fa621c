/* Runs recorded cases through each form of the API that can express them. Arguments: a model, a case, and so on. */
#include <paddle_c_api.h>

#include "recorded.h"

static void by_name(PD_AnalysisConfig *config, const Case *recorded)
{
    PD_Tensor *reversed = PD_NewPaddleTensors(recorded->input_count);
    for (int i = 0; i < recorded->input_count; i++)
        set_tensor(PD_PaddleTensorAt(reversed, recorded->input_count - 1 - i), &recorded->inputs[i]);
    PD_SwitchSpecifyInputNames(config, true);
    check_run_of(config, reversed, recorded);
    PD_DeletePaddleTensor(reversed);
}

static void check_data(PD_ZeroCopyData *outputs, int count, const Case *recorded)
{
    CHECK(count == recorded->output_count);
    for (int i = 0; i < count; i++)
        check_output(&recorded->outputs[i], outputs[i].name, outputs[i].dtype, outputs[i].shape, outputs[i].shape_size,
                     outputs[i].data);
    PD_DeleteZeroCopyData(outputs, count);
}

static void as_data(const PD_AnalysisConfig *config, const Case *recorded)
{
    PD_ZeroCopyData inputs[16], *earlier, *later;
    int count = recorded->input_count, *earlier_count, later_count;
    for (int i = 0; i < count; i++) {
        const Recorded *input = &recorded->inputs[count - 1 - i];
        inputs[i] = (PD_ZeroCopyData){input->name, input->data, input->dtype, input->shape, input->rank};
    }
    CHECK(PD_PredictorZeroCopyRun(config, inputs, count, &earlier, &earlier_count));
    CHECK(PD_PredictorZeroCopyRun(config, inputs, count, &later, &later_count));
    check_data(later, later_count, recorded);
    check_data(earlier, *earlier_count, recorded);
}

int main(int argc, char **argv)
{
    for (int at = 1; at < argc; at += 2) {
        PD_AnalysisConfig *config = config_for(argv[at]);
        Case recorded = read_case(argv[at + 1]);
        int levels = 0;
        for (int i = 0; i < recorded.input_count; i++)
            levels = recorded.inputs[i].levels > levels ? recorded.inputs[i].levels : levels;
        check_run(config, &recorded);
        by_name(config, &recorded);
        if (levels == 0)
            as_data(config, &recorded);

        PD_Predictor *predictor = PD_NewPredictor(config);
        PD_DeleteAnalysisConfig(config);
        CHECK(PD_GetInputNum(predictor) == recorded.input_count);
        for (int i = 0; i < recorded.input_count; i++)
            CHECK(SAME_TEXT(PD_GetInputName(predictor, i), recorded.inputs[i].name));
        if (levels <= 1) {
            feed_predictor(predictor, &recorded);
            check_predictor(predictor, &recorded);
            check_predictor(predictor, &recorded);
        }
        PD_DeletePredictor(predictor);
        free(recorded.bytes);
        printf("%s\n", argv[at]);
    }
    return 0;
}
