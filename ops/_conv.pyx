"""What kernels with packed weights and an epilogue share; convolution's shape rule; the direct kernel."""

from ._kernel cimport *
from ._window cimport check_image, count_windows, place_windows, read_slide, rows_under

import numpy as np

cdef enum:
    FEW_WEIGHTS = 256 << 10  # bytes


cdef class Weighted(RowKernel):
    def __init__(self, epilogue):
        shapes = {stage.shape for stage in (epilogue.bias, epilogue.scale, epilogue.shift) if stage is not None}
        if len(shapes) > 1 or any(len(shape) != 1 for shape in shapes):
            raise ValueError(f"an epilogue needs vectors of one length, got shapes {sorted(shapes)}")
        self.stages, self.stage_channels, self.arrays = epilogue, shapes.pop()[0] if shapes else -1, []

    cdef int check_output(self, Ctx* ctx, Tensor** x, int count, const Tensor* y) noexcept nogil:
        if x[0].dtype != x[1].dtype and (x[0].dtype != FLOAT32 or x[1].dtype != FLOAT16):
            return fail(ctx, "the input and the weights have different dtypes")
        if differ(self.stage_channels, y.dim[y.rank - 1]):
            return refuse(ctx, "the bias must have one value for each output channel", y)
        if count > 2 and shapes_differ(x[2], y):
            return mismatch(ctx, "the addends' shapes differ", y, x[2])
        return ctx.status

    cdef const float* keep(self, values) except NULL:
        """An aligned copy, with a vector's room after it."""
        self.arrays.append(aligned_floats(values.size + MAX_LANES))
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
        """`arrange` makes [count, depth, cols] matrices of w, and `form` names how. Half precision stays so."""
        cdef PackedMatrices packed = store.get(w, (form, isa.name), lambda w: PackedMatrices(arrange(w), isa))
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
        cdef size_t enough = (4 if heavy else 2) * <size_t>ctx.lanes
        job.by_panel = job.weights.panels > 1 and ((heavy and job.weights.cols > job.pixels) or units < enough)
        cdef size_t parts = job.weights.panels if job.by_panel else 1
        job.bundle = min(job.groups, ceil_div(64, job.weights.cols))
        job.scratch_bytes = self.simd.conv_scratch(job)
        job.scratch = lane_scratch(ctx, &job.scratch_bytes)
        cdef size_t cost = min(job.pixels, CONV_UNIT) * (job.weights.depth + 8) * ceil_div(job.weights.cols, MAX_LANES)
        cdef size_t items = ceil_div(job.groups, job.bundle) * parts * units
        # A panel that two lanes shared would come from memory twice.
        cdef size_t together = units if job.by_panel and parts >= 2 * <size_t>ctx.lanes else 1
        if job.scratch:
            ctx.parallel_for(ctx, self.simd.conv, job, items, cost * job.bundle // parts, together)
        return ctx.status


cdef class ConvRule(Weighted):
    def __init__(self, window, groups, epilogue, planar=False):
        Weighted.__init__(self, epilogue)
        self.rows, self.cols, self.groups, self.planar = read_slide(window, 0), read_slide(window, 1), groups, planar
        if not 1 <= groups <= MAX_DIM or (planar and groups > 1):
            raise ValueError(f"groups cannot be {groups}")

    cdef int pack_filter(self, w, InstructionSet isa, store) except -1:
        """As the direct method takes it: a matrix for each group."""
        groups, planar = self.groups, self.planar

        def by_group(w):
            return (w.transpose(2, 0, 1, 3) if planar else w).reshape(-1, groups, w.shape[3] // groups).swapaxes(0, 1)

        return self.pack_weights(w, ("direct", groups, planar), by_group, isa, store)

    cdef int check_filter(self, Ctx* ctx, const Tensor* x, const Tensor* w) noexcept nogil:
        if check_image(ctx, x) != OK:
            return FAILED
        if w.rank != 4 or w.dim[0] != self.rows.size or w.dim[1] != self.cols.size or min(w.dim[2], w.dim[3]) < 1:
            return refuse(ctx, "the filter must have the window's size, and a fixed number of channels", w)
        cdef long long channels = x.dim[1 if self.planar else 3], expected = w.dim[2] * self.groups
        if differ(channels, expected):
            return fail(ctx, "the filter takes %lld channels, got %lld", expected, channels)
        if w.dim[3] % self.groups:
            return fail(ctx, "%lld filters don't divide into %ld groups", <long long>w.dim[3], self.groups)
        return OK

    cdef int shape(self, Ctx* ctx, Tensor** x, int count, Tensor* y) noexcept nogil:
        if self.check_filter(ctx, x[0], x[1]) != OK:
            return FAILED
        copy_type(y, x[0])
        y.dim[1] = count_windows(ctx, &self.rows, x[0].dim[1 + self.planar])
        y.dim[2] = count_windows(ctx, &self.cols, x[0].dim[2 + self.planar])
        y.dim[3] = x[1].dim[3]
        return self.check_output(ctx, x, count, y)

    cdef Rows source_rows(self, Tensor** x, const Tensor* y, Rows rows) noexcept nogil:
        return rows_under(place_windows(&self.rows, x[0].dim[1], y.dim[1]), rows)

    cdef ConvJob window_job(self, Tensor** x, int count, const Tensor* y, Rows rows) noexcept nogil:
        """A job whose output begins at the first of the rows. Its input is whole, so the padding may be negative."""
        cdef ConvJob job = self.start_job(x, count, y)
        job.rows = place_windows(&self.rows, x[0].dim[1 + self.planar], y.dim[1])
        job.cols = place_windows(&self.cols, x[0].dim[2 + self.planar], y.dim[2])
        job.channels, job.groups, job.planar = x[1].dim[2] * self.groups, self.groups, self.planar
        job.rows.pad, job.rows.out = job.rows.pad - rows.first * job.rows.stride, rows.stop - rows.first
        job.pixels = y.dim[0] * job.rows.out * job.cols.out
        job.y += rows.first * volume(y, 2, 4)
        if job.residual:
            job.residual += rows.first * volume(y, 2, 4)
        return job


cdef bint is_shallow(const ConvJob* job) noexcept nogil:
    """Whether a window is many short pieces, and a row has windows enough to fill tiles and lying close enough to copy."""
    cdef size_t piece = job.cols.size * (1 if job.planar else job.channels)
    if job.groups > 1 or job.weights.multiplier.weights != WEIGHTS_FLOAT32:
        return False
    if piece > 24 or not piece < job.weights.depth <= 1024:
        return False
    return job.cols.out >= CONV_UNIT and job.cols.stride <= job.cols.size and job.cols.dilation <= 2


cdef class DirectConv(ConvRule):
    def prepare(self, operands, InstructionSet isa, store):
        self.pack_filter(operands[1].const, isa, store)
        self.pack_epilogue(operands[1].dims[3], 1)

    cdef int run_rows(self, Ctx* ctx, Tensor** x, int count, Tensor* y, Rows rows) noexcept nogil:
        cdef ConvJob job = self.window_job(x, count, y, rows)
        if not is_shallow(&job):
            return self.multiply(ctx, &job)
        cdef size_t cost = min(job.cols.out, CONV_BLOCK) * (job.weights.depth + 8) * ceil_div(job.outputs, MAX_LANES)
        cdef size_t items = y.dim[0] * job.rows.out * ceil_div(job.cols.out, CONV_BLOCK)
        job.scratch_bytes = self.simd.shallow_scratch(&job)
        job.scratch = lane_scratch(ctx, &job.scratch_bytes)
        if job.scratch:
            ctx.parallel_for(ctx, self.simd.shallow_conv, &job, items, cost, 4)
        return ctx.status
