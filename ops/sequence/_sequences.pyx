"""Shape rules and kernels of the ops on sequences."""

from libc.math cimport INFINITY, sqrtf
from libc.string cimport memcpy, memset

from ..base._kernel cimport *
from ._offsets cimport check_offsets, check_sequences, sequence_count
from ..base._strided cimport row_bytes

from ..base.errors import OperandError


cdef struct Job:
    const Simd* simd
    const char* x
    const char* padding
    char* y
    const int64_t* offsets
    const int64_t* times
    const int64_t* targets  # the output row at which each sequence starts
    size_t row  # in bytes
    int64_t start, count
    int kind
    float empty
    bint one_padding_row


cdef inline Job start_job(Ctx* ctx, Tensor** x, Tensor* y) noexcept nogil:
    cdef Job job
    memset(&job, 0, sizeof(job))
    job.simd, job.x, job.y, job.offsets = ctx.simd, x[0].data, y.data, <const int64_t*>x[1].data
    job.row = row_bytes(x[0], 1)
    return job


cdef inline int share_out(Ctx* ctx, RangeFn body, Job* job, size_t sequences, const Tensor* moved) noexcept nogil:
    ctx.parallel_for(ctx, body, job, sequences, 10 + elements(moved) * item_size(moved.dtype) // sequences // 32, 1)
    return OK


cdef inline void fill_rows(char* y, const char* row, size_t size, size_t count) noexcept nogil:
    """Each copy doubles what is filled, since a row may be a few bytes."""
    cdef size_t filled = size, total = size * count
    if count:
        memcpy(y, row, size)
    while filled < total:
        memcpy(y + filled, y, min(filled, total - filled))
        filled *= 2


cdef inline int insert_axis(Ctx* ctx, const Tensor* x, Tensor* y, int64_t rows, int64_t count) noexcept nogil:
    cdef int axis
    if x.rank == MAX_RANK:
        return refuse(ctx, "the input has too many axes", x)
    copy_type(y, x)
    y.rank, y.dim[0], y.dim[1] = x.rank + 1, rows, count
    for axis in range(1, x.rank):
        y.dim[axis + 1] = x.dim[axis]
    return OK


cdef inline int check_padding(Ctx* ctx, const Tensor* x, const Tensor* padding, int64_t rows) noexcept nogil:
    cdef Tensor expected = x[0]
    expected.dim[0] = 1 if padding.dim[0] == 1 else rows
    return mismatch(ctx, "the padding doesn't fit the rows", padding, x) if shapes_differ(padding, &expected) else OK


cdef class CheckedOffsets(Kernel):
    cdef int shape(self, Ctx* ctx, Tensor** x, int count, Tensor* y) noexcept nogil:
        cdef int64_t rows = read_size(ctx, x[1])
        copy_type(y, x[0])
        return VIEW if ctx.status == OK and check_offsets(ctx, x[0], rows) == OK else FAILED


cdef enum:
    POOL_SUM, POOL_MEAN, POOL_SQRT, POOL_MAX, POOL_FIRST, POOL_LAST


cdef void pool(void* arg, int lane, size_t start, size_t stop) noexcept nogil:
    cdef Job* job = <Job*>arg
    cdef size_t width = job.row // sizeof(float), i, rows
    cdef const float* x
    cdef float* y
    cdef float scale
    for i in range(start, stop):
        x, y = <const float*>job.x + job.offsets[i] * width, <float*>job.y + i * width
        rows = job.offsets[i + 1] - job.offsets[i]
        if rows == 0:
            fill_rows(<char*>y, <const char*>&job.empty, sizeof(float), width)
        elif job.kind >= POOL_FIRST:
            memcpy(y, x + (rows - 1) * width if job.kind == POOL_LAST else x, job.row)
        elif job.kind == POOL_MAX:
            job.simd.reduce(BIN_MAX, -INFINITY, 1, 1, 0, rows, width, width, x, y)
        else:
            scale = 1 if job.kind == POOL_SUM else 1 / (<float>rows if job.kind == POOL_MEAN else sqrtf(rows))
            job.simd.reduce(BIN_ADD, 0, scale, 1, 0, rows, width, width, x, y)


cdef class PoolSequences(Kernel):
    cdef int kind
    cdef float empty

    def __init__(self, kind, empty=0.0):
        self.kind, self.empty = choose(("sum", "mean", "sqrt", "max", "first", "last"), kind), empty

    cdef int shape(self, Ctx* ctx, Tensor** x, int count, Tensor* y) noexcept nogil:
        if check_sequences(ctx, x[0], x[1]) != OK:
            return FAILED
        copy_type(y, x[0])
        y.dim[0] = sequence_count(ctx, x[1])
        return OK

    cdef int run(self, Ctx* ctx, Tensor** x, int count, Tensor* y) noexcept nogil:
        cdef Job job = start_job(ctx, x, y)
        job.kind, job.empty = self.kind, self.empty
        return share_out(ctx, pool, &job, y.dim[0], y if self.kind >= POOL_FIRST else x[0])


cdef void softmax(void* arg, int lane, size_t start, size_t stop) noexcept nogil:
    cdef Job* job = <Job*>arg
    cdef size_t i, first
    for i in range(start, stop):
        first = job.offsets[i]
        if job.offsets[i + 1] > job.offsets[i]:
            job.simd.softmax_rows(1, job.offsets[i + 1] - first, <const float*>job.x + first, <float*>job.y + first)


cdef class SoftmaxSequences(Kernel):
    cdef int shape(self, Ctx* ctx, Tensor** x, int count, Tensor* y) noexcept nogil:
        cdef int axis
        if check_float(ctx, x[0]) != OK or check_sequences(ctx, x[0], x[1]) != OK:
            return FAILED
        for axis in range(1, x[0].rank):
            if differ(x[0].dim[axis], 1):
                return refuse(ctx, "each row must have one element", x[0])
        copy_type(y, x[0])
        return OK

    cdef int run(self, Ctx* ctx, Tensor** x, int count, Tensor* y) noexcept nogil:
        cdef Job job = start_job(ctx, x, y)
        return share_out(ctx, softmax, &job, x[1].dim[0] - 1, y)


cdef int check_times(Ctx* ctx, const Tensor* times, long long sequences) noexcept nogil:
    if check_offsets(ctx, times, -1) != OK or at_load(ctx):
        return ctx.status
    cdef long long counts = times.dim[0] - 1
    if counts != sequences:
        return fail(ctx, "has %lld sequences to repeat, but a LoD of %lld to say how often", sequences, counts)
    return OK if (<const int64_t*>times.data)[counts] < MAX_DIM else fail(ctx, "there are too many repeats")


cdef void repeat(void* arg, int lane, size_t start, size_t stop) noexcept nogil:
    cdef Job* job = <Job*>arg
    cdef size_t i, first, rows
    for i in range(start, stop):
        first = job.offsets[i] if job.offsets else i
        rows = job.offsets[i + 1] - first if job.offsets else 1
        fill_rows(
            job.y + job.targets[i] * job.row, job.x + first * job.row, rows * job.row, job.times[i + 1] - job.times[i]
        )


cdef class RepeatSequences(Kernel):
    cdef int shape(self, Ctx* ctx, Tensor** x, int count, Tensor* y) noexcept nogil:
        cdef const int64_t* offsets = <const int64_t*>x[1].data
        cdef const int64_t* times = <const int64_t*>x[2].data
        cdef bint by_row = x[1].rank == 1 and x[1].dim[0] == 0
        cdef int64_t sequences = x[0].dim[0] if by_row else x[1].dim[0] - 1, i
        if x[0].rank < 1:
            return refuse(ctx, "needs a tensor with rows", x[0])
        if not by_row and check_offsets(ctx, x[1], x[0].dim[0]) != OK or check_times(ctx, x[2], sequences) != OK:
            return FAILED
        copy_type(y, x[0])
        y.dim[0] = unknown(ctx) if at_load(ctx) else times[sequences] if by_row else 0
        if not by_row and not at_load(ctx):
            for i in range(sequences):  # under 2^31 rows, under 2^31 times in all
                y.dim[0] += (offsets[i + 1] - offsets[i]) * (times[i + 1] - times[i])
        return OK

    cdef int run(self, Ctx* ctx, Tensor** x, int count, Tensor* y) noexcept nogil:
        cdef Job job = start_job(ctx, x, y)
        cdef size_t sequences = x[2].dim[0] - 1, i
        cdef int64_t* targets
        job.targets = job.times = <const int64_t*>x[2].data
        if x[1].dim[0] == 0:
            job.offsets = NULL
        else:
            job.targets = targets = <int64_t*>ctx.scratch(ctx, (sequences + 1) * sizeof(int64_t))
            if not targets:
                return ctx.status
            targets[0] = 0
            for i in range(sequences):
                targets[i + 1] = targets[i] + (job.offsets[i + 1] - job.offsets[i]) * (job.times[i + 1] - job.times[i])
        return share_out(ctx, repeat, &job, sequences, y)


cdef class RepeatOffsets(Kernel):
    cdef int shape(self, Ctx* ctx, Tensor** x, int count, Tensor* y) noexcept nogil:
        copy_type(y, x[0])
        if x[0].rank == 1 and x[0].dim[0] == 0:
            return VIEW
        if check_offsets(ctx, x[0], -1) != OK or check_times(ctx, x[1], x[0].dim[0] - 1) != OK:
            return FAILED
        y.dim[0] = unknown(ctx) if at_load(ctx) else (<const int64_t*>x[1].data)[x[1].dim[0] - 1] + 1
        return OK

    cdef int run(self, Ctx* ctx, Tensor** x, int count, Tensor* y) noexcept nogil:
        cdef const int64_t* offsets = <const int64_t*>x[0].data
        cdef const int64_t* times = <const int64_t*>x[1].data
        cdef uint64_t* out = <uint64_t*>y.data  # offsets that fit no tensor may wrap, and fail where they are used
        cdef int64_t i, at
        out[0] = 0
        for i in range(x[0].dim[0] - 1):
            for at in range(times[i], times[i + 1]):
                out[at + 1] = out[at] + <uint64_t>(offsets[i + 1] - offsets[i])
        return OK


cdef void copy_neighbours(void* arg, int lane, size_t start, size_t stop) noexcept nogil:
    cdef Job* job = <Job*>arg
    cdef int64_t before = max(-job.start, 0), first, end, row, at, last, taken
    cdef size_t i
    cdef const char* source
    cdef char* y = job.y + job.offsets[start] * job.count * job.row
    for i in range(start, stop):
        first, end = job.offsets[i], job.offsets[i + 1]
        for row in range(first, end):
            at, last = row + job.start, row + job.start + job.count
            while at < last:
                if first <= at < end:
                    source, taken = job.x + at * job.row, min(last, end) - at
                else:
                    source, taken = job.padding, 1
                    if not job.one_padding_row:
                        source += (before + at - (first if at < first else end)) * job.row
                memcpy(y, source, taken * job.row)
                y += taken * job.row
                at += taken


cdef class Neighbours(Kernel):
    cdef int start, count

    def __init__(self, start, count):
        if count < 1:
            raise OperandError(f"a window must have at least one row, got {count}")
        self.start, self.count = start, count

    cdef int shape(self, Ctx* ctx, Tensor** x, int count, Tensor* y) noexcept nogil:
        cdef int64_t start = self.start, padding = max(-start, 0) + max(start + self.count - 1, 0)
        if check_sequences(ctx, x[0], x[1]) != OK or check_padding(ctx, x[0], x[2], padding) != OK:
            return FAILED
        return insert_axis(ctx, x[0], y, x[0].dim[0], self.count)

    cdef int run(self, Ctx* ctx, Tensor** x, int count, Tensor* y) noexcept nogil:
        cdef Job job = start_job(ctx, x, y)
        job.start, job.count, job.padding, job.one_padding_row = self.start, self.count, x[2].data, x[2].dim[0] == 1
        return share_out(ctx, copy_neighbours, &job, x[1].dim[0] - 1, y)


cdef void pad(void* arg, int lane, size_t start, size_t stop) noexcept nogil:
    cdef Job* job = <Job*>arg
    cdef size_t i, rows
    cdef char* y
    for i in range(start, stop):
        y, rows = job.y + i * job.count * job.row, job.offsets[i + 1] - job.offsets[i]
        memcpy(y, job.x + job.offsets[i] * job.row, rows * job.row)
        fill_rows(y + rows * job.row, job.padding, job.row, job.count - rows)


cdef class PadSequences(Kernel):
    cdef long long length

    def __init__(self, length=-1):
        self.length = length

    cdef int shape(self, Ctx* ctx, Tensor** x, int count, Tensor* y) noexcept nogil:
        cdef const int64_t* offsets = <const int64_t*>x[1].data
        cdef long long longest = 0, i
        if check_sequences(ctx, x[0], x[1]) != OK or check_padding(ctx, x[0], x[2], 1) != OK:
            return FAILED
        for i in range(0 if at_load(ctx) else x[1].dim[0] - 1):
            longest = max(longest, offsets[i + 1] - offsets[i])
        if 0 <= self.length < longest:
            return fail(ctx, "a sequence of %lld rows cannot be padded to %lld", longest, self.length)
        longest = self.length if self.length >= 0 else unknown(ctx) if at_load(ctx) else longest
        return insert_axis(ctx, x[0], y, sequence_count(ctx, x[1]), longest)

    cdef int run(self, Ctx* ctx, Tensor** x, int count, Tensor* y) noexcept nogil:
        cdef Job job = start_job(ctx, x, y)
        job.count, job.padding = y.dim[1], x[2].data
        return share_out(ctx, pad, &job, y.dim[0], y)
