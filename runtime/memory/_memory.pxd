# arena.h and recycling.h, for the executor. They live in this extension, because loads and runs share their state.

cdef extern from "memory/arena.h":
    enum: LARGE_RUN
    ctypedef struct Arena

cdef Arena* arena_take(int) noexcept nogil
cdef size_t arena_return(Arena*) noexcept nogil
cdef bint arena_could_hold(Arena*, size_t) noexcept nogil
cdef void arena_settle(Arena*) noexcept nogil
cdef void* arena_allocate(Arena*, size_t) noexcept nogil
cdef void block_retain(void*) noexcept nogil
cdef void block_release(void*) noexcept nogil
cdef bint block_is_shared(const void*) noexcept nogil
cdef bint block_extend(void*, const char*, size_t) noexcept nogil
cdef void block_set_used(void*, size_t) noexcept nogil
cdef void* recycled_reuse(size_t) noexcept nogil
cdef void* recycled_allocate(size_t) noexcept nogil
cdef void* recycled_resize(void*, size_t) noexcept nogil
cdef void recycled_free(void*) noexcept nogil
