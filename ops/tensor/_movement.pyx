"""Shape rules and kernels of the ops that move elements. Where nothing has to move, the output is a view."""

from libc.string cimport memcpy

from ..base._kernel cimport *
from ..base._strided cimport Piece, Walk, add_axis, broadcast_walk, row_bytes, run_walk, start_walk

from ..base.errors import OperandError


cdef void copy_rows(
    const Simd* simd, size_t rows, size_t width, const char* x, ptrdiff_t x_row, char* y, size_t y_row
) noexcept nogil:
    """In bytes. Short rows of whole words go through vectors, where a call to memcpy for each would dominate."""
    cdef size_t r
    if width <= 1024 and (width | x_row | y_row | <size_t>x | <size_t>y) % 4 == 0:
        simd.copy_rows(rows, width // 4, <const float*>x, x_row // 4, <float*>y, y_row // 4)
    else:
        for r in range(rows):
            memcpy(y + r * y_row, x + <ptrdiff_t>r * x_row, width)


cdef inline void copy_elements(const Piece* piece, ptrdiff_t size) noexcept nogil:
    cdef ptrdiff_t r, c
    cdef const char* source
    for r in range(<ptrdiff_t>piece.rows):
        for c in range(<ptrdiff_t>piece.cols):
            source = piece.x[0] + (r * piece.row[0] + c * piece.step[0]) * size
            memcpy(piece.y + (r * piece.y_row + c) * size, source, size)


cdef void copy_piece(const Walk* walk, const Piece* piece) noexcept nogil:
    cdef const Simd* simd = walk.ctx.simd
    cdef ptrdiff_t size = item_size(walk.y.dtype)
    if piece.step[0] == 1:
        copy_rows(simd, piece.rows, piece.cols * size, piece.x[0], piece.row[0] * size, piece.y, piece.y_row * size)
    elif size != 4:
        copy_elements(piece, size)
    elif piece.row[0] == 1 and piece.step[0] > 0:
        simd.transpose(piece.rows, piece.cols, <float*>piece.x[0], piece.step[0], <float*>piece.y, piece.y_row)
    else:
        copy_elements(piece, 4)


cdef class AlongAxis(Kernel):
    cdef int axis

    def __init__(self, axis):
        self.axis = axis

    cdef int check_axis(self, Ctx* ctx, const Tensor* x) noexcept nogil:
        if 0 <= self.axis < x.rank:
            return OK
        return fail(ctx, "there is no axis %d in a tensor of rank %d", self.axis, x.rank)


cdef class Size(AlongAxis):
    cdef int shape(self, Ctx* ctx, Tensor** x, int count, Tensor* y) noexcept nogil:
        if self.check_axis(ctx, x[0]) == OK:
            y.dtype, y.rank, y.dim[0], y.symbol = INT64, 1, 1, min(x[0].dim[self.axis], 0)
        return ctx.status

    cdef int run(self, Ctx* ctx, Tensor** x, int count, Tensor* y) noexcept nogil:
        (<int64_t*>y.data)[0] = x[0].dim[self.axis]
        return OK


cdef int start_sized(Ctx* ctx, const Tensor* x, int sizes, Tensor* y) noexcept nogil:
    if sizes > MAX_RANK:
        return fail(ctx, "a tensor is limited to rank %d, got %d", MAX_RANK, sizes)
    y.dtype, y.rank = x.dtype, sizes
    return OK


cdef int64_t divide_volumes(Ctx* ctx, const Tensor* x, const Tensor* y, bint* exact) noexcept nogil:
    """x's volume over y's, cancelling unknown sizes. Clears `exact` if it is known to leave a remainder."""
    cdef Tensor rest = x[0]
    cdef int64_t above = 1, below = 1, unknowns = 1
    cdef int i, j
    for i in range(y.rank):
        if y.dim[i] >= 0:
            below *= y.dim[i]
            continue
        for j in range(rest.rank):
            if rest.dim[j] == y.dim[i]:
                rest.dim[j] = 1
                break
        else:
            return unknown(ctx)
    for j in range(rest.rank):
        if rest.dim[j] >= 0:
            above *= rest.dim[j]
        else:
            unknowns = product(ctx, unknowns, rest.dim[j])
    if below == 0:  # only an empty tensor fits, and any quotient would do
        exact[0] = above == 0 or unknowns != 1
        return 1
    if above % below == 0:
        return product(ctx, unknowns, above // below)
    exact[0] = unknowns != 1
    return 1 if unknowns == 1 else unknown(ctx)


cdef int64_t beside_zeros(const Tensor* x, const Tensor* y) noexcept nogil:
    """x's volume over y's, cancelling sizes of 0 as unknown ones are at load; or 1, if that is no whole number."""
    cdef int64_t above = 1, below = 1
    cdef int i, spare_zeros = 0
    for i in range(x.rank):
        above, spare_zeros = above * max(x.dim[i], 1), spare_zeros + (x.dim[i] == 0)
    for i in range(y.rank):
        below, spare_zeros = below * max(y.dim[i], 1), spare_zeros - (y.dim[i] == 0)
    if spare_zeros > 0:
        return 0
    return above // below if spare_zeros == 0 and above % below == 0 else 1


cdef bint is_known(const Tensor* x) noexcept nogil:
    cdef int axis
    for axis in range(x.rank):
        if x.dim[axis] < 0:
            return False
    return True


cdef class Reshape(Kernel):
    cdef int shape(self, Ctx* ctx, Tensor** x, int count, Tensor* y) noexcept nogil:
        cdef int axis, inferred = -1
        cdef int64_t size = 0
        cdef bint exact = True
        if start_sized(ctx, x[0], count - 1, y) != OK:
            return FAILED
        for axis in range(y.rank):
            if inferred < 0 and read_integer(ctx, x[1 + axis], &size) and size == -1:
                inferred, y.dim[axis] = axis, 1
            else:
                y.dim[axis] = read_size(ctx, x[1 + axis])
        if ctx.status != OK or check_limits(ctx, y) != OK:
            return FAILED
        size = divide_volumes(ctx, x[0], y, &exact)
        if inferred >= 0:
            if exact and size == 1 and elements(y) == 0:
                size = beside_zeros(x[0], y) if is_known(x[0]) and is_known(y) else unknown(ctx)
            y.dim[inferred] = size if exact else -1
        if not exact or (inferred < 0 and size != 1 and is_known(x[0]) and is_known(y)):
            return mismatch(ctx, "cannot reshape between different numbers of elements", x[0], y)
        y.data, y.symbol = x[0].data, x[0].symbol
        return VIEW


cdef class Transpose(Kernel):
    cdef int rank
    cdef int order[MAX_RANK]

    def __init__(self, order):
        if len(order) > MAX_RANK or sorted(order) != list(range(len(order))):
            raise OperandError(f"{list(order)} is not an order of up to {MAX_RANK} axes")
        self.rank = len(order)
        for axis, source in enumerate(order):
            self.order[axis] = source

    cdef int shape(self, Ctx* ctx, Tensor** x, int count, Tensor* y) noexcept nogil:
        cdef int axis, last = -1
        cdef bint moves = False
        if x[0].rank != self.rank:
            return fail(ctx, "cannot reorder %d axes of a tensor of rank %d", self.rank, x[0].rank)
        copy_type(y, x[0])
        for axis in range(self.rank):
            y.dim[axis] = x[0].dim[self.order[axis]]
            if y.dim[axis] != 1:
                moves |= self.order[axis] < last
                last = self.order[axis]
        return OK if moves else VIEW

    cdef int run(self, Ctx* ctx, Tensor** x, int count, Tensor* y) noexcept nogil:
        cdef Walk walk
        cdef ptrdiff_t stride
        cdef int axis
        start_walk(&walk, ctx, x, 1, y)
        for axis in range(self.rank):
            stride = volume(x[0], self.order[axis] + 1, self.rank)
            add_axis(&walk, y.dim[axis], &stride)
        return run_walk(&walk, copy_piece, 0)


cdef class Slice(AlongAxis):
    cdef int64_t step

    def __init__(self, axis, step=1):
        if not 0 < abs(step) <= MAX_DIM:
            raise OperandError(f"a slice cannot have step {step}")
        self.axis, self.step = axis, step

    cdef int64_t bound(self, const Tensor* given, int64_t length) noexcept nogil:
        cdef int64_t index = (<int64_t*>given.data)[0], backwards = self.step < 0
        return min(max(index + length if index < 0 else index, -backwards), length - backwards)

    cdef int shape(self, Ctx* ctx, Tensor** x, int count, Tensor* y) noexcept nogil:
        cdef int64_t start = 0, stop = 0, sign = 1 if self.step > 0 else -1
        if count != 3 or self.check_axis(ctx, x[0]) != OK:
            return fail(ctx, "expected a start and a stop")
        copy_type(y, x[0])
        cdef int64_t length = y.dim[self.axis]
        cdef bint known = read_integer(ctx, x[1], &start) & read_integer(ctx, x[2], &stop)
        if ctx.status != OK:
            return FAILED
        if not known or length < 0:
            if not (known and start == 0 and stop >= MAX_DIM and self.step == 1):
                y.dim[self.axis] = unknown(ctx)
            return OK
        start, stop = self.bound(x[1], length), self.bound(x[2], length)
        y.dim[self.axis] = ceil_div(max((stop - start) * sign, 0), self.step * sign)
        if self.step != 1 or not is_known(y) or volume(y, 0, self.axis) != 1:
            return OK
        y.data += start * row_bytes(y, self.axis + 1)
        return VIEW

    cdef int run(self, Ctx* ctx, Tensor** x, int count, Tensor* y) noexcept nogil:
        cdef Walk walk
        cdef ptrdiff_t stride
        cdef int axis
        start_walk(&walk, ctx, x, 1, y)
        for axis in range(y.rank):
            stride = volume(x[0], axis + 1, y.rank)
            if axis == self.axis:
                walk.origin = self.bound(x[1], x[0].dim[axis]) * stride
                stride *= self.step if y.dim[axis] > 1 else 1
            add_axis(&walk, y.dim[axis], &stride)
        return run_walk(&walk, copy_piece, 0)


cdef struct Job:
    const Simd* simd
    Tensor** x
    int count, axis
    Tensor* y


cdef void concat_rows(void* arg, int lane, size_t start, size_t stop) noexcept nogil:
    cdef Job* job = <Job*>arg
    cdef size_t pitch = row_bytes(job.y, job.axis), batch = max(16384 // pitch, 1), width
    cdef char* target
    cdef int k
    while start < stop:  # a few rows at a time, which stay in the cache until every part is in them
        target = job.y.data + start * pitch
        for k in range(job.count):
            width = row_bytes(job.x[k], job.axis)
            copy_rows(job.simd, min(batch, stop - start), width, job.x[k].data + start * width, width, target, pitch)
            target += width
        start += batch


cdef void concat_elements(void* arg, int lane, size_t start, size_t stop) noexcept nogil:
    """For a few long rows: any run of the output's elements."""
    cdef Job* job = <Job*>arg
    cdef size_t size = item_size(job.y.dtype), pitch = volume(job.y, job.axis, job.y.rank), row, at, width, first, end
    cdef int k
    for row in range(start // pitch, ceil_div(stop, pitch)):
        at = row * pitch
        for k in range(job.count):
            width = volume(job.x[k], job.axis, job.y.rank)
            first, end = max(at, start), min(at + width, stop)
            if first < end:
                memcpy(
                    job.y.data + first * size, job.x[k].data + (row * width + first - at) * size, (end - first) * size
                )
            at += width


cdef class Concat(AlongAxis):
    cdef int shape(self, Ctx* ctx, Tensor** x, int count, Tensor* y) noexcept nogil:
        cdef int k, axis
        if self.check_axis(ctx, x[0]) != OK:
            return FAILED
        copy_type(y, x[0])
        cdef int64_t total = y.dim[self.axis], length
        for k in range(1, count):
            if x[k].dtype != y.dtype:
                return fail(ctx, "the parts have different dtypes")
            length = y.dim[self.axis] = x[k].dim[self.axis]
            if shapes_differ(y, x[k]):
                return mismatch(ctx, "the parts' other axes differ", x[0], x[k])
            total = total + length if min(total, length) >= 0 else ctx.derive(ctx, SUM, total, length, 0)
            for axis in range(y.rank):
                y.dim[axis] = max(y.dim[axis], x[k].dim[axis])  # a known size, or else the oldest name
        y.dim[self.axis] = total
        return VIEW if count == 1 else OK

    cdef int run(self, Ctx* ctx, Tensor** x, int count, Tensor* y) noexcept nogil:
        cdef Job job = Job(ctx.simd, x, count, self.axis, y)
        cdef size_t pitch = row_bytes(y, self.axis)
        if pitch > 16384:
            ctx.parallel_for(ctx, concat_elements, &job, elements(y), 1, 16384)
        else:
            ctx.parallel_for(ctx, concat_rows, &job, volume(y, 0, self.axis), count + pitch // 32, 1)
        return OK


cdef class Expand(Kernel):
    cdef int shape(self, Ctx* ctx, Tensor** x, int count, Tensor* y) noexcept nogil:
        cdef int axis, extra = count - 1 - x[0].rank
        if start_sized(ctx, x[0], count - 1, y) != OK:
            return FAILED
        for axis in range(y.rank):
            y.dim[axis] = read_size(ctx, x[1 + axis])
        for axis in range(x[0].rank):
            if extra < 0 or (x[0].dim[axis] != 1 and differ(x[0].dim[axis], y.dim[axis + extra])):
                return mismatch(ctx, "cannot broadcast the first shape to the second", x[0], y)
        return ctx.status

    cdef int run(self, Ctx* ctx, Tensor** x, int count, Tensor* y) noexcept nogil:
        cdef Walk walk
        broadcast_walk(&walk, ctx, x, 1, y)
        return run_walk(&walk, copy_piece, 0)


cdef void gather_rows(void* arg, int lane, size_t start, size_t stop) noexcept nogil:
    cdef Job* job = <Job*>arg
    cdef const int64_t* indices = <int64_t*>job.x[1].data
    cdef size_t width = row_bytes(job.x[0], job.axis + 1), count = elements(job.x[1]), row, source
    for row in range(start, stop):
        source = row // count * job.x[0].dim[job.axis] + indices[row % count]
        memcpy(job.y.data + row * width, job.x[0].data + source * width, width)


cdef class Gather(AlongAxis):
    cdef int shape(self, Ctx* ctx, Tensor** x, int count, Tensor* y) noexcept nogil:
        cdef int axis, added = x[1].rank
        if self.check_axis(ctx, x[0]) != OK or start_sized(ctx, x[0], x[0].rank + added - 1, y) != OK:
            return FAILED
        for axis in range(y.rank):
            if axis < self.axis:
                y.dim[axis] = x[0].dim[axis]
            else:
                y.dim[axis] = x[1].dim[axis - self.axis] if axis < self.axis + added else x[0].dim[axis - added + 1]
        return OK if x[1].dtype == INT64 else fail(ctx, "indices must be int64")

    cdef int run(self, Ctx* ctx, Tensor** x, int count, Tensor* y) noexcept nogil:
        cdef Job job = Job(ctx.simd, x, count, self.axis, y)
        cdef long long index, length = x[0].dim[self.axis]
        cdef size_t i
        for i in range(elements(x[1])):
            index = (<int64_t*>x[1].data)[i]
            if not 0 <= index < length:
                return fail(ctx, "index %lld is outside [0, %lld)", index, length)
        cdef size_t rows = volume(x[0], 0, self.axis) * elements(x[1])
        ctx.parallel_for(ctx, gather_rows, &job, rows, 30 + row_bytes(x[0], self.axis + 1) // 32, 1)
        return OK
