# Arithmetic on elements of any dtype but float16, for the kernels that have no vector loop.

from libc.stddef cimport ptrdiff_t
from libc.stdint cimport int8_t, int16_t, int32_t, int64_t, uint8_t

from ..base._kernel cimport Ctx, Tensor

ctypedef fused Element:
    float
    double
    int64_t
    int32_t
    int16_t
    int8_t
    uint8_t


cdef inline bint is_nan(Element x) noexcept nogil:
    if Element is float or Element is double:
        return x != x
    else:
        return False


cdef struct Run:
    char* data
    ptrdiff_t step  # in elements


# y[i] = a[i] (kind) b[i], in order, so that `a` may be what was just written: a running or a whole sum.
cdef void combine(int dtype, int kind, size_t count, Run a, Run b, Run y) noexcept nogil
cdef int broadcast_all(Ctx* ctx, Tensor** x, int count, Tensor* y, int first_typed=*) noexcept nogil
cdef void convert_elements(const char* x, int source, char* y, int target, size_t count) noexcept nogil
