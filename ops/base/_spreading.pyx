"""Shares out the loops that prepare weights at load. The runtime supplies the cores, since ops know no pool."""


cdef void run_here(Range body, void* job, size_t count, size_t item_bytes) noexcept nogil:
    body(job, 0, 0, count)


cdef Spreader current = run_here


cdef void spread(Range body, void* job, size_t count, size_t item_bytes) noexcept nogil:
    """Call it without the GIL. Each item writes about so many bytes, and may run on any thread."""
    current(body, job, count, item_bytes)


cdef void spread_with(Spreader spreader) noexcept:
    global current
    current = spreader
