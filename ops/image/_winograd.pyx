"""Convolution of stride 1 by Winograd's method, and where that pays."""

from libc.string cimport memcpy, memset

from ._conv cimport ConvRule
from ..base._kernel cimport *
from ..base._rows cimport Rows
from ..base._spreading cimport spread

import numpy as np

from ..base._row_major import row_major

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
    MOST_TAPS = 5
    RUN = 64  # filters that are transformed at a time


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


cdef object at_points(taps):
    """What turns a piece of the window into its values at the points, along one axis."""
    if taps == 1:
        return np.ones((1, 1))
    return np.vstack([np.vander(_POINTS, taps, increasing=True) / _SCALES[:, None], np.eye(taps)[-1]])


cdef inline void combine(const double* factors, size_t taps, const double* terms, size_t stride, double* sums) noexcept nogil:
    cdef double total[RUN]
    cdef size_t tap, i
    memset(total, 0, sizeof(total))
    for tap in range(taps):
        for i in range(RUN):
            total[i] += factors[tap] * terms[tap * stride + i]
    memcpy(sums, total, sizeof(total))


cdef struct Transform:
    const double* down  # [row_points][row_taps]
    const double* across
    size_t row_points, col_points, row_taps, col_taps
    size_t rows, cols, count  # of the source, which has so many numbers at each place of the window
    const float* source
    float* planes  # [row_points][col_points][pieces][count]


cdef void transform_runs(void* arg, int lane, size_t start, size_t stop) noexcept nogil:
    """Items are ordered (piece of the window, run of numbers). The last piece along each axis is padded with zeros."""
    cdef const Transform* t = <Transform*>arg
    cdef size_t col_pieces = ceil_div(t.cols, t.col_taps), pieces = ceil_div(t.rows, t.row_taps) * col_pieces
    cdef double window[MOST_TAPS][MOST_TAPS][RUN]
    cdef double line[MOST_TAPS][RUN]
    cdef double point[RUN]
    cdef float rounded[RUN]
    cdef size_t runs = ceil_div(t.count, RUN), item, piece, first, length, top, left, row, col, a, b, i
    for item in range(start, stop):
        piece, first = item // runs, item % runs * RUN
        top, left = piece // col_pieces * t.row_taps, piece % col_pieces * t.col_taps
        length = min(<size_t>RUN, t.count - first)
        if item == start or first == 0:
            memset(window, 0, sizeof(window))
        for row in range(min(t.row_taps, t.rows - top)):
            for col in range(min(t.col_taps, t.cols - left)):
                for i in range(length):
                    window[row][col][i] = t.source[((top + row) * t.cols + left + col) * t.count + first + i]
        for a in range(t.row_points):
            for col in range(t.col_taps):
                combine(t.down + a * t.row_taps, t.row_taps, window[0][col], MOST_TAPS * RUN, line[col])
            for b in range(t.col_points):
                combine(t.across + b * t.col_taps, t.col_taps, line[0], RUN, point)
                for i in range(RUN):
                    rounded[i] = <float>point[i]
                memcpy(t.planes + ((a * t.col_points + b) * pieces + piece) * t.count + first, rounded, length * sizeof(float))


def _transform(w, size_t row_taps, size_t col_taps):
    """A matrix for each plane, computed in float64."""
    down, across, source = at_points(row_taps), at_points(col_taps), row_major(w, np.float32)
    rows, cols, inputs, outputs = w.shape
    cdef size_t pieces = ceil_div(rows, row_taps) * ceil_div(cols, col_taps)
    planes = np.empty((len(down) * len(across), pieces * inputs, outputs), np.float32)
    cdef Transform job = Transform(
        <double*>array_data(down), <double*>array_data(across), len(down), len(across), row_taps, col_taps,
        rows, cols, inputs * outputs, <float*>array_data(source), <float*>array_data(planes),
    )
    with nogil:
        spread(transform_runs, &job, pieces * ceil_div(job.count, RUN), job.row_points * job.col_points * RUN * sizeof(float))
    return planes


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
        self.pack_weights(w, ("winograd", taps), lambda w: _transform(w, *taps), isa, store)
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
