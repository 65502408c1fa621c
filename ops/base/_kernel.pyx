"""The base of every kernel, and its shape rule's use at load."""

from cpython.buffer cimport PyBUF_C_CONTIGUOUS, PyBuffer_Release, PyObject_GetBuffer
from libc.string cimport memcpy

from ._spreading cimport spread

import numpy as np

from ._row_major import row_major
from .errors import OperandError

DTYPES = tuple(map(np.dtype, ("float32", "int64", "int32", "bool", "uint8", "int8", "int16", "float16", "float64")))
RANK_LIMIT = MAX_RANK
cdef dict CODES = {dtype: code for code, dtype in enumerate(DTYPES)}
# By the name of each kind of multiplier: its code, and the dtype of its weights.
cdef dict ARITHMETICS = {
    "float32": (FLOAT32_WEIGHTS, np.float32),
    "float16": (FLOAT16_WEIGHTS, np.float16),
    "bfloat16": (BFLOAT16_WEIGHTS, np.uint16),
    "bytes": (BYTES, np.int8),
    "int8": (NARROW_INT8, np.int8),
    "int16": (NARROW_INT16, np.int16),
    "blocked": (BLOCKED_WEIGHTS, np.uint8),
    "blocked_int8": (BLOCKED_INT8, np.uint8),
}


cdef class InstructionSet:
    """One build of the microkernels."""

    @property
    def name(self):
        return self.simd.name.decode()

    @property
    def traits(self):
        """All that the passes and the layout of packed weights may depend on."""
        return self.name, self.features, self.narrow != NULL, self.simd.cache_bytes()

    cdef const Simd* for_width(self, size_t channels) noexcept:
        """The build for vectors that span this many channels: the narrow one, if it leaves a tenth fewer elements empty."""
        if self.narrow == NULL:
            return self.simd
        cdef size_t whole = ceil_div(channels, self.simd.vlen) * self.simd.vlen
        return self.narrow if ceil_div(channels, self.narrow.vlen) * self.narrow.vlen * 10 < whole * 9 else self.simd

    cdef const Multiplier* multiplier(self, str arithmetic, size_t cols) except NULL:
        """The best of that kind for this many columns."""
        cdef const Multiplier* const* each = self.for_width(cols).multipliers
        cdef int code = ARITHMETICS[arithmetic][0]
        while each[0].arithmetic != code or each[0].features & ~self.features:  # every build has one that needs no more
            each += 1
        return each[0]

    def speed(self, str arithmetic):
        """Of its large products, where that of float32 is 1."""
        return self.multiplier(arithmetic, MAX_VLEN).speed

    def largest_magnitude(self, const float[::1] numbers):
        """NaN if any number is."""
        cdef float bounds[2]
        bounds[0] = bounds[1] = 0
        cdef const float* first = &numbers[0] if numbers.shape[0] else NULL
        if first:
            with nogil:
                self.simd.widen_range(numbers.shape[0], first, bounds)
        return bounds[1] if bounds[1] > -bounds[0] else abs(bounds[0])

    def spin(self, size_t count):
        """Do that many multiply-adds, as fast as one core can."""
        with nogil:
            self.simd.spin(count, 0.5)


cdef struct Packing:
    Packed first  # whose data is the target
    Matrix matrix
    size_t item_size, matrix_bytes


cdef void pack_panels(void* arg, int lane, size_t start, size_t stop) noexcept nogil:
    """Items are ordered (matrix, panel)."""
    cdef const Packing* job = <Packing*>arg
    cdef size_t item, index, panel, col
    cdef Packed whole, part
    cdef Matrix matrix = job.matrix
    for item in range(start, stop):
        index, panel = item // job.first.panels, item % job.first.panels
        whole, col = nth_matrix(&job.first, index), panel * job.first.width
        part = some_panels(&whole, panel, panel + 1)
        matrix.numbers = <char*>job.matrix.numbers + index * job.matrix_bytes + col * matrix.col_stride * job.item_size
        matrix.scales = job.matrix.scales + index * whole.cols + col if job.matrix.scales else NULL
        part.multiplier.pack(&part, &matrix, <char*>part.data)


