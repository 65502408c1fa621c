"""Shape rules and kernels of the elementwise ops."""

from libc cimport math
from libc.stdint cimport int8_t, int16_t, int32_t, int64_t, uint8_t, uint16_t, uint32_t, uint64_t
from libc.string cimport memcpy

from ..base._kernel cimport *
from ..base._strided cimport Piece, Walk, broadcast_walk, run_walk

from ..base.errors import OperandError
from ..base._kernel import DTYPES

cdef enum:  # BinaryKind goes on, with the kinds that have no vector loop
    BIN_FMOD = 11
    BIN_MOD, BIN_FLOOR_DIV, BIN_ATAN2, BIN_AND, BIN_OR, BIN_XOR, BIN_SHIFT_LEFT, BIN_SHIFT_RIGHT


cdef int broadcast_all(Ctx* ctx, Tensor** x, int count, Tensor* y, int first_typed=0) noexcept nogil:
    cdef int k, axis, own
    y.dtype, y.rank = x[first_typed].dtype, 0
    for k in range(count):
        y.rank = max(y.rank, x[k].rank)
    for axis in range(y.rank):
        y.dim[axis] = 1
    for k in range(count):
        if k >= first_typed and x[k].dtype != y.dtype:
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


cdef enum:  # in the order of FUNCTIONS
    IDENTITY, CLAMP, HARD_SWISH, HARD_SIGMOID, LEAKY_RELU, SIGMOID, SWISH, TANH, GELU, GELU_TANH, ERF, EXP, ABS, SQRT
    LOG, FLOOR, CEIL, SIN, COS, ELU, SOFTPLUS


cdef inline double clamped(double x, double low, double high) noexcept nogil:
    """NaN stays."""
    x = low if x < low else x
    return high if x > high else x


cdef double function_of_double(int kind, double a, double b, double x) noexcept nogil:
    if kind == CLAMP:
        return clamped(x, a, b)
    if kind == HARD_SWISH or kind == HARD_SIGMOID:
        return clamped(a * x + b, 0, 1) * (x if kind == HARD_SWISH else 1)
    if kind == LEAKY_RELU:
        return a * x if x < 0 else x
    if kind == SIGMOID:
        return 1 / (1 + math.exp(-x))
    if kind == SWISH:
        return x / (1 + math.exp(-a * x))
    if kind == TANH:
        return math.tanh(x)
    if kind == GELU:
        return 0.5 * clamped(x, -1e4, math.INFINITY) * (1 + math.erf(x * math.M_SQRT1_2))
    if kind == GELU_TANH:
        return 0.5 * x * (1 + math.tanh(math.sqrt(math.M_2_PI) * (x + 0.044715 * x * x * x)))
    if kind == ERF:
        return math.erf(x)
    if kind == EXP:
        return math.exp(x)
    if kind == ABS:
        return math.fabs(x)
    if kind == SQRT:
        return math.sqrt(x)
    if kind == LOG:
        return math.log(x)
    if kind == FLOOR:
        return math.floor(x)
    if kind == CEIL:
        return math.ceil(x)
    if kind == SIN:
        return math.sin(x)
    if kind == COS:
        return math.cos(x)
    if kind == ELU:
        return a * math.expm1(x) if x < 0 else x
    if kind == SOFTPLUS:
        return (x if x > 0 else 0) + math.log1p(math.exp(-math.fabs(x)))
    return x


cdef struct DoublesJob:
    int kind
    double a, b
    const double* x
    double* y


cdef void doubles_range(void* arg, int lane, size_t start, size_t stop) noexcept nogil:
    cdef DoublesJob* job = <DoublesJob*>arg
    cdef size_t i
    for i in range(start, stop):
        job.y[i] = function_of_double(job.kind, job.a, job.b, job.x[i])


