"""Shape rules and kernels of the ops that read an image at positions which are data."""

from libc.math cimport INFINITY, ceilf, fabsf, floorf, fmodf, isfinite, rintf, roundf
from libc.string cimport memset

from ..base._kernel cimport *
from ._window cimport check_image

from ..base.errors import OperandError


cdef extern from "image/detection.h" nogil:
    ctypedef struct Share:
        size_t offset
        float weight

    void weighted_sum(const float*, const Share*, size_t, size_t, float*)


cdef enum:
    NEAREST, LINEAR, CUBIC

cdef enum:
    ZEROS, BORDER, REFLECTION

cdef enum:
    PIXELS, CORNERS, EDGES


cdef inline size_t combine(
    const Share* a, size_t a_count, const Share* b, size_t b_count, Share* out
) noexcept nogil:
    """The shares of two axes, as those of the pixels where they cross."""
    cdef size_t i, j
    for i in range(a_count):
        for j in range(b_count):
            out[i * b_count + j] = Share(a[i].offset + b[j].offset, a[i].weight * b[j].weight)
    return a_count * b_count


cdef struct SampleJob:
    const Tensor* x
    const Tensor* points
    const float* weights
    float* y
    int mode, padding, units
    bint halves_away


cdef inline float bring_inside(const SampleJob* job, float at, int64_t length) noexcept nogil:
    cdef float low = -0.5 if job.units == EDGES else 0, span = length if job.units == EDGES else length - 1
    if job.padding == ZEROS:
        return at
    if job.padding == REFLECTION and span > 0:
        at = fmodf(fabsf(at - low), span + span)
        at = min(at, span + span - at) + low
    return 0 if at < 0 else <float>(length - 1) if at > length - 1 else at


cdef inline float cubic(float distance) noexcept nogil:
    if distance <= 1:
        return (1.25 * distance - 2.25) * distance * distance + 1
    return ((-0.75 * distance + 3.75) * distance - 6) * distance + 3


cdef size_t axis_shares(const SampleJob* job, float at, int64_t length, size_t stride, Share* out) noexcept nogil:
    """Up to four. Pixels outside the image, and positions that are NaN, get none."""
    cdef float one = 1, half = 0.5, position, weight
    cdef size_t count = 0
    cdef int i, taps = 1 << job.mode
    if job.units == CORNERS:
        at = (at + one) * (<float>(length - 1) * half)
    elif job.units == EDGES:
        at = (at + one) * (<float>length * half) - half
    if job.mode != CUBIC:
        at = bring_inside(job, at, length)
    if not isfinite(at):
        return 0
    cdef float first = floorf(at) - <float>(job.mode == CUBIC)
    if job.mode == NEAREST:
        first = roundf(at) if job.halves_away else rintf(at)
    for i in range(taps):
        position = first + <float>i
        weight = one if job.mode == NEAREST else one - fabsf(at - position)
        if job.mode == CUBIC:
            weight, position = cubic(fabsf(at - position)), bring_inside(job, position, length)
        if 0 <= position and <double>position < length:
            out[count] = Share(<size_t>position * stride, weight)
            count += 1
    return count


cdef void sample_range(void* arg, int lane, size_t start, size_t stop) noexcept nogil:
    cdef const SampleJob* job = <SampleJob*>arg
    cdef const Tensor* x = job.x
    cdef int axes = x.rank - 2, axis
    cdef size_t groups = job.points.dim[job.points.rank - 2], channels = x.dim[x.rank - 1] // groups
    cdef size_t per_image = volume(job.points, 1, job.points.rank - 1), item, count, found
    cdef size_t strides[4]
    cdef const float* point
    cdef Share own[4]
    cdef Share shares[4][64]  # after each axis
    for axis in range(axes + 1):
        strides[axis] = volume(x, axis + 1, x.rank)
    for item in range(start, stop):
        point, count = <const float*>job.points.data + item * axes, 1
        shares[0][0].offset = item // per_image * strides[0] + (item % groups * channels if groups > 1 else 0)
        shares[0][0].weight = job.weights[item] if job.weights else 1
        for axis in range(axes):
            found = axis_shares(
                job, point[axis if job.units == PIXELS else axes - 1 - axis], x.dim[1 + axis], strides[1 + axis], own
            )
            count = combine(shares[axis], count, own, found, shares[axis + 1])
        weighted_sum(<const float*>x.data, shares[axes], count, channels, job.y + item * channels)


