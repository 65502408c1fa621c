"""Shape rules and kernels of the ops that find positions, read or write at them, or check a condition."""

from libc.math cimport INFINITY
from libc.stdint cimport int8_t, int16_t, int32_t, uint8_t
from libc.string cimport memcpy

from ._elementwise cimport Element, Run, combine, is_nan
from ..base._kernel cimport *
from ..base._strided cimport Piece, Walk, add_axis, run_walk, start_walk

UPDATES = {"assign": -1, "add": BIN_ADD, "mul": BIN_MUL, "max": BIN_MAX, "min": BIN_MIN}


cdef int check_axis(Ctx* ctx, const Tensor* x, int axis) noexcept nogil:
    return OK if 0 <= axis < x.rank else fail(ctx, "there is no axis %d in a tensor of rank %d", axis, x.rank)


cdef int check_indices(Ctx* ctx, const Tensor* indices, long long length) noexcept nogil:
    """Their dtype at load, and their values in a run."""
    cdef long long index
    cdef size_t i
    if indices.dtype != INT64:
        return fail(ctx, "indices must be int64")
    for i in range(0 if at_load(ctx) else elements(indices)):
        index = (<int64_t*>indices.data)[i]
        if not 0 <= index < length:
            return fail(ctx, "index %lld is outside [0, %lld)", index, length)
    return OK


cdef class CountUp(Kernel):
    cdef int shape(self, Ctx* ctx, Tensor** x, int count, Tensor* y) noexcept nogil:
        y.dtype, y.rank, y.dim[0] = INT64, 1, read_size(ctx, x[0])
        return ctx.status

    cdef int run(self, Ctx* ctx, Tensor** x, int count, Tensor* y) noexcept nogil:
        cdef int64_t* numbers = <int64_t*>y.data
        cdef int64_t i
        for i in range(y.dim[0]):
            numbers[i] = i
        return OK


# Picks from x[outer][length][inner] into y[outer][k][inner].
cdef struct TopJob:
    const Simd* simd
    const char* x
    int64_t* y
    int dtype
    bint largest
    size_t length, inner, k, room, scratch_bytes
    char* scratch


cdef struct Candidate:
    int64_t key, index  # a lower key is better


cdef enum:
    STRIP = 256  # of the inner axis, in one item, when k is 1
    SHORT_RUN = 8  # sorted by insertion
    LONG_ROW = 32  # from here on, a vector pass finds the extreme first


cdef inline bint beats(Element a, Element b, bint largest) noexcept nogil:
    if largest:
        return (not a <= b) & (not is_nan(b))
    return (not a >= b) & (not is_nan(a))


cdef inline int64_t sort_key(Element x, bint largest) noexcept nogil:
    """An integer in the same order as x, with both zeros alike and every NaN at the top."""
    cdef int64_t key = 0x7fffffffffffffff
    cdef double wide
    if Element is float or Element is double:
        if x == x:
            wide = <double>x + 0.0
            memcpy(&key, &wide, 8)
            key ^= <int64_t>(<uint64_t>(key >> 63) >> 1)
    else:
        key = x
    return ~key if largest else key


cdef Candidate* sort_candidates(Candidate* items, Candidate* spare, size_t count) noexcept nogil:
    """A stable merge sort. Returns whichever of the two arrays holds the result."""
    cdef size_t width = SHORT_RUN, i, left, right, middle, end
    cdef Candidate item
    cdef bint from_right
    for i in range(count):
        item, left = items[i], i
        while left % SHORT_RUN and item.key < items[left - 1].key:
            items[left] = items[left - 1]
            left -= 1
        items[left] = item
    while width < count:
        i = 0
        while i < count:
            left, middle, end = i, min(i + width, count), min(i + 2 * width, count)
            right = middle
            while left < middle and right < end:
                from_right = items[right].key < items[left].key
                spare[i] = items[right if from_right else left]
                i, left, right = i + 1, left + (not from_right), right + from_right
            memcpy(spare + i, items + (left if left < middle else right), (end - i) * sizeof(Candidate))
            i = end
        items, spare, width = spare, items, 2 * width
    return items


