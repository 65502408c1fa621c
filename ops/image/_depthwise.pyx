"""Convolution with one filter for each channel."""

from libc.string cimport memset

from ._conv cimport ConvRule
from ._late_filter cimport await_filter, filter_scratch
from ..base._kernel cimport *
from ..base._rows cimport Rows

import numpy as np


def by_vectors(w):
    """[channels / MAX_VLEN, taps, MAX_VLEN], on a cache line."""
    taps, vectors = w.size // w.shape[3], ceil_div(w.shape[3], MAX_VLEN)
    padded = np.zeros((taps, vectors * MAX_VLEN), np.float32)
    padded[:, : w.shape[3]] = w.reshape(taps, -1)
    packed = aligned_floats(padded.size).reshape(vectors, taps, MAX_VLEN)
    packed[...] = padded.reshape(taps, vectors, MAX_VLEN).swapaxes(0, 1)
    return packed


cdef int pack_in_run(Ctx* ctx, ConvJob* job, const float* w) noexcept nogil:
    """As by_vectors does, in the step's scratch."""
    cdef size_t taps = job.rows.size * job.cols.size, vectors = ceil_div(job.channels, MAX_VLEN), index, first
    cdef float* packed = <float*>filter_scratch(ctx, job, vectors * taps * MAX_VLEN * sizeof(float))
    if packed:
        memset(packed + (vectors - 1) * taps * MAX_VLEN, 0, taps * MAX_VLEN * sizeof(float))
        for index in range(vectors):
            first = index * MAX_VLEN
            ctx.simd.copy_rows(
                taps, min(job.channels - first, <size_t>MAX_VLEN), w + first, job.channels, packed + first * taps, MAX_VLEN
            )
    job.weights.data = <char*>packed
    return ctx.status


cdef int run_depthwise(Ctx* ctx, RangeFn body, ConvJob* job, size_t images) noexcept nogil:
    cdef size_t pairs = images * ceil_div(job.rows.out, 2)
    cdef bint is_coarse = ctx.lanes > 2 and pairs * ceil_div(job.cols.out, DEPTHWISE_SEGMENT) < 4 * <size_t>ctx.lanes
    job.item_pixels = DEPTHWISE_BLOCK if is_coarse and job.cols.dilation == 1 else DEPTHWISE_SEGMENT
    cdef size_t items = pairs * ceil_div(job.cols.out, job.item_pixels)
    cdef size_t taps = min(job.rows.size, job.rows.length) * job.cols.size
    cdef size_t pixels = min(job.rows.out, 2) * min(<size_t>job.cols.out, job.item_pixels)
    cdef size_t cost = pixels * ceil_div(job.channels, MAX_VLEN) * (taps + 8)
    ctx.parallel_for(ctx, body, job, items, cost, 1)
    return ctx.status


cdef class DepthwiseConv(ConvRule):
    def prepare(self, operands, InstructionSet isa, store):
        w = operands[1].const
        if w is None:
            await_filter(self, isa, 1, self.groups)
        else:
            self.arrays.append(store.get(w, "depthwise", by_vectors))
            self.weights.data = array_data(self.arrays[-1])
            self.weight_bytes = w.size * sizeof(float)
            self.pack_epilogue(self.groups, 1)
        self.simd = isa.for_width(self.groups)

    cdef int run_rows(self, Ctx* ctx, Tensor** x, int count, Tensor* y, Rows rows) noexcept nogil:
        cdef ConvJob job = self.window_job(x, count, y, rows)
        if job.weights.data == NULL and pack_in_run(ctx, &job, <const float*>x[1].data) != OK:
            return ctx.status
        return run_depthwise(ctx, self.simd.depthwise, &job, y.dim[0])