cdef class Unary(Kernel):
    cdef Function function
    cdef double a, b  # its parameters, not rounded

    def __init__(self, function):
        self.function, self.a, self.b = Function(function.code, function.a, function.b), function.a, function.b
        self.in_place = True

    cdef int shape(self, Ctx* ctx, Tensor** x, int count, Tensor* y) noexcept nogil:
        copy_type(y, x[0])
        return check_float(ctx, y)

    cdef int run(self, Ctx* ctx, Tensor** x, int count, Tensor* y) noexcept nogil:
        cdef UnaryJob job = UnaryJob(ctx.simd, self.function, <float*>x[0].data, <float*>y.data)
        cdef DoublesJob doubles
        if y.dtype == FLOAT64:
            doubles = DoublesJob(self.function.kind, self.a, self.b, <double*>x[0].data, <double*>y.data)
            ctx.parallel_for(ctx, doubles_range, &doubles, elements(y), 16, 64)
        else:
            ctx.parallel_for(ctx, unary_range, &job, elements(y), 1, 64)
        return OK


ctypedef double (*RealFn)(double) noexcept nogil

cdef RealFn[17] LIBRARY = [  # in the order of ELEMENTARY
    math.rint, math.round, math.trunc, math.log1p, math.expm1, math.tan, math.asin, math.acos, math.atan, math.sinh,
    math.cosh, math.asinh, math.acosh, math.atanh, math.lgamma, math.log2, math.log10,
]


cdef void round_floats(size_t count, const float* x, float* y, bint to_even) noexcept nogil:
    """Without calls or branches, since quantised models round every activation. From 2^23 on, floats are whole."""
    cdef float whole = 8388608, half = 0.5, size, shift, near
    cdef size_t i
    for i in range(count):
        size = math.fabsf(x[i])
        shift = whole * <float>(size < whole)
        near = (size + shift) - shift
        y[i] = math.copysignf(near + <float>((size - near == half) & (not to_even)), x[i])


cdef void elementary_piece(const Walk* walk, const Piece* piece) noexcept nogil:
    cdef RealFn function = LIBRARY[walk.kind]
    cdef size_t i
    if walk.y.dtype == FLOAT64:
        for i in range(piece.cols):
            (<double*>piece.y)[i] = function((<double*>piece.x[0])[i])
    elif walk.kind < 2:
        round_floats(piece.cols, <float*>piece.x[0], <float*>piece.y, walk.kind == 0)
    else:
        for i in range(piece.cols):
            (<float*>piece.y)[i] = <float>function((<float*>piece.x[0])[i])


cdef class Elementary(Kernel):
    cdef int kind

    def __init__(self, int kind):
        self.kind = kind
        self.in_place = True

    cdef int shape(self, Ctx* ctx, Tensor** x, int count, Tensor* y) noexcept nogil:
        copy_type(y, x[0])
        return check_float(ctx, y)

    cdef int run(self, Ctx* ctx, Tensor** x, int count, Tensor* y) noexcept nogil:
        cdef Walk walk
        broadcast_walk(&walk, ctx, x, 1, y)  # one contiguous row
        return run_walk(&walk, elementary_piece, self.kind)


cdef inline bint is_comparison(int kind) noexcept nogil:
    return BIN_EQUAL <= kind <= BIN_LESS_EQUAL


cdef inline bint divides(int kind) noexcept nogil:
    return kind == BIN_DIV or BIN_FMOD <= kind <= BIN_FLOOR_DIV


cdef double real_arithmetic(int kind, double a, double b) noexcept nogil:
    if kind == BIN_DIV or kind == BIN_FLOOR_DIV and b == 0:
        return a / b
    if kind == BIN_POW:
        return math.pow(a, b)
    if kind == BIN_ATAN2:
        return math.atan2(a, b)
    cdef double rest = math.fmod(a, b)
    cdef bint over = kind != BIN_FMOD and rest != 0 and (rest < 0) != (b < 0)
    if kind == BIN_FLOOR_DIV:
        return math.rint((a - rest) / b) - over
    return rest + b if over else rest


cdef int64_t integer_arithmetic(int kind, int64_t a, int64_t b) noexcept nogil:
    """Results wrap around. The caller has checked that no divisor is 0."""
    cdef uint64_t power = 1, base = a
    if kind == BIN_POW:
        if b < 0 and a != 1 and a != -1:
            return 0
        b = b if b >= 0 else b & 1
        while b:
            power *= base if b & 1 else 1
            base *= base
            b >>= 1
        return power
    if kind == BIN_SHIFT_LEFT:
        return base << b if 0 <= b < 64 else 0
    if kind == BIN_SHIFT_RIGHT:
        return a >> (b if 0 <= b < 64 else 63)
    if kind >= BIN_AND:
        return a & b if kind == BIN_AND else a | b if kind == BIN_OR else a ^ b
    cdef int64_t whole = <int64_t>(0 - base) if b == -1 else a // b  # dividing the least integer by -1 would trap
    cdef int64_t rest = base - <uint64_t>whole * <uint64_t>b
    cdef bint over = (kind == BIN_MOD or kind == BIN_FLOOR_DIV) and rest != 0 and (rest < 0) != (b < 0)
    return whole - over if kind == BIN_DIV or kind == BIN_FLOOR_DIV else rest + b * over


