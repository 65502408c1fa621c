"""Dense layers and convolutions of bytes by integer weights.

Four channels make a word, which the direct convolution moves and points at as it does a float.
"""

from libc.string cimport memcpy, memset

from ..base._kernel cimport *
from ..base._rows cimport Rows
from ..image._conv cimport ConvRule
from ..image._depthwise cimport run_depthwise
from ._grids cimport check_grid, read_grid

import numpy as np

from ..base.errors import OperandError
from ..image._depthwise import by_vectors
from ..image.window import Window


def _zeros_of(w):
    """What to add to each column so that it fits in int8, or None if all of them do."""
    columns = w.reshape(-1, w.shape[-1])
    low, high = columns.min(0).astype(np.int32), columns.max(0).astype(np.int32)
    if (high - low > 255).any():
        raise OperandError("a column of quantised weights spans more than 8 bits")
    zeros = np.maximum(-128 - low, 0) + np.minimum(127 - high, 0)
    return zeros if zeros.any() else None


def _by_words(w, zeros, groups):
    """A matrix for each group, whose channels are padded to whole words. The padding meets the input's zero point."""
    w = w.astype(np.int8, copy=zeros is not None)
    if zeros is not None:
        w += zeros.astype(np.int8)  # the sums fit, so what wrapped round comes back
    w = w.reshape(-1, *w.shape[-2:])
    if w.shape[1] % 4:
        w = np.pad(w, [(0, 0), (0, -w.shape[1] % 4), (0, 0)])
    return w.reshape(-1, groups, w.shape[2] // groups).swapaxes(0, 1)


cdef struct Padding:  # of each group's channels to whole words
    const Simd* simd
    const uint8_t* x
    uint8_t* y
    size_t groups, channels, padded
    size_t plane  # its pixels, if x is NCHW
    uint8_t zero


cdef void pad_pixels(void* arg, int lane, size_t start, size_t stop) noexcept nogil:
    cdef const Padding* p = <Padding*>arg
    cdef size_t at, count
    cdef const uint8_t* x
    if not p.plane:
        memset(p.y + start * p.groups * p.padded, p.zero, (stop - start) * p.groups * p.padded)
        for at in range(start * p.groups, stop * p.groups):
            memcpy(p.y + at * p.padded, p.x + at * p.channels, p.channels)
    while p.plane and start < stop:
        count, x = min(stop - start, p.plane - start % p.plane), p.x + start // p.plane * p.channels * p.plane
        p.simd.interleave(p.channels, p.plane, p.zero, count, x + start % p.plane, p.y + 4 * start)
        start += count


cdef class IntegerProduct(ConvRule):
    """The operands are x, w, x's scale and zero point, and perhaps a residual. A dense layer is a window of one pixel."""

    cdef bint is_dense
    cdef int result_dtype

    def __init__(self, epilogue, window=None, groups=1, planar=False, output_zero=None, sums=False):
        ConvRule.__init__(self, window or Window((1, 1)), groups, epilogue, planar)
        if output_zero is not None and not (0 <= output_zero <= 255 and epilogue.is_in_registers and not sums):
            raise OperandError("a result of bytes needs a zero point from 0 to 255, and a simple epilogue")
        if sums and (epilogue.arrays or not epilogue.is_linear):
            raise OperandError("plain sums have no epilogue")
        self.is_dense, self.epilogue.output_zero = window is None, output_zero or 0
        self.epilogue.result = RESULT_SUMS if sums else RESULT_FLOATS if output_zero is None else RESULT_BYTES
        self.result_dtype = INT32 if sums else FLOAT32 if output_zero is None else UINT8

    def prepare(self, operands, InstructionSet isa, store):
        w, groups = operands[1].const, self.groups
        zeros = None if w.dtype == np.int8 else store.get(w, "zeros", _zeros_of)
        form = "bytes", groups, isa.name, isa.features
        self.take_weights(store.get(w, form, lambda w: PackedMatrices(_by_words(w, zeros, groups), "bytes", isa)))
        self.pack_gains(w.shape[w.ndim - 1])
        if zeros is not None:
            self.epilogue.weight_zeros = <const int32_t*>self.keep(zeros.view(np.float32))

    cdef int pack_gains(self, size_t outputs) except -1:
        self.epilogue.gains = self.keep(np.full(outputs, 1 if self.stages.gain is None else self.stages.gain))
        return self.pack_epilogue(outputs, 1)

    cdef int shape(self, Ctx* ctx, Tensor** x, int count, Tensor* y) noexcept nogil:
        if x[0].dtype != UINT8 or (x[1].dtype != INT8 and x[1].dtype != INT16):
            return fail(ctx, "the input must be uint8, and the weights int8 or int16")
        if count > 4 and self.result_dtype == INT32:
            return fail(ctx, "plain sums have no residual")
        if self.planar and x[1].rank == 4 and x[1].dim[2] > 4:
            return fail(ctx, "planes of bytes are limited to 4 channels")
        cdef Tensor floats = x[0][0]
        cdef Tensor* operands[3]
        floats.dtype, operands[0], operands[1], operands[2] = FLOAT32, &floats, x[1], x[count - 1]
        if not self.is_dense:
            ConvRule.shape(self, ctx, operands, count - 2, y)
        else:
            self.dense_shape(ctx, operands, count - 2, y)
        y.dtype = self.result_dtype
        return ctx.status or check_grid(ctx, x[2], x[3])

    cdef int run(self, Ctx* ctx, Tensor** x, int count, Tensor* y) noexcept nogil:
        return self.run_rows(ctx, x, count, y, Rows(0, 0 if self.is_dense else y.dim[1]))

    cdef ConvJob byte_job(self, Tensor** x, int count, Tensor* y, Rows rows) noexcept nogil:
        cdef Tensor* operands[3]
        operands[0], operands[1], operands[2] = x[0], x[1], x[count - 1]
        cdef ConvJob job
        if self.is_dense:
            job = self.start_job(operands, count - 2, y)
        else:
            job = self.window_job(operands, count - 2, y, rows)
        job.epilogue.input = read_grid(x[2], x[3])
        return job

    cdef int run_rows(self, Ctx* ctx, Tensor** x, int count, Tensor* y, Rows rows) noexcept nogil:
        cdef ConvJob job = self.byte_job(x, count, y, rows)
        cdef size_t channels = job.channels // job.groups, padded = ceil_div(channels, 4) * 4
        if job.planar or padded != channels:
            job.x = pad_channels(ctx, x[0], &job, channels, padded)
        job.channels, job.planar = job.groups * padded // 4, False
        return ctx.status or self.multiply(ctx, &job)


cdef class IntegerDepthwise(IntegerProduct):
    def prepare(self, operands, InstructionSet isa, store):
        self.arrays.append(store.get(operands[1].const, "depthwise", by_vectors))
        self.weights.data, self.weight_bytes = array_data(self.arrays[-1]), self.arrays[-1].nbytes
        self.simd = isa.for_width(self.groups)
        self.pack_gains(self.groups)

    cdef int run_rows(self, Ctx* ctx, Tensor** x, int count, Tensor* y, Rows rows) noexcept nogil:
        cdef ConvJob job = self.byte_job(x, count, y, rows)
        return run_depthwise(ctx, self.simd.depthwise_bytes, &job, y.dim[0])


cdef const float* pad_channels(Ctx* ctx, const Tensor* x, const ConvJob* job, size_t channels, size_t padded) noexcept nogil:
    cdef size_t pixels = elements(x) // job.channels
    cdef Padding padding = Padding(
        ctx.simd, <uint8_t*>x.data, <uint8_t*>ctx.scratch(ctx, pixels * job.groups * padded + 1), job.groups, channels,
        padded, volume(x, 2, 4) if job.planar else 0, job.epilogue.input.zero,
    )
    if padding.y:
        ctx.parallel_for(ctx, pad_pixels, &padding, pixels, 1 if job.planar else job.groups * (8 + padded // 8), 64)
    return <const float*>padding.y
