/* Buffers, tensors and their arrays. A void setter that fails leaves a value that no run accepts, not the old one. */
#include <stdlib.h>
#include <string.h>

#include "internal.h"

void buffer_clear(PD_PaddleBuf *buf)
{
    if (buf->owned)
        free(buf->data);
    *buf = (PD_PaddleBuf){0};
}

bool buffer_copy(PD_PaddleBuf *buf, const void *bytes, size_t length)
{
    if (buf->owned && buf->length == length && length) {
        memmove(buf->data, bytes, length);
        return true;
    }
    void *copy = duplicate(bytes, length); /* first, since `bytes` may be the buffer's */
    buffer_clear(buf);
    if (copy)
        *buf = (PD_PaddleBuf){copy, length, true};
    return copy;
}

static bool within(const PD_PaddleBuf *buf, const void *data)
{
    return buf->owned && (uintptr_t)data - (uintptr_t)buf->data < buf->length;
}

/* Memory that the buffer owns cannot be borrowed, since it would be freed on the way. */
static bool buffer_assign(PD_PaddleBuf *buf, const PD_PaddleBuf *source)
{
    if (source->owned || within(buf, source->data))
        return buffer_copy(buf, source->data, source->length);
    buffer_clear(buf);
    *buf = *source;
    return true;
}

PD_PaddleBuf *PD_NewPaddleBuf(void) { return allocate(1, sizeof(PD_PaddleBuf)); }

void PD_DeletePaddleBuf(PD_PaddleBuf *buf)
{
    if (buf)
        buffer_clear(buf);
    free(buf);
}

bool PD_PaddleBufResize(PD_PaddleBuf *buf, size_t length)
{
    if (!GIVEN(buf))
        return false;
    if (length <= buf->length)
        return true;
    if (buf->length && !buf->owned)
        return fail("PD_PaddleBufResize: %zu borrowed bytes cannot grow to %zu", buf->length, length);
    void *data = allocate(length, 1);
    if (data) {
        buffer_clear(buf);
        *buf = (PD_PaddleBuf){data, length, true};
    }
    return data;
}

void PD_PaddleBufReset(PD_PaddleBuf *buf, void *data, size_t length)
{
    if (GIVEN(buf))
        buffer_assign(buf, &(PD_PaddleBuf){data, length && GIVEN(data) ? length : 0, false});
}

bool PD_PaddleBufEmpty(const PD_PaddleBuf *buf) { return !PD_PaddleBufLength(buf); }
void *PD_PaddleBufData(const PD_PaddleBuf *buf) { return GIVEN(buf) ? buf->data : NULL; }
size_t PD_PaddleBufLength(const PD_PaddleBuf *buf) { return GIVEN(buf) ? buf->length : 0; }

PD_Tensor *PD_NewPaddleTensor(void) { return PD_NewPaddleTensors(1); }

PD_Tensor *PD_NewPaddleTensors(int count)
{
    if (count < 0) {
        fail("PD_NewPaddleTensors: count is %d", count);
        return NULL;
    }
    PD_Tensor *tensors = allocate(count, sizeof *tensors);
    for (int i = 0; tensors && i < count; i++) {
        tensors[i].index = i;
        tensors[i].count = count;
    }
    return tensors;
}

PD_Tensor *PD_PaddleTensorAt(PD_Tensor *tensors, int index)
{
    if (!GIVEN(tensors))
        return NULL;
    if (index >= 0 && index < tensors->count - tensors->index)
        return tensors + index;
    fail("PD_PaddleTensorAt: index is %d, in an array of %d", index, tensors->count - tensors->index);
    return NULL;
}

static void drop_levels(PD_Tensor *tensor, int kept)
{
    while (tensor->levels > kept)
        buffer_clear(&tensor->lod[--tensor->levels]);
}

void PD_DeletePaddleTensor(PD_Tensor *tensor)
{
    if (tensor && tensor->index) {
        fail("PD_DeletePaddleTensor: this is tensor %d of an array, deleted whole by its first", tensor->index);
        return;
    }
    for (int i = 0; tensor && i < tensor->count; i++) {
        free(tensor[i].name);
        buffer_clear(&tensor[i].data);
        drop_levels(&tensor[i], 0);
    }
    free(tensor);
}

void PD_SetPaddleTensorName(PD_Tensor *tensor, const char *name)
{
    if (GIVEN(tensor))
        set_text(&tensor->name, GIVEN(name) ? name : NULL);
}

void PD_SetPaddleTensorDType(PD_Tensor *tensor, PD_DataType dtype)
{
    if (!GIVEN(tensor))
        return;
    bool known = (unsigned)dtype <= PD_FLOAT64 || fail("PD_SetPaddleTensorDType: %d is not a PD_DataType", (int)dtype);
    tensor->dtype = known ? dtype : PD_UNKDTYPE;
}

