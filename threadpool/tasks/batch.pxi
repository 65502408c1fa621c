# Counting unfinished tasks, so that shutdown and exit know what to wait for. Part of _pool.pyx.

# The critical section of `ledger` guards these, every batch, and each pool's `batch` and `closed`.
cdef object ledger = object()
cdef Py_ssize_t unfinished = 0  # tasks, over all pools; valid only through count_unfinished
cdef unsigned unfinished_generation = 0
cdef bint exiting = False
# When a task that holds up exit submits to another pool, the new task holds up exit too. Each has a future here.
cdef list exit_awaits = []


cdef inline Py_ssize_t count_unfinished(int change) noexcept:
    global unfinished, unfinished_generation
    if unfinished_generation != scheduler_generation:
        unfinished, unfinished_generation = 0, scheduler_generation
    unfinished += change
    return unfinished


@cython.final
cdef class _Batch:
    """The tasks submitted to a pool between two calls of _drain(), and all that those submit to it in turn."""

    cdef Py_ssize_t size  # its unfinished tasks
    cdef unsigned generation
    cdef _Future ended  # finishes when `size` falls to zero; None until someone waits for that
    cdef _Batch later  # the next batch, which counts this whole one as a task, and so cannot end before it
    cdef bint holds_up_exit

    def __cinit__(self):
        self.generation = scheduler_generation

    cdef inline void add(self) noexcept:
        self.size += 1
        count_unfinished(1)

    cdef inline int remove(self) except -1:
        cdef _Batch batch = self, later
        if self.generation != scheduler_generation:
            return 0
        while True:
            with cython.critical_section(ledger):
                if batch is self:
                    count_unfinished(-1)
                batch.size -= 1
                if batch.size or batch.later is None:
                    return 0
                later, batch.later = batch.later, None
            batch.ended.settle(FINISHED, None)
            batch = later