cdef inline Element arithmetic(int kind, Element a, Element b) noexcept nogil:
    if kind == BIN_MAX:
        return a if a > b or is_nan(a) else b
    if kind == BIN_MIN:
        return a if a < b or is_nan(a) else b
    if Element is float or Element is double:
        if kind <= BIN_MUL:
            return a + b if kind == BIN_ADD else a - b if kind == BIN_SUB else a * b
        return <Element>real_arithmetic(kind, a, b)
    else:
        if kind == BIN_MUL:
            return <Element>(<uint64_t>a * <uint64_t>b)
        if kind < BIN_MUL:
            return <Element>(<uint64_t>a + <uint64_t>b if kind == BIN_ADD else <uint64_t>a - <uint64_t>b)
        return <Element>integer_arithmetic(kind, a, b)


cdef inline void combine_as(int kind, ptrdiff_t count, const Element* a, ptrdiff_t step, Run b, Run y) noexcept nogil:
    cdef ptrdiff_t i
    cdef Element u, v
    for i in range(count):
        u, v = a[i * step], (<Element*>b.data)[i * b.step]
        if kind == BIN_EQUAL or kind == BIN_NOT_EQUAL:
            y.data[i * y.step] = (u == v) == (kind == BIN_EQUAL)
        elif kind == BIN_LESS or kind == BIN_LESS_EQUAL:
            y.data[i * y.step] = u < v if kind == BIN_LESS else u <= v
        else:
            (<Element*>y.data)[i * y.step] = arithmetic(kind, u, v)


cdef void combine_typed(int kind, size_t count, const Element* a, ptrdiff_t step, Run b, Run y) noexcept nogil:
    """The common kinds get loops of their own."""
    if kind == BIN_ADD:
        combine_as(BIN_ADD, count, a, step, b, y)
    elif kind == BIN_MUL:
        combine_as(BIN_MUL, count, a, step, b, y)
    elif kind == BIN_EQUAL:
        combine_as(BIN_EQUAL, count, a, step, b, y)
    elif kind == BIN_LESS:
        combine_as(BIN_LESS, count, a, step, b, y)
    else:
        combine_as(kind, count, a, step, b, y)


cdef void combine(int dtype, int kind, size_t count, Run a, Run b, Run y) noexcept nogil:
    if dtype == FLOAT32:
        combine_typed(kind, count, <float*>a.data, a.step, b, y)
    elif dtype == INT64:
        combine_typed(kind, count, <int64_t*>a.data, a.step, b, y)
    elif dtype == INT32:
        combine_typed(kind, count, <int32_t*>a.data, a.step, b, y)
    elif dtype == FLOAT64:
        combine_typed(kind, count, <double*>a.data, a.step, b, y)
    elif dtype == INT16:
        combine_typed(kind, count, <int16_t*>a.data, a.step, b, y)
    elif dtype == INT8:
        combine_typed(kind, count, <int8_t*>a.data, a.step, b, y)
    else:
        combine_typed(BIN_MAX if dtype == BOOL and kind == BIN_ADD else kind, count, <uint8_t*>a.data, a.step, b, y)


cdef void binary_piece(const Walk* walk, const Piece* piece) noexcept nogil:
    cdef int dtype = walk.x[0].dtype
    cdef ptrdiff_t size = item_size(dtype), r
    if dtype == FLOAT32 and walk.kind <= BIN_POW:
        walk.ctx.simd.binary(
            walk.kind, piece.rows, piece.cols, block(piece, 0), block(piece, 1), <float*>piece.y, piece.y_row
        )
        return
    for r in range(<ptrdiff_t>piece.rows):
        combine(
            dtype, walk.kind, piece.cols,
            Run(piece.x[0] + r * piece.row[0] * size, piece.step[0]),
            Run(piece.x[1] + r * piece.row[1] * size, piece.step[1]),
            Run(piece.y + r * piece.y_row * item_size(walk.y.dtype), 1),
        )


