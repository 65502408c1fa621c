"""Shape rules and kernels of pooling."""

from libc.float cimport FLT_MAX
from libc.math cimport INFINITY

from ..base._kernel cimport *
from ..base._rows cimport RowKernel, Rows, sliced
from ._window cimport Slide, check_image, count_windows, window_axis, read_slide, rows_under

from ..base.errors import OperandError

DIVISORS = ("inside", "padded", "window")

cdef enum:
    INSIDE, PADDED, WINDOW


cdef struct Span:
    ptrdiff_t first, count, divisor


cdef struct PoolJob:
    const Simd* simd
    const char* x
    char* y
    Axis axes[2]  # a size of 0 means adaptive
    ptrdiff_t after[2]
    size_t channels
    int divisor
    bint mean, of_bytes


cdef inline Span span_of(const PoolJob* job, int which, ptrdiff_t index) noexcept nogil:
    cdef const Axis* axis = &job.axes[which]
    cdef ptrdiff_t start, stop
    if axis.size == 0:
        start, stop = index * axis.length // axis.out, ceil_div((index + 1) * axis.length, axis.out)
        return Span(start, stop - start, stop - start)
    start = index * axis.stride - axis.pad
    stop = start + axis.size
    cdef ptrdiff_t first = max(start, 0), count = max(min(stop, axis.length) - first, 0)
    if job.divisor == PADDED:
        return Span(first, count, max(min(stop, axis.length + job.after[which]) - start, 0))
    return Span(first, count, count if job.divisor == INSIDE else axis.size)


cdef void pool_pixels(void* arg, int lane, size_t start, size_t stop) noexcept nogil:
    cdef const PoolJob* job = <PoolJob*>arg
    cdef size_t height = job.axes[0].out, width = job.axes[1].out, pitch = job.axes[1].length * job.channels
    cdef size_t row, col, source, target
    cdef Span rows, cols
    for row in range(start // width, ceil_div(stop, width)):
        rows = span_of(job, 0, row % height)
        for col in range(max(start, row * width) - row * width, min(stop - row * width, width)):
            cols = span_of(job, 1, col)
            source = (row // height * job.axes[0].length + rows.first) * pitch + cols.first * job.channels
            target = (row * width + col) * job.channels
            if job.of_bytes:
                job.simd.largest_bytes(
                    rows.count, pitch, cols.count, job.channels, <uint8_t*>job.x + source, <uint8_t*>job.y + target
                )
                continue
            job.simd.reduce(
                BIN_ADD if job.mean else BIN_MAX,
                0 if job.mean else -INFINITY if rows.count and cols.count else -FLT_MAX,
                1.0 / max(rows.divisor * cols.divisor, 1) if job.mean else 1,
                rows.count, pitch, cols.count, job.channels, job.channels, <float*>job.x + source, <float*>job.y + target,
            )


cdef int run_pool(Ctx* ctx, PoolJob* job, const Tensor* x, Tensor* y, size_t window) noexcept nogil:
    job.simd, job.x, job.y, job.channels, job.of_bytes = ctx.simd, x.data, y.data, x.dim[3], x.dtype == UINT8
    ctx.parallel_for(ctx, pool_pixels, job, volume(y, 0, 3), 20 + window * ceil_div(job.channels, MAX_VLEN), 1)
    return OK


cdef class Pool(RowKernel):
    cdef Slide slides[2]
    cdef bint mean
    cdef int divisor

    def __init__(self, window, kind, divisor="inside"):
        if window.dilation != (1, 1):
            raise OperandError(f"a pooling window cannot be dilated: {window}")
        self.slides[0], self.slides[1] = read_slide(window, 0), read_slide(window, 1)
        self.mean, self.divisor = choose(("max", "mean"), kind), choose(DIVISORS, divisor)

    cdef int shape(self, Ctx* ctx, Tensor** x, int count, Tensor* y) noexcept nogil:
        if check_image(ctx, x[0]) == OK and ((x[0].dtype == UINT8 and not self.mean) or check_float(ctx, x[0]) == OK):
            copy_type(y, x[0])
            y.dim[1] = count_windows(ctx, &self.slides[0], x[0].dim[1])
            y.dim[2] = count_windows(ctx, &self.slides[1], x[0].dim[2])
        return ctx.status

    cdef Rows source_rows(self, Tensor** x, const Tensor* y, Rows rows) noexcept nogil:
        return rows_under(window_axis(&self.slides[0], x[0].dim[1], y.dim[1]), rows)

    cdef int run_rows(self, Ctx* ctx, Tensor** x, int count, Tensor* y, Rows rows) noexcept nogil:
        cdef Tensor band = sliced(y, rows)
        cdef PoolJob job
        cdef int i
        for i in range(2):
            job.axes[i] = window_axis(&self.slides[i], x[0].dim[1 + i], y.dim[1 + i])
            job.after[i] = self.slides[i].size if self.slides[i].same else self.slides[i].after
        job.axes[0].pad, job.axes[0].out = job.axes[0].pad - rows.first * job.axes[0].stride, band.dim[1]
        job.mean, job.divisor = self.mean, self.divisor
        return run_pool(ctx, &job, x[0], &band, self.slides[0].size * self.slides[1].size)


cdef class AdaptivePool(Kernel):
    cdef int64_t rows, cols
    cdef bint mean

    def __init__(self, size, kind):
        if min(size) < 1:
            raise OperandError(f"the output size must be positive, got {size}")
        self.rows, self.cols = size
        self.mean = choose(("max", "mean"), kind)

    cdef int shape(self, Ctx* ctx, Tensor** x, int count, Tensor* y) noexcept nogil:
        if check_image(ctx, x[0]) == OK and (x[0].dim[1] == 0 or x[0].dim[2] == 0):
            refuse(ctx, "the image must not be empty", x[0])
        copy_type(y, x[0])
        y.dim[1], y.dim[2] = self.rows, self.cols
        check_float(ctx, y)
        return ctx.status

    cdef int run(self, Ctx* ctx, Tensor** x, int count, Tensor* y) noexcept nogil:
        cdef PoolJob job
        job.axes[0], job.axes[1] = Axis(0, 0, 0, 0, x[0].dim[1], self.rows), Axis(0, 0, 0, 0, x[0].dim[2], self.cols)
        job.mean = self.mean
        return run_pool(ctx, &job, x[0], y, volume(x[0], 1, 3) // volume(y, 1, 3))
