# core/hooks.h, for the extensions that do not link the core.

from libc.stdint cimport int64_t, uint64_t

cdef extern from "../core/hooks.h" nogil:  # from the folder of oarlock.h, which every extension searches
    ctypedef int64_t Nanos
    const Nanos FOREVER
    Nanos clock_now()

    ctypedef enum TraceKind:
        TRACE_STEP
        TRACE_SCOPE
    ctypedef struct TraceEvent:
        Nanos start, end
        uint64_t thread
        int worker, helper, kind
        char* name
    ctypedef struct TraceHooks:
        Nanos (*begin)() noexcept nogil
        void (*end)(Nanos start, TraceKind kind, const char* name) noexcept nogil
        bint (*open)(TraceEvent* events, size_t capacity) noexcept nogil
        size_t (*close)() noexcept nogil
    const TraceHooks* trace_hooks_in(const void* api)

    ctypedef struct ScopeTerms:
        Nanos deadline
        int priority
    ctypedef enum ScopeStop:
        SCOPE_GOES_ON
        SCOPE_CANCELLED
        SCOPE_EXPIRED
    ScopeStop scope_stop(const ScopeTerms* terms)
    void scope_cancel(ScopeTerms* terms)

    ctypedef struct StopCheck:
        int (*should_stop)(void* arg) noexcept nogil
        void* arg
        const ScopeTerms* scope
    StopCheck swap_stop_check(const void* api, StopCheck check)

    enum:
        PRIORITY_LOW
        PRIORITY_NORMAL
        PRIORITY_HIGH
    ctypedef const void* PrioritySource  # the address of an atomic int, or NULL for normal
    PrioritySource follow_priority(const void* api, PrioritySource source)
    int swap_priority(const void* api, int priority)
    int current_priority(const void* api)
    int likely_lanes(const void* api)
