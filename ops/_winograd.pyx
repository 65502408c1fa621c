"""Convolution of stride 1 by Winograd's method, and where that pays."""

from ._conv cimport ConvRule
from ._kernel cimport *
from ._rows cimport Rows

import numpy as np

# Those of simd/winograd.c, with the scaling that is left to the filter there.
_POINTS = np.array([0, 0.5**0.5, -(0.5**0.5), 2**0.5, -(2**0.5)])
_SCALES = np.array([1, -1.5, -1.5, 6, 6])

cdef enum:
    TRANSFORM_COST = 8  # of one number of a plane, in multiply-adds
    FEW_WEIGHTS = 36 * 128 * 128  # once transformed. More must earn their fetching.
    MOST_WEIGHTS = 36 * 512 * 512


cdef Tiling tiling(ptrdiff_t size, ptrdiff_t dilation, ptrdiff_t length) noexcept nogil:
    """The cut of a window's side that takes the fewest products, for an output side of `length`."""
    cdef ptrdiff_t taps = 1 if size == 1 else 5, fewer
    for fewer in range(taps - 1, 2, -1):
        if ceil_div(size, fewer) * (7 - taps) < ceil_div(size, taps) * (7 - fewer):
            taps = fewer
    cdef ptrdiff_t outputs = 1 if size == 1 else 7 - taps, span = outputs * dilation
    return Tiling(taps, outputs, length // span * dilation + min(length % span, dilation))


def pays(window, x, w):
    """Whether it is faster than the direct method, for an image and a filter of these types."""
    inputs, outputs = w.dims[2:]
    if window.stride != (1, 1) or window.size == (1, 1) or min(inputs, outputs) < 16:
        return False
    sides = x.dims[1:3] if len(x.dims) == 4 else (-1, -1)
    direct = inputs * outputs
    planes = pieces = tiles = 1
    for axis, size in enumerate(window.size):
        # An unknown side is taken to be that of a small image, or of a signal.
        length = max(window.count(axis, sides[axis]), 1) if sides[axis] >= 0 else 256 if 1 in sides else 32
        cut = tiling(size, window.dilation[axis], length)
        planes, pieces, tiles = planes * (cut.taps + cut.outputs - 1), pieces * ceil_div(size, cut.taps), tiles * cut.tiles
        direct *= size * length
    weights = planes * pieces * inputs * outputs
    if weights > FEW_WEIGHTS and (weights > MOST_WEIGHTS or tiles < 9 or w.dtype != np.float32):
        return False
    return 10 * tiles * (weights + TRANSFORM_COST * planes * (pieces * inputs + outputs)) < 9 * direct


def _transform_rows(w):
    """[size, ...] as [points, pieces, ...]. The last piece is padded with zeros."""
    taps = tiling(len(w), 1, 1).taps
    if taps == 1:
        return w[None]
    at_points = np.vstack([np.vander(_POINTS, taps, increasing=True) / _SCALES[:, None], np.eye(taps)[-1]])
    if len(w) % taps:
        w = np.concatenate([w, np.zeros((taps - len(w) % taps, *w.shape[1:]))])
    pieces = np.ascontiguousarray(w, float).reshape(len(w) // taps, taps, -1)
    return np.einsum("at,ptc->apc", at_points, pieces).reshape(6, -1, *w.shape[1:])  # BLAS would wake its own threads


cdef class WinogradConv(ConvRule):
    cdef size_t planes

    def prepare(self, operands, InstructionSet isa):
        w = operands[1].const
        planes = _transform_rows(np.moveaxis(_transform_rows(w), 2, 0)).transpose(2, 0, 3, 1, 4, 5)
        self.planes = planes.shape[0] * planes.shape[1]
        self.pack_matrices(planes.astype(np.float32, "C").reshape(self.planes, -1, w.shape[3]), isa)
        self.pack_epilogue(w.shape[3], 1)
        self.row_unit = tiling(self.rows.size, 1, 1).outputs * self.rows.dilation

    cdef Rows source_rows(self, Tensor** x, const Tensor* y, Rows rows) noexcept nogil:
        cdef ptrdiff_t taps = tiling(self.rows.size, 1, 1).taps
        rows = ConvRule.source_rows(self, x, y, rows)
        rows.stop += (ceil_div(self.rows.size, taps) * taps - self.rows.size) * self.rows.dilation  # the zero taps read too
        return rows

    cdef int run_rows(self, Ctx* ctx, Tensor** x, int count, Tensor* y, Rows rows) noexcept nogil:
        cdef ConvJob job = self.window_job(x, count, y, rows)
        job.down = tiling(job.rows.size, job.rows.dilation, job.rows.out)
        job.across = tiling(job.cols.size, job.cols.dilation, job.cols.out)
        cdef size_t tiles = y.dim[0] * job.down.tiles * job.across.tiles, floats = self.planes * job.weights.floats
        if floats * sizeof(float) > self.simd.cache_bytes():
            return self.run_in_stages(ctx, &job, tiles)
        job.scratch_bytes = self.simd.winograd_scratch(&job)
        job.scratch = lane_scratch(ctx, &job.scratch_bytes)
        if job.scratch:
            ctx.parallel_for(ctx, self.simd.winograd, &job, tiles, floats // MAX_LANES, job.weights.tile_rows)
        return ctx.status

    cdef int run_in_stages(self, Ctx* ctx, ConvJob* job, size_t tiles) noexcept nogil:
        job.tiles = ceil_div(tiles, ceil_div(tiles, CONV_BLOCK))
        job.scratch = <char*>ctx.scratch(ctx, self.simd.winograd_scratch(job))
        cdef size_t cost = (job.tiles + 8) * job.weights.depth * ceil_div(job.weights.width, MAX_LANES)
        while job.scratch and job.first_tile < tiles:
            job.tiles = min(job.tiles, tiles - job.first_tile)
            ctx.parallel_for(ctx, self.simd.winograd_spread, job, job.tiles, self.planes * job.weights.depth // 2, 1)
            ctx.parallel_for(ctx, self.simd.winograd_multiply, job, self.planes * job.weights.panels, cost, 1)
            ctx.parallel_for(ctx, self.simd.winograd_collect, job, job.tiles, self.planes * job.outputs // 2, 1)
            job.first_tile += job.tiles
        return ctx.status
