# Backpressure: a bound on how many tasks wait, and the line of submitters that wait for room. Part of _pool.pyx.

# A pool's own task that waits for room gives its seat to a new thread, whose task may do the same. Past this many, such
# tasks go over the bound instead, or a recursion would take a thread for each of its tasks.
cdef int MOST_OWN_WAITERS = 64
cdef Nanos HEAD_START = 100 * MILLISECOND  # in the line, for each step of priority; so nobody is passed for ever


class Overloaded(RuntimeError):
    """Raised by a submit that finds as much work waiting as is allowed. Nothing was queued."""

    __module__ = "oarlock.threadpool"


@cython.final
cdef class _Bound:
    """Room for `max_queued` futures that have not started. The critical section guards the counts and the line."""

    cdef readonly Py_ssize_t max_queued
    cdef bint blocks
    cdef Py_ssize_t taken, own_waiters, arrivals
    cdef list line  # of (when it is due, a number to break ties, the future that it sleeps on), in order
    cdef unsigned generation

    def __cinit__(self, max_queued, when_full):
        self.max_queued, self.blocks, self.line = min(operator.index(max_queued), sys.maxsize), when_full == "block", []
        if self.max_queued < 1:
            raise ValueError(f"max_queued must be 1 or more, but it is {max_queued}")
        if when_full not in ("block", "raise"):
            raise ValueError(f"when_full is {when_full!r}; expected 'block' or 'raise'")
        self.generation = scheduler_generation

    cpdef int admit(self, _Future future, _Pool pool) except -1:
        """Takes room for a task that is about to be queued on `pool`. It gives that back as it starts or ends."""
        if future.current_state() != PENDING:
            return 0
        cdef _Ticket ticket = ticket_for(future)
        try:
            self.take_room(pool, ticket.priority)
        except BaseException:
            discharge(future)
            raise
        with cython.critical_section(future):
            if future.state == PENDING:
                ticket.bound = self
                return 0
        return self.leave()

    cdef int take_room(self, _Pool pool, int priority) except -1:
        cdef bint is_own = pool.owns_this_thread()
        cdef _Future signal = None
        while True:  # twice at most: what a waiter needs is made outside the critical section
            with cython.critical_section(self):
                if self.generation != scheduler_generation:
                    self.generation, self.taken, self.own_waiters = scheduler_generation, 0, 0
                    del self.line[:]
                if self.taken < self.max_queued or (self.blocks and is_own and self.own_waiters >= MOST_OWN_WAITERS):
                    self.taken += 1
                    return 0
                if signal is not None:
                    self.own_waiters += is_own
                    insort(self.line, entry)
                    break
                self.arrivals += 1
                arrival = self.arrivals
            if not self.blocks:
                add_shared(&pool.tally(priority).refused, pool.bound is self)
                raise Overloaded(f"{self.max_queued} tasks are waiting already, which is max_queued")
            signal = new_future()
            entry = (clock_now() - priority * HEAD_START, arrival, signal)
        try:
            # With no thread to take its seat, a worker that waited would keep the queue from ever moving.
            while not signal.await_outcome(<double>STARVATION_CHECK / SECOND):
                if this_thread.worker != NULL and any_pool_is_starved():
                    break
        except BaseException:
            self.step_out(entry, is_own)
            self.leave()
            raise
        return self.step_out(entry, is_own)

    cdef int step_out(self, tuple entry, bint is_own) except -1:
        """Leaves the line with room: that which it was handed, or else some over the bound."""
        with cython.critical_section(self):
            self.own_waiters -= is_own
            index = bisect_left(self.line, entry)
            if index < len(self.line) and self.line[index] is entry:
                del self.line[index]
                self.taken += 1
        return 0

    cdef int leave(self) except -1:
        cdef _Future signal
        with cython.critical_section(self):
            if not self.line or self.taken > self.max_queued:
                self.taken -= 1
                return 0
            signal = self.line.pop(0)[2]
        return signal.settle(FINISHED, None)
