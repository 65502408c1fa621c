/* Predictors: feed, run and fetch as three calls, with the inputs and outputs kept between them for each thread. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "internal.h"

struct PD_Predictor {
    Model *handles;
    PD_Tensor *inputs, *outputs; /* their names */
};

PD_Predictor *PD_NewPredictor(const PD_AnalysisConfig *config)
{
    const Bridge *bridge = GIVEN(config) ? python_bridge() : NULL;
    Model *model = bridge ? config_model(config, bridge) : NULL;
    PD_Predictor *predictor = model ? allocate(1, sizeof *predictor) : NULL;
    if (!predictor)
        return NULL;
    predictor->handles = bridge->open(model, error_slot());
    if (!predictor->handles || !bridge->ports(model, false, receive_tensors, &predictor->inputs, error_slot())
        || !bridge->ports(model, true, receive_tensors, &predictor->outputs, error_slot())) {
        PD_DeletePredictor(predictor);
        return NULL;
    }
    return predictor;
}

void PD_DeletePredictor(PD_Predictor *predictor)
{
    if (!predictor)
        return;
    python_release(predictor->handles);
    PD_DeletePaddleTensor(predictor->inputs);
    PD_DeletePaddleTensor(predictor->outputs);
    free(predictor);
}

int PD_GetInputNum(const PD_Predictor *predictor) { return GIVEN(predictor) ? predictor->inputs->count : -1; }
int PD_GetOutputNum(const PD_Predictor *predictor) { return GIVEN(predictor) ? predictor->outputs->count : -1; }

static const char *name_at(const PD_Tensor *ports, const char *kind, int index)
{
    if (index >= 0 && index < ports->count)
        return ports[index].name;
    fail("there is no %s %d: the model has %d", kind, index, ports->count);
    return NULL;
}

const char *PD_GetInputName(const PD_Predictor *predictor, int index)
{
    return GIVEN(predictor) ? name_at(predictor->inputs, "input", index) : NULL;
}

const char *PD_GetOutputName(const PD_Predictor *predictor, int index)
{
    return GIVEN(predictor) ? name_at(predictor->outputs, "output", index) : NULL;
}

static PD_Tensor *named(PD_Tensor *ports, const char *kind, const char *name)
{
    for (int i = 0; i < ports->count; i++)
        if (!strcmp(ports[i].name, name))
            return &ports[i];
    char known[ERROR_SIZE] = "";
    for (int i = 0, used = 0; i < ports->count && used < ERROR_SIZE; i++)
        used += snprintf(known + used, ERROR_SIZE - used, "%s'%s'", i ? ", " : "", ports[i].name);
    fail("unknown %s '%s'; the model has %s", kind, name, ports->count ? known : "none");
    return NULL;
}

PD_ZeroCopyTensor *PD_NewZeroCopyTensor(void) { return allocate(1, sizeof(PD_ZeroCopyTensor)); }

void PD_InitZeroCopyTensor(PD_ZeroCopyTensor *tensor)
{
    if (GIVEN(tensor))
        *tensor = (PD_ZeroCopyTensor){0};
}

void PD_DestroyZeroCopyTensor(PD_ZeroCopyTensor *tensor)
{
    if (!tensor)
        return;
    free(tensor->data.data);
    free(tensor->shape.data);
    free(tensor->lod.data);
    tensor->data = tensor->shape = tensor->lod = (PD_Buffer){0};
}

void PD_DeleteZeroCopyTensor(PD_ZeroCopyTensor *tensor)
{
    PD_DestroyZeroCopyTensor(tensor);
    free(tensor);
}

static bool holds_whole(const PD_ZeroCopyTensor *tensor, const PD_Buffer *buffer, const char *field, size_t element)
{
    if (buffer->length && !buffer->data)
        return fail("input '%s': %s.data is null, but its length is %zu", tensor->name, field, buffer->length);
    return buffer->length % element == 0
           || fail("input '%s': %s.length is %zu; expected bytes, a multiple of %zu", tensor->name, field,
                   buffer->length, element);
}

bool PD_SetZeroCopyInput(PD_Predictor *predictor, const PD_ZeroCopyTensor *tensor)
{
    if (!GIVEN(predictor) || !GIVEN(tensor) || !GIVEN(tensor->name))
        return false;
    const PD_Tensor *input = named(predictor->inputs, "input", tensor->name);
    const Bridge *bridge = input ? python_bridge() : NULL;
    if (!bridge)
        return false;
    PD_Tensor view = {
        .dtype = tensor->dtype,
        .data = {tensor->data.data, tensor->data.length},
        .levels = tensor->lod.length > 0,
        .lod = {{tensor->lod.data, tensor->lod.length}},
    };
    bool whole = holds_whole(tensor, &tensor->data, "data", 1)
                 && holds_whole(tensor, &tensor->shape, "shape", sizeof(int))
                 && holds_whole(tensor, &tensor->lod, "lod", sizeof(size_t))
                 && tensor_set_shape(&view, tensor->shape.data, tensor->shape.length / sizeof(int));
    /* A refusal must not leave the last feed to be run again. */
    return bridge->feed(predictor->handles, input - predictor->inputs, whole ? &view : NULL, error_slot()) && whole;
}

bool PD_ZeroCopyRun(PD_Predictor *predictor)
{
    const Bridge *bridge = GIVEN(predictor) ? python_bridge() : NULL;
    return bridge && bridge->run_fed(predictor->handles, error_slot());
}

static bool fill(PD_Buffer *buffer, const void *bytes, size_t length)
{
    if (length > (buffer->data ? buffer->capacity : 0)) {
        void *copy = duplicate(bytes, length);
        if (!copy)
            return false;
        free(buffer->data);
        buffer->data = copy;
        buffer->capacity = length;
    } else if (length) {
        memcpy(buffer->data, bytes, length);
    }
    buffer->length = length;
    return true;
}

static bool receive_output(void *receiver, const PD_Tensor *result, int count)
{
    (void)count;
    PD_ZeroCopyTensor *tensor = receiver;
    tensor->dtype = result->dtype;
    return fill(&tensor->data, result->data.data, result->data.length)
           && fill(&tensor->shape, result->shape, result->rank * sizeof(int))
           && fill(&tensor->lod, result->lod[0].data, result->lod[0].length);
}

bool PD_GetZeroCopyOutput(PD_Predictor *predictor, PD_ZeroCopyTensor *tensor)
{
    if (!GIVEN(predictor) || !GIVEN(tensor) || !GIVEN(tensor->name))
        return false;
    const PD_Tensor *output = named(predictor->outputs, "output", tensor->name);
    const Bridge *bridge = output ? python_bridge() : NULL;
    return bridge && bridge->fetch(predictor->handles, output - predictor->outputs, receive_output, tensor, error_slot());
}