cdef class Sample(Kernel):
    cdef SampleJob settings

    def __init__(self, units, mode="linear", padding="zeros", halves_away=False):
        self.settings.halves_away = halves_away
        self.settings.units = choose(("pixels", "corners", "edges"), units)
        self.settings.mode = choose(("nearest", "linear", "cubic"), mode)
        self.settings.padding = choose(("zeros", "border", "reflection"), padding)

    cdef int shape(self, Ctx* ctx, Tensor** x, int count, Tensor* y) noexcept nogil:
        cdef const Tensor* points = x[1]
        if not 3 <= x[0].rank <= 5 or points.rank < 3 or points.dtype != x[0].dtype:
            return mismatch(ctx, "needs an image of 1 to 3 axes, and points of its dtype", x[0], points)
        cdef int64_t channels = x[0].dim[x[0].rank - 1], groups = points.dim[points.rank - 2]
        if differ(points.dim[0], x[0].dim[0]) or differ(points.dim[points.rank - 1], x[0].rank - 2):
            return mismatch(ctx, "the points don't fit the image", x[0], points)
        if groups == 0 or (groups > 0 and channels > 0 and channels % groups):
            return mismatch(ctx, "the points' groups don't divide the channels", x[0], points)
        copy_type(y, points)
        y.rank -= 1
        if count == 3 and shapes_differ(y, x[2]):
            return mismatch(ctx, "each point needs one weight", points, x[2])
        y.dim[0], y.dim[y.rank - 1] = x[0].dim[0], channels
        return check_float(ctx, y)

    cdef int run(self, Ctx* ctx, Tensor** x, int count, Tensor* y) noexcept nogil:
        cdef SampleJob job = self.settings
        cdef size_t items = volume(x[1], 0, x[1].rank - 1)
        job.x, job.points, job.y = x[0], x[1], <float*>y.data
        job.weights = <float*>x[2].data if count == 3 else NULL
        ctx.parallel_for(ctx, sample_range, &job, items, 60 + elements(y) // items, 1)
        return OK


cdef int check_regions(Ctx* ctx, const Tensor* x, const Tensor* images) noexcept nogil:
    cdef long long image, batch = x.dim[0]
    cdef size_t i
    if check_image(ctx, x) != OK or check_float(ctx, x) != OK:
        return FAILED
    if images.dtype != INT64 or images.rank != 1:
        return refuse(ctx, "the regions' images must be an int64 vector", images)
    for i in range(0 if at_load(ctx) else elements(images)):
        image = (<int64_t*>images.data)[i]
        if not 0 <= image < batch:
            return fail(ctx, "a region belongs to image %lld of a batch of %lld", image, batch)
    return OK


cdef enum:
    MAX_SAMPLES = 1 << 24  # along one side of a bin. Floats cannot count further, and the mean is 0 long before.


cdef struct AlignJob:
    Tensor** x
    Tensor* y
    float scale, shift, min_side
    int samples
    char* scratch
    size_t scratch_bytes


cdef inline size_t add_share(Share* shares, size_t count, Share share) noexcept nogil:
    """Keeps them in order, with one for each pixel. Samples come in order, so a pixel seen before is near the end."""
    cdef size_t i = count
    while i and shares[i - 1].offset >= share.offset:
        i -= 1
    if i == count:
        shares[i] = share
        return count + 1
    shares[i].weight += share.weight
    return count


cdef size_t bin_shares(const AlignJob* job, const float* box, int axis, size_t index, Share* out) noexcept nogil:
    """Along one axis, how much each pixel adds to a bin's mean. There are no more than the axis has pixels."""
    cdef int64_t length = job.x[0].dim[1 + axis], low, i, first = 0
    cdef size_t stride = volume(job.x[0], 2 + axis, 4), used = 0
    cdef float start = box[1 - axis] * job.scale - job.shift, side = box[3 - axis] * job.scale - job.shift - start
    cdef float one = 1, half = 0.5, at, far
    cdef float step = (job.min_side if side < job.min_side else side) / job.y.dim[1 + axis]
    cdef float samples = job.samples if job.samples else ceilf(step)
    if not (1 <= samples <= MAX_SAMPLES and isfinite(start) and isfinite(step)) or length == 0:
        return 0
    cdef int64_t stop = <int64_t>samples
    if stop > 2 * length + 8 and not job.samples:  # they are almost a pixel apart, so most lie outside the image
        first = <int64_t>min(max((-1 - start - <double>step * index) * samples / step - 2, 0.0), <double>stop)
        stop = min(stop, first + 2 * length + 8)
    for i in range(first, stop):
        at = start + step * (<float>index + (<float>(i if step >= 0 else stop - 1 - i) + half) / samples)
        if not -1 <= at <= length:
            continue
        at = min(max(at, <float>0), <float>(length - 1))
        low = min(<int64_t>at, length - 1)
        far = at - <float>low
        used = add_share(out, used, Share(low * stride, (one - far) / samples))
        if low + 1 < length:
            used = add_share(out, used, Share((low + 1) * stride, far / samples))
    return used


cdef void align_rows(void* arg, int lane, size_t start, size_t stop) noexcept nogil:
    cdef const AlignJob* job = <AlignJob*>arg
    cdef const Tensor* x = job.x[0]
    cdef Share* rows = <Share*>(job.scratch + lane * job.scratch_bytes)
    cdef Share* cols = rows + x.dim[1]
    cdef Share* both = cols + x.dim[2]
    cdef size_t height = job.y.dim[1], width = job.y.dim[2], channels = x.dim[3], item, col, row_count, count
    cdef const float* image
    cdef const float* box
    for item in range(start, stop):
        image = <float*>x.data + (<int64_t*>job.x[1].data)[item // height] * volume(x, 1, 4)
        box = <float*>job.x[2].data + 4 * (item // height)
        row_count = bin_shares(job, box, 0, item % height, rows)
        for col in range(width):
            count = combine(rows, row_count, cols, bin_shares(job, box, 1, col, cols), both)
            weighted_sum(image, both, count, channels, <float*>job.y.data + (item * width + col) * channels)


cdef class RoiAlign(Kernel):
    cdef AlignJob settings
    cdef int64_t rows, cols

    def __init__(self, bins, scale, samples, centred):
        self.rows, self.cols = bins
        if min(bins) < 1 or not 0 <= samples <= 1024:
            raise OperandError(f"a region needs bins, each with at most 1024 samples a side; got {bins} and {samples}")
        self.settings.scale, self.settings.samples = scale, samples
        self.settings.shift, self.settings.min_side = 0.5 * centred, -INFINITY if centred else 1

    cdef int shape(self, Ctx* ctx, Tensor** x, int count, Tensor* y) noexcept nogil:
        if check_regions(ctx, x[0], x[1]) != OK:
            return FAILED
        if x[2].rank != 2 or x[2].dtype != x[0].dtype or differ(x[2].dim[1], 4) or differ(x[2].dim[0], x[1].dim[0]):
            return mismatch(ctx, "each region needs an image, and four coordinates of the image's dtype", x[1], x[2])
        copy_type(y, x[0])
        y.dim[0], y.dim[1], y.dim[2] = x[2].dim[0], self.rows, self.cols
        return OK

    cdef int run(self, Ctx* ctx, Tensor** x, int count, Tensor* y) noexcept nogil:
        cdef AlignJob job = self.settings
        job.x, job.y = x, y
        job.scratch_bytes = (x[0].dim[1] + 1) * (x[0].dim[2] + 1) * sizeof(Share)
        job.scratch = lane_scratch(ctx, &job.scratch_bytes)
        if ctx.status == OK:
            ctx.parallel_for(ctx, align_rows, &job, volume(y, 0, 2), y.dim[2] * (100 + 3 * y.dim[3]), 1)
        return ctx.status


cdef struct PoolJob:
    const Simd* simd
    Tensor** x
    Tensor* y
    bint mean, by_position


cdef inline size_t clipped(float at, int64_t length) noexcept nogil:
    return 0 if not at > 0 else length if <double>at >= length else <size_t>at


cdef void pool_range(void* arg, int lane, size_t start, size_t stop) noexcept nogil:
    cdef const PoolJob* job = <PoolJob*>arg
    cdef const Tensor* x = job.x[0]
    cdef size_t width = job.y.dim[2], bins = job.y.dim[1] * width, channels = job.y.dim[3]
    cdef size_t item, top, bottom, left, right, pixel
    cdef const float* rows
    cdef const float* cols
    cdef float* y
    for item in range(start, stop):
        rows = <float*>job.x[2].data + 2 * (item // width)
        cols = <float*>job.x[3].data + 2 * (item // bins * width + item % width)
        top, bottom = clipped(rows[0], x.dim[1]), clipped(rows[1], x.dim[1])
        left, right = clipped(cols[0], x.dim[2]), clipped(cols[1], x.dim[2])
        y = <float*>job.y.data + item * channels
        if bottom <= top or right <= left:
            memset(y, 0, channels * sizeof(float))
            continue
        pixel = ((<int64_t*>job.x[1].data)[item // bins] * x.dim[1] + top) * x.dim[2] + left
        job.simd.reduce(
            BIN_ADD if job.mean else BIN_MAX, 0 if job.mean else -INFINITY,
            1.0 / ((bottom - top) * (right - left)) if job.mean else 1,
            bottom - top, volume(x, 2, 4), right - left, x.dim[3], channels,
            <float*>x.data + pixel * x.dim[3] + job.by_position * (item % bins) * channels, y,
        )


cdef class PoolBins(Kernel):
    cdef bint mean, by_position

    def __init__(self, kind, by_position=False):
        self.mean, self.by_position = choose(("max", "mean"), kind), by_position

    cdef int shape(self, Ctx* ctx, Tensor** x, int count, Tensor* y) noexcept nogil:
        cdef int i
        if check_regions(ctx, x[0], x[1]) != OK:
            return FAILED
        for i in range(2, 4):
            if x[i].rank != 3 or x[i].dtype != x[0].dtype or differ(x[i].dim[2], 2) or differ(x[i].dim[0], x[1].dim[0]):
                return mismatch(ctx, "each region needs an image, and bins of the image's dtype", x[1], x[i])
        copy_type(y, x[0])
        y.dim[0], y.dim[1], y.dim[2] = x[2].dim[0], x[2].dim[1], x[3].dim[1]
        if not self.by_position:
            return OK
        if min(y.dim[1], y.dim[2], y.dim[3]) < 0:
            y.dim[3] = unknown(ctx)
        elif y.dim[1] * y.dim[2] == 0 or y.dim[3] % (y.dim[1] * y.dim[2]):
            return mismatch(ctx, "the bins don't divide the channels", x[0], y)
        else:
            y.dim[3] //= y.dim[1] * y.dim[2]
        return OK

    cdef int run(self, Ctx* ctx, Tensor** x, int count, Tensor* y) noexcept nogil:
        cdef PoolJob job = PoolJob(ctx.simd, x, y, self.mean, self.by_position)
        ctx.parallel_for(ctx, pool_range, &job, volume(y, 0, 3), 60 + y.dim[3], 1)
        return OK
