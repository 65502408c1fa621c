from libc.stdint cimport int64_t

from ._hooks cimport FOREVER, clock_now

cdef extern from * nogil:
    int __ATOMIC_RELAXED
    int load_int "__atomic_load_n"(const int*, int)

cdef enum ScopeStop:
    SCOPE_GOES_ON
    SCOPE_CANCELLED
    SCOPE_EXPIRED


cdef struct ScopeTerms:  # each takes in those of the scopes round it
    int64_t deadline  # as clock_now counts, or FOREVER
    int priority
    int cancelled  # any thread may set it. It guards no data, so its accesses are relaxed


cdef class ScopeState:
    cdef ScopeTerms terms
    cdef readonly object name
    cdef object error(self)
    cdef int require_live(self) except -1
    cdef bytes label(self)


cdef ScopeState current_scope()
cdef object set_scope(ScopeState scope)
cdef int reset_scope(token) except -1


cdef inline ScopeStop scope_stop(const ScopeTerms* terms) noexcept nogil:
    if load_int(&terms.cancelled, __ATOMIC_RELAXED):
        return SCOPE_CANCELLED
    return SCOPE_EXPIRED if terms.deadline != FOREVER and clock_now() >= terms.deadline else SCOPE_GOES_ON
