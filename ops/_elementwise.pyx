"""Shape rules and kernels of the elementwise ops."""

from libc.stdint cimport int8_t, int16_t, int32_t, int64_t, uint8_t, uint64_t

from ._kernel cimport *
from ._strided cimport Piece, Walk, broadcast_walk, run_walk

from ._kernel import DTYPES, ShapeError

ctypedef fused Number:
    float
    int32_t
    int64_t

ctypedef fused Element:
    float
    double
    int64_t
    int32_t
    int16_t
    int8_t
    uint8_t


cdef int broadcast_all(Ctx* ctx, Tensor** x, int count, Tensor* y) noexcept nogil:
    cdef int k, axis, own
    y.dtype, y.rank = x[0].dtype, 0
    for k in range(count):
        y.rank = max(y.rank, x[k].rank)
    for axis in range(y.rank):
        y.dim[axis] = 1
    for k in range(count):
        if x[k].dtype != y.dtype:
            return fail(ctx, "the operands have different dtypes")
        for own in range(x[k].rank):
            axis = own + y.rank - x[k].rank
            if differ(y.dim[axis], x[k].dim[own]) and y.dim[axis] != 1 and x[k].dim[own] != 1:
                return mismatch(ctx, "shapes don't broadcast", y, x[k])
        for own in range(x[k].rank):
            axis = own + y.rank - x[k].rank
            y.dim[axis] = broadcast(ctx, y.dim[axis], x[k].dim[own])
    return OK


cdef inline Block block(const Piece* piece, int k) noexcept nogil:
    return Block(<const float*>piece.x[k], piece.row[k], piece.step[k])


cdef struct UnaryJob:
    const Simd* simd
    Function function
    const float* x
    float* y


cdef void unary_range(void* arg, int lane, size_t start, size_t stop) noexcept nogil:
    cdef UnaryJob* job = <UnaryJob*>arg
    job.simd.unary(job.function, stop - start, job.x + start, job.y + start)


cdef class Unary(Kernel):
    cdef Function function

    def __init__(self, function):
        self.function = Function(function.code, function.a, function.b)
        self.in_place = True

    cdef int shape(self, Ctx* ctx, Tensor** x, int count, Tensor* y) noexcept nogil:
        copy_type(y, x[0])
        return check_float(ctx, y)

    cdef int run(self, Ctx* ctx, Tensor** x, int count, Tensor* y) noexcept nogil:
        cdef UnaryJob job = UnaryJob(ctx.simd, self.function, <float*>x[0].data, <float*>y.data)
        ctx.parallel_for(ctx, unary_range, &job, elements(y), 1, 64)
        return OK


cdef inline Number arithmetic(int kind, Number a, Number b) noexcept nogil:
    """For integers, which wrap around."""
    if kind == BIN_ADD:
        return <Number>(<uint64_t>a + <uint64_t>b)
    if kind == BIN_SUB:
        return <Number>(<uint64_t>a - <uint64_t>b)
    if kind == BIN_MUL or (kind == BIN_DIV and b == -1):  # dividing the least integer by -1 would trap
        return <Number>(<uint64_t>a * <uint64_t>b)
    if kind == BIN_DIV:
        return a // b
    return max(a, b) if kind == BIN_MAX else min(a, b)


cdef inline bint compare(int kind, Number a, Number b) noexcept nogil:
    if kind == BIN_EQUAL or kind == BIN_NOT_EQUAL:
        return (a == b) == (kind == BIN_EQUAL)
    return a < b if kind == BIN_LESS else a <= b


cdef void scalar_piece(const Walk* walk, const Piece* piece, Number* first) noexcept nogil:
    cdef size_t r, c
    cdef Number a, b
    for r in range(piece.rows):
        for c in range(piece.cols):
            a = first[r * piece.row[0] + c * piece.step[0]]
            b = (<Number*>piece.x[1])[r * piece.row[1] + c * piece.step[1]]
            if walk.kind >= BIN_EQUAL:
                piece.y[r * piece.y_row + c] = compare(walk.kind, a, b)
            elif Number is not float:
                (<Number*>piece.y)[r * piece.y_row + c] = arithmetic(walk.kind, a, b)


cdef void binary_piece(const Walk* walk, const Piece* piece) noexcept nogil:
    if walk.y.dtype == FLOAT32:
        walk.ctx.simd.binary(
            walk.kind, piece.rows, piece.cols, block(piece, 0), block(piece, 1), <float*>piece.y, piece.y_row
        )
    elif walk.x[0].dtype == FLOAT32:
        scalar_piece(walk, piece, <float*>piece.x[0])
    elif walk.x[0].dtype == INT32:
        scalar_piece(walk, piece, <int32_t*>piece.x[0])
    else:
        scalar_piece(walk, piece, <int64_t*>piece.x[0])


