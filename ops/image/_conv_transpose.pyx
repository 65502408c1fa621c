"""Transposed convolution, a piece of an output row at a time.

Each input row that reaches the output row is multiplied by one row of the filter, giving every column of the window at
once; those are then added into place. Where windows tile the output exactly, the product is the output row itself.
"""

from libc.string cimport memset

from ._conv cimport ConvRule
from ..base._kernel cimport *
from ..base._rows cimport Rows
from ._late_filter cimport await_filter, filter_scratch
from ._window cimport Slide

from ..base.errors import OperandError


cdef struct Job:
    const Simd* simd
    ConvJob conv


cdef inline Packed filter_row(const ConvJob* job, size_t row, size_t group) noexcept nogil:
    return nth_matrix(&job.weights, row * job.groups + group)


cdef inline size_t blocks_across(const ConvJob* job) noexcept nogil:
    """A block of an output row is as wide as CONV_BLOCK input pixels make it."""
    return ceil_div(job.cols.out, CONV_BLOCK * job.cols.stride)


cdef void tile_blocks(void* arg, int lane, size_t start, size_t stop) noexcept nogil:
    """Items are ordered (input row, block). The filter is one matrix for each of its rows, or if narrow, one in all."""
    cdef const Simd* simd = (<Job*>arg).simd
    cdef const ConvJob* job = &(<Job*>arg).conv
    cdef float* products = <float*>(job.scratch + lane * job.scratch_bytes)
    cdef size_t blocks = blocks_across(job), width = job.cols.length, each = job.cols.size * job.outputs
    cdef size_t item, row, first, count, i
    cdef bint narrow = job.weights.cols > each
    cdef const float* x
    cdef float* y
    cdef Packed weights
    for item in range(start, stop):
        row, first = item // blocks, item % blocks * CONV_BLOCK
        x, count = job.x + (row * width + first) * job.channels, min(<size_t>CONV_BLOCK, width - first)
        if narrow:
            gemm(&job.weights, &job.epilogue, count, x, job.channels, products, job.weights.cols)
        for i in range(job.rows.size):
            y = job.y + ((row * job.rows.size + i) * width + first) * each
            if narrow:
                simd.copy_rows(count, each, products + i * each, job.weights.cols, y, each)
            else:
                weights = filter_row(job, i, 0)
                gemm(&weights, &job.epilogue, count, x, job.channels, y, each)


cdef struct Span:
    ptrdiff_t first, stop


cdef inline Span sources(const Axis* cols, Span outputs, ptrdiff_t j) noexcept nogil:
    """The input columns that column j of the filter sends into `outputs`: c lands on c * stride + shift."""
    cdef ptrdiff_t shift = j * cols.dilation - cols.pad
    cdef ptrdiff_t first = ceil_div(max(outputs.first - shift, 0), cols.stride)
    return Span(first, min(cols.length, <ptrdiff_t>ceil_div(max(outputs.stop - shift, 0), cols.stride)))


cdef void add_columns(
    const Simd* simd, const ConvJob* job, const float* products, ptrdiff_t multiplied, Span outputs, float* y
) noexcept nogil:
    """`products` are those of the input columns from `multiplied` on."""
    cdef Axis cols = job.cols
    cdef ptrdiff_t j, each = job.outputs // job.groups, step = cols.stride * job.outputs
    cdef Span inputs
    cdef float* target
    for j in range(cols.size):
        inputs = sources(&cols, outputs, j)
        if inputs.first < inputs.stop:
            target = y + (inputs.first * cols.stride + j * cols.dilation - cols.pad) * job.outputs
            simd.binary(
                BIN_ADD, inputs.stop - inputs.first, each, Block(target, step, 1),
                Block(products + ((inputs.first - multiplied) * cols.size + j) * each, cols.size * each, 1), target, step,
            )


