"""Attention, a few queries of one head at a time, so that the scores never leave the cache."""

from libc.string cimport memset

from ..base._kernel cimport *


cdef struct Heads:  # one operand; strides count floats
    const float* data
    size_t batch, row, head


cdef struct Job:
    const Simd* simd
    Heads q, k, v, mask
    size_t mask_step, heads, queries, keys, scratch_bytes
    Packed keys_plan, values_plan
    float scale
    bint clears_nans
    float* y
    char* scratch


cdef inline const float* locate(const Heads* x, size_t batch, size_t head, size_t row) noexcept nogil:
    return x.data + batch * x.batch + head * x.head + row * x.row


cdef void attend(void* arg, int lane, size_t start, size_t stop) noexcept nogil:
    """Items are ordered (batch, head, unit of queries), so that a range packs each of its heads once."""
    cdef const Job* job = <Job*>arg
    cdef const Simd* simd = job.simd
    cdef Packed keys = job.keys_plan, values = job.values_plan
    cdef char* room = job.scratch + lane * job.scratch_bytes
    cdef float* scores = <float*>(room + keys.bytes + values.bytes)
    cdef size_t units = ceil_div(job.queries, CONV_UNIT), pitch = job.heads * values.cols, item, batch, head, row, rows, r
    cdef Block all_scores = Block(scores, job.keys, 1), scale = Block(&job.scale, 0, 0), mask
    for item in range(start, stop):
        batch, head, row = item // units // job.heads, item // units % job.heads, item % units * CONV_UNIT
        rows = min(<size_t>CONV_UNIT, job.queries - row)
        if item == start or row == 0:
            pack(&keys, locate(&job.k, batch, head, 0), 1, job.k.row, room)
            pack(&values, locate(&job.v, batch, head, 0), job.v.row, 1, room + keys.bytes)
        gemm(&keys, NULL, rows, locate(&job.q, batch, head, row), job.q.row, scores, job.keys)
        if job.mask.data:
            mask = Block(locate(&job.mask, batch, head, row), job.mask.row, job.mask_step)
            simd.multiply_add(rows, job.keys, all_scores, scale, mask, scores, job.keys)
        elif job.scale != 1:
            simd.binary(BIN_MUL, rows, job.keys, all_scores, scale, scores, job.keys)
        simd.softmax_rows(rows, job.keys, scores, scores)
        for r in range(rows if job.clears_nans else 0):
            if scores[r * job.keys] != scores[r * job.keys]:  # a row is NaN throughout or nowhere
                memset(scores + r * job.keys, 0, job.keys * sizeof(float))
        gemm(
            &values, NULL, rows, scores, job.keys, job.y + (batch * job.queries + row) * pitch + head * values.cols, pitch
        )


cdef inline int64_t mask_dim(const Tensor* mask, int axis) noexcept nogil:
    """As if the mask had rank 4."""
    return mask.dim[axis + mask.rank - 4] if axis + mask.rank >= 4 else 1


cdef inline size_t mask_stride(const Tensor* mask, int axis) noexcept nogil:
    return 0 if mask_dim(mask, axis) == 1 else volume(mask, axis + mask.rank - 3, mask.rank)


