"""Matrix products: by weights packed at load, and by a second operand packed as it comes."""

from ..base._kernel cimport *
from ..base._rows cimport Rows, run_on_slices
from ._weighted cimport Weighted

import numpy as np


cdef enum:
    CACHED_WEIGHTS = 1 << 16  # no fewer are worth widening in each product


def _shortest(w):
    """As bfloat16's bits, if that loses nothing, as in float32 exports of most language models. A product of few rows
    waits for memory, so it is then twice as fast, with the same result."""
    if w.dtype != np.float32 or w.size < CACHED_WEIGHTS:
        return w
    halves = w[..., np.newaxis].view(np.uint16)
    return w if halves[0, :, 0].any() or halves[..., 0].any() else halves[..., 1]


cdef class Dense(Weighted):
    def prepare(self, operands, InstructionSet isa, store):
        w = operands[1].const
        self.pack_weights(w, "dense", lambda w: w[np.newaxis] if self.precision else _shortest(w)[np.newaxis], isa, store)
        self.pack_epilogue(w.shape[1], 1)

    cdef int shape(self, Ctx* ctx, Tensor** x, int count, Tensor* y) noexcept nogil:
        return self.dense_shape(ctx, x, count, y)

    cdef int run(self, Ctx* ctx, Tensor** x, int count, Tensor* y) noexcept nogil:
        cdef ConvJob job = self.start_job(x, count, y)
        return self.multiply(ctx, &job)

    cdef int run_rows(self, Ctx* ctx, Tensor** x, int count, Tensor* y, Rows rows) noexcept nogil:
        return run_on_slices(self, ctx, x, count, y, rows)


cdef struct Job:
    const Multiplier* multiplier
    Tensor* a
    Tensor* b
    Tensor* y
    bint transpose_b
    size_t rows, depth, cols, width, scratch_bytes
    char* scratch


cdef const float* matrix_of(const Tensor* x, const Tensor* y, size_t batch) noexcept nogil:
    """The matrix of x that is broadcast to matrix `batch` of y."""
    cdef size_t offset = 0, stride = volume(x, x.rank - 2, x.rank), size
    cdef int axis
    for axis in reversed(range(x.rank - 2)):
        size = y.dim[axis + y.rank - x.rank]
        if x.dim[axis] != 1:
            offset += batch % size * stride
        batch //= size
        stride *= x.dim[axis]
    return <const float*>x.data + offset


cdef void multiply_panels(void* arg, int lane, size_t start, size_t stop) noexcept nogil:
    """Items are ordered (matrix, panel, unit of rows), so that a range packs each of its panels once."""
    cdef Job* job = <Job*>arg
    cdef size_t units = ceil_div(job.rows, CONV_UNIT), panels = ceil_div(job.cols, job.width), taken, batch, row, col
    cdef char* packed = job.scratch + lane * job.scratch_bytes
    cdef const float* b
    cdef Packed panel
    while start < stop:
        batch, col, row = start // units // panels, start // units % panels * job.width, start % units * CONV_UNIT
        taken = min(stop - start, units - start % units)
        start += taken
        panel = job.multiplier.plan(job.depth, min(job.width, job.cols - col))
        b = matrix_of(job.b, job.y, batch)
        if job.transpose_b:
            pack(&panel, b + col * job.depth, 1, job.depth, packed)
        else:
            pack(&panel, b + col, job.cols, 1, packed)
        gemm(
            &panel, NULL, min(taken * CONV_UNIT, job.rows - row), matrix_of(job.a, job.y, batch) + row * job.depth,
            job.depth, <float*>job.y.data + (batch * job.rows + row) * job.cols + col, job.cols,
        )


cdef inline int64_t batch_dim(const Tensor* x, int from_end) noexcept nogil:
    return x.dim[x.rank - from_end] if from_end <= x.rank else 1


cdef class Matmul(Kernel):
    cdef bint transpose_b

    def __init__(self, transpose_b=False):
        self.transpose_b = transpose_b

    cdef int shape(self, Ctx* ctx, Tensor** x, int count, Tensor* y) noexcept nogil:
        cdef Tensor* a = x[0]
        cdef Tensor* b = x[1]
        cdef int from_end
        cdef int64_t m, n
        if a.dtype != b.dtype:
            return fail(ctx, "the operands have different dtypes")
        if min(a.rank, b.rank) < 2 or differ(a.dim[a.rank - 1], b.dim[b.rank - 2 + self.transpose_b]):
            return mismatch(ctx, "matrices don't multiply", a, b)
        y.dtype, y.rank = a.dtype, max(a.rank, b.rank)
        y.dim[y.rank - 2], y.dim[y.rank - 1] = a.dim[a.rank - 2], b.dim[b.rank - 1 - self.transpose_b]
        for from_end in range(3, y.rank + 1):
            m, n = batch_dim(a, from_end), batch_dim(b, from_end)
            if differ(m, n) and m != 1 and n != 1:
                return mismatch(ctx, "the batches of matrices don't broadcast", a, b)
            y.dim[y.rank - from_end] = broadcast(ctx, m, n)
        return OK

    cdef int run(self, Ctx* ctx, Tensor** x, int count, Tensor* y) noexcept nogil:
        cdef Job job
        job.multiplier, job.a, job.b, job.y, job.transpose_b = float_multiplier(ctx), x[0], x[1], y, self.transpose_b
        job.rows, job.depth, job.cols = y.dim[y.rank - 2], x[0].dim[x[0].rank - 1], y.dim[y.rank - 1]
        job.width = job.multiplier.plan(job.depth, job.cols).width
        job.scratch_bytes = job.depth * job.width * sizeof(float)
        job.scratch = lane_scratch(ctx, &job.scratch_bytes)
        cdef size_t items = volume(y, 0, y.rank - 2) * ceil_div(job.cols, job.width) * ceil_div(job.rows, CONV_UNIT)
        cdef size_t cost = (min(job.rows, CONV_UNIT) + 4) * (job.depth + 8) * ceil_div(job.width, MAX_VLEN)
        if job.scratch:
            ctx.parallel_for(ctx, multiply_panels, &job, items, cost, 1)
        return ctx.status
