"""Transposed convolution, an output row at a time.

Each input row that reaches the output row is multiplied by one row of the filter, giving every column of the window at
once; those are then added into place. Where windows tile the output exactly, the product is the output row itself.
"""

from libc.string cimport memset

from ._conv cimport ConvRule
from ._kernel cimport *
from ._window cimport Slide


cdef struct Job:
    const Simd* simd
    ConvJob conv


cdef inline Packed filter_row(const ConvJob* job, size_t row, size_t group) noexcept nogil:
    cdef Packed weights = job.weights
    weights.data += (row * job.groups + group) * weights.floats
    return weights


cdef void tile_rows(void* arg, int lane, size_t start, size_t stop) noexcept nogil:
    cdef const ConvJob* job = &(<Job*>arg).conv
    cdef size_t row, width = job.cols.length
    cdef Packed weights
    for row in range(start, stop):
        weights = filter_row(job, row % job.rows.size, 0)
        (<Job*>arg).simd.gemm(
            &weights, &job.epilogue, width, job.x + row // job.rows.size * width * job.channels, job.channels,
            job.y + row * width * weights.cols, weights.cols,
        )


cdef void tile_narrow_rows(void* arg, int lane, size_t start, size_t stop) noexcept nogil:
    """For so few outputs that the whole filter fits a vector or two. An item is an input row."""
    cdef const Simd* simd = (<Job*>arg).simd
    cdef const ConvJob* job = &(<Job*>arg).conv
    cdef float* products = <float*>(job.scratch + lane * job.scratch_bytes)
    cdef size_t row, i, width = job.cols.length, cols = job.weights.cols, each = job.cols.size * job.outputs
    for row in range(start, stop):
        simd.gemm(&job.weights, &job.epilogue, width, job.x + row * width * job.channels, job.channels, products, cols)
        for i in range(job.rows.size):
            simd.copy_rows(width, each, products + i * each, cols, job.y + (row * job.rows.size + i) * width * each, each)


cdef void add_columns(const Simd* simd, const ConvJob* job, const float* products, float* y) noexcept nogil:
    cdef Axis cols = job.cols
    cdef ptrdiff_t j, shift, first, stop, each = job.outputs // job.groups, step = cols.stride * job.outputs
    cdef float* target
    for j in range(cols.size):
        shift = j * cols.dilation - cols.pad  # input column c lands on c * stride + shift
        first = (max(-shift, 0) + cols.stride - 1) // cols.stride
        stop = min(cols.length, (max(cols.out - shift, 0) + cols.stride - 1) // cols.stride)
        if first < stop:
            target = y + (first * cols.stride + shift) * job.outputs
            simd.binary(
                BIN_ADD, stop - first, each, Block(target, step, 1),
                Block(products + (first * cols.size + j) * each, cols.size * each, 1), target, step,
            )


cdef void sum_rows(void* arg, int lane, size_t start, size_t stop) noexcept nogil:
    cdef const Simd* simd = (<Job*>arg).simd
    cdef const ConvJob* job = &(<Job*>arg).conv
    cdef float* products = <float*>(job.scratch + lane * job.scratch_bytes)
    cdef Axis rows = job.rows
    cdef size_t row, group
    cdef ptrdiff_t i, reach
    cdef const float* x
    cdef float* y
    cdef Packed weights
    for row in range(start, stop):
        y = job.y + row * job.cols.out * job.outputs
        memset(y, 0, job.cols.out * job.outputs * sizeof(float))
        for i in range(rows.size):
            reach = <ptrdiff_t>(row % rows.out) + rows.pad - i * rows.dilation
            if reach < 0 or reach % rows.stride or reach // rows.stride >= rows.length:
                continue
            x = job.x + (row // rows.out * rows.length + reach // rows.stride) * job.cols.length * job.channels
            for group in range(job.groups):
                weights = filter_row(job, i, group)
                simd.gemm(
                    &weights, NULL, job.cols.length, x + group * weights.depth, job.channels, products, weights.cols
                )
                add_columns(simd, job, products, y + group * (job.outputs // job.groups))
        simd.finish(&job.epilogue, job.cols.out, job.outputs, y)


cdef int64_t spread(Ctx* ctx, const Slide* s, int64_t extra, int64_t length) noexcept nogil:
    cdef int64_t offset = s.span + extra - s.stride - s.before - s.after
    cdef int64_t count = quotient(ctx, product(ctx, length, s.stride), offset, 1)
    if count == 0 or length == 0:
        fail(ctx, "the image is too small: a side of %lld leaves no output", <long long>length)
    return count


cdef class ConvTranspose(ConvRule):
    cdef int64_t extra_rows, extra_cols
    cdef bint tiles, narrow

    def __init__(self, window, groups, epilogue, extra=(0, 0)):
        ConvRule.__init__(self, window, groups, epilogue)
        if window.same or window.ceil or not 0 <= min(extra) <= max(extra) <= 65536:
            raise ValueError(f"a transposed window needs explicit padding, and from 0 to 65536 extra pixels: {window}")
        self.extra_rows, self.extra_cols = extra
        plain = window.dilation == (1, 1) and not any([*window.pads[0], *window.pads[1], *extra])
        self.tiles = groups == 1 and window.size == window.stride and plain

    def prepare(self, operands, InstructionSet isa):
        w = operands[1].const
        rows, cols, depth, outputs = w.shape
        self.narrow = self.tiles and cols * outputs <= MAX_LANES // 2
        if self.narrow:
            self.pack_matrices(w.transpose(2, 0, 1, 3).reshape(1, depth, -1), isa)
            self.pack_epilogue(outputs, rows * cols)
            return
        grouped = w.reshape(rows, cols, depth, self.groups, -1).transpose(0, 3, 2, 1, 4)
        self.pack_matrices(grouped.reshape(rows * self.groups, depth, -1), isa)
        self.pack_epilogue(outputs, cols)

    cdef int shape(self, Ctx* ctx, Tensor** x, int count, Tensor* y) noexcept nogil:
        if self.check_filter(ctx, x[0], x[1]) != OK:
            return FAILED
        copy_type(y, x[0])
        y.dim[1] = spread(ctx, &self.rows, self.extra_rows, x[0].dim[1])
        y.dim[2] = spread(ctx, &self.cols, self.extra_cols, x[0].dim[2])
        y.dim[3] = x[1].dim[3]
        return self.check_output(ctx, x, 2, y)

    cdef int run(self, Ctx* ctx, Tensor** x, int count, Tensor* y) noexcept nogil:
        cdef Job job = Job(self.simd, self.window_job(x, 2, y))
        cdef size_t cost = x[0].dim[2] * self.groups * (self.weights.floats // MAX_LANES + 8)
        if self.tiles and not self.narrow:
            ctx.parallel_for(ctx, tile_rows, &job, volume(y, 0, 2), cost, 1)
            return OK
        job.conv.scratch_bytes = x[0].dim[2] * self.weights.cols * sizeof(float)
        job.conv.scratch = lane_scratch(ctx, &job.conv.scratch_bytes)
        if job.conv.scratch and self.narrow:
            ctx.parallel_for(ctx, tile_narrow_rows, &job, volume(x[0], 0, 2), cost, 1)
        elif job.conv.scratch:
            ctx.parallel_for(ctx, sum_rows, &job, volume(y, 0, 2), cost * ceil_div(self.rows.size, self.rows.stride), 1)
        return ctx.status
