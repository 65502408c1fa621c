from ._hooks cimport ScopeTerms


cdef class ScopeState:
    cdef ScopeTerms terms
    cdef readonly object name
    cdef object error(self)
    cdef int require_live(self) except -1
    cdef bytes label(self)


cdef ScopeState current_scope()
cdef object set_scope(ScopeState scope)
cdef int reset_scope(token) except -1
