"""Shape rules of the ops that call Python. The call itself is the executor's, which knows about the pool."""

from ._kernel cimport *


cdef class Parcel(Kernel):
    cdef int shape(self, Ctx* ctx, Tensor** x, int count, Tensor* y) noexcept nogil:
        y.dtype, y.rank, y.dim[0] = UINT8, 1, unknown(ctx)
        return OK


cdef class Unwrap(Kernel):
    cdef size_t index
    cdef Tensor declared

    def __init__(self, index, dtype, dims):
        self.index = index
        describe_operand(&self.declared, dtype, dims)

    cdef int shape(self, Ctx* ctx, Tensor** x, int count, Tensor* y) noexcept nogil:
        cdef int axis
        copy_type(y, &self.declared)
        if at_load(ctx):
            for axis in range(y.rank):
                y.dim[axis] = y.dim[axis] if y.dim[axis] >= 0 else unknown(ctx)
            return OK
        # The parcel is our own work, so only what the function chose needs checking.
        cdef const int64_t* fields = <int64_t*>x[0].data + self.index * (3 + MAX_RANK)
        y.data, y.dtype, y.rank = x[0].data + fields[0], fields[1], fields[2]
        for axis in range(y.rank):
            y.dim[axis] = fields[3 + axis]
        if shapes_differ(y, &self.declared):
            return mismatch(ctx, "the function's result and the model's declaration differ", y, &self.declared)
        return VIEW
