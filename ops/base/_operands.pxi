# What a kernel is called with at load, by its shape rule and by folding.

cimport cython
from cpython.mem cimport PyMem_Calloc, PyMem_Free


@cython.final
@cython.internal
cdef class Operands:
    cdef int count
    cdef Tensor** x
    cdef Tensor* y
    cdef list held  # the arrays that the tensors point into

    def __cinit__(self, int count):
        self.x = <Tensor**>PyMem_Calloc(count + 1, sizeof(Tensor*) + sizeof(Tensor))
        if self.x == NULL:
            raise MemoryError
        cdef int i
        for i in range(count + 1):
            self.x[i] = <Tensor*>(self.x + count + 1) + i
        self.count, self.y, self.held = count, self.x[count], []

    def __dealloc__(self):
        PyMem_Free(self.x)

    cdef int describe(self, int index, dtype, dims, array) except -1:
        """`array` is contiguous, or None."""
        describe_operand(self.x[index], dtype, dims)
        if array is not None:
            self.held.append(array)
            self.x[index].data = array_data(array)
        return 0

    cdef int apply_rule(self, Kernel kernel, Ctx* ctx, error) except -1:
        """Gives y its type, or raises `error`."""
        cdef int outcome = kernel.shape(ctx, self.x, self.count, self.y)
        if ctx.status == NO_MEMORY:
            raise MemoryError
        if ctx.status != OK or check_limits(ctx, self.y) != OK:
            raise error(ctx.message.decode(errors="replace"))
        return outcome

    cdef tuple result_dims(self):
        return tuple([self.y.dim[i] for i in range(self.y.rank)])
