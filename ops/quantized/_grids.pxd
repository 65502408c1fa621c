from ..base._kernel cimport *


cdef inline int check_grid(Ctx* ctx, const Tensor* scale, const Tensor* zero) noexcept nogil:
    cdef int axis
    if scale.dtype != FLOAT32 or zero.dtype != UINT8:
        return fail(ctx, "a scale must be float32, and a zero point uint8")
    for axis in range(max(scale.rank, zero.rank)):
        if (axis < scale.rank and differ(scale.dim[axis], 1)) or (axis < zero.rank and differ(zero.dim[axis], 1)):
            return mismatch(ctx, "a scale and a zero point must each be one number", scale, zero)
    return OK


cdef inline Grid read_grid(const Tensor* scale, const Tensor* zero) noexcept nogil:
    return Grid((<float*>scale.data)[0], (<uint8_t*>zero.data)[0])
