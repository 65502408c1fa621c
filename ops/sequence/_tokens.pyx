"""Shape rules and kernels of rotary positions and of the cache of keys and values."""

from libc.string cimport memcpy, memset

from ..base._kernel cimport *

cdef enum:
    CACHE_RUN = 64  # tokens of one head in an item
    ROTARY_RUN = 16


cdef struct Job:
    const Simd* simd
    Tensor** x
    Tensor* y
    char* scratch
    size_t scratch_bytes
    size_t first, stop  # the tokens of a cache that are written


cdef void copy_tokens(void* arg, int lane, size_t start, size_t stop) noexcept nogil:
    cdef const Job* job = <Job*>arg
    cdef size_t length = job.y.dim[2], room = job.x[0].dim[2], count = job.x[1].dim[2]
    cdef size_t width = job.y.dim[3] * item_size(job.y.dtype), runs = ceil_div(job.stop - job.first, CACHE_RUN)
    cdef size_t item, head, kept, first, last, new, spare
    cdef char* present
    for item in range(start, stop):
        head, first = item // runs, job.first + item % runs * CACHE_RUN
        kept, last = (<int64_t*>job.x[2].data)[head // job.y.dim[1]], min(first + CACHE_RUN, job.stop)
        new, spare = min(max(kept, first), last), min(max(kept + count, first), last)
        present = job.y.data + head * length * width
        if first < new and job.y.data != job.x[0].data:
            memcpy(present + first * width, job.x[0].data + (head * room + first) * width, (new - first) * width)
        if new < spare:
            memcpy(present + new * width, job.x[1].data + (head * count + new - kept) * width, (spare - new) * width)
        memset(present + spare * width, 0, (last - spare) * width)


cdef class ExtendCache(Kernel):
    cdef int shape(self, Ctx* ctx, Tensor** x, int count, Tensor* y) noexcept nogil:
        cdef long long start
        cdef size_t i
        if count != 4 or x[0].rank != 4 or x[1].rank != 4:
            return refuse(ctx, "expected past and new tokens of rank 4, their starts and a length", x[0])
        copy_type(y, x[1])
        y.dim[2] = x[0].dim[2]
        if shapes_differ(y, x[0]):
            return mismatch(ctx, "the new tokens don't fit the cache", x[1], x[0])
        if x[2].dtype != INT64 or x[2].rank != 1 or differ(x[2].dim[0], y.dim[0]):
            return mismatch(ctx, "each sequence needs an int64 start", x[2], x[1])
        for i in range(0 if at_load(ctx) else elements(x[2])):
            start = (<int64_t*>x[2].data)[i]
            if not 0 <= start <= x[0].dim[2]:
                return fail(ctx, "position %lld is outside the %lld cached tokens", start, <long long>x[0].dim[2])
        y.dim[2] = read_size(ctx, x[3])
        return ctx.status

    cdef int run(self, Ctx* ctx, Tensor** x, int count, Tensor* y) noexcept nogil:
        cdef Job job = Job(ctx.simd, x, y, NULL, 0, 0, y.dim[2])
        cdef const int64_t* starts = <int64_t*>x[2].data
        cdef int64_t least = starts[0], most = starts[0], i
        if y.data == x[0].data:
            for i in range(y.dim[0]):
                least, most = min(least, starts[i]), max(most, starts[i])
            job.first, job.stop = min(least, y.dim[2]), min(most + x[1].dim[2], y.dim[2])
        cdef size_t tokens = job.stop - job.first, items = volume(y, 0, 2) * ceil_div(tokens, CACHE_RUN)
        ctx.parallel_for(ctx, copy_tokens, &job, items, 20 + min(tokens, <size_t>CACHE_RUN) * y.dim[3] // 2, 1)
        return OK


cdef Block rows_from(const Tensor* x, size_t batch, size_t head, size_t token, size_t column) noexcept nogil:
    """The first three axes broadcast."""
    cdef size_t row = (batch % x.dim[0] * x.dim[1] + head % x.dim[1]) * x.dim[2] + token % x.dim[2]
    return Block(<const float*>x.data + row * x.dim[3] + column, x.dim[3] if x.dim[2] > 1 else 0, 1)


cdef void rotate_tokens(void* arg, int lane, size_t start, size_t stop) noexcept nogil:
    cdef const Job* job = <Job*>arg
    cdef const Simd* simd = job.simd
    cdef size_t heads = job.y.dim[1], tokens = job.y.dim[2], depth = job.y.dim[3], half = depth // 2
    cdef size_t runs = ceil_div(tokens, ROTARY_RUN), item, head, token, rows, side, column
    cdef float* crossed = <float*>(job.scratch + lane * job.scratch_bytes)
    cdef float* y
    cdef Block own, partner, cos, sin
    for item in range(start, stop):
        head, token = item // runs, item % runs * ROTARY_RUN
        rows = min(<size_t>ROTARY_RUN, tokens - token)
        y = <float*>job.y.data + (head * tokens + token) * depth
        for side in range(2):
            column = side * (job.x[1].dim[3] - half)
            own = rows_from(job.x[0], head // heads, head % heads, token, side * half)
            partner = rows_from(job.x[0], head // heads, head % heads, token, half - side * half)
            cos = rows_from(job.x[1], head // heads, head % heads, token, column)
            sin = rows_from(job.x[2], head // heads, head % heads, token, column)
            simd.binary(BIN_MUL, rows, half, partner, sin, crossed, half)
            if side:
                simd.multiply_add(rows, half, own, cos, Block(crossed, half, 1), y + half, depth)
            else:
                simd.binary(BIN_MUL, rows, half, own, cos, y, depth)
                simd.binary(BIN_SUB, rows, half, Block(y, depth, 1), Block(crossed, half, 1), y, depth)


cdef class RotateHalves(Kernel):
    cdef int shape(self, Ctx* ctx, Tensor** x, int count, Tensor* y) noexcept nogil:
        cdef int axis, k
        cdef int64_t depth, width
        copy_type(y, x[0])
        if count != 3 or y.rank != 4 or y.dim[3] == 0 or (y.dim[3] > 0 and y.dim[3] % 2):
            return refuse(ctx, "expected rows of two halves in a tensor of rank 4, cosines and sines", y)
        for k in range(1, 3):
            if x[k].rank != 4 or x[k].dtype != y.dtype or differ(x[k].dim[3], x[1].dim[3]):
                return mismatch(ctx, "the tables must have one width, and the input's rank and dtype", y, x[k])
            depth, width = y.dim[3], x[k].dim[3]
            if differ(width, depth) and differ(2 * width, depth):
                return mismatch(ctx, "a table's row must be as long as the input's, or half that", y, x[k])
            for axis in range(3):
                if x[k].dim[axis] != 1 and y.dim[axis] != 1 and differ(x[k].dim[axis], y.dim[axis]):
                    return mismatch(ctx, "a table doesn't broadcast with the input", x[0], x[k])
                y.dim[axis] = broadcast(ctx, y.dim[axis], x[k].dim[axis])
        return check_float(ctx, y)

    cdef int run(self, Ctx* ctx, Tensor** x, int count, Tensor* y) noexcept nogil:
        cdef size_t run = min(y.dim[2], ROTARY_RUN) * y.dim[3]
        cdef Job job = Job(ctx.simd, x, y, NULL, run // 2 * sizeof(float), 0, 0)
        job.scratch = lane_scratch(ctx, &job.scratch_bytes)
        if job.scratch:
            ctx.parallel_for(ctx, rotate_tokens, &job, volume(y, 0, 2) * ceil_div(y.dim[2], ROTARY_RUN), 60 + run // 2, 1)
        return ctx.status