cdef void pick_several(const TopJob* job, const Element* x, int64_t* y, Candidate* items) noexcept nogil:
    """Collects whatever beats the k-th best so far, and cuts back to k whenever there is no more room."""
    cdef Candidate* spare = items + job.room
    cdef size_t count = job.room, inner = job.inner, i
    cdef bint largest = job.largest
    cdef Element bar
    for i in range(count):
        items[i] = Candidate(sort_key(x[i * inner], largest), i)
    i = count
    while True:
        if sort_candidates(items, spare, count) == spare:
            items, spare = spare, items
        if i == job.length:
            break
        count, bar = job.k, x[items[job.k - 1].index * inner]
        while i < job.length and count < job.room:
            if beats(x[i * inner], bar, largest):
                items[count] = Candidate(sort_key(x[i * inner], largest), i)
                count += 1
            i += 1
    for i in range(job.k):
        y[i * inner] = items[i].index


cdef inline int64_t best_in_row(const TopJob* job, const Element* x) noexcept nogil:
    cdef size_t i, at = 0
    cdef Element best = x[0]
    cdef float extreme = 0
    if Element is float:
        if job.length >= LONG_ROW:
            job.simd.reduce(
                BIN_MAX if job.largest else BIN_MIN, -INFINITY if job.largest else INFINITY, 1,
                1, 0, job.length, 1, 1, x, &extreme,
            )
            for i in range(job.length if extreme == extreme else 0):
                if x[i] == extreme:
                    return i
    for i in range(1, job.length):
        if beats(x[i], best, job.largest):
            best, at = x[i], i
    return at


cdef inline void best_in_columns(
    const TopJob* job, const Element* x, int64_t* y, size_t width, bint largest
) noexcept nogil:
    cdef Element best[STRIP]
    cdef int32_t at[STRIP]
    cdef int32_t i, wins
    cdef size_t c
    for c in range(width):
        best[c], at[c] = x[c], 0
    for i in range(1, <int32_t>job.length):
        x += job.inner
        for c in range(width):
            wins = beats(x[c], best[c], largest)
            at[c] += (i - at[c]) & -wins
            best[c] = x[c] if wins else best[c]
    for c in range(width):
        y[c] = at[c]


cdef void pick_typed(const TopJob* job, const Element* x, int lane, size_t start, size_t stop) noexcept nogil:
    cdef size_t unit = STRIP if job.k == 1 else 1, across = ceil_div(job.inner, unit), item, outer, col
    cdef const Element* source
    cdef int64_t* y
    if job.k == 1 and job.inner == 1:
        for item in range(start, stop):
            job.y[item] = best_in_row(job, x + item * job.length)
        return
    for item in range(start, stop):
        outer, col = item // across, item % across * unit
        source, y = x + outer * job.length * job.inner + col, job.y + outer * job.k * job.inner + col
        if job.k > 1:
            pick_several(job, source, y, <Candidate*>(job.scratch + lane * job.scratch_bytes))
        elif job.largest:
            best_in_columns(job, source, y, min(STRIP, job.inner - col), True)
        else:
            best_in_columns(job, source, y, min(STRIP, job.inner - col), False)


cdef void pick(void* arg, int lane, size_t start, size_t stop) noexcept nogil:
    cdef const TopJob* job = <TopJob*>arg
    if job.dtype == FLOAT32:
        pick_typed(job, <float*>job.x, lane, start, stop)
    elif job.dtype == FLOAT64:
        pick_typed(job, <double*>job.x, lane, start, stop)
    elif job.dtype == INT64:
        pick_typed(job, <int64_t*>job.x, lane, start, stop)
    elif job.dtype == INT32:
        pick_typed(job, <int32_t*>job.x, lane, start, stop)
    elif job.dtype == INT16:
        pick_typed(job, <int16_t*>job.x, lane, start, stop)
    elif job.dtype == INT8:
        pick_typed(job, <int8_t*>job.x, lane, start, stop)
    else:
        pick_typed(job, <uint8_t*>job.x, lane, start, stop)


