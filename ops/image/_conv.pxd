from ..base._kernel cimport ConvJob, Ctx, InstructionSet, Tensor
from ..base._rows cimport Rows
from ..linear._weighted cimport Weighted
from ._window cimport Slide


cdef class ConvRule(Weighted):
    cdef Slide rows, cols
    cdef long groups

    cdef int pack_filter(self, w, InstructionSet isa, store) except -1
    cdef int check_filter(self, Ctx* ctx, const Tensor* x, const Tensor* w) noexcept nogil
    cdef ConvJob window_job(self, Tensor** x, int count, const Tensor* y, Rows rows) noexcept nogil
