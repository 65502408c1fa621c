# oarlock.h, as Cython sees it. The header says what each function does.

from libc.stdint cimport uint32_t

cdef extern from "oarlock.h" nogil:
    enum: OARLOCK_API_VERSION
    const char* OARLOCK_API_CAPSULE

    ctypedef void (*oarlock_range_fn)(void* arg, int lane, size_t start, size_t stop) noexcept nogil

    ctypedef void (*oarlock_task_fn)(void* arg) noexcept nogil

    ctypedef void (*oarlock_member_fn)(void* arg, int member) noexcept nogil

    ctypedef struct oarlock_task:
        pass

    ctypedef struct oarlock_api:
        uint32_t version
        int (*num_lanes)() noexcept nogil
        void (*enter)() noexcept nogil
        void (*leave)() noexcept nogil
        void (*checkpoint)() noexcept nogil
        void (*block_begin)() noexcept nogil
        void (*block_end)() noexcept nogil
        void (*parallel_for)(size_t n, size_t grain, oarlock_range_fn body, void* arg) noexcept nogil
        void (*spawn)(oarlock_task* task, oarlock_task_fn fn, void* arg) noexcept nogil
        void (*join)(oarlock_task* task) noexcept nogil
        int (*team)(int size, oarlock_member_fn fn, void* arg) noexcept nogil

cdef extern from "oarlock.h":
    const oarlock_api* oarlock_import() except NULL