cdef class TopK(Kernel):
    cdef int axis
    cdef bint largest

    def __init__(self, axis, largest=True):
        self.axis, self.largest = axis, largest

    cdef int shape(self, Ctx* ctx, Tensor** x, int count, Tensor* y) noexcept nogil:
        if check_axis(ctx, x[0], self.axis) != OK:
            return FAILED
        copy_type(y, x[0])
        cdef long long k = read_size(ctx, x[1]), length = y.dim[self.axis]
        if 0 <= length < k:
            return fail(ctx, "cannot pick %lld of %lld elements", k, length)
        y.dtype, y.dim[self.axis] = INT64, k
        return ctx.status

    cdef int run(self, Ctx* ctx, Tensor** x, int count, Tensor* y) noexcept nogil:
        cdef TopJob job
        job.simd, job.x, job.y, job.dtype, job.largest = ctx.simd, x[0].data, <int64_t*>y.data, x[0].dtype, self.largest
        job.length, job.k, job.inner = x[0].dim[self.axis], y.dim[self.axis], volume(y, self.axis + 1, y.rank)
        cdef size_t outer = volume(y, 0, self.axis)
        if job.k == 1:
            ctx.parallel_for(
                ctx, pick, &job, outer * ceil_div(job.inner, STRIP), 4 + job.length * min(job.inner, STRIP) // 2, 1
            )
            return OK
        job.room = min(job.length, max(2 * job.k, SHORT_RUN))
        job.scratch_bytes = 2 * job.room * sizeof(Candidate)
        if outer * job.inner == 1:  # one long sort needs no room for the other lanes
            job.scratch, job.scratch_bytes = <char*>ctx.scratch(ctx, job.scratch_bytes), 0
        else:
            job.scratch = lane_scratch(ctx, &job.scratch_bytes)
        if ctx.status == OK:
            ctx.parallel_for(ctx, pick, &job, outer * job.inner, job.length + 50 * job.room, 1)
        return ctx.status


cdef inline void fetch_elements(const Piece* piece, ptrdiff_t stride, ptrdiff_t size) noexcept nogil:
    cdef Piece p = piece[0]  # a copy, which no store can alias
    cdef ptrdiff_t r, c, index
    for r in range(<ptrdiff_t>p.rows):
        for c in range(<ptrdiff_t>p.cols):
            index = (<int64_t*>p.x[1])[r * p.row[1] + c * p.step[1]]
            index = r * p.row[0] + c * p.step[0] + index * stride
            memcpy(p.y + (r * p.y_row + c) * size, p.x[0] + index * size, size)


cdef void gather_piece(const Walk* walk, const Piece* piece) noexcept nogil:
    cdef size_t size = item_size(walk.y.dtype), stride = volume(walk.x[0], walk.kind + 1, walk.y.rank)
    if size == 4:
        fetch_elements(piece, stride, 4)
    elif size == 8:
        fetch_elements(piece, stride, 8)
    else:
        fetch_elements(piece, stride, size)


