# Counting unfinished tasks, so that shutdown and exit know what to wait for. Part of _pool.pyx.
#
# No lock guards a batch. A task from outside joins it under its pool's critical section, while the batch is open. Any
# other is submitted by one of the batch's own tasks, which keeps it from ending meanwhile.

cdef bint exiting = False  # read under a pool's critical section, which _stop_all takes after setting it
cdef int64_t exit_crossings = 0  # how often a task has submitted to another pool since then
# When a task that holds up exit submits to another pool, the new task holds up exit too. Each has a future here.
cdef list exit_awaits = []


@cython.final
cdef class _Batch:
    """The tasks submitted to a pool between two calls of _drain(), and all that those submit to it in turn."""

    cdef int64_t size  # its unfinished tasks, and one more while it is open: that is, while it is its pool's `batch`
    cdef unsigned generation
    cdef _Future ended  # finishes when `size` falls to zero; None while it is open
    cdef _Batch later  # the next batch, which counts this whole one as a task, and so cannot end before it
    cdef bint holds_up_exit

    def __cinit__(self):
        self.size, self.generation = 1, scheduler_generation

    cdef inline bint is_empty(self) noexcept:
        """For an open batch."""
        return add_shared(&self.size, 0) == 1

    cdef inline void add(self) noexcept:
        add_shared(&self.size, 1)

    cdef inline int remove(self) except -1:
        if self.generation != scheduler_generation or add_shared(&self.size, -1):
            return 0
        cdef _Batch batch = self, later
        while True:
            later, batch.later = batch.later, None
            batch.ended.settle(FINISHED, None)
            batch = later
            if add_shared(&batch.size, -1):
                return 0
