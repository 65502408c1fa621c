# What the kernels share whose filter a run computes, and which therefore pack it in each run.

from libc.string cimport memset

from ..base._kernel cimport MAX_VLEN, ConvJob, Ctx, InstructionSet
from ..linear._weighted cimport Weighted


cdef inline int await_filter(Weighted kernel, InstructionSet isa, size_t depth, size_t cols) except -1:
    """Plans matrices of that size. Nothing that is kept grows with them, since the file has only declared the size."""
    kernel.weights = isa.multiplier("float32", cols).plan(depth, cols)
    kernel.simd = kernel.weights.multiplier.simd
    kernel.pack_epilogue(max(kernel.stage_channels, 0), 1)
    kernel.absorbed = ()
    if kernel.stage_channels < 0:
        kernel.epilogue.bias = NULL
    return 0


cdef inline char* filter_scratch(Ctx* ctx, ConvJob* job, size_t size) noexcept nogil:
    """Room for the packed filter, in whole vectors. A job that has no bias gets zeros."""
    cdef size_t zeros = 0 if job.epilogue.bias else (job.outputs + MAX_VLEN) * sizeof(float)
    cdef char* room = <char*>ctx.scratch(ctx, size + zeros)
    if room and zeros:
        job.epilogue.bias = <float*>memset(room + size, 0, zeros)
    return room
