"""The shape rule and kernel of the Fourier transform of a signal's frames."""

from libc.math cimport log2
from libc.string cimport memset

from ..base._kernel cimport *


cdef extern from "sequence/fft.h" nogil:
    enum:
        FFT_SIGNALS

    ctypedef struct Points:
        double re[2]
        double im[2]

    ctypedef struct Fft:
        size_t length, padded

    Fft fft_plan(size_t)
    size_t fft_table_bytes(const Fft*)
    size_t fft_work_bytes(const Fft*)
    void fft_fill_tables(Fft*, void*, Points*)
    Points* fft_forward(const Fft*, Points*)


cdef enum:
    LONGEST_FRAME = 1 << 24  # a run cannot be stopped within one frame


ctypedef fused real:
    float
    double


cdef struct Job:
    Fft fft
    const Tensor* x
    const Tensor* y
    const char* window  # or null
    size_t step
    bint inverse, onesided
    char* work
    size_t work_bytes
    bint work_by_item  # and not by lane, where items are fewer


cdef void read_frame(const Job* job, const real* x, size_t frame, Points* points, size_t slot) noexcept nogil:
    """The inverse transform is the forward one between two conjugations, of which this does the first."""
    cdef size_t samples = job.x.dim[1], parts = job.x.dim[2], frames = job.y.dim[1], length = job.fft.length, k
    cdef size_t start = min(frame % frames * job.step, samples)
    cdef bint mirrored = job.inverse and job.onesided
    cdef size_t count = min(samples - start, length // 2 + 1 if mirrored else length)
    cdef const real* window = <const real*>job.window
    cdef double weight, sign = -1 if job.inverse else 1
    x += (frame // frames * samples + start) * parts
    for k in range(count):
        weight = window[k] if window else 1
        points[k].re[slot] = weight * x[k * parts]
        if parts == 2:
            points[k].im[slot] = sign * weight * x[2 * k + 1]
    if mirrored:
        for k in range(count):
            if k == 0 or 2 * k == length:
                points[k].im[slot] = 0
            else:
                points[length - k].re[slot] = points[k].re[slot]
                points[length - k].im[slot] = -points[k].im[slot]


cdef void write_frame(const Job* job, real* y, size_t frame, const Points* points, size_t slot) noexcept nogil:
    cdef size_t bins = job.y.dim[2], parts = job.y.dim[3], length = job.fft.length, k
    cdef double scale = 1.0 / length if job.inverse else 1
    cdef double imaginary_scale = -scale if job.inverse else 1
    y += frame * bins * parts
    for k in range(bins):
        y[k * parts] = <real>(scale * points[k].re[slot])
        if parts == 2:
            y[2 * k + 1] = <real>(imaginary_scale * points[k].im[slot])
    if parts == 2 and job.x.dim[2] == 1:  # these bins are real, and a rounding error's sign would flip their phase
        y[1] = 0
        if length % 2 == 0:
            y[length + 1] = 0


cdef void transform_frames(void* arg, int lane, size_t start, size_t stop) noexcept nogil:
    """An item is as many frames as one transform takes."""
    cdef const Job* job = <Job*>arg
    cdef Points* work = <Points*>(job.work + (start if job.work_by_item else <size_t>lane) * job.work_bytes)
    cdef const Points* spectra
    cdef size_t item, first, count, slot
    for item in range(start, stop):
        first = item * FFT_SIGNALS
        count = min(<size_t>FFT_SIGNALS, volume(job.y, 0, 2) - first)
        memset(work, 0, job.fft.length * sizeof(Points))
        for slot in range(count):
            if job.x.dtype == FLOAT32:
                read_frame(job, <const float*>job.x.data, first + slot, work, slot)
            else:
                read_frame(job, <const double*>job.x.data, first + slot, work, slot)
        spectra = fft_forward(&job.fft, work)
        for slot in range(count):
            if job.x.dtype == FLOAT32:
                write_frame(job, <float*>job.y.data, first + slot, spectra, slot)
            else:
                write_frame(job, <double*>job.y.data, first + slot, spectra, slot)


cdef class Fourier(Kernel):
    cdef bint inverse, onesided

    def __init__(self, inverse, onesided):
        self.inverse, self.onesided = inverse, onesided

    cdef int shape(self, Ctx* ctx, Tensor** x, int count, Tensor* y) noexcept nogil:
        cdef int64_t length, step = 1
        if not 4 <= count <= 5:
            return fail(ctx, "expected signals, the frames' number, length and step, and perhaps a window")
        if x[0].rank != 3 or (differ(x[0].dim[2], 1) and differ(x[0].dim[2], 2)):
            return refuse(ctx, "the signals' last axis must hold a real part, or a real and an imaginary one", x[0])
        copy_type(y, x[0])
        y.rank, y.dim[1], length = 4, read_size(ctx, x[1]), read_size(ctx, x[2])
        if read_integer(ctx, x[3], &step) and not 1 <= step <= MAX_DIM:
            return fail(ctx, "the step between frames must be from 1 to 2^31 - 1, got %lld", <long long>step)
        if ctx.status != OK:
            return ctx.status
        if length == 0 or length > LONGEST_FRAME:
            return fail(ctx, "a Fourier transform's length must be from 1 to 2^24, got %lld", <long long>length)
        if count == 5 and (x[4].rank != 1 or x[4].dtype != y.dtype or differ(x[4].dim[0], length)):
            return refuse(ctx, "the window must have the signal's type and a frame's length", x[4])
        y.dim[2] = quotient(ctx, length, 2, 2) if self.onesided and not self.inverse else length
        y.dim[3] = 1 if self.onesided and self.inverse else 2
        return check_float(ctx, y)

    cdef int run(self, Ctx* ctx, Tensor** x, int count, Tensor* y) noexcept nogil:
        cdef size_t items = ceil_div(volume(y, 0, 2), FFT_SIGNALS)
        cdef Job job
        job.fft, job.step = fft_plan((<int64_t*>x[2].data)[0]), (<int64_t*>x[3].data)[0]
        job.x, job.y, job.window = x[0], y, x[4].data if count == 5 else NULL
        job.inverse, job.onesided = self.inverse, self.onesided
        job.work_bytes, job.work_by_item = ceil_div(fft_work_bytes(&job.fft), 128) * 128, items < <size_t>ctx.lanes
        cdef size_t all_work = job.work_bytes * min(items, <size_t>ctx.lanes)
        job.work = <char*>ctx.scratch(ctx, all_work + fft_table_bytes(&job.fft))
        if job.work == NULL:
            return ctx.status
        fft_fill_tables(&job.fft, job.work + all_work, <Points*>job.work)
        cdef size_t transforms = 1 if job.fft.padded == job.fft.length else 2
        cdef size_t cost = transforms * job.fft.padded * <size_t>(10 + 3 * log2(job.fft.padded))
        ctx.parallel_for(ctx, transform_frames, &job, items, cost, 1)
        return OK
