"""3x3 convolution by Winograd's F(4x4, 3x3)."""

from ._conv cimport ConvRule
from ._kernel cimport *

import numpy as np

# Evaluates a filter at the points of simd/winograd.c, with the scaling that is left to it there.
_POINTS = np.array([0, 0.5**0.5, -(0.5**0.5), 2**0.5, -(2**0.5)])
_SCALES = np.array([1, -1.5, -1.5, 6, 6])
FILTER_TRANSFORM = np.vstack([np.vander(_POINTS, 3, increasing=True) / _SCALES[:, None], [0, 0, 1]])


cdef class WinogradConv(ConvRule):
    def prepare(self, operands, InstructionSet isa):
        w = operands[1].const
        planes = np.ascontiguousarray(w, float).reshape(3, 3, -1)
        planes = np.einsum("ai,ijc->ajc", FILTER_TRANSFORM, planes)  # einsum, since BLAS would wake its own threads
        planes = np.einsum("bj,ajc->abc", FILTER_TRANSFORM, planes)
        self.pack_matrices(planes.reshape(36, *w.shape[2:]), isa)
        self.pack_epilogue(w.shape[3], 1)

    cdef int run(self, Ctx* ctx, Tensor** x, int count, Tensor* y) noexcept nogil:
        cdef ConvJob job = self.window_job(x, count, y)
        cdef size_t tiles = y.dim[0] * ceil_div(y.dim[1], 4) * ceil_div(y.dim[2], 4)
        cdef size_t cost = 36 * job.weights.floats // MAX_LANES
        if 36 * job.weights.floats * sizeof(float) > self.simd.cache_bytes():
            return self.run_in_stages(ctx, &job, tiles)
        job.scratch_bytes = self.simd.winograd_scratch(&job)
        job.scratch = lane_scratch(ctx, &job.scratch_bytes)
        if job.scratch:
            ctx.parallel_for(ctx, self.simd.winograd, &job, tiles, cost, job.weights.tile_rows)
        return ctx.status

    cdef int run_in_stages(self, Ctx* ctx, ConvJob* job, size_t tiles) noexcept nogil:
        job.tiles = ceil_div(tiles, ceil_div(tiles, CONV_BLOCK))
        job.scratch = <char*>ctx.scratch(ctx, self.simd.winograd_scratch(job))
        cdef size_t cost = (job.tiles + 8) * job.weights.depth * ceil_div(job.weights.width, MAX_LANES)
        while job.scratch and job.first_tile < tiles:
            job.tiles = min(job.tiles, tiles - job.first_tile)
            ctx.parallel_for(ctx, self.simd.winograd_spread, job, job.tiles, 20 * job.channels, 1)
            ctx.parallel_for(ctx, self.simd.winograd_multiply, job, 36 * job.weights.panels, cost, 1)
            ctx.parallel_for(ctx, self.simd.winograd_collect, job, job.tiles, 20 * job.outputs, 1)
            job.first_tile += job.tiles
        return ctx.status
