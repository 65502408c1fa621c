ctypedef void (*Range)(void* job, int lane, size_t start, size_t stop) noexcept nogil
ctypedef void (*Spreader)(Range body, void* job, size_t count, size_t item_bytes) noexcept nogil

cdef void spread(Range body, void* job, size_t count, size_t item_bytes) noexcept nogil
cdef void spread_with(Spreader spreader) noexcept
