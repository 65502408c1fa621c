# Makes concurrent.futures.wait and as_completed wait as result() does. Part of _pool.pyx.
#
# Each appends a waiter to every future's `_waiters`, under all of their locks, and then sleeps on the waiter's event.
# That is the moment to swap the event for one of ours.


@cython.final
cdef class _Waiters:
    """A view of one future's list."""

    cdef _Future future
    cdef list waiters

    def __cinit__(self, _Future future not None):
        self.future, self.waiters = future, future.watched().waiters

    def append(self, waiter):
        if type(waiter).__module__ == "concurrent.futures._base":
            if type(waiter.event) is not _WaitersEvent:
                waiter.event, waiter.lock = _WaitersEvent(getattr(waiter, "stop_on_exception", None)), RLock()
            if type(waiter).__name__ != "_AsCompletedWaiter" and this_scope() is not None:
                (<_WaitersEvent>waiter.event).watched.append(self)
            if self.future.current_state() < CANCELLED:
                (<_WaitersEvent>waiter.event).inputs.append(self.future)
        self.waiters.append(waiter)

    def remove(self, waiter):
        self.waiters.remove(waiter)

    def __len__(self):
        return len(self.waiters)

    def __iter__(self):
        return iter(self.waiters)

    def __eq__(self, other):
        return self.waiters == other


@cython.final
cdef class _WaitersEvent:
    """As much of threading.Event as those two use."""

    cdef _Future signal
    cdef list inputs  # until the first wait, which hurries them once and for all
    cdef list watched  # the views that concurrent.futures.wait would leave its waiter in, if a scope made it raise
    cdef _Needs needs

    def __cinit__(self, stop_on_exception):
        self.signal, self.inputs, self.watched = new_future(), [], []
        self.needs = ANY if stop_on_exception is None else EVERY_UNLESS_ONE_FAILS if stop_on_exception else EVERY

    def set(self):
        self.current().settle(FINISHED, None)

    def clear(self):
        signal = new_future()
        with cython.critical_section(self):
            self.signal = signal

    def wait(self, timeout=None):
        cdef _Future signal = self.current()
        cdef _Waiters view
        inputs, self.inputs = self.inputs, []
        watched, self.watched = self.watched, []
        if inputs and (this_thread.worker != NULL or this_scope() is not None):
            signal._depend_on(inputs, self.needs)
        try:
            return signal.await_outcome(timeout)
        except BaseException:
            for view in watched:
                with view.future._condition:
                    view.waiters[:] = [waiter for waiter in view.waiters if getattr(waiter, "event", None) is not self]
            raise

    cdef _Future current(self):
        with cython.critical_section(self):
            return self.signal
