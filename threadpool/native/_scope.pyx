# cython: freethreading_compatible=True
"""The current scope, and as much of it as native code reads without the GIL. tasks/scope.pxi has the rest."""

from cpython.contextvars cimport get_value

from ._hooks cimport PRIORITY_LOW, SCOPE_CANCELLED, SCOPE_GOES_ON, ScopeStop, scope_stop

from concurrent.futures import CancelledError
from contextvars import ContextVar

PRIORITIES = ("low", "normal", "high")  # from PRIORITY_LOW up

cdef object current = ContextVar("oarlock.threadpool.scope")
cdef bint ever_set = False  # until then, nothing need look in its context


cdef class ScopeState:
    cdef object error(self):
        """A new exception for work that the scope has stopped, or None if it goes on."""
        cdef ScopeStop stop = scope_stop(&self.terms)
        if stop == SCOPE_GOES_ON:
            return None
        if stop == SCOPE_CANCELLED:
            return CancelledError(f"{self.name} was cancelled")
        return TimeoutError(f"{self.name} has passed its timeout")

    cdef int require_live(self) except -1:
        if scope_stop(&self.terms) != SCOPE_GOES_ON:
            raise self.error()
        return 0

    cdef bytes label(self):
        """Its name in a trace."""
        return f"{self.name} ({PRIORITIES[self.terms.priority - PRIORITY_LOW]})".encode(errors="replace")


cdef ScopeState current_scope():
    return <ScopeState>get_value(current) if ever_set else None


cdef object set_scope(ScopeState scope):
    """Takes None too. Returns the token for reset_scope."""
    global ever_set
    if not ever_set:
        ever_set = True
    return current.set(scope)


cdef int reset_scope(token) except -1:
    current.reset(token)
    return 0
