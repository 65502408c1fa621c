"""Python's side of the arenas and of the limit on memory."""

from cpython.mem cimport PyMem_Calloc


cdef extern from "memory/arena.h" nogil:
    Arena* arena_take(int) noexcept
    size_t arena_return(Arena*) noexcept
    bint arena_could_hold(Arena*, size_t) noexcept
    void arena_settle(Arena*) noexcept
    void* arena_allocate(Arena*, size_t) noexcept
    void block_retain(void*) noexcept
    void block_release(void*) noexcept
    bint block_is_shared(const void*) noexcept
    bint block_extend(void*, const char*, size_t) noexcept
    void block_set_used(void*, size_t) noexcept
    void c_release_idle_memory "release_idle_memory"()

cdef extern from "memory/recycling.h" nogil:
    void* recycled_reuse(size_t) noexcept
    void* recycled_allocate(size_t) noexcept
    void* recycled_resize(void*, size_t) noexcept
    void recycled_free(void*) noexcept
    size_t c_recycled_idle_bytes "recycled_idle_bytes"()

cdef extern from "memory/memory_limit.h" nogil:
    void memory_watch(const char**)
    bint memory_claim(size_t)
    void memory_settle(size_t)

cdef extern from * nogil:
    """
    #ifdef __GLIBC__
    #include <malloc.h>
    #else
    #define malloc_trim(kept) 0
    #endif
    """
    int malloc_trim(size_t)

cdef list watched_paths = []  # a run may still be reading an earlier list


def watch_memory(list paths):
    """`paths` are bytes: a file like /proc/meminfo, then the folders of cgroups."""
    cdef const char** pointers = <const char**>PyMem_Calloc(len(paths) + 1, sizeof(char*))
    if pointers == NULL:
        raise MemoryError
    watched_paths.extend(paths)
    cdef bytes path
    for index, path in enumerate(paths):
        pointers[<int>index] = path
    memory_watch(pointers)


def has_free_memory(size_t size):
    cdef bint granted = memory_claim(size)
    if granted:
        memory_settle(size)
    return granted


def recycled_idle_bytes():
    return c_recycled_idle_bytes()


def release_idle_memory():
    with nogil:
        c_release_idle_memory()


def return_free_memory():
    """Loading frees several times the weights' size, which the C library would keep."""
    with nogil:
        malloc_trim(0)
