"""Finds the live rows of a padded batch, and moves them together and apart. With no pads, nothing is copied."""

from libc.math cimport isfinite
from libc.string cimport memcpy, memset

from ..base._kernel cimport *
from ..base._strided cimport row_bytes
from ._masks cimport *

from ..base.errors import OperandError


cdef struct Search:
    const Simd* simd
    Tensor** x
    int count
    size_t length, scratch_bytes
    float largest_score, largest_input
    char* live
    char* scratch


cdef bint has_moderate_inputs(const Search* job, size_t sequence) noexcept nogil:
    cdef size_t size
    cdef const Tensor* x
    for x in job.x[2 : job.count]:
        size = volume(x, 1, x.rank)
        if not magnitude(job.simd, <float*>x.data + (x.dim[0] > 1) * sequence * size, size, 0) <= job.largest_input:
            return False
    return True


cdef size_t mark_read(const Search* job, size_t sequence, char* live, size_t* found) noexcept nogil:
    """Lists the rows that are read in `found`, and returns how many they are."""
    cdef const Tensor* read = job.x[1]
    cdef size_t width = read.dim[2], count = 0, row, i
    cdef const char* flags = read.data + (read.dim[0] > 1) * sequence * read.dim[1] * width
    for row in range(job.length):
        live[row] = False
        for i in range(width):
            live[row] |= flags[(read.dim[1] > 1) * row * width + i] != 0
        found[count] = row
        count += live[row]
    return count


cdef bint mark_live(const Search* job, size_t sequence, char* live, size_t* found) noexcept nogil:
    """False if every row must stay."""
    cdef const Tensor* mask = job.x[0]
    cdef size_t length = job.length, heads = mask_dim(mask, 1), queries = mask_dim(mask, 2), done = 0, head, key, i
    cdef const float* entries = <float*>mask.data + sequence * mask_stride(mask, 0)
    cdef const float* row
    cdef size_t count = mark_read(job, sequence, live, found)
    cdef float floor
    while done < min(count, queries) and count < length:
        for head in range(heads):
            row = entries + head * queries * length + found[done] * mask_stride(mask, 2)
            floor = hidden_below(highest(job.simd, row, length), job.largest_score)
            for key in range(length):
                if not live[key] and not row[key] < floor:
                    live[key], found[count] = True, key
                    count += 1
        done += 1
    if count == length:
        return False
    for i in range(heads * queries):
        if not isfinite(highest(job.simd, entries + i * length, length)):
            return False
    return has_moderate_inputs(job, sequence)


cdef void search(void* arg, int lane, size_t start, size_t stop) noexcept nogil:
    cdef const Search* job = <Search*>arg
    cdef size_t* found = <size_t*>(job.scratch + lane * job.scratch_bytes)
    cdef size_t sequence
    for sequence in range(start, stop):
        if not mark_live(job, sequence, job.live + sequence * job.length, found):
            memset(job.live + sequence * job.length, True, job.length)


cdef inline bint stretches(int64_t size, int64_t target) noexcept nogil:
    return size == 1 or not differ(size, target)


