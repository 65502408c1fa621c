/* The calls that run a config's model at one go. They keep no state, so threads may share the config. */
#include <stdlib.h>

#include "internal.h"

static bool run(const PD_AnalysisConfig *config, const PD_Tensor *inputs, int count, bool by_name, Receive receive,
                void *receiver)
{
    const Bridge *bridge = python_bridge();
    Model *model = bridge ? config_model(config, bridge) : NULL;
    return model && bridge->run(model, inputs, count, by_name, receive, receiver, error_slot());
}

bool PD_PredictorRun(const PD_AnalysisConfig *config, const PD_Tensor *inputs, int in_size, PD_Tensor **output_data,
                     int *out_size, int batch_size)
{
    if (!GIVEN(config) || (in_size && !GIVEN(inputs)) || !GIVEN(output_data) || !GIVEN(out_size))
        return false;
    int available = inputs ? inputs->count - inputs->index : 0;
    if (in_size < 0 || in_size > available)
        return fail("PD_PredictorRun: in_size is %d, but inputs is an array of %d (see PD_NewPaddleTensors)", in_size,
                    available);
    if (!run(config, inputs, in_size, PD_SpecifyInputName(config), receive_tensors, output_data))
        return false;
    *out_size = (*output_data)->count;
    return true;
}

void PD_DeleteZeroCopyData(PD_ZeroCopyData *output, int size)
{
    for (int i = 0; output && i < size; i++) {
        free(output[i].name);
        free(output[i].data);
        free(output[i].shape);
    }
    free(output);
}

typedef struct {
    PD_ZeroCopyData *array;
    int *count; /* in a spare element at the array's end, so that it is freed with it */
} Outputs;

static bool receive_data(void *receiver, const PD_Tensor *tensors, int count)
{
    PD_ZeroCopyData *array = allocate(count + 1, sizeof *array);
    bool whole = array;
    for (int i = 0; whole && i < count; i++) {
        array[i].dtype = tensors[i].dtype;
        array[i].shape_size = tensors[i].rank;
        array[i].shape = duplicate(tensors[i].shape, tensors[i].rank * sizeof(int));
        array[i].data = duplicate(tensors[i].data.data, tensors[i].data.length);
        whole = array[i].shape && array[i].data && set_text(&array[i].name, tensors[i].name);
    }
    if (!whole) {
        PD_DeleteZeroCopyData(array, count);
        return false;
    }
    array[count].shape_size = count;
    *(Outputs *)receiver = (Outputs){array, &array[count].shape_size};
    return true;
}

bool(PD_PredictorZeroCopyRun)(const PD_AnalysisConfig *config, const PD_ZeroCopyData *inputs, int in_size,
                              PD_ZeroCopyData **output, int **out_size)
{
    if (!GIVEN(config) || (in_size && !GIVEN(inputs)) || !GIVEN(output) || !GIVEN(out_size))
        return false;
    if (in_size < 0)
        return fail("PD_PredictorZeroCopyRun: in_size is %d", in_size);
    PD_Tensor *views = allocate(in_size, sizeof *views);
    bool good = views;
    for (int i = 0; good && i < in_size; i++) {
        views[i].name = inputs[i].name;
        views[i].dtype = inputs[i].dtype;
        views[i].data = (PD_PaddleBuf){inputs[i].data, inputs[i].data ? SIZE_MAX : 0}; /* it comes with no length */
        good = tensor_set_shape(&views[i], inputs[i].shape, inputs[i].shape_size);
    }
    Outputs outputs;
    good = good && run(config, views, in_size, true, receive_data, &outputs);
    free(views);
    if (good) {
        *output = outputs.array;
        *out_size = outputs.count;
    }
    return good;
}

bool PD_PredictorZeroCopyRun2(const PD_AnalysisConfig *config, const PD_ZeroCopyData *inputs, int in_size,
                              PD_ZeroCopyData **output, int *out_size)
{
    int *count;
    if (!GIVEN(out_size) || !PD_PredictorZeroCopyRun(config, inputs, in_size, output, &count))
        return false;
    *out_size = *count;
    return true;
}
