# The base of every kernel, and the arithmetic on possibly unknown sizes that shape rules use.

from libc.stddef cimport ptrdiff_t
from libc.stdint cimport int32_t, int64_t, uint8_t, uint32_t, uint64_t


cdef extern from "base/kernel.h" nogil:
    enum:
        MAX_RANK, MAX_VLEN, CONV_UNIT, CONV_BLOCK, DEPTHWISE_SEGMENT, DEPTHWISE_BLOCK, BLOCK_UNIT
        FLOAT32, INT64, INT32, BOOL, UINT8, INT8, INT16, FLOAT16, FLOAT64
        OK, VIEW, APPENDED, FAILED, NO_MEMORY, TIMED_OUT, CANCELLED
        FLOAT32_WEIGHTS, FLOAT16_WEIGHTS, BFLOAT16_WEIGHTS, BYTES, NARROW_INT8, NARROW_INT16
        BLOCKED_WEIGHTS, BLOCKED_INT8
        RESULT_FLOATS, RESULT_BYTES, RESULT_SUMS
        BIN_ADD, BIN_SUB, BIN_MUL, BIN_DIV, BIN_MAX, BIN_MIN, BIN_POW
        BIN_EQUAL, BIN_NOT_EQUAL, BIN_LESS, BIN_LESS_EQUAL
    const int64_t MAX_DIM, MAX_ELEMENTS

    ctypedef void (*RangeFn)(void*, int, size_t, size_t) noexcept nogil

    ctypedef struct Function:
        int kind
        float a, b

    ctypedef struct Grid:
        float scale
        int zero

    ctypedef struct ByteArithmetic:
        int kind
        Grid first, second
        float floor
        int zero

    ctypedef struct Epilogue:
        const float *bias
        const float *scale
        const float *shift
        Function function
        const float* gains
        const int32_t* weight_zeros
        Grid input
        int result, output_zero

    ctypedef struct Simd
    ctypedef struct Multiplier

    ctypedef struct Packed:
        const Multiplier* multiplier
        const char* data
        size_t depth, cols, width, panels, bytes, tile_rows, deepest, row_scratch

    ctypedef struct Multiplication "Product":
        const float* const* a
        size_t rows, taps
        const Packed* weights
        const Epilogue* epilogue
        const float* residual
        float* out
        size_t out_stride
        const uint32_t* offsets
        size_t skipped
        char* scratch

    ctypedef struct Coding:
        size_t bits, block, scale_bytes, zero_bytes
        float zero
        bint is_listed
        float levels[16]

    ctypedef struct CodedMatrix:
        Coding coding
        const char* codes
        const char* scales
        const char* zeros
        size_t stride

    ctypedef struct Matrix:
        const void* numbers
        size_t depth_stride, col_stride
        const float* scales

    ctypedef struct Multiplier:
        int arithmetic
        unsigned features
        const Simd* simd
        float speed
        Packed (*plan)(size_t, size_t) noexcept nogil
        void (*pack)(const Packed*, const Matrix*, char*) noexcept nogil
        void (*multiply)(const Multiplication*, size_t, size_t) noexcept nogil
        void (*make_room)(Packed*, const void*) noexcept nogil
        void (*round_rows)(const Packed*, size_t, const float*, char*) noexcept nogil

    Packed nth_matrix(const Packed*, size_t)
    Packed some_panels(const Packed*, size_t, size_t)
    void gemm(const Packed*, const Epilogue*, size_t, const float*, size_t, float*, size_t)

    ctypedef struct Axis:
        ptrdiff_t size, stride, dilation, pad, length "in", out

    ctypedef struct Tiling:
        ptrdiff_t taps, outputs, tiles

    ctypedef struct ConvJob:
        const float* x
        const float* residual
        float* y
        Axis rows, cols
        Tiling down, across
        size_t pixels, channels, outputs, groups, bundle, item_panels, item_pixels, scratch_bytes, first_tile, tiles
        Packed weights
        Epilogue epilogue
        bint planar
        char* scratch
        unsigned char* spoilt

    ctypedef struct Block:
        const float* data
        ptrdiff_t row, step

    ctypedef struct FilterJob:
        const float* filter
        size_t dims[3]
        ptrdiff_t strides[4]
        size_t taps[2]
        size_t points[2]
        const double* at_points[2]
        Packed planes

    ctypedef struct Tap:
        ptrdiff_t low, high
        float weight

    ctypedef struct Simd:
        const char* name
        size_t vlen
        const Multiplier* const* multipliers
        size_t (*cache_bytes)() noexcept nogil
        float (*spin)(size_t, float) noexcept nogil
        RangeFn conv, shallow_conv, depthwise, depthwise_bytes
        RangeFn winograd, winograd_spread, winograd_multiply, winograd_collect, winograd_filters
        size_t (*conv_scratch)(const ConvJob*) noexcept nogil
        size_t (*shallow_scratch)(const ConvJob*) noexcept nogil
        size_t (*winograd_scratch)(const ConvJob*) noexcept nogil
        void (*unary)(Function, size_t, const float*, float*) noexcept nogil
        void (*finish)(const Epilogue*, size_t, size_t, float*) noexcept nogil
        void (*binary)(int, size_t, size_t, Block, Block, float*, size_t) noexcept nogil
        void (*multiply_add)(size_t, size_t, Block, Block, Block, float*, size_t) noexcept nogil
        void (*reduce)(int, float, float, size_t, size_t, size_t, size_t, size_t, const float*, float*) noexcept nogil
        void (*softmax_columns)(size_t, size_t, size_t, const float*, float*) noexcept nogil
        void (*softmax_rows)(size_t, size_t, const float*, float*) noexcept nogil
        void (*layer_norm)(size_t, size_t, const float*, const float*, const float*, float, float*) noexcept nogil
        void (*resample_row)(int, size_t, const Tap*, size_t, const float*, float*) noexcept nogil
        void (*blend_rows)(size_t, const float*, const float*, float, float*) noexcept nogil
        void (*dot_rows)(size_t, size_t, size_t, const float*, size_t, const float*, size_t, float*, size_t) noexcept nogil
        void (*transpose)(size_t, size_t, const float*, size_t, float*, size_t) noexcept nogil
        void (*copy_rows)(size_t, size_t, const float*, ptrdiff_t, float*, size_t) noexcept nogil
        void (*quantize)(Grid, size_t, const float*, uint8_t*) noexcept nogil
        void (*dequantize)(Grid, size_t, const uint8_t*, float*) noexcept nogil
        void (*binary_bytes)(const ByteArithmetic*, size_t, const uint8_t*, const uint8_t*, uint8_t*) noexcept nogil
        void (*look_up)(const uint8_t*, size_t, const uint8_t*, uint8_t*) noexcept nogil
        void (*widen_range)(size_t, const float*, float*) noexcept nogil
        void (*interleave)(size_t, size_t, int, size_t, const uint8_t*, uint8_t*) noexcept nogil
        void (*largest_bytes)(size_t, size_t, size_t, size_t, const uint8_t*, uint8_t*) noexcept nogil

    ctypedef struct Tensor:
        char* data
        int dtype, rank
        int64_t dim[8]
        int64_t symbol

    ctypedef struct Ctx:
        const Simd* simd
        int lanes
        void* (*scratch)(Ctx*, size_t) noexcept nogil
        void (*parallel_for)(Ctx*, RangeFn, void*, size_t, size_t, size_t) noexcept nogil
        int64_t (*derive)(Ctx*, int, int64_t, int64_t, int64_t) noexcept nogil
        void* owner
        int status
        char message[400]

    int fail(Ctx*, const char*, ...)
    int mismatch(Ctx*, const char*, const Tensor*, const Tensor*)
    int refuse(Ctx*, const char*, const Tensor*)
    int check_limits(Ctx*, const Tensor*)
    size_t item_size(int)
    size_t volume(const Tensor*, int, int)
    size_t elements(const Tensor*)
    uint64_t set_float_mode(bint)
    void restore_float_mode(uint64_t)


