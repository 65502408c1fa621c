"""Shape rule and kernel of image resizing: each source row is resampled once, and pairs of those are blended."""

from ..base._kernel cimport *
from ..base._rows cimport RowKernel, Rows, sliced
from ._window cimport check_image

from ..base.errors import OperandError

cdef enum:
    ASYMMETRIC, HALF_PIXEL, CORNERS


cdef struct Job:
    const Simd* simd
    Tensor* x
    Tensor* y  # the rows that are wanted
    Tap* rows
    Tap* cols
    char* scratch
    size_t scratch_bytes


cdef inline const float* source_row(const Job* job, size_t row) noexcept nogil:
    return <const float*>job.x.data + row * volume(job.x, 2, 4)


cdef void nearest_rows(void* arg, int lane, size_t start, size_t stop) noexcept nogil:
    cdef const Job* job = <Job*>arg
    cdef size_t height = job.y.dim[1], row
    for row in range(start, stop):
        job.simd.resample_row(
            False, job.y.dim[2], job.cols, job.y.dim[3],
            source_row(job, row // height * job.x.dim[1] + job.rows[row % height].low),
            <float*>job.y.data + row * volume(job.y, 2, 4),
        )


cdef void linear_rows(void* arg, int lane, size_t start, size_t stop) noexcept nogil:
    cdef const Job* job = <Job*>arg
    cdef size_t height = job.y.dim[1], pitch = volume(job.y, 2, 4), row
    cdef float* cache = <float*>(job.scratch + lane * job.scratch_bytes)  # two resampled rows: an even and an odd one
    cdef ptrdiff_t[2] cached = [-1, -1]
    cdef ptrdiff_t low, high, source
    for row in range(start, stop):
        low = row // height * job.x.dim[1] + job.rows[row % height].low
        high = row // height * job.x.dim[1] + job.rows[row % height].high
        for source in range(low, high + 1):
            if cached[source & 1] != source:
                cached[source & 1] = source
                job.simd.resample_row(
                    True, job.y.dim[2], job.cols, job.y.dim[3], source_row(job, source), cache + (source & 1) * pitch
                )
        job.simd.blend_rows(
            pitch, cache + (low & 1) * pitch, cache + (high & 1) * pitch, job.rows[row % height].weight,
            <float*>job.y.data + row * pitch,
        )


cdef class Resize(RowKernel):
    cdef bint linear
    cdef int mapping
    cdef float factor[2]  # 0 where not given
    cdef float step[2]

    def __init__(self, mode, mapping, factor=None, step=None):
        if not all(0 < value < 1e9 for value in (*(factor or ()), *(step or ()))):
            raise OperandError(f"a scale must be positive and finite, got {factor or step}")
        self.linear = choose(("nearest", "linear"), mode)
        self.mapping = choose(("asymmetric", "half_pixel", "corners"), mapping)
        self.factor[0], self.factor[1] = factor or (0, 0)
        self.step[0], self.step[1] = step or (0, 0)

    cdef int64_t scaled(self, Ctx* ctx, int axis, int64_t length) noexcept nogil:
        cdef float factor = self.factor[axis]
        if length >= 0:
            return <int64_t><float>(<float>length * factor)
        return product(ctx, length, <int64_t>factor) if factor == <int64_t>factor else unknown(ctx)

    cdef int shape(self, Ctx* ctx, Tensor** x, int count, Tensor* y) noexcept nogil:
        cdef int axis
        if check_image(ctx, x[0]) != OK or count != (1 if self.factor[0] else 3):
            return fail(ctx, "expected either two sizes or a scale")
        copy_type(y, x[0])
        for axis in range(2):
            y.dim[1 + axis] = self.scaled(ctx, axis, x[0].dim[1 + axis]) if count == 1 else read_size(ctx, x[1 + axis])
            if x[0].dim[1 + axis] == 0 and y.dim[1 + axis] > 0:
                return fail(ctx, "cannot resize an empty side to %lld pixels", <long long>y.dim[1 + axis])
        if self.linear:
            check_float(ctx, y)
        return ctx.status

    cdef void find_taps(self, int axis, int64_t length, int64_t count, Rows wanted, Tap* taps) noexcept nogil:
        cdef float ratio = self.step[axis] if self.step[axis] else <float>length / <float>count, half = 0.5, source
        cdef bint centred = self.mapping == HALF_PIXEL and count > 1
        cdef int64_t i
        if self.mapping == CORNERS:
            ratio = <float>(length - 1) / <float>max(count - 1, 1)
        for i in range(wanted.first, wanted.stop):
            source = (<float>i + half) * ratio - half if centred else <float>i * ratio
            if not self.linear and self.mapping != ASYMMETRIC:
                source += half
            source = min(max(source, 0), <float>(length - 1))
            taps.low = min(<int64_t>source, length - 1)
            taps.high, taps.weight = min(taps.low + 1, length - 1), source - <float>taps.low
            taps += 1

    cdef Rows source_rows(self, Tensor** x, const Tensor* y, Rows rows) noexcept nogil:
        cdef Tap first, last
        self.find_taps(0, x[0].dim[1], y.dim[1], Rows(rows.first, rows.first + 1), &first)
        self.find_taps(0, x[0].dim[1], y.dim[1], Rows(rows.stop - 1, rows.stop), &last)
        return Rows(first.low, (last.high if self.linear else last.low) + 1)

    cdef int run_rows(self, Ctx* ctx, Tensor** x, int count, Tensor* y, Rows rows) noexcept nogil:
        cdef Tensor source = x[0][0], band = sliced(y, rows)
        source.dim[3] = band.dim[3] = y.dim[3] * item_size(y.dtype) // sizeof(float)  # bytes go four at a time
        cdef Job job
        job.simd, job.x, job.y = ctx.simd, &source, &band
        job.rows = <Tap*>ctx.scratch(ctx, (band.dim[1] + y.dim[2]) * sizeof(Tap))
        job.scratch_bytes = 2 * volume(y, 2, 4) * sizeof(float) * self.linear
        job.scratch = lane_scratch(ctx, &job.scratch_bytes)
        if ctx.status != OK:
            return ctx.status
        job.cols = job.rows + band.dim[1]
        self.find_taps(0, x[0].dim[1], y.dim[1], rows, job.rows)
        self.find_taps(1, x[0].dim[2], y.dim[2], Rows(0, y.dim[2]), job.cols)
        cdef size_t cost = 2 * y.dim[2] * ceil_div(band.dim[3], MAX_VLEN)
        if self.linear:
            ctx.parallel_for(ctx, linear_rows, &job, volume(&band, 0, 2), cost, 4)
        else:
            ctx.parallel_for(ctx, nearest_rows, &job, volume(&band, 0, 2), cost, 1)
        return OK
