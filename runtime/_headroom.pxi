# Python's side of headroom.h, which runs and loads must share.

cdef extern from "headroom.h" nogil:
    void headroom_watch(const char**)
    bint headroom_claim(size_t)
    void headroom_settle(size_t)

cdef extern from "arena.h" nogil:
    void c_release_idle_memory "release_idle_memory"()

cdef list watched_paths = []  # a run may still be reading an earlier list


def watch_memory(list paths):
    """`paths` are bytes: a file like /proc/meminfo, then the folders of cgroups."""
    cdef const char** pointers = <const char**>allocate(len(paths) + 1, sizeof(char*))
    watched_paths.extend(paths)
    cdef bytes path
    for index, path in enumerate(paths):
        pointers[<int>index] = path
    headroom_watch(pointers)


def release_idle_memory():
    with nogil:
        c_release_idle_memory()


def has_headroom(size_t size):
    cdef bint granted = headroom_claim(size)
    if granted:
        headroom_settle(size)
    return granted