cdef class InstructionSet:
    cdef const Simd* simd
    cdef const Simd* narrow  # a build with vectors of half the length, if on this CPU those take half the time
    cdef readonly unsigned features  # those of the CPU that it may use

    cdef const Simd* for_width(self, size_t channels) noexcept
    cdef const Multiplier* multiplier(self, str arithmetic, size_t cols) except NULL


# Matrices of one shape, packed back to back. Immutable, so that steps can share it.
cdef class PackedMatrices:
    cdef Packed first
    cdef readonly object memory

    cdef int allocate(self, const Multiplier* multiplier, size_t count, size_t depth, size_t cols) except -1


cdef class Kernel:
    cdef readonly tuple absorbed  # the constant inputs whose data prepare() has packed, so that run needs none
    cdef bint in_place  # the output may overwrite an input of its own size

    # Sets y's dtype and dims, and checks all that run goes on to assume. Used at load and on every call.
    cdef int shape(self, Ctx* ctx, Tensor** x, int count, Tensor* y) noexcept nogil
    # Fills y, which is allocated and not empty. Where only running tells the number of rows, shape gives an unknown
    # size at load (at_load), and the most that there can be in a run; run then lowers y.dim[0].
    cdef int run(self, Ctx* ctx, Tensor** x, int count, Tensor* y) noexcept nogil


cdef int describe_operand(Tensor* tensor, dtype, dims) except -1
cdef char* array_data(array) except? NULL
cdef object aligned_floats(size_t count)
cdef int choose(tuple options, name) except -1


