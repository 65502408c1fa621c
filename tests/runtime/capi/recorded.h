/* Checks, and the reading of a recorded case as c_programs.write_case lays it out. Valid as C and as C++. */
#pragma once

#include <c_api.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define CHECK(condition)                                                                               \
    do {                                                                                               \
        if (!(condition)) {                                                                            \
            fprintf(stderr, "%s:%d: %s [%s]\n", __FILE__, __LINE__, #condition, PD_GetLastError());    \
            exit(2);                                                                                   \
        }                                                                                              \
    } while (0)

/* `failed` is true, and evaluating it leaves a message with these words. */
#define REFUSED(failed, words)                   \
    do {                                         \
        PD_ClearLastError();                     \
        CHECK(failed);                           \
        CHECK(strstr(PD_GetLastError(), words)); \
    } while (0)

#define SAME_TEXT(a, b) (strcmp(a, b) == 0)

typedef struct {
    char *name;
    PD_DataType dtype;
    int *shape, rank, levels;
    size_t *lod[2], counts[2];
    void *data;
    size_t length;
} Recorded;

typedef struct {
    int input_count, output_count;
    Recorded inputs[16], outputs[16];
    char *bytes;
} Case;

static inline char *read_file(const char *path, size_t *length)
{
    FILE *file = fopen(path, "rb");
    CHECK(file && fseek(file, 0, SEEK_END) == 0);
    *length = (size_t)ftell(file);
    rewind(file);
    char *bytes = (char *)malloc(*length);
    CHECK(fread(bytes, 1, *length, file) == *length && fclose(file) == 0);
    return bytes;
}

static inline size_t next_number(char **at)
{
    *at += sizeof(size_t);
    return ((size_t *)(void *)*at)[-1];
}

static inline void *next_bytes(char **at, size_t *length)
{
    *length = next_number(at);
    void *bytes = *at;
    *at += (*length + 7) / 8 * 8;
    return bytes;
}

static inline int next_tensors(char **at, Recorded *tensors)
{
    int count = (int)next_number(at);
    CHECK(count <= 16);
    for (Recorded *tensor = tensors; tensor < tensors + count; tensor++) {
        size_t length;
        tensor->name = (char *)next_bytes(at, &length);
        tensor->dtype = (PD_DataType)next_number(at);
        tensor->shape = (int *)next_bytes(at, &length);
        tensor->rank = (int)(length / sizeof(int));
        tensor->data = next_bytes(at, &tensor->length);
        tensor->levels = (int)next_number(at);
        for (int level = 0; level < tensor->levels; level++) {
            tensor->lod[level] = (size_t *)next_bytes(at, &length);
            tensor->counts[level] = length / sizeof(size_t);
        }
    }
    return count;
}

/* The caller frees `bytes`. */
static inline Case read_case(const char *path)
{
    Case recorded;
    size_t length;
    memset(&recorded, 0, sizeof recorded);
    char *at = recorded.bytes = read_file(path, &length);
    recorded.input_count = next_tensors(&at, recorded.inputs);
    recorded.output_count = next_tensors(&at, recorded.outputs);
    return recorded;
}

static inline void set_tensor(PD_Tensor *tensor, const Recorded *input)
{
    PD_PaddleBuf *buf = PD_NewPaddleBuf();
    PD_PaddleBufReset(buf, input->data, input->length);
    PD_SetPaddleTensorData(tensor, buf);
    PD_DeletePaddleBuf(buf);
    PD_SetPaddleTensorName(tensor, input->name);
    PD_SetPaddleTensorDType(tensor, input->dtype);
    PD_SetPaddleTensorShape(tensor, input->shape, input->rank);
    for (int level = 0; level < input->levels; level++)
        CHECK(PD_SetPaddleTensorLoD(tensor, level, input->lod[level], input->counts[level]));
}

static inline PD_Tensor *new_inputs(const Case *recorded)
{
    PD_Tensor *inputs = PD_NewPaddleTensors(recorded->input_count);
    for (int i = 0; i < recorded->input_count; i++)
        set_tensor(PD_PaddleTensorAt(inputs, i), &recorded->inputs[i]);
    return inputs;
}

static inline PD_ZeroCopyTensor as_zero_copy(const Recorded *input)
{
    PD_ZeroCopyTensor tensor;
    PD_InitZeroCopyTensor(&tensor);
    tensor.name = input->name;
    tensor.dtype = input->dtype;
    tensor.data.data = input->data;
    tensor.data.length = input->length;
    tensor.shape.data = input->shape;
    tensor.shape.length = (size_t)input->rank * sizeof(int);
    tensor.lod.data = input->lod[0];
    tensor.lod.length = input->counts[0] * sizeof(size_t);
    return tensor;
}

static inline void check_values(const Recorded *expected, const void *data)
{
    const float *got = (const float *)data, *want = (const float *)expected->data;
    if (expected->dtype != PD_FLOAT32)
        CHECK(!expected->length || memcmp(data, expected->data, expected->length) == 0);
    else
        for (size_t i = 0; i < expected->length / sizeof(float); i++)
            CHECK(got[i] == want[i] || fabsf(got[i] - want[i]) <= 1e-4f + 1e-4f * fabsf(want[i]));
}

static inline void check_output(const Recorded *expected, const char *name, PD_DataType dtype, const int *shape,
                                int rank, const void *data)
{
    CHECK(SAME_TEXT(name, expected->name) && dtype == expected->dtype && rank == expected->rank);
    CHECK(!rank || memcmp(shape, expected->shape, (size_t)rank * sizeof(int)) == 0);
    check_values(expected, data);
}

static inline void check_tensor(const Recorded *expected, const PD_Tensor *tensor)
{
    int rank;
    size_t length;
    const int *shape = PD_GetPaddleTensorShape(tensor, &rank);
    const void *data = PD_PeekPaddleTensorData(tensor, &length);
    CHECK(length == expected->length && PD_GetPaddleTensorLoDLevels(tensor) == expected->levels);
    check_output(expected, PD_GetPaddleTensorName(tensor), PD_GetPaddleTensorDType(tensor), shape, rank, data);
    for (int level = 0; level < expected->levels; level++) {
        const size_t *offsets = PD_GetPaddleTensorLoD(tensor, level, &length);
        CHECK(length == expected->counts[level] && memcmp(offsets, expected->lod[level], length * sizeof length) == 0);
    }
}

static inline void check_run_of(const PD_AnalysisConfig *config, const PD_Tensor *inputs, const Case *recorded)
{
    PD_Tensor *outputs;
    int count;
    CHECK(PD_PredictorRun(config, inputs, recorded->input_count, &outputs, &count, 1));
    CHECK(count == recorded->output_count);
    for (int i = 0; i < count; i++)
        check_tensor(&recorded->outputs[i], PD_PaddleTensorAt(outputs, i));
    PD_DeletePaddleTensor(outputs);
}

static inline void check_run(const PD_AnalysisConfig *config, const Case *recorded)
{
    PD_Tensor *inputs = new_inputs(recorded);
    check_run_of(config, inputs, recorded);
    PD_DeletePaddleTensor(inputs);
}

static inline void feed_predictor(PD_Predictor *predictor, const Case *recorded)
{
    for (int i = 0; i < recorded->input_count; i++) {
        PD_ZeroCopyTensor input = as_zero_copy(&recorded->inputs[i]);
        CHECK(PD_SetZeroCopyInput(predictor, &input));
    }
}

/* One tensor takes each output in turn, so its buffers are both reused and replaced. */
static inline void check_predictor(PD_Predictor *predictor, const Case *recorded)
{
    PD_ZeroCopyTensor *output = PD_NewZeroCopyTensor();
    CHECK(PD_ZeroCopyRun(predictor) && PD_GetOutputNum(predictor) == recorded->output_count);
    for (int i = 0; i < recorded->output_count; i++) {
        const Recorded *expected = &recorded->outputs[i];
        output->name = (char *)PD_GetOutputName(predictor, i);
        CHECK(PD_GetZeroCopyOutput(predictor, output));
        CHECK(output->data.length == expected->length && output->data.capacity >= expected->length);
        check_output(expected, output->name, output->dtype, (int *)output->shape.data,
                     (int)(output->shape.length / sizeof(int)), output->data.data);
        CHECK(output->lod.length == expected->counts[0] * sizeof(size_t));
        CHECK(!expected->levels || memcmp(output->lod.data, expected->lod[0], output->lod.length) == 0);
    }
    PD_DeleteZeroCopyTensor(output);
}

static inline PD_AnalysisConfig *config_for(const char *model)
{
    PD_AnalysisConfig *config = PD_NewAnalysisConfig();
    PD_SetModel(config, model, NULL);
    return config;
}
