"""The base of kernels that can compute a band of an image's rows."""

from ._kernel cimport *


cdef class RowKernel(Kernel):
    cdef int run(self, Ctx* ctx, Tensor** x, int count, Tensor* y) noexcept nogil:
        return self.run_rows(ctx, x, count, y, Rows(0, y.dim[1]))

    cdef Rows source_rows(self, Tensor** x, const Tensor* y, Rows rows) noexcept nogil:
        return rows

    cdef int run_rows(self, Ctx* ctx, Tensor** x, int count, Tensor* y, Rows rows) noexcept nogil:
        return fail(ctx, "this is only a shape rule")


cdef int run_on_slices(Kernel kernel, Ctx* ctx, Tensor** x, int count, Tensor* y, Rows rows) noexcept nogil:
    cdef Tensor[MAX_ROW_OPERANDS] parts
    cdef Tensor* operands[MAX_ROW_OPERANDS]
    cdef Tensor band = sliced(y, rows)
    cdef int i
    for i in range(count):
        parts[i], operands[i] = sliced(x[i], rows), &parts[i]
    return kernel.run(ctx, operands, count, &band)
