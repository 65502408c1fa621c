"""The base of the kernels that have packed weights and an epilogue."""

from ..base._kernel cimport *

import numpy as np

from ..base.errors import OperandError
from .narrow import narrowed

_SHORT_FLOATS = {np.dtype(np.float16): "float16", np.dtype(np.uint16): "bfloat16"}

cdef enum:
    FEW_WEIGHTS = 256 << 10  # bytes
    NARROW_COLUMNS = 192  # the fewest that are worth narrowing a block of rows once more for


cdef class Weighted(RowKernel):
    def __init__(self, epilogue, precision=None):
        self.precision = precision
        shapes = {stage.shape for stage in epilogue.arrays}
        if len(shapes) > 1 or any(len(shape) != 1 for shape in shapes):
            raise OperandError(f"an epilogue needs vectors of one length, got shapes {sorted(shapes)}")
        self.stages, self.stage_channels, self.arrays = epilogue, shapes.pop()[0] if shapes else -1, []

    cdef int check_output(self, Ctx* ctx, Tensor** x, int count, const Tensor* y) noexcept nogil:
        cdef bint is_narrow = x[1].dtype == FLOAT16 or x[1].dtype == INT8 or x[1].dtype == INT16
        if x[0].dtype != x[1].dtype and (x[0].dtype != FLOAT32 or not is_narrow):
            return fail(ctx, "the input and the weights have different dtypes")
        if x[0].dtype == BOOL:
            return fail(ctx, "a product takes numbers, not bools")
        if differ(self.stage_channels, y.dim[y.rank - 1]):
            return refuse(ctx, "the bias must have one value for each output channel", y)
        if count > 2 and shapes_differ(x[2], y):
            return mismatch(ctx, "the addends' shapes differ", y, x[2])
        return ctx.status

    cdef int dense_shape(self, Ctx* ctx, Tensor** x, int count, Tensor* y) noexcept nogil:
        if x[0].rank < 1 or x[1].rank != 2 or differ(x[0].dim[x[0].rank - 1], x[1].dim[0]):
            return mismatch(ctx, "matrices don't multiply", x[0], x[1])
        copy_type(y, x[0])
        y.dim[y.rank - 1] = x[1].dim[1]
        return self.check_output(ctx, x, count, y)

    cdef const float* keep(self, values) except NULL:
        """An aligned copy, with a vector's room after it."""
        self.arrays.append(aligned_floats(values.size + MAX_VLEN))
        self.arrays[-1][: values.size] = values.ravel()
        return <const float*>array_data(self.arrays[-1])

    cdef int pack_epilogue(self, size_t channels, size_t repeats) except -1:
        stages, shape = self.stages, (repeats, channels)
        self.epilogue.function = Function(stages.function.code, stages.function.a, stages.function.b)
        self.epilogue.bias = self.keep(np.full(shape, 0 if stages.bias is None else stages.bias))
        if stages.is_rescaled:
            self.epilogue.scale = self.keep(np.full(shape, 1 if stages.scale is None else stages.scale))
            self.epilogue.shift = self.keep(np.full(shape, 0 if stages.shift is None else stages.shift))
        self.absorbed = (1,)
        return 0

    cdef int pack_weights(self, w, form, arrange, InstructionSet isa, store) except -1:
        """`arrange` makes [count, depth, cols] matrices of w, and `form` names how. Those of 16 bits stay so."""

        def pack(w):
            matrices, scales = narrowed(arrange(w), self.precision) if self.precision else (arrange(w), None)
            arithmetic = self.precision or _SHORT_FLOATS.get(matrices.dtype, "float32")
            return PackedMatrices(matrices, arithmetic, isa, scales)

        return self.take_weights(store.get(w, (form, self.precision, isa.name, isa.features), pack))

    cdef int take_weights(self, PackedMatrices packed) except -1:
        self.arrays.append(packed)
        self.weights, self.simd, self.weight_bytes = packed.first, packed.first.multiplier.simd, packed.memory.nbytes
        return 0

    cdef ConvJob start_job(self, Tensor** x, int count, const Tensor* y) noexcept nogil:
        """A job whose window is one pixel."""
        cdef ConvJob job
        job.x, job.y = <const float*>x[0].data, <float*>y.data
        job.residual = <const float*>x[2].data if count > 2 else NULL
        job.pixels, job.channels, job.outputs = volume(y, 0, y.rank - 1), x[0].dim[x[0].rank - 1], y.dim[y.rank - 1]
        job.rows = job.cols = Axis(1, 1, 1, 0, 1, 1)
        job.weights, job.epilogue, job.groups, job.planar = self.weights, self.epilogue, 1, False
        job.bundle, job.first_tile, job.tiles, job.spoilt = 1, 0, 0, NULL
        return job

    cdef int multiply(self, Ctx* ctx, ConvJob* job) noexcept nogil:
        cdef size_t units = ceil_div(job.pixels, CONV_UNIT)
        # Lanes share out whichever is larger, pixels or weights, so that each reads only its part of that.
        # Few weights are not worth it: the steps around this one share out pixels, which then stay in their caches.
        cdef bint heavy = job.weights.bytes > FEW_WEIGHTS
        cdef size_t enough = (4 if heavy or ctx.lanes > 2 else 2) * <size_t>ctx.lanes
        cdef size_t panels = job.weights.panels
        job.item_panels = 1 if (heavy and job.weights.cols > job.pixels) or units < enough else panels
        if job.weights.row_scratch:  # each part of the panels narrows the rows for itself
            job.item_panels = max(job.item_panels, min(NARROW_COLUMNS // job.weights.width, ceil_div(panels, ctx.lanes)))
        cdef size_t parts = ceil_div(panels, job.item_panels)
        job.bundle = min(job.groups, ceil_div(64, job.weights.cols))
        job.scratch_bytes = self.simd.conv_scratch(job)
        job.scratch = lane_scratch(ctx, &job.scratch_bytes)
        cdef size_t cost = min(job.pixels, CONV_UNIT) * (vector_count(&job.weights) + 8 * ceil_div(job.weights.cols, MAX_VLEN))
        cdef size_t items = ceil_div(job.groups, job.bundle) * parts * units
        # A panel that two lanes shared would come from memory twice.
        cdef size_t together = units if parts >= 2 * <size_t>ctx.lanes else 1
        if job.scratch:
            ctx.parallel_for(ctx, self.simd.conv, job, items, cost * job.bundle // parts, together)
        return ctx.status
