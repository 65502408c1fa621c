"""Shape rules and kernels of reductions and running sums."""

from libc.math cimport INFINITY
from libc.stdint cimport INT64_MAX, UINT8_MAX
from libc.string cimport memcpy

from ._elementwise cimport Run, combine, convert_elements
from ..base._kernel cimport *

KINDS = {"sum": BIN_ADD, "mean": BIN_ADD, "max": BIN_MAX, "min": BIN_MIN, "prod": BIN_MUL}


# Reduces x[outer][length][inner] to y[outer][parts][inner]. The cut depends on the shape alone, so the bits do too.
cdef struct ReduceJob:
    const Simd* simd
    const float* x
    float* y
    int kind
    float scale
    size_t length, inner, part, parts


cdef enum:
    STRIP = 256  # of the inner axis, in one item


cdef void reduce_parts(void* arg, int lane, size_t start, size_t stop) noexcept nogil:
    cdef const ReduceJob* job = <ReduceJob*>arg
    cdef size_t strips = ceil_div(job.inner, STRIP), item, row, first, col
    cdef float initial = 0 if job.kind == BIN_ADD else -INFINITY if job.kind == BIN_MAX else INFINITY
    for item in range(start, stop):
        row, col = item // strips, item % strips * STRIP
        first = row % job.parts * job.part
        job.simd.reduce(
            job.kind, initial, job.scale, 1, 0, min(job.part, job.length - first), job.inner,
            min(STRIP, job.inner - col), job.x + (row // job.parts * job.length + first) * job.inner + col,
            job.y + row * job.inner + col,
        )


# Goes down x[outer][length][inner] in order, for every dtype and kind.
cdef struct FoldJob:
    const char* x
    char* y
    int dtype, kind
    ptrdiff_t length, inner
    bint mean, reverse, exclusive


cdef void fill_neutral(const FoldJob* job, char* y, size_t count) noexcept nogil:
    cdef size_t size = item_size(job.dtype), i
    cdef bint is_extreme = job.kind in (BIN_MAX, BIN_MIN), is_real = job.dtype in (FLOAT32, FLOAT64)
    cdef double infinity = -INFINITY if job.kind == BIN_MAX else INFINITY
    cdef int64_t whole = job.kind == BIN_MUL, highest
    if is_extreme and job.dtype in (BOOL, UINT8):
        whole = 0 if job.kind == BIN_MAX else UINT8_MAX
    elif is_extreme:
        highest = INT64_MAX >> (64 - 8 * size)
        whole = -highest - 1 if job.kind == BIN_MAX else highest
    for i in range(count):
        if is_extreme and is_real:
            convert_elements(<char*>&infinity, FLOAT64, y + i * size, job.dtype, 1)
        else:
            convert_elements(<char*>&whole, INT64, y + i * size, job.dtype, 1)


cdef void average(const FoldJob* job, const char* x, char* y) noexcept nogil:
    """Sums in 64 bits, so that narrow integers don't wrap around."""
    cdef int wide = FLOAT64 if job.dtype == FLOAT64 else INT64
    cdef int64_t total = 0, term = 0, count = job.length if wide == FLOAT64 else max(job.length, 1)
    cdef Run sum_run = Run(<char*>&total, 0), term_run = Run(<char*>&term, 0)
    cdef ptrdiff_t i
    for i in range(job.length):
        convert_elements(x + i * job.inner * item_size(job.dtype), job.dtype, term_run.data, wide, 1)
        combine(wide, BIN_ADD, 1, sum_run, term_run, sum_run)
    convert_elements(<char*>&count, INT64, term_run.data, wide, 1)
    combine(wide, BIN_DIV, 1, sum_run, term_run, sum_run)
    convert_elements(sum_run.data, wide, y, job.dtype, 1)


cdef void fold_strips(void* arg, int lane, size_t start, size_t stop) noexcept nogil:
    cdef const FoldJob* job = <FoldJob*>arg
    cdef ptrdiff_t size = item_size(job.dtype), strips = ceil_div(job.inner, STRIP), item, col, width, i
    cdef char* x
    cdef char* y
    for item in range(<ptrdiff_t>start, <ptrdiff_t>stop):
        col = item % strips * STRIP
        width = min(STRIP, job.inner - col)
        x = <char*>job.x + (item // strips * job.length * job.inner + col) * size
        y = job.y + (item // strips * job.inner + col) * size
        if job.mean:
            for i in range(width):
                average(job, x + i * size, y + i * size)
        elif job.length == 0:
            fill_neutral(job, y, width)
        elif job.inner == 1:
            memcpy(y, x, size)
            combine(job.dtype, job.kind, job.length - 1, Run(y, 0), Run(x + size, 1), Run(y, 0))
        else:
            memcpy(y, x, width * size)
            for i in range(1, job.length):
                combine(job.dtype, job.kind, width, Run(y, 1), Run(x + i * job.inner * size, 1), Run(y, 1))


cdef void scan_strips(void* arg, int lane, size_t start, size_t stop) noexcept nogil:
    cdef const FoldJob* job = <FoldJob*>arg
    cdef ptrdiff_t size = item_size(job.dtype), strips = ceil_div(job.inner, STRIP), item, col, width, first, i
    cdef ptrdiff_t step = -job.inner if job.reverse else job.inner, pitch = step * size
    cdef char* x
    cdef char* y
    for item in range(<ptrdiff_t>start, <ptrdiff_t>stop):
        col = item % strips * STRIP
        width = min(STRIP, job.inner - col)
        first = ((item // strips * job.length + (job.length - 1) * job.reverse) * job.inner + col) * size
        x, y = <char*>job.x + first, job.y + first
        if job.exclusive:
            fill_neutral(job, y, width)
        else:
            memcpy(y, x, width * size)
            x += pitch
        if job.inner == 1:
            combine(job.dtype, job.kind, job.length - 1, Run(y, step), Run(x, step), Run(y + pitch, step))
            continue
        for i in range(job.length - 1):
            combine(job.dtype, job.kind, width, Run(y, 1), Run(x, 1), Run(y + pitch, 1))
            x += pitch
            y += pitch


cdef int run_fold(Ctx* ctx, RangeFn body, FoldJob* job, Tensor* x, Tensor* y, int first, int stop) noexcept nogil:
    job.x, job.y, job.dtype = x.data, y.data, x.dtype
    job.length, job.inner = volume(x, first, stop), volume(x, stop, x.rank)
    cdef size_t items = volume(x, 0, first) * ceil_div(job.inner, STRIP)
    ctx.parallel_for(ctx, body, job, items, 20 + job.length * min(job.inner, STRIP), 1)
    return OK


cdef class Scan(Kernel):
    cdef int axis
    cdef FoldJob job

    def __init__(self, axis, kind="sum", reverse=False, exclusive=False):
        choose(("sum", "prod") if exclusive else ("sum", "prod", "max", "min"), kind)
        self.axis, self.job.kind, self.job.reverse, self.job.exclusive = axis, KINDS[kind], reverse, exclusive

    cdef int shape(self, Ctx* ctx, Tensor** x, int count, Tensor* y) noexcept nogil:
        copy_type(y, x[0])
        return OK if 0 <= self.axis < y.rank else refuse(ctx, "the axis must be the input's", y)

    cdef int run(self, Ctx* ctx, Tensor** x, int count, Tensor* y) noexcept nogil:
        cdef FoldJob job = self.job
        return run_fold(ctx, scan_strips, &job, x[0], y, self.axis, self.axis + 1)


cdef class Reduce(Kernel):
    cdef int first, stop, kind
    cdef bint mean, zero_if_empty

    def __init__(self, axes, kind, zero_if_empty=False):
        self.first, self.stop = axes
        choose(tuple(KINDS), kind)
        self.kind, self.mean, self.zero_if_empty = KINDS[kind], kind == "mean", zero_if_empty

    cdef int shape(self, Ctx* ctx, Tensor** x, int count, Tensor* y) noexcept nogil:
        cdef int axis
        if not 0 <= self.first <= self.stop <= x[0].rank:
            return refuse(ctx, "the reduced axes must be the input's", x[0])
        copy_type(y, x[0])
        for axis in range(self.first, self.stop):
            y.dim[axis] = 1
        return OK

    cdef int run(self, Ctx* ctx, Tensor** x, int count, Tensor* y) noexcept nogil:
        cdef FoldJob fold
        cdef bint mean = self.mean and not (self.zero_if_empty and elements(x[0]) == 0)
        if y.dtype != FLOAT32 or self.kind == BIN_MUL:
            fold.kind, fold.mean = self.kind, mean
            return run_fold(ctx, fold_strips, &fold, x[0], y, self.first, self.stop)
        cdef ReduceJob job
        cdef size_t outer = volume(y, 0, self.first), length = volume(x[0], self.first, self.stop)
        job.simd, job.x, job.kind, job.length = ctx.simd, <float*>x[0].data, self.kind, length
        job.inner = volume(y, self.stop, y.rank)
        cdef size_t strip = min(job.inner, STRIP)
        job.part = 8192 // strip  # 32 KB
        while True:
            job.parts = max(ceil_div(job.length, job.part), 1)
            job.scale = 1.0 / length if mean and job.parts == 1 else 1
            job.y = <float*>(y.data if job.parts == 1 else ctx.scratch(ctx, elements(y) * job.parts * sizeof(float)))
            if job.y == NULL:
                return ctx.status
            ctx.parallel_for(
                ctx, reduce_parts, &job, outer * job.parts * ceil_div(job.inner, STRIP),
                20 + min(job.part, job.length) * strip // 8, 1,
            )
            if job.parts == 1:
                return OK
            job.x, job.length = job.y, job.parts
