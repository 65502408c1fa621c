"""3x3 convolution by Winograd's F(4x4, 3x3)."""

from ._conv cimport ConvRule
from ._kernel cimport *

import numpy as np

# Evaluates a filter at 0, 1, -1, 2, -2 and infinity, with the scaling that simd/winograd.c leaves to it.
FILTER_TRANSFORM = np.array([[6, 0, 0], [-4, -4, -4], [-4, 4, -4], [1, 2, 4], [1, -2, 4], [0, 0, 24]]) / 24


cdef class WinogradConv(ConvRule):
    def prepare(self, operands, InstructionSet isa):
        w = operands[1].const
        planes = np.einsum("ai,ijco->ajco", FILTER_TRANSFORM, w)  # einsum, since BLAS would wake its own threads
        planes = np.einsum("bj,ajco->abco", FILTER_TRANSFORM, planes)
        self.pack_matrices(planes.reshape(36, *w.shape[2:]), isa)
        self.pack_epilogue(w.shape[3], 1)

    cdef int run(self, Ctx* ctx, Tensor** x, int count, Tensor* y) noexcept nogil:
        cdef ConvJob job = self.window_job(x, count, y)
        cdef size_t tiles = y.dim[0] * ceil_div(y.dim[1], 4) * ceil_div(y.dim[2], 4)
        cdef size_t cost = 36 * job.weights.floats // MAX_LANES
        job.scratch_bytes = ctx.simd.winograd_scratch(&job)
        job.scratch = lane_scratch(ctx, &job.scratch_bytes)
        if job.scratch:
            ctx.parallel_for(ctx, ctx.simd.winograd, &job, tiles, cost, job.weights.tile_rows)
        return ctx.status