cdef class LiveRows(Kernel):
    cdef float largest_score, largest_input

    def __init__(self, largest_score, largest_input):
        if not (0 <= largest_score <= 1e30 and 0 <= largest_input <= 1e30):
            raise OperandError(f"the bounds must be from 0 to 1e30, got {largest_score} and {largest_input}")
        self.largest_score, self.largest_input = largest_score, largest_input

    cdef int shape(self, Ctx* ctx, Tensor** x, int count, Tensor* y) noexcept nogil:
        cdef int i
        if count < 3 or x[0].dtype != FLOAT32 or x[0].rank > 4 or x[1].dtype != BOOL or x[1].rank != 3:
            return fail(ctx, "expected a float32 mask, the rows that are read, and some sequences")
        y.dtype, y.rank, y.dim[0] = BOOL, 2, mask_dim(x[0], 0)
        for i in range(2, count):
            if x[i].dtype != FLOAT32 or x[i].rank < 2 or differ(x[i].dim[1], x[2].dim[1]):
                return mismatch(ctx, "expected float32 sequences of one length", x[2], x[i])
            if not stretches(x[i].dim[0], y.dim[0]) and y.dim[0] != 1:
                return mismatch(ctx, "the batches don't broadcast", x[i], x[0])
            y.dim[0] = broadcast(ctx, y.dim[0], x[i].dim[0])
        y.dim[1] = x[2].dim[1]
        if not stretches(mask_dim(x[0], 2), y.dim[1]) or not stretches(mask_dim(x[0], 3), y.dim[1]):
            return mismatch(ctx, "the mask doesn't fit the keys", x[0], x[2])
        return OK

    cdef int run(self, Ctx* ctx, Tensor** x, int count, Tensor* y) noexcept nogil:
        cdef size_t length = y.dim[1], cost = 8 * length + (elements(x[0]) + elements(x[2]) // 8) // y.dim[0]
        if mask_dim(x[0], 3) == 1 or not stretches(x[1].dim[0], y.dim[0]) or not stretches(x[1].dim[1], length):
            memset(y.data, True, elements(y))
            return OK
        cdef Search job = Search(
            ctx.simd, x, count, length, length * sizeof(size_t), self.largest_score, self.largest_input, y.data, NULL
        )
        job.scratch = lane_scratch(ctx, &job.scratch_bytes)
        if job.scratch:
            ctx.parallel_for(ctx, search, &job, y.dim[0], cost, 1)
        return ctx.status


cdef struct Move:
    const char* x
    char* y
    const ptrdiff_t* sources  # for each row of y, its row of x, or -1 for zeros
    size_t width


cdef void move_rows(void* arg, int lane, size_t start, size_t stop) noexcept nogil:
    cdef const Move* job = <Move*>arg
    cdef size_t row
    for row in range(start, stop):
        if job.sources[row] < 0:
            memset(job.y + row * job.width, 0, job.width)
        else:
            memcpy(job.y + row * job.width, job.x + job.sources[row] * job.width, job.width)


cdef class MoveRows(Kernel):
    cdef bint packs

    def __init__(self, packs):
        self.packs = packs

    cdef int shape(self, Ctx* ctx, Tensor** x, int count, Tensor* y) noexcept nogil:
        cdef const Tensor* live = x[1]
        if x[0].rank < 2 or live.dtype != BOOL or live.rank != 2:
            return mismatch(ctx, "expected sequences, and a bool for each row", x[0], live)
        cdef int64_t rows = unknown(ctx) if at_load(ctx) else count_live(live)
        copy_type(y, x[0])
        if self.packs:
            if not stretches(y.dim[0], live.dim[0]) or differ(y.dim[1], live.dim[1]):
                return mismatch(ctx, "the sequences don't fit their flags", x[0], live)
            y.dim[0], y.dim[1] = 1, rows
        else:
            if differ(y.dim[0], 1) or differ(y.dim[1], rows):
                return mismatch(ctx, "the packed rows don't fit their flags", x[0], live)
            y.dim[0], y.dim[1] = live.dim[0], live.dim[1]
        return VIEW if not at_load(ctx) and <size_t>rows == elements(live) == volume(x[0], 0, 2) else OK

    cdef int run(self, Ctx* ctx, Tensor** x, int count, Tensor* y) noexcept nogil:
        cdef size_t rows = volume(y, 0, 2), given = volume(x[0], 0, 2), packed = 0, i
        cdef ptrdiff_t* sources = <ptrdiff_t*>ctx.scratch(ctx, rows * sizeof(ptrdiff_t))
        if sources == NULL:
            return ctx.status
        for i in range(elements(x[1])):
            if not self.packs:
                sources[i] = <ptrdiff_t>packed if x[1].data[i] else -1
            elif x[1].data[i]:
                sources[packed] = i % given
            packed += x[1].data[i] != 0
        cdef Move job = Move(x[0].data, y.data, sources, row_bytes(y, 2))
        ctx.parallel_for(ctx, move_rows, &job, rows, 30 + job.width // 32, 1)
        return OK