cdef class GatherAlong(Kernel):
    cdef int axis

    def __init__(self, axis):
        self.axis = axis

    cdef int shape(self, Ctx* ctx, Tensor** x, int count, Tensor* y) noexcept nogil:
        cdef int axis
        if check_axis(ctx, x[0], self.axis) != OK or x[1].rank != x[0].rank:
            return mismatch(ctx, "the input and its indices differ in rank", x[0], x[1])
        for axis in range(x[0].rank):
            if axis != self.axis and 0 <= x[0].dim[axis] < x[1].dim[axis]:
                return mismatch(ctx, "the input is smaller than its indices", x[0], x[1])
        copy_type(y, x[1])
        y.dtype = x[0].dtype
        return check_indices(ctx, x[1], x[0].dim[self.axis])

    cdef int run(self, Ctx* ctx, Tensor** x, int count, Tensor* y) noexcept nogil:
        cdef Walk walk
        cdef ptrdiff_t strides[2]
        cdef int axis
        start_walk(&walk, ctx, x, 2, y)
        for axis in range(y.rank):
            strides[0] = 0 if axis == self.axis else volume(x[0], axis + 1, y.rank)
            strides[1] = volume(y, axis + 1, y.rank)
            add_axis(&walk, y.dim[axis], strides)
        return run_walk(&walk, gather_piece, self.axis)


cdef class Nonzero(Kernel):
    cdef int shape(self, Ctx* ctx, Tensor** x, int count, Tensor* y) noexcept nogil:
        cdef int64_t found = 0
        cdef size_t i
        if x[0].dtype != BOOL:
            return fail(ctx, "the mask must be bool")
        for i in range(0 if at_load(ctx) else elements(x[0])):
            found += x[0].data[i] != 0
        y.dtype, y.rank, y.dim[0] = INT64, 1, unknown(ctx) if at_load(ctx) else found
        return OK

    cdef int run(self, Ctx* ctx, Tensor** x, int count, Tensor* y) noexcept nogil:
        cdef int64_t* positions = <int64_t*>y.data
        cdef const char* mask = x[0].data
        cdef size_t found = 0, wanted = y.dim[0], i
        for i in range(elements(x[0])):
            positions[found] = i
            found += mask[i] != 0
            if found == wanted:
                break
        return OK


cdef class Scatter(Kernel):
    cdef int kind

    def __init__(self, kind="assign"):
        choose(tuple(UPDATES), kind)
        self.kind = UPDATES[kind]

    cdef int shape(self, Ctx* ctx, Tensor** x, int count, Tensor* y) noexcept nogil:
        if check_axis(ctx, x[0], 0) != OK or x[1].rank != 1:
            return refuse(ctx, "the indices must be a vector", x[1])
        if x[2].dtype != x[0].dtype:
            return fail(ctx, "the input and its updates have different dtypes")
        copy_type(y, x[0])
        y.dim[0] = x[1].dim[0]
        if shapes_differ(y, x[2]):
            return mismatch(ctx, "the indexed rows and their updates differ", y, x[2])
        y.dim[0] = x[0].dim[0]
        return check_indices(ctx, x[1], y.dim[0])

    cdef int run(self, Ctx* ctx, Tensor** x, int count, Tensor* y) noexcept nogil:
        cdef size_t width = volume(y, 1, y.rank), pitch = width * item_size(y.dtype), i
        cdef Run row
        memcpy(y.data, x[0].data, y.dim[0] * pitch)
        for i in range(elements(x[1])):
            row = Run(y.data + (<int64_t*>x[1].data)[i] * pitch, 1)
            if self.kind < 0:
                memcpy(row.data, x[2].data + i * pitch, pitch)
            else:
                combine(y.dtype, self.kind, width, row, Run(x[2].data + i * pitch, 1), row)
        return OK


cdef class Require(Kernel):
    cdef bytes complaint
    cdef const char* text

    def __init__(self, complaint):
        self.complaint = complaint.encode()
        self.text = self.complaint

    cdef int shape(self, Ctx* ctx, Tensor** x, int count, Tensor* y) noexcept nogil:
        cdef size_t i
        if x[1].dtype != BOOL:
            return fail(ctx, "a condition must be bool")
        for i in range(0 if at_load(ctx) else elements(x[1])):
            if not x[1].data[i]:
                return fail(ctx, "%s", self.text)
        copy_type(y, x[0])
        return VIEW