cdef bint has_integer_zero(const Tensor* x) noexcept nogil:
    cdef size_t i
    for i in range(elements(x)):
        if ((<int32_t*>x.data)[i] if x.dtype == INT32 else (<int64_t*>x.data)[i]) == 0:
            return True
    return False


cdef class Binary(Kernel):
    cdef int kind

    def __init__(self, int kind):
        self.kind = kind
        self.in_place = True

    cdef int shape(self, Ctx* ctx, Tensor** x, int count, Tensor* y) noexcept nogil:
        if count != 2:
            return fail(ctx, "expected two operands")
        if x[0].dtype == BOOL and self.kind in (BIN_SUB, BIN_DIV, BIN_POW):
            return fail(ctx, "bool tensors have no difference, quotient or power")
        broadcast_all(ctx, x, 2, y)
        if self.kind >= BIN_EQUAL:
            y.dtype = BOOL
        return ctx.status

    cdef int run(self, Ctx* ctx, Tensor** x, int count, Tensor* y) noexcept nogil:
        cdef Walk walk
        if self.kind == BIN_DIV and y.dtype != FLOAT32 and has_integer_zero(x[1]):
            return fail(ctx, "integer division by zero")
        broadcast_walk(&walk, ctx, x, 2, y)
        return run_walk(&walk, binary_piece, self.kind)


cdef void multiply_add_piece(const Walk* walk, const Piece* piece) noexcept nogil:
    walk.ctx.simd.multiply_add(
        piece.rows, piece.cols, block(piece, 0), block(piece, 1), block(piece, 2), <float*>piece.y, piece.y_row
    )


cdef class MultiplyAdd(Kernel):
    def __init__(self):
        self.in_place = True

    cdef int shape(self, Ctx* ctx, Tensor** x, int count, Tensor* y) noexcept nogil:
        return broadcast_all(ctx, x, 3, y) if count == 3 else fail(ctx, "expected three operands")

    cdef int run(self, Ctx* ctx, Tensor** x, int count, Tensor* y) noexcept nogil:
        cdef Walk walk
        broadcast_walk(&walk, ctx, x, 3, y)
        return run_walk(&walk, multiply_add_piece, 0)


cdef void convert(const Element* x, int dtype, char* y, size_t count) noexcept nogil:
    cdef size_t i
    for i in range(count):
        if dtype == FLOAT32:
            (<float*>y)[i] = <float>x[i]
        elif dtype == FLOAT64:
            (<double*>y)[i] = <double>x[i]
        elif dtype == INT64:
            (<int64_t*>y)[i] = <int64_t>x[i]
        elif dtype == INT32:
            (<int32_t*>y)[i] = <int32_t><int64_t>x[i]
        elif dtype == INT16:
            (<int16_t*>y)[i] = <int16_t><int64_t>x[i]
        elif dtype == BOOL:
            y[i] = x[i] != 0
        else:
            (<uint8_t*>y)[i] = <uint8_t><int64_t>x[i]


cdef void cast_piece(const Walk* walk, const Piece* piece) noexcept nogil:
    cdef int source = walk.x[0].dtype, target = walk.y.dtype
    cdef char* x = piece.x[0]
    if source == FLOAT32:
        convert(<float*>x, target, piece.y, piece.cols)
    elif source == FLOAT64:
        convert(<double*>x, target, piece.y, piece.cols)
    elif source == INT64:
        convert(<int64_t*>x, target, piece.y, piece.cols)
    elif source == INT32:
        convert(<int32_t*>x, target, piece.y, piece.cols)
    elif source == INT16:
        convert(<int16_t*>x, target, piece.y, piece.cols)
    elif source == INT8:
        convert(<int8_t*>x, target, piece.y, piece.cols)
    else:
        convert(<uint8_t*>x, target, piece.y, piece.cols)


cdef class Cast(Kernel):
    cdef int dtype

    def __init__(self, dtype):
        if dtype not in DTYPES:
            raise ShapeError(f"{dtype} tensors are not supported")
        self.dtype = DTYPES.index(dtype)

    cdef int shape(self, Ctx* ctx, Tensor** x, int count, Tensor* y) noexcept nogil:
        copy_type(y, x[0])
        y.dtype = self.dtype
        if y.dtype == INT64 or y.dtype == INT32:
            y.symbol = x[0].symbol
        return VIEW if y.dtype == x[0].dtype else OK

    cdef int run(self, Ctx* ctx, Tensor** x, int count, Tensor* y) noexcept nogil:
        cdef Walk walk
        broadcast_walk(&walk, ctx, x, 1, y)  # one contiguous row
        return run_walk(&walk, cast_piece, 0)
