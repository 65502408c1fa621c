"""Dense layers whose weights stay packed as codes, in blocks."""

from ..base._kernel cimport *
from ..base._rows cimport Rows, run_on_slices
from ._weighted cimport Weighted

import numpy as np

from ..base.errors import OperandError

BLOCK_MULTIPLE = BLOCK_UNIT

cdef enum:
    MOST_ROWS = 192  # that share one widening of a panel, which costs as much as three of them


cdef PackedMatrices packed(codes, blocks, str arithmetic, InstructionSet isa):
    by_column, scales = np.ascontiguousarray(codes.T), np.ascontiguousarray(blocks.scales.T)
    cdef CodedMatrix coded
    coded.codes, coded.stride, coded.scales, coded.zeros = array_data(by_column), codes.shape[0], array_data(scales), NULL
    coded.coding.bits = blocks.bits
    coded.coding.block = ceil_div(min(blocks.size, blocks.depth), BLOCK_UNIT) * BLOCK_UNIT  # tiles read whole units
    coded.coding.scale_bytes, coded.coding.zero_bytes, coded.coding.zero = scales.itemsize, 0, 0
    if isinstance(blocks.zeros, int):
        coded.coding.zero = blocks.zeros
    else:
        zeros = np.ascontiguousarray(blocks.zeros.T)
        coded.zeros, coded.coding.zero_bytes = array_data(zeros), zeros.itemsize
    coded.coding.is_listed = blocks.levels is not None
    for code, level in enumerate(blocks.levels or range(16)):
        coded.coding.levels[code] = level
    cdef const Multiplier* multiplier = isa.multiplier(arithmetic, codes.shape[1])
    cdef PackedMatrices result = PackedMatrices.__new__(PackedMatrices)
    cdef Matrix matrix = Matrix(&coded, 0, 0, NULL)
    result.first = multiplier.plan(blocks.depth, codes.shape[1])
    multiplier.make_room(&result.first, &coded)
    result.memory = aligned_floats(ceil_div(result.first.bytes, sizeof(float)))
    result.first.data = array_data(result.memory)
    multiplier.pack(&result.first, &matrix, <char*>result.first.data)
    return result


cdef struct Job:
    Multiplication whole  # whose scratch is the first lane's, or holds all the rounded rows
    const float* x
    size_t group_rows, scratch_bytes  # of each lane's own


cdef void round_rows(void* arg, int lane, size_t start, size_t stop) noexcept nogil:
    cdef const Job* job = <Job*>arg
    cdef const Packed* w = job.whole.weights
    w.multiplier.round_rows(w, stop - start, job.x + start * w.depth, job.whole.scratch + start * w.row_scratch)


cdef void multiply_panels(void* arg, int lane, size_t start, size_t stop) noexcept nogil:
    """Items are ordered (group of rows, panel)."""
    cdef const Job* job = <Job*>arg
    cdef const Packed* weights = job.whole.weights
    cdef const float* starts[MOST_ROWS]
    cdef Multiplication part = job.whole
    cdef size_t row, panel, taken, r
    part.a = starts
    while start < stop:
        row, panel = start // weights.panels * job.group_rows, start % weights.panels
        taken = min(stop - start, weights.panels - panel)
        start += taken
        part.rows, part.out = min(job.group_rows, job.whole.rows - row), job.whole.out + row * weights.cols
        part.scratch = job.whole.scratch + lane * job.scratch_bytes + row * weights.row_scratch
        if part.residual:
            part.residual = job.whole.residual + row * weights.cols
        for r in range(part.rows):
            starts[r] = job.x + (row + r) * weights.depth
        weights.multiplier.multiply(&part, panel, panel + taken)


cdef class BlockedDense(Weighted):
    cdef object blocks  # until they are packed
    cdef int64_t depth, cols, column_bytes

    def __init__(self, epilogue, blocks, precision=None):
        Weighted.__init__(self, epilogue, precision)
        blocks.check()
        if precision and not (precision == "int8" and blocks.takes_bytes):
            raise OperandError(f"these blocks cannot be multiplied in {precision}")
        self.blocks, self.depth, self.cols = blocks, blocks.depth, blocks.scales.shape[1]
        self.column_bytes = blocks.column_bytes

    def prepare(self, operands, InstructionSet isa, store):
        blocks, self.blocks = self.blocks, None
        arithmetic = "blocked_int8" if self.precision else "blocked"
        form = blocks, arithmetic, isa.name, isa.features
        self.take_weights(store.get(operands[1].const, form, lambda codes: packed(codes, blocks, arithmetic, isa)))
        self.pack_epilogue(self.cols, 1)
        if self.stages.gain is not None:
            self.epilogue.gains = self.keep(self.stages.gain)

    cdef int shape(self, Ctx* ctx, Tensor** x, int count, Tensor* y) noexcept nogil:
        if x[1].dtype != UINT8 or x[1].rank != 2 or x[1].dim[0] < self.column_bytes or x[1].dim[1] != self.cols:
            return refuse(ctx, "the codes must be uint8, and fill the blocks", x[1])
        cdef Tensor floats = x[1][0]
        cdef Tensor* operands[3]
        floats.dtype, floats.dim[0] = FLOAT32, self.depth
        operands[0], operands[1], operands[2] = x[0], &floats, x[count - 1]
        return self.dense_shape(ctx, operands, count, y)

    cdef int run(self, Ctx* ctx, Tensor** x, int count, Tensor* y) noexcept nogil:
        cdef size_t rows = volume(y, 0, y.rank - 1), panels = self.weights.panels
        # Each group of rows widens the weights again, so there are more only if the lanes would lack work.
        cdef size_t groups = max(ceil_div(rows, MOST_ROWS), ceil_div(2 * ctx.lanes - 1, panels))
        cdef Job job
        job.x, job.group_rows = <const float*>x[0].data, ceil_div(ceil_div(rows, groups), CONV_UNIT) * CONV_UNIT
        job.whole.rows, job.whole.taps, job.whole.offsets, job.whole.skipped = rows, 1, NULL, 0
        job.whole.weights, job.whole.epilogue = &self.weights, &self.epilogue
        job.whole.residual = <const float*>x[2].data if count > 2 else NULL
        job.whole.out, job.whole.out_stride = <float*>y.data, self.cols
        cdef size_t cost = (min(rows, job.group_rows) + 3) * self.depth * ceil_div(self.weights.width, MAX_VLEN)
        if self.weights.row_scratch:
            job.scratch_bytes, job.whole.scratch = 0, <char*>ctx.scratch(ctx, rows * self.weights.row_scratch)
            cost //= 2
            if job.whole.scratch:
                ctx.parallel_for(ctx, round_rows, &job, rows, self.depth, 1)
        else:
            job.scratch_bytes = self.weights.deepest * self.weights.width * sizeof(float)
            job.whole.scratch = lane_scratch(ctx, &job.scratch_bytes)
        if ctx.status == OK:
            ctx.parallel_for(ctx, multiply_panels, &job, ceil_div(rows, job.group_rows) * panels, cost, 1)
        return ctx.status

    cdef int run_rows(self, Ctx* ctx, Tensor** x, int count, Tensor* y, Rows rows) noexcept nogil:
        return run_on_slices(self, ctx, x, count, y, rows)
