from ..base._kernel cimport ConvJob, Ctx, RangeFn


cdef int run_depthwise(Ctx* ctx, RangeFn body, ConvJob* job, size_t images) noexcept nogil