cdef enum:
    # What Ctx.derive names. FRESH is never equal to another size.
    FRESH, QUOTIENT, CLIPPED, PRODUCT, SUM, BROADCAST


cdef inline bint at_load(const Ctx* ctx) noexcept nogil:
    """Or else in a run, where every size is known and shape may read the operands' data."""
    return ctx.derive != NULL


cdef inline void copy_type(Tensor* y, const Tensor* x) noexcept nogil:
    y[0] = x[0]
    y.symbol = 0


cdef inline int check_float(Ctx* ctx, const Tensor* x) noexcept nogil:
    if x.dtype == FLOAT32 or x.dtype == FLOAT16 or x.dtype == FLOAT64:
        return OK
    return fail(ctx, "the input must be floating point")


cdef inline bint differ(int64_t a, int64_t b) noexcept nogil:
    """Whether two sizes are known to be unequal."""
    return a != b and a >= 0 and b >= 0


cdef inline bint shapes_differ(const Tensor* a, const Tensor* b) noexcept nogil:
    cdef int i
    if a.rank != b.rank or a.dtype != b.dtype:
        return True
    for i in range(a.rank):
        if differ(a.dim[i], b.dim[i]):
            return True
    return False


cdef inline int64_t unknown(Ctx* ctx) noexcept nogil:
    return ctx.derive(ctx, FRESH, 0, 0, 0)


cdef inline int64_t quotient(Ctx* ctx, int64_t size, int64_t offset, int64_t divisor) noexcept nogil:
    """(size + offset) / divisor, rounded down, and at least 0."""
    if size >= 0:
        return max(size + offset, 0) // divisor
    return size if offset == 0 and divisor == 1 else ctx.derive(ctx, QUOTIENT, size, offset, divisor)


cdef inline int64_t product(Ctx* ctx, int64_t a, int64_t b) noexcept nogil:
    if a == 1 or b == 1 or (a >= 0 and b >= 0):
        return a * b
    return ctx.derive(ctx, PRODUCT, min(a, b), max(a, b), 0)


cdef inline int64_t broadcast(Ctx* ctx, int64_t a, int64_t b) noexcept nogil:
    """The caller has checked that the sizes fit."""
    if a == b or b == 1:
        return a
    if a == 1 or a >= 0 or b >= 0:
        return b if a == 1 else max(a, b)
    return ctx.derive(ctx, BROADCAST, min(a, b), max(a, b), 0)


cdef inline bint read_integer(Ctx* ctx, const Tensor* t, int64_t* value) noexcept nogil:
    """Read a one-element operand. False if it is not known yet, or is not one."""
    cdef int i
    for i in range(t.rank):
        if differ(t.dim[i], 1):
            refuse(ctx, "a size must have one element", t)
    if t.dtype != INT64:
        fail(ctx, "a size must be int64")
    if t.data == NULL or ctx.status != OK:
        return False
    value[0] = (<int64_t*>t.data)[0]
    return True


cdef inline int64_t read_size(Ctx* ctx, const Tensor* t) noexcept nogil:
    cdef int64_t size = 0
    if read_integer(ctx, t, &size):
        if not 0 <= size <= MAX_DIM:
            fail(ctx, "a size must be from 0 to 2^31 - 1, got %lld", <long long>size)
        return size
    if ctx.status != OK:
        return 0
    return t.symbol if t.symbol else unknown(ctx)


cdef inline size_t vector_count(const Packed* weights) noexcept nogil:
    """The widest vectors in the matrix: about what multiplying one row by it costs."""
    if weights.row_scratch:  # a row is narrowed, and so has fewer words than floats
        return ceil_div(weights.bytes, MAX_VLEN * sizeof(float))
    return weights.depth * ceil_div(weights.cols, MAX_VLEN)


cdef inline void pack(Packed* plan, const float* numbers, size_t depth_stride, size_t col_stride, char* target) noexcept nogil:
    cdef Matrix matrix = Matrix(numbers, depth_stride, col_stride, NULL)
    plan.multiplier.pack(plan, &matrix, target)
    plan.data = target


cdef inline const Multiplier* float_multiplier(const Ctx* ctx) noexcept nogil:
    """For a right side that arrives in a run."""
    return ctx.simd.multipliers[0]


cdef inline size_t ceil_div(size_t n, size_t unit) noexcept nogil:
    return (n + unit - 1) // unit


cdef inline char* lane_scratch(Ctx* ctx, size_t* each) noexcept nogil:
    """Scratch for every lane of a loop. Rounds `each` up so that lanes share no cache line."""
    each[0] = ceil_div(each[0], 128) * 128
    return <char*>ctx.scratch(ctx, each[0] * ctx.lanes)