cdef bint has_integer_zero(const Tensor* x) noexcept nogil:
    cdef size_t i
    cdef char nonzero
    for i in range(elements(x)):
        convert_elements(x.data + i * item_size(x.dtype), x.dtype, &nonzero, BOOL, 1)
        if not nonzero:
            return True
    return False


cdef inline bint is_real(int dtype) noexcept nogil:
    return dtype == FLOAT32 or dtype == FLOAT16 or dtype == FLOAT64


cdef class Binary(Kernel):
    cdef int kind

    def __init__(self, int kind):
        self.kind = kind
        self.in_place = True

    cdef int shape(self, Ctx* ctx, Tensor** x, int count, Tensor* y) noexcept nogil:
        if count != 2:
            return fail(ctx, "expected two operands")
        if x[0].dtype == BOOL and (self.kind in (BIN_SUB, BIN_POW) or divides(self.kind) or self.kind > BIN_XOR):
            return fail(ctx, "bool tensors have no difference, quotient, power or shift")
        if self.kind >= BIN_AND and is_real(x[0].dtype):
            return fail(ctx, "bitwise operands must be integers or bool")
        if self.kind == BIN_ATAN2:
            check_float(ctx, x[0])
        broadcast_all(ctx, x, 2, y)
        if is_comparison(self.kind):
            y.dtype = BOOL
        return ctx.status

    cdef int run(self, Ctx* ctx, Tensor** x, int count, Tensor* y) noexcept nogil:
        cdef Walk walk
        if divides(self.kind) and not is_real(y.dtype) and has_integer_zero(x[1]):
            return fail(ctx, "integer division by zero")
        broadcast_walk(&walk, ctx, x, 2, y)
        return run_walk(&walk, binary_piece, self.kind)


cdef inline void select_elements(const Piece* piece, ptrdiff_t size) noexcept nogil:
    cdef Piece p = piece[0]  # a copy, which no store can alias
    cdef ptrdiff_t r, c
    cdef uint64_t a = 0, b = 0, mask
    for r in range(<ptrdiff_t>p.rows):
        for c in range(<ptrdiff_t>p.cols):
            mask = -<uint64_t>(p.x[0][r * p.row[0] + c * p.step[0]] != 0)  # a branch would be mispredicted
            memcpy(&a, p.x[1] + (r * p.row[1] + c * p.step[1]) * size, size)
            memcpy(&b, p.x[2] + (r * p.row[2] + c * p.step[2]) * size, size)
            a = a & mask | b & ~mask
            memcpy(p.y + (r * p.y_row + c) * size, &a, size)


cdef void where_piece(const Walk* walk, const Piece* piece) noexcept nogil:
    cdef size_t size = item_size(walk.y.dtype)
    if size == 4:
        select_elements(piece, 4)
    elif size == 8:
        select_elements(piece, 8)
    elif size == 2:
        select_elements(piece, 2)
    else:
        select_elements(piece, 1)


cdef class Where(Kernel):
    cdef int shape(self, Ctx* ctx, Tensor** x, int count, Tensor* y) noexcept nogil:
        if x[0].dtype != BOOL:
            return fail(ctx, "the condition must be bool")
        return broadcast_all(ctx, x, 3, y, 1)

    cdef int run(self, Ctx* ctx, Tensor** x, int count, Tensor* y) noexcept nogil:
        cdef Walk walk
        broadcast_walk(&walk, ctx, x, 3, y)
        return run_walk(&walk, where_piece, 0)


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


cdef inline int64_t whole_part(Element x, bint wide) noexcept nogil:
    """C leaves it undefined for a float that doesn't fit. This is what x86 gives: the least int64 or int32."""
    cdef double limit = 9223372036854775808.0 if wide else 2147483648.0
    if Element is float or Element is double:
        return <int64_t>(x if math.fabs(x) < limit else -limit)
    else:
        return x


