"""Shape rules of the ops that call Python. The call itself is the executor's, which knows about the pool."""

from ..base._kernel cimport *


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
        if x[0].dtype != UINT8 or x[0].rank != 1:
            return refuse(ctx, "a parcel must be a vector of bytes", x[0])
        if at_load(ctx):
            for axis in range(y.rank):
                y.dim[axis] = y.dim[axis] if y.dim[axis] >= 0 else unknown(ctx)
            return OK
        cdef int64_t size = x[0].dim[0]
        if self.index >= size // (8 * (3 + MAX_RANK)):
            return fail(ctx, "the function gave too few results")
        cdef const int64_t* fields = <int64_t*>x[0].data + self.index * (3 + MAX_RANK)
        if not (0 <= fields[0] <= size and fields[0] % 8 == 0 and 0 <= fields[2] <= MAX_RANK):
            return fail(ctx, "the parcel is damaged")
        y.data, y.dtype, y.rank = x[0].data + fields[0], fields[1], fields[2]
        for axis in range(y.rank):
            y.dim[axis] = fields[3 + axis]
            if y.dim[axis] < 0:
                return fail(ctx, "the parcel is damaged")
        if shapes_differ(y, &self.declared):
            return mismatch(ctx, "the function's result and the model's declaration differ", y, &self.declared)
        if check_limits(ctx, y) != OK or elements(y) * item_size(y.dtype) > <size_t>(size - fields[0]):
            return fail(ctx, "the parcel is damaged")
        return VIEW
