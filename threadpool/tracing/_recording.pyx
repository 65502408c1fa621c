# cython: freethreading_compatible=True
"""The memory of one trace, which the core fills and timeline.py writes out."""

cimport cython
from libc.stdlib cimport calloc, free
from oarlock_api cimport oarlock_import
from posix.unistd cimport getpid

from ..native._hooks cimport *

cdef const TraceHooks* hooks = trace_hooks_in(oarlock_import())


@cython.final
cdef class Recording:
    """Records from its creation until close(), and then is a sequence of events."""

    cdef TraceEvent* events
    cdef size_t capacity, kept
    cdef long process
    cdef bint is_open
    cdef readonly size_t dropped
    cdef readonly Nanos started

    def __cinit__(self, size_t capacity):
        self.capacity, self.process, self.started = capacity, getpid(), clock_now()
        self.events = <TraceEvent*>calloc(capacity, sizeof(TraceEvent))  # its pages cost nothing until they are used
        if self.events == NULL:
            raise MemoryError()
        self.is_open = hooks.open(self.events, capacity)
        if not self.is_open:
            raise RuntimeError("a trace is already open, and it records the whole process")

    def __dealloc__(self):
        if self.is_open and self.process == getpid():
            hooks.close()
        free(self.events)

    def close(self):
        """False in a forked child, whose copy of the recording is the parent's to write."""
        cdef size_t count
        if not self.is_open or self.process != getpid():
            return False
        self.is_open, count = False, hooks.close()
        self.kept = min(count, self.capacity)
        self.dropped = count - self.kept
        return True

    def __getitem__(self, size_t index):
        if index >= self.kept:
            raise IndexError(index)
        cdef TraceEvent* event = &self.events[index]
        name = (<char*>event.name).decode("utf-8", "ignore")
        return event.kind, name, event.start, event.end, event.thread, event.worker, event.helper