cdef void sum_blocks(void* arg, int lane, size_t start, size_t stop) noexcept nogil:
    """Items are ordered (output row, block)."""
    cdef const Simd* simd = (<Job*>arg).simd
    cdef const ConvJob* job = &(<Job*>arg).conv
    cdef float* products = <float*>(job.scratch + lane * job.scratch_bytes)
    cdef Axis rows = job.rows, cols = job.cols
    cdef size_t item, row, group, blocks = blocks_across(job)
    cdef ptrdiff_t i, reach, first, count
    cdef Span outputs
    cdef const float* x
    cdef float* y
    cdef Packed weights
    for item in range(start, stop):
        row, outputs.first = item // blocks, item % blocks * CONV_BLOCK * cols.stride
        outputs.stop = min(outputs.first + CONV_BLOCK * cols.stride, cols.out)
        first = sources(&cols, outputs, cols.size - 1).first
        count = sources(&cols, outputs, 0).stop - first
        y = job.y + row * cols.out * job.outputs
        memset(y + outputs.first * job.outputs, 0, (outputs.stop - outputs.first) * job.outputs * sizeof(float))
        for i in range(rows.size if count > 0 else 0):
            reach = <ptrdiff_t>(row % rows.out) + rows.pad - i * rows.dilation
            if reach < 0 or reach % rows.stride or reach // rows.stride >= rows.length:
                continue
            x = job.x + ((row // rows.out * rows.length + reach // rows.stride) * cols.length + first) * job.channels
            for group in range(job.groups):
                weights = filter_row(job, i, group)
                gemm(&weights, NULL, count, x + group * weights.depth, job.channels, products, weights.cols)
                add_columns(simd, job, products, first, outputs, y + group * (job.outputs // job.groups))
        simd.finish(&job.epilogue, outputs.stop - outputs.first, job.outputs, y + outputs.first * job.outputs)


cdef int pack_in_run(Ctx* ctx, ConvJob* job, const float* w) noexcept nogil:
    """A matrix for each row of the filter and each group, in the step's scratch."""
    cdef size_t count = job.rows.size * job.groups, depth = job.weights.depth, each = job.outputs // job.groups, index, j
    cdef char* packed = filter_scratch(ctx, job, (count + 1) * job.weights.bytes)
    if packed == NULL:
        return ctx.status
    cdef float* side_by_side = <float*>(packed + count * job.weights.bytes)
    cdef const float* tap
    for index in range(count):
        for j in range(<size_t>job.cols.size):
            tap = w + (index // job.groups * job.cols.size + j) * depth * job.outputs + index % job.groups * each
            ctx.simd.copy_rows(depth, each, tap, job.outputs, side_by_side + j * each, job.weights.cols)
        pack(&job.weights, side_by_side, job.weights.cols, 1, packed + index * job.weights.bytes)
    job.weights.data = packed
    return OK


cdef int64_t spread(Ctx* ctx, const Slide* s, int64_t extra, int64_t length) noexcept nogil:
    cdef int64_t offset = s.span + extra - s.stride - s.before - s.after
    cdef int64_t count = quotient(ctx, product(ctx, length, s.stride), offset, 1)
    if count == 0 or length == 0:
        fail(ctx, "the image is too small: a side of %lld leaves no output", <long long>length)
    return count


cdef class ConvTranspose(ConvRule):
    cdef int64_t extra_rows, extra_cols
    cdef bint tiles

    def __init__(self, window, groups, epilogue, extra=(0, 0)):
        ConvRule.__init__(self, window, groups, epilogue)
        if window.same or window.ceil or not 0 <= min(extra) <= max(extra) <= 65536:
            raise OperandError(f"a transposed window needs explicit padding, and from 0 to 65536 extra pixels: {window}")
        self.extra_rows, self.extra_cols = extra
        plain = window.dilation == (1, 1) and not any([*window.pads[0], *window.pads[1], *extra])
        self.tiles = groups == 1 and window.size == window.stride and plain
        self.row_unit = self.rows.size if self.tiles else 0

    def prepare(self, operands, InstructionSet isa, store):
        w, groups = operands[1].const, self.groups
        rows, cols, depth, outputs = operands[1].dims
        if w is None:
            self.tiles = False  # whose epilogue is repeated for each column of the filter
            await_filter(self, isa, depth, cols * outputs // groups)
            return

        def as_one(w):
            return w.transpose(2, 0, 1, 3).reshape(1, depth, -1)

        def by_row_and_group(w):
            return w.reshape(rows, cols, depth, groups, -1).transpose(0, 3, 2, 1, 4).reshape(rows * groups, depth, -1)

        narrow = self.tiles and cols * outputs <= MAX_VLEN // 2  # a row of the filter would leave a vector mostly empty
        self.pack_weights(w, ("transposed", groups, narrow), as_one if narrow else by_row_and_group, isa, store)
        self.pack_epilogue(outputs, rows * cols if narrow else cols)

    cdef int shape(self, Ctx* ctx, Tensor** x, int count, Tensor* y) noexcept nogil:
        if self.check_filter(ctx, x[0], x[1]) != OK:
            return FAILED
        copy_type(y, x[0])
        y.dim[1] = spread(ctx, &self.rows, self.extra_rows, x[0].dim[1])
        y.dim[2] = spread(ctx, &self.cols, self.extra_cols, x[0].dim[2])
        y.dim[3] = x[1].dim[3]
        return self.check_output(ctx, x, 2, y)

    cdef Rows source_rows(self, Tensor** x, const Tensor* y, Rows rows) noexcept nogil:
        cdef int64_t first = ceil_div(max(rows.first + self.rows.before - self.rows.span + 1, 0), self.rows.stride)
        return Rows(first, (rows.stop - 1 + self.rows.before) // self.rows.stride + 1)

    cdef int run_rows(self, Ctx* ctx, Tensor** x, int count, Tensor* y, Rows rows) noexcept nogil:
        cdef Job job = Job(self.simd, self.window_job(x, 2, y, rows))
        if job.conv.weights.data == NULL and pack_in_run(ctx, &job.conv, <const float*>x[1].data) != OK:
            return ctx.status
        job.conv.rows.pad = self.rows.before + rows.first
        cdef size_t lines = y.dim[0] * job.conv.rows.out
        cdef size_t reach = min(x[0].dim[2], CONV_BLOCK + self.cols.span // self.cols.stride + 1)
        cdef size_t cost = reach * self.groups * (vector_count(&self.weights) + 8), blocks = blocks_across(&job.conv)
        job.conv.scratch_bytes = reach * self.weights.cols * sizeof(float)
        job.conv.scratch = lane_scratch(ctx, &job.conv.scratch_bytes)
        if job.conv.scratch and self.tiles:
            job.conv.x += rows.first // self.rows.size * volume(x[0], 2, 4)
            ctx.parallel_for(ctx, tile_blocks, &job, lines // self.rows.size * blocks, cost * self.rows.size, 1)
        elif job.conv.scratch:
            cost *= ceil_div(self.rows.size, self.rows.stride)
            ctx.parallel_for(ctx, sum_blocks, &job, lines * blocks, cost, 1)
        return ctx.status