cdef class Attention(Kernel):
    cdef float scale
    cdef bint clears_nans
    cdef int64_t heads
    cdef int64_t firsts[3]
    cdef int along[3]  # each operand's axis of length; that of its heads is the other of 1 and 2

    def __init__(self, scale, heads, firsts=(0, 0, 0), head_major=(False, False, False), clears_nans=False):
        if not 1 <= heads <= MAX_DIM or not 0 <= min(firsts) <= max(firsts) <= MAX_DIM:
            raise ValueError(f"attention cannot have {heads} heads from {firsts}")
        self.scale, self.heads, self.firsts, self.clears_nans = scale, heads, firsts, clears_nans
        self.along = [2 if major else 1 for major in head_major]

    cdef inline int64_t length(self, Tensor** x, int i) noexcept nogil:
        return x[i].dim[self.along[i]]

    cdef Heads heads_of(self, Tensor** x, int i) noexcept nogil:
        cdef size_t batch = 0 if x[i].dim[0] == 1 else volume(x[i], 1, 4)
        cdef size_t row = volume(x[i], self.along[i] + 1, 4), head = volume(x[i], 4 - self.along[i], 4)
        return Heads(<const float*>x[i].data + self.firsts[i] * head, batch, row, head)

    cdef int shape(self, Ctx* ctx, Tensor** x, int count, Tensor* y) noexcept nogil:
        cdef int i
        cdef int64_t batch
        copy_type(y, x[0])
        for i in range(count):
            if x[i].dtype != y.dtype or x[i].rank > 4:
                return mismatch(ctx, "attention's operands must have one dtype, and a rank of at most 4", x[0], x[i])
            if i < 3 and (x[i].rank != 4 or 0 <= x[i].dim[3 - self.along[i]] < self.firsts[i] + self.heads or x[i].dim[3] == 0):
                return refuse(ctx, "attention needs [batch, length, heads, depth]", x[i])
            batch = x[i].dim[0] if i < 3 else mask_dim(x[i], 0)
            if differ(batch, y.dim[0]) and batch != 1 and y.dim[0] != 1:
                return mismatch(ctx, "the batches don't broadcast", x[0], x[i])
            y.dim[0] = broadcast(ctx, y.dim[0], batch)
        if differ(x[0].dim[3], x[1].dim[3]) or differ(self.length(x, 1), self.length(x, 2)):
            return mismatch(ctx, "the keys don't fit the queries or the values", x[0], x[1])
        cdef int64_t[4] scores = [y.dim[0], self.heads, self.length(x, 0), self.length(x, 1)]
        for i in range(4 if count > 3 else 0):
            if mask_dim(x[3], i) != 1 and differ(mask_dim(x[3], i), scores[i]):
                return mismatch(ctx, "the mask doesn't fit the keys", x[3], x[1])
        y.dim[1], y.dim[2], y.dim[3] = self.length(x, 0), self.heads, x[2].dim[3]
        return check_float(ctx, y)

    cdef int run(self, Ctx* ctx, Tensor** x, int count, Tensor* y) noexcept nogil:
        cdef Job job
        job.simd, job.y, job.scale, job.clears_nans = ctx.simd, <float*>y.data, self.scale, self.clears_nans
        job.heads, job.queries, job.keys = self.heads, y.dim[1], self.length(x, 1)
        if job.keys == 0:
            memset(y.data, 0, elements(y) * sizeof(float))
            return OK
        job.q, job.k, job.v, job.mask.data = self.heads_of(x, 0), self.heads_of(x, 1), self.heads_of(x, 2), NULL
        if count > 3:
            job.mask = Heads(<const float*>x[3].data, mask_stride(x[3], 0), mask_stride(x[3], 2), mask_stride(x[3], 1))
            job.mask_step = mask_stride(x[3], 3)
        job.keys_plan = float_multiplier(ctx).plan(x[0].dim[3], job.keys)
        job.values_plan = float_multiplier(ctx).plan(job.keys, y.dim[3])
        cdef size_t packed = job.keys_plan.bytes + job.values_plan.bytes, units = ceil_div(job.queries, CONV_UNIT)
        job.scratch_bytes = packed + CONV_UNIT * job.keys * sizeof(float)
        job.scratch = lane_scratch(ctx, &job.scratch_bytes)
        cdef size_t cost = (min(job.queries, CONV_UNIT) + 4) * (packed // sizeof(float) + 32 * job.keys) // MAX_VLEN
        cdef size_t all_heads = y.dim[0] * job.heads, together = units if all_heads >= 4 * <size_t>ctx.lanes else 1
        if job.scratch:
            ctx.parallel_for(ctx, attend, &job, all_heads * units, cost, together)
        return ctx.status