cdef void convert(const Element* x, int dtype, char* y, size_t count) noexcept nogil:
    cdef size_t i
    for i in range(count):
        if dtype == FLOAT32:
            (<float*>y)[i] = <float>x[i]
        elif dtype == FLOAT64:
            (<double*>y)[i] = <double>x[i]
        elif dtype == INT64:
            (<int64_t*>y)[i] = whole_part(x[i], True)
        elif dtype == INT32:
            (<int32_t*>y)[i] = <int32_t>whole_part(x[i], False)
        elif dtype == INT16:
            (<int16_t*>y)[i] = <int16_t>whole_part(x[i], False)
        elif dtype == BOOL:
            y[i] = x[i] != 0
        else:
            (<uint8_t*>y)[i] = <uint8_t>whole_part(x[i], False)


cdef void widen_halves(const uint16_t* x, uint32_t* y, size_t count) noexcept nogil:
    cdef size_t i
    cdef uint32_t size, bits
    cdef float tiny
    for i in range(count):
        size = x[i] & 0x7FFF
        bits = (size << 13) + ((255 - 31 if size >= 0x7C00 else 127 - 15) << 23)
        if size < 0x400:
            tiny = size * <float>(1.0 / (1 << 24))
            memcpy(&bits, &tiny, 4)
        y[i] = bits | <uint32_t>(x[i] & 0x8000) << 16


cdef uint16_t nearest_half(float x) noexcept nogil:
    cdef uint32_t bits, size
    cdef float shifted = math.fabsf(x) + <float>0.5  # whose last bit is worth the least half
    memcpy(&bits, &x, 4)
    size = bits & 0x7FFFFFFF
    if size > 0x7F800000:
        size = 0x7E00
    elif size < (127 - 14) << 23:
        memcpy(&size, &shifted, 4)
        size &= 0x7FF
    else:  # ties go to even
        size = min((size - ((127 - 15) << 23) + 0xFFF + (size >> 13 & 1)) >> 13, 0x7C00)
    return <uint16_t>(size | bits >> 16 & 0x8000)


cdef float rounded_to_odd(double x) noexcept nogil:
    """Of the two floats around x, the one whose last bit is set. Rounding that again is the same as rounding x once."""
    cdef float near = <float>x
    cdef uint32_t bits
    memcpy(&bits, &near, 4)
    if near < x or near > x:
        bits = (bits - (math.fabs(near) > math.fabs(x))) | 1
    memcpy(&near, &bits, 4)
    return near


cdef void convert_elements(const char* x, int source, char* y, int target, size_t count) noexcept nogil:
    cdef float singles[256]
    cdef size_t i, done = 0, part
    if target == FLOAT16 and source == FLOAT64:
        for i in range(count):
            (<uint16_t*>y)[i] = nearest_half(rounded_to_odd((<double*>x)[i]))
    elif target == FLOAT16:
        while done < count:
            part = min(count - done, <size_t>256)
            convert_elements(x + done * item_size(source), source, <char*>singles, FLOAT32, part)
            for i in range(part):
                (<uint16_t*>y)[done + i] = nearest_half(singles[i])
            done += part
    elif source == FLOAT32:
        convert(<float*>x, target, y, count)
    elif source == FLOAT16:  # only to float32
        widen_halves(<uint16_t*>x, <uint32_t*>y, count)
    elif source == FLOAT64:
        convert(<double*>x, target, y, count)
    elif source == INT64:
        convert(<int64_t*>x, target, y, count)
    elif source == INT32:
        convert(<int32_t*>x, target, y, count)
    elif source == INT16:
        convert(<int16_t*>x, target, y, count)
    elif source == INT8:
        convert(<int8_t*>x, target, y, count)
    else:
        convert(<uint8_t*>x, target, y, count)


cdef void cast_piece(const Walk* walk, const Piece* piece) noexcept nogil:
    convert_elements(piece.x[0], walk.x[0].dtype, piece.y, walk.y.dtype, piece.cols)


cdef class Cast(Kernel):
    cdef int dtype

    def __init__(self, dtype):
        if dtype not in DTYPES:
            raise OperandError(f"{dtype} tensors are not supported")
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


cdef class Reinterpret(Cast):
    cdef int shape(self, Ctx* ctx, Tensor** x, int count, Tensor* y) noexcept nogil:
        if self.dtype == BOOL or item_size(self.dtype) != item_size(x[0].dtype):
            return fail(ctx, "bits can only be read as numbers of the same width")
        copy_type(y, x[0])
        y.dtype = self.dtype
        return VIEW