cdef class PackedMatrices:
    def __init__(self, matrices, str arithmetic, InstructionSet isa, scales=None):
        """`matrices` is [count, depth, cols]. Integers may have float32 `scales`, of [count, cols]."""
        count, depth, cols = matrices.shape
        cdef const Multiplier* multiplier = isa.multiplier(arithmetic, cols)
        # Floats are packed from either order.
        cdef bint by_columns = arithmetic == "float32" and matrices.swapaxes(1, 2).flags.c_contiguous and cols > 1 < depth
        matrices = row_major(matrices.swapaxes(1, 2) if by_columns else matrices, ARITHMETICS[arithmetic][1])
        if matrices.dtype.kind == "i" and depth % 4:
            matrices = np.pad(matrices, [(0, 0), (0, -depth % 4), (0, 0)])
        self.allocate(multiplier, count, depth, cols)
        cdef Matrix matrix = Matrix(NULL, 1, depth, NULL) if by_columns else Matrix(NULL, cols, 1, NULL)
        matrix.numbers, matrix.scales = array_data(matrices), NULL if scales is None else <float*>array_data(scales)
        cdef Packing job = Packing(self.first, matrix, matrices.itemsize, matrices[0].nbytes)
        cdef size_t items = count * self.first.panels
        with nogil:
            spread(pack_panels, &job, items, self.first.bytes // self.first.panels)

    cdef int allocate(self, const Multiplier* multiplier, size_t count, size_t depth, size_t cols) except -1:
        self.first = multiplier.plan(depth, cols)
        self.memory = aligned_floats(ceil_div(count * self.first.bytes, sizeof(float)))
        self.first.data = array_data(self.memory)
        return 0

    def layout(self, InstructionSet isa):
        """Its arithmetic, and its plan as bytes with no pointer in them. The memory holds none either."""
        cdef Packed plan = self.first
        for arithmetic in ARITHMETICS:
            if isa.multiplier(arithmetic, plan.cols) == plan.multiplier and plan.data == array_data(self.memory):
                plan.multiplier, plan.data = NULL, NULL
                return arithmetic, (<char*>&plan)[: sizeof(plan)]
        raise ValueError("these matrices were not packed for that instruction set")

    @staticmethod
    def over(InstructionSet isa, memory, str arithmetic, bytes plan):
        """The reverse of `layout`, in any process whose instruction set has the same traits. It copies no weights."""
        cdef PackedMatrices packed = PackedMatrices.__new__(PackedMatrices)
        if len(plan) != sizeof(Packed):
            raise ValueError("that is no plan of packed matrices")
        memcpy(&packed.first, <char*>plan, sizeof(Packed))
        packed.memory, packed.first.data = memory, array_data(memory)
        packed.first.multiplier = isa.multiplier(arithmetic, packed.first.cols)
        return packed


cdef class Symbols:
    """Names one graph's unknown sizes."""

    cdef dict derived, broadcasts  # the latter has the sizes that each broadcast size was made from
    cdef int64_t last

    def __init__(self):
        self.derived, self.broadcasts = {}, {}
        self.last = -1

    cpdef int64_t fresh(self) noexcept:
        self.last -= 1
        return self.last


cdef int64_t derive(Ctx* ctx, int operation, int64_t a, int64_t b, int64_t c) noexcept with gil:
    try:
        return name_size(<Symbols>ctx.owner, operation, a, b, c)
    except MemoryError:
        ctx.status = NO_MEMORY
        return (<Symbols>ctx.owner).fresh()


cdef int64_t name_size(Symbols symbols, int operation, int64_t a, int64_t b, int64_t c) except 0:
    if operation == FRESH:
        return symbols.fresh()
    if operation != BROADCAST:
        return symbols.derived.setdefault((operation, a, b, c), symbols.fresh())
    # Neither the order of broadcasts nor their repetition changes the result.
    parts = symbols.broadcasts.get(a, frozenset([a])) | symbols.broadcasts.get(b, frozenset([b]))
    if len(parts) > 32:  # so that a hostile graph's sets cannot grow with its length
        return symbols.fresh()
    name = symbols.derived.setdefault(parts, symbols.fresh())
    symbols.broadcasts[name] = parts
    return name


cdef int describe_operand(Tensor* tensor, dtype, dims) except -1:
    cdef Ctx ctx
    ctx.status = OK
    code = CODES.get(dtype)
    if code is None:
        raise OperandError(f"{dtype} tensors are not supported")
    if len(dims) > MAX_RANK:
        raise OperandError(f"a tensor is limited to rank {MAX_RANK}, got {len(dims)}")
    tensor.dtype = code
    tensor.rank = len(dims)
    cdef int axis
    for axis in range(tensor.rank):
        tensor.dim[axis] = dims[axis]
    if check_limits(&ctx, tensor) != OK:
        raise OperandError(ctx.message.decode())
    return 0


def check_operand(dtype, dims):
    """Raises OperandError unless a kernel could be given such a tensor."""
    cdef Tensor tensor
    describe_operand(&tensor, dtype, dims)


cdef char* array_data(array) except? NULL:
    """Valid for as long as the contiguous array lives."""
    cdef Py_buffer view
    PyObject_GetBuffer(array, &view, PyBUF_C_CONTIGUOUS)
    cdef char* data = <char*>view.buf
    PyBuffer_Release(&view)
    return data


cdef object aligned_floats(size_t count):
    """Zeros that start on a cache line."""
    padded = np.zeros(count + 16, np.float32)
    cdef size_t skip = (-<size_t>array_data(padded) % 64) // 4
    return padded[skip : skip + count]


cdef int choose(tuple options, name) except -1:
    if name not in options:
        raise OperandError(f"expected one of {', '.join(options)}, got {name!r}")
    return options.index(name)


include "_operands.pxi"


cdef class Kernel:
    def __cinit__(self):
        self.absorbed = ()

    cdef int shape(self, Ctx* ctx, Tensor** x, int count, Tensor* y) noexcept nogil:
        return fail(ctx, "this kernel has no shape rule")

    cdef int run(self, Ctx* ctx, Tensor** x, int count, Tensor* y) noexcept nogil:
        return fail(ctx, "this is only a shape rule")

    def prepare(self, operands, InstructionSet isa, store):
        """Pack what can be packed, through the WeightStore. Called once, before any run.

        For a model from the cache, the store has its answers already, and an absorbed constant that was given to it has
        only a shape and a dtype. So whatever else is derived from that constant must come through the store too.
        """

    def infer(self, operands, Symbols symbols):
        """The result's dtype and dims, and the unknown size that it holds (or 0)."""
        if not operands:
            raise OperandError("an op needs an input")
        cdef Operands t = Operands(len(operands))
        cdef Ctx ctx
        cdef int i
        ctx.derive, ctx.owner, ctx.status = derive, <void*>symbols, OK
        for i, operand in enumerate(operands):
            array = operand.const
            # Rules read nothing but sizes.
            t.describe(i, operand.dtype, operand.dims, array.copy() if array is not None and array.size == 1 else None)
            t.x[i].symbol = operand.symbol
        t.apply_rule(self, &ctx, OperandError)
        return DTYPES[t.y.dtype], t.result_dims(), t.y.symbol
