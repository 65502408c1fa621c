"""Shape rules and kernels of softmax and the norms."""

from libc.math cimport sqrtf

from ..base._kernel cimport *

cdef enum:
    STRIP = 256  # columns of a softmax in one item


cdef struct Job:
    const Simd* simd
    Tensor** x
    float* y
    size_t length, inner
    float epsilon


cdef void softmax_rows(void* arg, int lane, size_t start, size_t stop) noexcept nogil:
    cdef Job* job = <Job*>arg
    cdef size_t at = start * job.length
    job.simd.softmax_rows(stop - start, job.length, <float*>job.x[0].data + at, job.y + at)


cdef void softmax_strips(void* arg, int lane, size_t start, size_t stop) noexcept nogil:
    cdef Job* job = <Job*>arg
    cdef size_t strips = ceil_div(job.inner, STRIP), item, col, at
    for item in range(start, stop):
        col = item % strips * STRIP
        at = item // strips * job.length * job.inner + col
        job.simd.softmax_columns(
            job.length, min(STRIP, job.inner - col), job.inner, <float*>job.x[0].data + at, job.y + at
        )


cdef class Softmax(Kernel):
    cdef int axis

    def __init__(self, axis):
        self.axis = axis
        self.in_place = True

    cdef int shape(self, Ctx* ctx, Tensor** x, int count, Tensor* y) noexcept nogil:
        copy_type(y, x[0])
        return check_float(ctx, y) if 0 <= self.axis < y.rank else refuse(ctx, "the axis must be one of the input's", y)

    cdef int run(self, Ctx* ctx, Tensor** x, int count, Tensor* y) noexcept nogil:
        cdef Job job = Job(ctx.simd, x, <float*>y.data, y.dim[self.axis], volume(y, self.axis + 1, y.rank), 0)
        cdef size_t outer = volume(y, 0, self.axis)
        if job.inner == 1:
            ctx.parallel_for(ctx, softmax_rows, &job, outer, 2 * job.length, 1)
        else:
            ctx.parallel_for(ctx, softmax_strips, &job, outer * ceil_div(job.inner, STRIP), job.length * STRIP, 1)
        return OK


cdef void norm_rows(void* arg, int lane, size_t start, size_t stop) noexcept nogil:
    cdef Job* job = <Job*>arg
    cdef size_t at = start * job.length
    job.simd.layer_norm(
        stop - start, job.length, <float*>job.x[0].data + at, <float*>job.x[1].data, <float*>job.x[2].data,
        job.epsilon, job.y + at,
    )


cdef class LayerNorm(Kernel):
    cdef float epsilon

    def __init__(self, epsilon):
        self.epsilon = epsilon
        self.in_place = True

    cdef int shape(self, Ctx* ctx, Tensor** x, int count, Tensor* y) noexcept nogil:
        cdef int k
        copy_type(y, x[0])
        if count != 3 or y.rank < 1:
            return refuse(ctx, "expected an axis to normalise, a scale and a shift", y)
        for k in range(1, 3):
            if x[k].rank != 1 or x[k].dtype != y.dtype or differ(x[k].dim[0], y.dim[y.rank - 1]):
                return mismatch(ctx, "the scale and shift must match the last axis", y, x[k])
        return check_float(ctx, y)

    cdef int run(self, Ctx* ctx, Tensor** x, int count, Tensor* y) noexcept nogil:
        cdef Job job = Job(ctx.simd, x, <float*>y.data, y.dim[y.rank - 1], 1, self.epsilon)
        ctx.parallel_for(ctx, norm_rows, &job, volume(y, 0, y.rank - 1), 60 + job.length // 2, 1)
        return OK


cdef void rms_rows(void* arg, int lane, size_t start, size_t stop) noexcept nogil:
    cdef Job* job = <Job*>arg
    cdef const Simd* simd = job.simd
    cdef size_t length = job.length, row
    cdef float factor = 0
    cdef float* y
    cdef Block x
    for row in range(start, stop):
        x, y = Block(<float*>job.x[0].data + row * length, 0, 1), job.y + row * length
        simd.binary(BIN_MUL, 1, length, x, x, y, 0)
        simd.reduce(BIN_ADD, 0, 1, 1, 0, length, 1, 1, y, &factor)
        factor = 1 / sqrtf(factor / length + job.epsilon)
        simd.binary(BIN_MUL, 1, length, x, Block(&factor, 0, 0), y, 0)
        simd.binary(BIN_MUL, 1, length, Block(y, 0, 1), Block(<float*>job.x[1].data, 0, 1), y, 0)


cdef class RmsNorm(Kernel):
    cdef float epsilon

    def __init__(self, epsilon):
        self.epsilon = epsilon

    cdef int shape(self, Ctx* ctx, Tensor** x, int count, Tensor* y) noexcept nogil:
        copy_type(y, x[0])
        if count != 2 or y.rank < 1:
            return refuse(ctx, "expected an axis to normalise, and a scale", y)
        if x[1].rank != 1 or x[1].dtype != y.dtype or differ(x[1].dim[0], y.dim[y.rank - 1]):
            return mismatch(ctx, "the scale must match the last axis", y, x[1])
        return check_float(ctx, y)

    cdef int run(self, Ctx* ctx, Tensor** x, int count, Tensor* y) noexcept nogil:
        cdef Job job = Job(ctx.simd, x, <float*>y.data, y.dim[y.rank - 1], 1, self.epsilon)
        ctx.parallel_for(ctx, rms_rows, &job, volume(y, 0, y.rank - 1), 60 + job.length // 2, 1)
        return OK
