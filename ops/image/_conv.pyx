"""Convolution's shape rule, and its direct kernel."""

from ..base._kernel cimport *
from ._late_filter cimport await_filter, filter_scratch
from ._window cimport check_image, count_windows, window_axis, read_slide, rows_under

from ..base._row_major import row_major
from ..base.errors import OperandError


cdef class ConvRule(Weighted):
    def __init__(self, window, groups, epilogue, planar=False, precision=None):
        Weighted.__init__(self, epilogue, precision)
        self.rows, self.cols, self.groups, self.planar = read_slide(window, 0), read_slide(window, 1), groups, planar
        if not 1 <= groups <= MAX_DIM or (planar and groups > 1):
            raise OperandError(f"groups cannot be {groups}")

    cdef int pack_filter(self, w, InstructionSet isa, store) except -1:
        """As the direct method takes it: a matrix for each group."""
        groups, planar = self.groups, self.planar

        def by_group(w):
            filters = w if w.shape[:2] == (1, 1) else row_major(w.transpose(2, 0, 1, 3) if planar else w)
            return filters.reshape(-1, groups, w.shape[3] // groups).swapaxes(0, 1)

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
        return rows_under(window_axis(&self.rows, x[0].dim[1], y.dim[1]), rows)

    cdef ConvJob window_job(self, Tensor** x, int count, const Tensor* y, Rows rows) noexcept nogil:
        """A job whose output begins at the first of the rows. Its input is whole, so the padding may be negative."""
        cdef ConvJob job = self.start_job(x, count, y)
        job.rows = window_axis(&self.rows, x[0].dim[1 + self.planar], y.dim[1])
        job.cols = window_axis(&self.cols, x[0].dim[2 + self.planar], y.dim[2])
        job.channels, job.groups, job.planar = x[1].dim[2] * self.groups, self.groups, self.planar
        job.rows.pad, job.rows.out = job.rows.pad - rows.first * job.rows.stride, rows.stop - rows.first
        job.pixels = y.dim[0] * job.rows.out * job.cols.out
        job.y = <float*>(y.data + rows.first * volume(y, 2, 4) * item_size(y.dtype))
        if job.residual:
            job.residual += rows.first * volume(y, 2, 4)
        return job


cdef bint is_shallow(const ConvJob* job) noexcept nogil:
    """Whether a window is many short pieces, and a row has windows enough to fill tiles and lying close enough to copy."""
    cdef size_t piece = job.cols.size * (1 if job.planar else job.channels)
    if job.groups > 1 or job.weights.multiplier.arithmetic != FLOAT32_WEIGHTS:
        return False
    if piece > 24 or not piece < job.weights.depth <= 1024:
        return False
    return job.cols.out >= CONV_UNIT and job.cols.stride <= job.cols.size and job.cols.dilation <= 2


cdef int pack_in_run(Ctx* ctx, ConvJob* job, const float* w) noexcept nogil:
    """A matrix for each group, in the step's scratch."""
    cdef char* packed = filter_scratch(ctx, job, job.groups * job.weights.bytes)
    cdef size_t group
    for group in range(job.groups if packed else 0):
        pack(&job.weights, w + group * job.weights.cols, job.outputs, 1, packed + group * job.weights.bytes)
    job.weights.data = packed
    return ctx.status


cdef class DirectConv(ConvRule):
    def prepare(self, operands, InstructionSet isa, store):
        rows, cols, depth, outputs = operands[1].dims
        if operands[1].const is None:
            await_filter(self, isa, rows * cols * depth, outputs // self.groups)
        else:
            self.pack_filter(operands[1].const, isa, store)
            self.pack_epilogue(outputs, 1)

    cdef int run_rows(self, Ctx* ctx, Tensor** x, int count, Tensor* y, Rows rows) noexcept nogil:
        cdef ConvJob job = self.window_job(x, count, y, rows)
        if job.weights.data == NULL and pack_in_run(ctx, &job, <const float*>x[1].data) != OK:
            return ctx.status
        if not is_shallow(&job):
            return self.multiply(ctx, &job)
        cdef size_t cost = min(job.cols.out, CONV_BLOCK) * (job.weights.depth + 8) * ceil_div(job.outputs, MAX_VLEN)
        cdef size_t items = y.dim[0] * job.rows.out * ceil_div(job.cols.out, CONV_BLOCK)
        job.scratch_bytes = self.simd.shallow_scratch(&job)
        job.scratch = lane_scratch(ctx, &job.scratch_bytes)
        if job.scratch:
            ctx.parallel_for(ctx, self.simd.shallow_conv, &job, items, cost, 4)
        return ctx.status
