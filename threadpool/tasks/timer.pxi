# The thread that drops a scope's queued work at its deadline. Part of _pool.pyx.
#
# It is there for awaiters and callbacks. Runs, workers and threads that wait in the scope each read the clock themselves.

cdef Nanos TIMER_LINGERS = 2 * SECOND
cdef Py_ssize_t FEWEST_TO_SWEEP = 64


@cython.final
cdef class _Timer:
    """The critical section guards every field."""

    cdef list heap  # of (deadline, a number to break ties, a weak reference to the scope)
    cdef Py_ssize_t added, sweep_at
    cdef Latch latch
    cdef Nanos wakes_at  # zero unless the thread sleeps on the latch
    cdef bint is_running, is_closed
    cdef unsigned generation

    def __cinit__(self):
        self.heap, self.sweep_at = [], FEWEST_TO_SWEEP

    cdef int add(self, scope owner) except -1:
        reference = weakref.ref(owner)
        with cython.critical_section(self):
            self.added += 1
            heappush(self.heap, (owner.terms.deadline, self.added, reference))
            if len(self.heap) >= self.sweep_at:  # most scopes are gone long before their deadlines
                self.heap = [entry for entry in self.heap if entry[2]() is not None]
                heapify(self.heap)
                self.sweep_at = 2 * len(self.heap) + FEWEST_TO_SWEEP
            if owner.terms.deadline < self.wakes_at:
                self.wake()
        return 0

    cdef void keep_running(self) noexcept:
        """If the system refuses the thread, the next call asks again."""
        with cython.critical_section(self):
            if self.generation != scheduler_generation:
                self.generation, self.is_running, self.wakes_at = scheduler_generation, False, 0
            if not (self.is_running or self.is_closed):
                self.is_running = workers_run_errand(keep_time)

    cdef void close(self) noexcept:
        with cython.critical_section(self):
            self.is_closed = True
            self.wake()

    cdef inline void wake(self) noexcept:
        if self.wakes_at:
            self.wakes_at = 0
            latch_count_down(&self.latch, 1)

    cdef scope next_due(self):
        """Sleeps until some scope's deadline. Returns None when the thread should end."""
        cdef Nanos now = clock_now(), idle_until = now + TIMER_LINGERS, until
        cdef scope first
        while True:
            with cython.critical_section(self):
                self.wakes_at = 0
                while self.heap and ((first := self.heap[0][2]()) is None or first.terms.deadline <= now):
                    heappop(self.heap)
                    if first is not None:
                        return first
                if self.is_closed or (not self.heap and now >= idle_until):
                    self.is_running = False
                    return None
                # A scope may well be gone before a distant deadline, and then the thread should end.
                until = self.wakes_at = min(<Nanos>self.heap[0][0], now + TIMER_LINGERS) if self.heap else idle_until
                latch_reset(&self.latch, 1)
            first = None
            with nogil:
                latch_sleep(&self.latch, until - now)
            now = clock_now()


cdef _Timer timer = _Timer()


cdef void keep_time() noexcept nogil:
    thread_set_up("timer", 0)
    attach_thread()
    expire_scopes()
    detach_thread()


cdef void expire_scopes() noexcept with gil:
    cdef unsigned generation = scheduler_generation
    cdef scope due
    serving.active = True
    while generation == scheduler_generation and (due := timer.next_due()) is not None:  # a callback may fork
        due.drop_members()
        due = None
    if gevent_is_loaded():
        greenlets.close_hub()
