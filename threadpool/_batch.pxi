# Counting unfinished tasks, so that shutdown and exit know what to wait for. Part of _pool.pyx.

# The critical section of `ledger` guards these, every batch, and each pool's `batch` and `closed`.
cdef object ledger = object()
cdef Py_ssize_t unfinished = 0  # tasks, over all pools; valid only through count_unfinished
cdef unsigned unfinished_generation = 0
cdef bint exiting = False
cdef list handed_on = []  # a future for each task that one which holds up exit has submitted to another pool


cdef inline Py_ssize_t count_unfinished(int change) noexcept:
    global unfinished, unfinished_generation
    if unfinished_generation != scheduler_generation:
        unfinished, unfinished_generation = 0, scheduler_generation
    unfinished += change
    return unfinished


@cython.final
cdef class _Batch:
    """The tasks submitted to a pool between two calls of drain(), and all that those submit to it in turn."""

    cdef Py_ssize_t size
    cdef unsigned generation
    cdef _Future ended  # set by drain
    cdef _Batch later  # which counts this batch as one of its tasks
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
