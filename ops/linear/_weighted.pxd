from ..base._kernel cimport ConvJob, Ctx, Epilogue, InstructionSet, Packed, PackedMatrices, Simd, Tensor
from ..base._rows cimport RowKernel


cdef class Weighted(RowKernel):
    cdef object stages  # the epilogue, as Python has it
    cdef object precision  # "int8" or "int16", to round float operands to; or None
    cdef Py_ssize_t stage_channels  # the length of its arrays, or -1 if it has none
    cdef list arrays  # own the memory of the two structs below
    cdef Epilogue epilogue
    cdef Packed weights
    cdef const Simd* simd  # the build that they are packed for

    cdef int check_output(self, Ctx* ctx, Tensor** x, int count, const Tensor* y) noexcept nogil
    cdef int dense_shape(self, Ctx* ctx, Tensor** x, int count, Tensor* y) noexcept nogil
    cdef const float* keep(self, values) except NULL
    cdef int pack_epilogue(self, size_t channels, size_t repeats) except -1
    cdef int pack_weights(self, w, form, arrange, InstructionSet isa, store) except -1
    cdef int take_weights(self, PackedMatrices packed) except -1
    cdef ConvJob start_job(self, Tensor** x, int count, const Tensor* y) noexcept nogil
    cdef int multiply(self, Ctx* ctx, ConvJob* job) noexcept nogil
