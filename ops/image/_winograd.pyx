"""Convolution of stride 1 by Winograd's method, and where that pays."""

from libc.string cimport memset

from ._conv cimport ConvRule
from ..base._kernel cimport *
from ..base._rows cimport Rows
from ..base._spreading cimport spread

from functools import cache

import numpy as np

# Those of simd/winograd.c, with the scaling that is left to the filter there.
_POINTS = np.array([0, 0.5**0.5, -(0.5**0.5), 2**0.5, -(2**0.5)])
_SCALES = np.array([1, -1.5, -1.5, 6, 6])

cdef enum:
    # In multiply-adds: to transform one number of a plane, and to fetch one weight from main memory.
    TRANSFORM_COST = 8
    FETCH_COST = 20
    # Once transformed. Those are of full precision, so a filter of half precision may make only a few.
    MOST_WEIGHTS = 36 * 512 * 512
    FEW_WEIGHTS = 36 * 128 * 128


cdef inline Tiling tiling(ptrdiff_t taps, ptrdiff_t dilation, ptrdiff_t length) noexcept nogil:
    cdef ptrdiff_t outputs = 1 if taps == 1 else 7 - taps, span = outputs * dilation
    return Tiling(taps, outputs, length // span * dilation + min(length % span, dilation))


def _cost(window, taps, lengths, w):
    inputs, outputs = w.dims[2:]
    planes = pieces = tiles = 1
    for size, each, dilation, length in zip(window.size, taps, window.dilation, lengths):
        cut = tiling(each, dilation, length)
        planes, pieces, tiles = planes * (cut.taps + cut.outputs - 1), pieces * ceil_div(size, each), tiles * cut.tiles
    weights = planes * pieces * inputs * outputs
    products = weights * max(tiles, FETCH_COST)
    if planes == 1:
        return 0.9 * products  # a small gain is not worth the rounding and the memory
    if weights > (MOST_WEIGHTS if w.dtype == np.float32 else FEW_WEIGHTS):
        return np.inf
    return products + tiles * planes * (pieces * inputs + outputs) * TRANSFORM_COST


def _fewest_products(size):
    return min((3, 4, 5), key=lambda taps: (ceil_div(size, taps) / <double>(7 - taps), -taps)) if size > 1 else 1


def _costs(window, x, w):
    """By the taps in a piece of the window along each axis, for an image and a filter of these types. (1, 1) is direct."""
    if window.stride != (1, 1) or window.size == (1, 1) or min(w.dims[2:]) < 16:
        return {(1, 1): 1}
    sides = x.dims[1:3] if len(x.dims) == 4 else (-1, -1)
    guess = 256 if 1 in sides else 32  # an unknown side is taken to be a signal's, or a small image's
    lengths = [max(window.places(axis, side), 1) if side >= 0 else guess for axis, side in enumerate(sides)]
    down, across = map(_fewest_products, window.size)
    return {taps: _cost(window, taps, lengths, w) for taps in [(1, 1), (1, across), (down, 1), (down, across)]}


def best_taps(window, x, w):
    costs = _costs(window, x, w)
    return min(costs, key=costs.get)


def cost_ratio(window, x, w):
    """Of the best method to the direct one."""
    costs = _costs(window, x, w)
    return min(costs.values()) / costs[1, 1]


@cache
def at_points(taps):
    """What turns a piece of the window into its values at the points, along one axis."""
    if taps == 1:
        return np.ones((1, 1))
    return np.vstack([np.vander(_POINTS, taps, increasing=True) / _SCALES[:, None], np.eye(taps)[-1]])


cdef PackedMatrices transformed(w, taps, InstructionSet isa):
    """A matrix for each plane."""
    w, tables = np.require(w, np.float32, "A"), [at_points(each) for each in taps]
    cdef const float[:, :, :, :] numbers = w
    cdef FilterJob job
    cdef size_t axis, depth = w.shape[2]
    job.filter, job.dims, job.strides = &numbers[0, 0, 0, 0], w.shape[:3], [stride // w.itemsize for stride in w.strides]
    for axis in range(2):
        job.points[axis], job.taps[axis] = tables[axis].shape
        job.at_points[axis] = <const double*>array_data(tables[axis])
        depth *= ceil_div(job.dims[axis], job.taps[axis])
    cdef size_t planes = job.points[0] * job.points[1]
    cdef PackedMatrices packed = PackedMatrices.__new__(PackedMatrices)
    packed.allocate(isa.multiplier("float32", w.shape[3]), planes, depth, w.shape[3])
    job.planes = packed.first
    with nogil:
        spread(job.planes.multiplier.simd.winograd_filters, &job, job.planes.panels * depth, planes * job.planes.width * sizeof(float))
    return packed


cdef class WinogradConv(ConvRule):
    cdef size_t planes
    cdef ptrdiff_t row_taps, col_taps
    cdef Packed direct_weights  # for the tiles that the transforms spoil

    def __init__(self, window, groups, epilogue, planar=False, *, taps):
        ConvRule.__init__(self, window, groups, epilogue, planar)
        self.row_taps, self.col_taps = taps
        self.planes = 6 if 1 in taps else 36

    def prepare(self, operands, InstructionSet isa, store):
        w, taps = operands[1].const, (self.row_taps, self.col_taps)
        self.pack_filter(w, isa, store)
        self.direct_weights = self.weights
        self.take_weights(store.get(w, ("winograd", taps, isa.name), lambda w: transformed(w, taps, isa)))
        self.pack_epilogue(w.shape[3], 1)
        self.row_unit = tiling(self.row_taps, 1, 1).outputs * self.rows.dilation

    cdef Rows source_rows(self, Tensor** x, const Tensor* y, Rows rows) noexcept nogil:
        cdef ptrdiff_t zero_taps = ceil_div(self.rows.size, self.row_taps) * self.row_taps - self.rows.size
        rows = ConvRule.source_rows(self, x, y, rows)
        rows.stop += zero_taps * self.rows.dilation
        return rows

    cdef int run_rows(self, Ctx* ctx, Tensor** x, int count, Tensor* y, Rows rows) noexcept nogil:
        cdef ConvJob job = self.window_job(x, count, y, rows)
        job.down = tiling(self.row_taps, job.rows.dilation, job.rows.out)
        job.across = tiling(self.col_taps, job.cols.dilation, job.cols.out)
        cdef size_t tiles = y.dim[0] * job.down.tiles * job.across.tiles
        job.spoilt = <unsigned char*>ctx.scratch(ctx, job.pixels + 1)
        if job.spoilt == NULL:
            return ctx.status
        memset(job.spoilt, 0, job.pixels + 1)
        # A few tiles would keep few lanes busy, each reading all the weights. In stages, the lanes share those out.
        cdef size_t blocks = ceil_div(tiles, job.weights.tile_rows)
        cdef bint is_coarse = 2 * blocks < <size_t>ctx.lanes and blocks < self.planes * job.weights.panels
        if is_coarse or self.planes * job.weights.bytes > self.simd.cache_bytes():
            self.run_in_stages(ctx, &job, tiles)
        else:
            self.run_by_tiles(ctx, &job, tiles)
        if ctx.status == OK and job.spoilt[job.pixels]:
            job.weights = self.direct_weights
            self.multiply(ctx, &job)
        return ctx.status

    cdef int run_by_tiles(self, Ctx* ctx, ConvJob* job, size_t tiles) noexcept nogil:
        cdef size_t cost = self.planes * vector_count(&job.weights)
        job.scratch_bytes = self.simd.winograd_scratch(job)
        job.scratch = lane_scratch(ctx, &job.scratch_bytes)
        if job.scratch:
            ctx.parallel_for(ctx, self.simd.winograd, job, tiles, cost, job.weights.tile_rows)
        return ctx.status

    cdef int run_in_stages(self, Ctx* ctx, ConvJob* job, size_t tiles) noexcept nogil:
        job.tiles = ceil_div(tiles, ceil_div(tiles, CONV_BLOCK))
        job.scratch = <char*>ctx.scratch(ctx, self.simd.winograd_scratch(job))
        cdef size_t cost = (job.tiles + 8) * job.weights.depth * ceil_div(job.weights.width, MAX_VLEN)
        while ctx.status == OK and job.first_tile < tiles:
            job.tiles = min(job.tiles, tiles - job.first_tile)
            ctx.parallel_for(ctx, self.simd.winograd_spread, job, job.tiles, self.planes * job.weights.depth // 2, 1)
            ctx.parallel_for(ctx, self.simd.winograd_multiply, job, self.planes * job.weights.panels, cost, 1)
            ctx.parallel_for(ctx, self.simd.winograd_collect, job, job.tiles, self.planes * job.outputs // 2, 1)
            job.first_tile += job.tiles
        return ctx.status
