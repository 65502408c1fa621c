"""Shape rules and kernels of the elementwise ops on quantised tensors."""

from libc.math cimport rintf
from libc.string cimport memset

from ..base._kernel cimport *
from ..base._strided cimport BLOCK_ELEMENTS, Piece, Walk, broadcast_walk, run_walk
from ..tensor._elementwise cimport broadcast_all

from ..base.errors import OperandError

cdef enum:
    BLOCK = 256  # elements in one item: whole cache lines of bytes


cdef struct Job:
    const Simd* simd
    size_t count
    const char* x
    const char* table
    char* y
    Grid grid


cdef int run_blocks(Ctx* ctx, RangeFn body, Job* job, Tensor** x, char* y, size_t cost) noexcept nogil:
    """`cost` is that of one vector of floats."""
    job.simd, job.count, job.x, job.y = ctx.simd, elements(x[0]), x[0].data, y
    ctx.parallel_for(ctx, body, job, ceil_div(job.count, BLOCK), cost * BLOCK // MAX_VLEN, 1)
    return ctx.status


cdef inline size_t count_in(const Job* job, size_t start, size_t stop) noexcept nogil:
    return min(stop * BLOCK, job.count) - start * BLOCK


cdef int retyped(Ctx* ctx, const Tensor* x, int given, Tensor* y, int made) noexcept nogil:
    copy_type(y, x)
    y.dtype = made
    return OK if x.dtype == given else fail(ctx, "the input must be %s", <char*>b"uint8" if given == UINT8 else <char*>b"float32")


cdef void quantize_blocks(void* arg, int lane, size_t start, size_t stop) noexcept nogil:
    cdef const Job* job = <Job*>arg
    job.simd.quantize(job.grid, count_in(job, start, stop), <float*>job.x + start * BLOCK, <uint8_t*>job.y + start * BLOCK)


cdef class Quantize(Kernel):
    cdef int shape(self, Ctx* ctx, Tensor** x, int count, Tensor* y) noexcept nogil:
        return retyped(ctx, x[0], FLOAT32, y, UINT8) or check_grid(ctx, x[1], x[2])

    cdef int run(self, Ctx* ctx, Tensor** x, int count, Tensor* y) noexcept nogil:
        cdef Job job
        job.grid = read_grid(x[1], x[2])
        return run_blocks(ctx, quantize_blocks, &job, x, y.data, 8)


cdef void dequantize_blocks(void* arg, int lane, size_t start, size_t stop) noexcept nogil:
    cdef const Job* job = <Job*>arg
    job.simd.dequantize(job.grid, count_in(job, start, stop), <uint8_t*>job.x + start * BLOCK, <float*>job.y + start * BLOCK)


cdef class Dequantize(Kernel):
    cdef int shape(self, Ctx* ctx, Tensor** x, int count, Tensor* y) noexcept nogil:
        return retyped(ctx, x[0], UINT8, y, FLOAT32) or check_grid(ctx, x[1], x[2])

    cdef int run(self, Ctx* ctx, Tensor** x, int count, Tensor* y) noexcept nogil:
        cdef Job job
        job.grid = read_grid(x[1], x[2])
        return run_blocks(ctx, dequantize_blocks, &job, x, y.data, 8)


cdef enum:
    RANGE_BYTES = 128  # of each lane's lowest and highest number, so that they share no cache line


cdef void widen_blocks(void* arg, int lane, size_t start, size_t stop) noexcept nogil:
    cdef const Job* job = <Job*>arg
    job.simd.widen_range(count_in(job, start, stop), <float*>job.x + start * BLOCK, <float*>(job.y + lane * RANGE_BYTES))


cdef class FindGrid(Kernel):
    cdef int shape(self, Ctx* ctx, Tensor** x, int count, Tensor* y) noexcept nogil:
        retyped(ctx, x[0], FLOAT32, y, FLOAT32)
        y.rank, y.dim[0] = 1, 2
        return ctx.status

    cdef int run(self, Ctx* ctx, Tensor** x, int count, Tensor* y) noexcept nogil:
        cdef Job job
        cdef int lane
        cdef char* ranges = <char*>ctx.scratch(ctx, ctx.lanes * RANGE_BYTES)
        if ranges == NULL:
            return ctx.status
        cdef float* whole = <float*>ranges
        for lane in range(ctx.lanes):
            (<float*>(ranges + lane * RANGE_BYTES))[0] = (<float*>(ranges + lane * RANGE_BYTES))[1] = 0
        run_blocks(ctx, widen_blocks, &job, x, ranges, 8)
        for lane in range(1, ctx.lanes):
            ctx.simd.widen_range(2, <float*>(ranges + lane * RANGE_BYTES), whole)
        cdef float scale = 1 if whole[0] == whole[1] else (whole[1] - whole[0]) / <float>255
        cdef float zero = rintf((<float>0 - whole[0]) / scale)
        (<float*>y.data)[0], (<float*>y.data)[1] = scale, min(zero, 255) if zero > 0 else 0
        return ctx.status


cdef void look_up_blocks(void* arg, int lane, size_t start, size_t stop) noexcept nogil:
    cdef const Job* job = <Job*>arg
    job.simd.look_up(
        <uint8_t*>job.table, count_in(job, start, stop), <uint8_t*>job.x + start * BLOCK, <uint8_t*>job.y + start * BLOCK
    )


cdef class LookUp(Kernel):
    def __init__(self):
        self.in_place = True

    cdef int shape(self, Ctx* ctx, Tensor** x, int count, Tensor* y) noexcept nogil:
        copy_type(y, x[0])
        y.dtype = x[1].dtype
        if (x[0].dtype != UINT8 and x[0].dtype != INT8) or (y.dtype != UINT8 and y.dtype != INT8):
            return fail(ctx, "a table and its indices must be of 8 bits")
        return refuse(ctx, "a table must have 256 entries", x[1]) if x[1].rank != 1 or differ(x[1].dim[0], 256) else OK

    cdef int run(self, Ctx* ctx, Tensor** x, int count, Tensor* y) noexcept nogil:
        cdef Job job
        cdef char[256] table  # its own, since the output may take the memory of any operand of its size
        cdef int i
        for i in range(256):
            table[i] = x[1].data[i]
        job.table = table
        return run_blocks(ctx, look_up_blocks, &job, x, y.data, 4)


cdef struct BinaryJob:
    Walk walk  # first, so that a visit can find the rest
    ByteArithmetic how


cdef void combine_piece(const Walk* walk, const Piece* piece) noexcept nogil:
    cdef uint8_t[2][BLOCK_ELEMENTS] repeated  # of an operand that has one element along the row
    cdef const uint8_t* x[2]
    cdef size_t row
    cdef int k
    for row in range(piece.rows):
        for k in range(2):
            x[k] = <uint8_t*>piece.x[k] + row * piece.row[k]
            if not piece.step[k]:
                x[k] = <uint8_t*>memset(repeated[k], x[k][0], piece.cols)
        walk.ctx.simd.binary_bytes(&(<BinaryJob*>walk).how, piece.cols, x[0], x[1], <uint8_t*>piece.y + row * piece.y_row)


cdef class BinaryBytes(Kernel):
    cdef ByteArithmetic how

    def __init__(self, kind, first, second, zero, floor):
        if not all(0 <= each <= 255 for each in (first[1], second[1], zero)):
            raise OperandError("a zero point must be from 0 to 255")
        code = BIN_MUL if choose(("add", "mul"), kind) else BIN_ADD
        self.how = ByteArithmetic(code, Grid(first[0], first[1]), Grid(second[0], second[1]), floor, zero)
        self.in_place = True

    cdef int shape(self, Ctx* ctx, Tensor** x, int count, Tensor* y) noexcept nogil:
        return broadcast_all(ctx, x, 2, y) if x[0].dtype == UINT8 else fail(ctx, "the inputs must be uint8")

    cdef int run(self, Ctx* ctx, Tensor** x, int count, Tensor* y) noexcept nogil:
        cdef BinaryJob job
        job.how = self.how
        broadcast_walk(&job.walk, ctx, x, 2, y)
        return run_walk(&job.walk, combine_piece, 0)