bool tensor_set_shape(PD_Tensor *tensor, const int *shape, long rank)
{
    tensor->rank = -1;
    if (rank < 0 || rank > MAX_RANK)
        return fail("a shape has %ld sizes; expected 0 to %d", rank, MAX_RANK);
    if (rank && !shape)
        return fail("a shape of %ld sizes is null", rank);
    if (rank)
        memmove(tensor->shape, shape, rank * sizeof *shape);
    tensor->rank = rank;
    return true;
}

void PD_SetPaddleTensorShape(PD_Tensor *tensor, const int *shape, int size)
{
    if (GIVEN(tensor))
        tensor_set_shape(tensor, shape, size);
}

void PD_SetPaddleTensorData(PD_Tensor *tensor, const PD_PaddleBuf *buf)
{
    if (GIVEN(tensor))
        buffer_assign(&tensor->data, GIVEN(buf) ? buf : &(PD_PaddleBuf){0});
}

bool PD_SetPaddleTensorLoD(PD_Tensor *tensor, int level, const size_t *offsets, size_t count)
{
    if (!GIVEN(tensor) || (count && !GIVEN(offsets)))
        return false;
    if (level < 0 || level > tensor->levels || level >= MAX_LEVELS)
        return fail("PD_SetPaddleTensorLoD: level is %d; the tensor has %d, and the limit is %d", level, tensor->levels,
                    MAX_LEVELS);
    if (count > SIZE_MAX / sizeof *offsets)
        return fail("PD_SetPaddleTensorLoD: count is %zu", count);
    PD_PaddleBuf copy = {0};
    if (count && !buffer_copy(&copy, offsets, count * sizeof *offsets))
        return false;
    drop_levels(tensor, level);
    if (count)
        tensor->lod[tensor->levels++] = copy;
    return true;
}

const char *PD_GetPaddleTensorName(const PD_Tensor *tensor)
{
    return !GIVEN(tensor) ? NULL : tensor->name ? tensor->name : "";
}

PD_DataType PD_GetPaddleTensorDType(const PD_Tensor *tensor) { return GIVEN(tensor) ? tensor->dtype : PD_UNKDTYPE; }

int *(PD_GetPaddleTensorShape)(const PD_Tensor *tensor, int **size)
{
    if (!GIVEN(tensor) || !GIVEN(size))
        return NULL;
    *size = (int *)&tensor->rank;
    return (int *)tensor->shape;
}

const int *PD_GetPaddleTensorShape2(const PD_Tensor *tensor, int *size)
{
    if (!GIVEN(tensor) || !GIVEN(size))
        return NULL;
    *size = tensor->rank;
    return tensor->shape;
}

PD_PaddleBuf *PD_GetPaddleTensorData(const PD_Tensor *tensor)
{
    PD_PaddleBuf *buf = GIVEN(tensor) ? PD_NewPaddleBuf() : NULL;
    if (buf && buffer_assign(buf, &tensor->data))
        return buf;
    free(buf);
    return NULL;
}

const void *PD_PeekPaddleTensorData(const PD_Tensor *tensor, size_t *length)
{
    if (length)
        *length = tensor ? tensor->data.length : 0;
    return GIVEN(tensor) ? tensor->data.data : NULL;
}

int PD_GetPaddleTensorLoDLevels(const PD_Tensor *tensor) { return GIVEN(tensor) ? tensor->levels : -1; }

const size_t *PD_GetPaddleTensorLoD(const PD_Tensor *tensor, int level, size_t *count)
{
    if (!GIVEN(tensor) || !GIVEN(count))
        return NULL;
    if (level < 0 || level >= tensor->levels) {
        fail("PD_GetPaddleTensorLoD: level is %d, and the tensor has %d", level, tensor->levels);
        return NULL;
    }
    *count = tensor->lod[level].length / sizeof(size_t);
    return tensor->lod[level].data;
}

/* All but the name. */
static bool tensor_copy(PD_Tensor *tensor, const PD_Tensor *source)
{
    tensor->dtype = source->dtype;
    drop_levels(tensor, 0);
    for (int i = 0; i < source->levels; i++)
        if (!PD_SetPaddleTensorLoD(tensor, i, source->lod[i].data, source->lod[i].length / sizeof(size_t)))
            return false;
    return buffer_copy(&tensor->data, source->data.data, source->data.length)
           && tensor_set_shape(tensor, source->shape, source->rank);
}

bool receive_tensors(void *receiver, const PD_Tensor *tensors, int count)
{
    PD_Tensor *copies = PD_NewPaddleTensors(count);
    bool whole = copies;
    for (int i = 0; whole && i < count; i++)
        whole = set_text(&copies[i].name, tensors[i].name) && tensor_copy(&copies[i], &tensors[i]);
    if (whole)
        *(PD_Tensor **)receiver = copies;
    else
        PD_DeletePaddleTensor(copies);
    return whole;
}
