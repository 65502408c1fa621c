# ThreadPool.map: items in a ring of slots, and the runner tasks that turn them into results. Part of _pool.pyx.
#
# A runner claims one item at a time, so a slow or blocked item holds up no other. While any item is unclaimed, one
# more runner is queued: that is how the pool knows to bring a worker, or to replace one that has blocked.

cdef Nanos RUNNER_SLICE = MILLISECOND  # then a runner goes to the back of the queue, so that a map starves no task
cdef Nanos QUICK_STRIDE = 20 * MICROSECOND  # while items between looks at the clock take less, their number doubles
cdef int MAX_STRIDE = 64


@cython.final
cdef class _Map:
    """Item i lives in slot i % capacity, and so does the ith outcome: its own, or if unordered the ith to be made.

    The critical section guards every field.
    """

    cdef _Pool pool
    cdef object fn, context
    cdef bint unpacks  # each item is a tuple of arguments
    cdef bint ordered
    cdef scope owner
    cdef unsigned generation
    cdef list slots
    cdef PyObject** cells  # the array inside `slots`
    cdef char* finished  # for each slot
    cdef Py_ssize_t capacity, added, claimed, made
    cdef bint runner_queued, cancelled, abandoned
    cdef Py_ssize_t awaited  # the item that the consumer sleeps for, or -1
    cdef _Future signal  # the future that the consumer sleeps on
    cdef list runners  # those that are queued or running

    def __init__(self, _Pool pool not None, fn, list items not None, bint unpacks, bint ordered):
        self.ordered, self.owner = ordered, this_scope()
        self.pool, self.fn, self.slots, self.unpacks = pool, fn, items, unpacks
        self.context, self.generation = PyContext_CopyCurrent(), scheduler_generation
        self.added = self.capacity = len(items)
        self.finished = <char*>PyMem_Calloc(self.capacity, 1)
        if self.finished == NULL:
            raise MemoryError()
        self.cells, self.awaited, self.runners = PySequence_Fast_ITEMS(items), -1, []
        self.queue_runner()

    def __dealloc__(self):
        PyMem_Free(self.finished)

    def results(self, source, end):
        """Yields the results until the time.monotonic() `end`, topping up from `source` if there is one."""
        cdef Py_ssize_t index = 0
        input_error = None
        try:
            while index < self.added:
                if not self.is_ready(index):
                    self.wait_for(index, end)
                if source is None:
                    yield self.take(index)
                else:
                    taken = [self.take(index)]  # popped as it is yielded, so that the consumer alone keeps it alive
                    try:
                        item = next(source)
                    except Exception as error:
                        source, input_error = None, None if isinstance(error, StopIteration) else error
                    else:
                        self.add(item)
                        item = None
                    yield taken.pop()
                index += 1
            if input_error is not None:
                raise input_error
        finally:
            if index < self.added:
                self.abandon()

    cdef inline Py_ssize_t slot(self, Py_ssize_t index) noexcept:
        return index if index < self.capacity else index % self.capacity

    cdef inline char* flag(self, Py_ssize_t index) noexcept:
        return self.finished + self.slot(index)

    cdef inline object exchange(self, Py_ssize_t index, value):
        cdef PyObject** cell = self.cells + self.slot(index)
        old = <object>cell[0]
        Py_DECREF(old)
        Py_INCREF(value)
        cell[0] = <PyObject*>value
        return old

    # The consumer's side.

    cdef inline bint is_ready(self, Py_ssize_t index) noexcept:
        with cython.critical_section(self):
            return self.flag(index)[0]

    cdef inline object take(self, Py_ssize_t index):
        with cython.critical_section(self):
            self.flag(index)[0] = False
            outcome = self.exchange(index, None)
        if is_failure(outcome):
            raise (<_Failure>outcome).read()
        return outcome

    cdef int add(self, item) except -1:
        with cython.critical_section(self):
            self.exchange(self.added, item)
            self.added += 1
        return self.queue_runner()

    cdef int wait_for(self, Py_ssize_t index, end) except -1:
        cdef _Future signal
        cdef scope waiter = this_scope()
        if end is None and may_run_in_place(self.pool) and (waiter is None or may_run_within(waiter, self.owner)):
            self.run_in_place(index)
        while not self.is_ready(index):
            if self.generation != scheduler_generation:
                raise left_in_parent()
            signal = new_future()
            if this_thread.worker != NULL or waiter is not None:
                signal._depend_on(self.runners, ANY)
            with cython.critical_section(self):
                if self.flag(index)[0]:
                    break
                if self.cancelled and index >= self.claimed:
                    raise (self.owner is not None and self.owner.error()) or CancelledError()
                self.awaited, self.signal = index, signal
            if not signal.await_outcome(None if end is None else end - time.monotonic()):
                raise FutureTimeout()
        return 0

    cdef int abandon(self) except -1:
        """The consumer has stopped reading, so it wants neither the remaining items run nor their errors logged."""
        cdef Py_ssize_t index
        with cython.critical_section(self):
            self.abandoned = True
            for index in range(self.capacity):
                if is_failure(outcome := self.slots[index]):
                    (<_Failure>outcome).read()
        return self.cancel()

    cdef int cancel(self) except -1:
        cdef Py_ssize_t index
        cdef _Future signal
        with cython.critical_section(self):
            self.cancelled, signal = True, self.signal
            for index in range(self.claimed, self.added):
                self.exchange(index, None)
        return 0 if signal is None else signal.settle(FINISHED, None)

    # The runners' side.

    cdef int queue_runner(self) except -1:
        with cython.critical_section(self):
            if self.runner_queued or self.cancelled or self.claimed == self.added:
                return 0
            self.runner_queued = True
        cdef _Future runner = new_future()
        runner.fn, runner.args, runner.logs_unread = self._run, (), True
        runner.watched().callbacks.append(self._runner_ended)
        self.runners.append(runner)
        if self.owner is not None:
            self.owner.enrol(runner)
        if self.awaited >= 0:  # the consumer's loan to this runner must reach the one that will run its item
            raise_task(runner, priority_to_lend(None))
        return self.pool.enqueue(runner, True)

    def _runner_ended(self, _Future runner):
        self.runners.remove(runner)
        if runner.cancelled() or is_failure(runner.outcome):  # by shutdown or its scope, or for want of a thread
            self.cancel()

    def _run(self):
        cdef Nanos now = clock_now(), end = now + RUNNER_SLICE, before
        cdef int stride = 1, left = 1
        cdef void* variables = variables_of(self.context)
        with cython.critical_section(self):
            self.runner_queued = False
        self.queue_runner()
        context = renew_context(None, self.context)
        try:
            while self.run_next_item(-1):
                if variables_of(context) != variables:  # no item may see what another has set
                    context = renew_context(context, self.context)
                left -= 1
                if left == 0:
                    offer_gil()
                    before, now = now, clock_now()
                    if now >= end:
                        break
                    left = stride = min(2 * stride, MAX_STRIDE) if now - before < QUICK_STRIDE else 1
        finally:
            PyContext_Exit(context)

    cdef int run_in_place(self, Py_ssize_t index) except -1:
        with cython.critical_section(self):
            if self.claimed != index:
                return 0
        context = renew_context(None, self.context)
        this_thread.task_depth += 1
        cdef HandledExceptions blank
        cdef HandledExceptions* hidden = hide_handled_exceptions(&blank)
        try:
            return self.run_next_item(index)
        finally:
            show_handled_exceptions(hidden)
            this_thread.task_depth -= 1
            PyContext_Exit(context)

    cdef inline int run_next_item(self, Py_ssize_t only) except -1:
        """Returns whether there was one. Unless `only` is negative, it must be that item."""
        cdef _Future signal = None
        cdef PyObject* returned
        cdef Py_ssize_t index
        if self.owner is not None and scope_stop(&self.owner.terms) != SCOPE_GOES_ON:
            self.cancel()
        with cython.critical_section(self):
            index = self.claimed
            if index == self.added or self.cancelled or self.generation != scheduler_generation or 0 <= only != index:
                return False
            self.claimed += 1
            item = self.exchange(index, None)
        returned = call_with_tuple(self.fn, item, None) if self.unpacks else call_with_one(self.fn, item)
        outcome = outcome_of(returned, True)
        item = None
        with cython.critical_section(self):
            if is_failure(outcome) and (self.abandoned or (self.owner is not None and self.owner.has_caused(outcome))):
                (<_Failure>outcome).read()
            if not self.ordered:
                index, self.made = self.made, self.made + 1
            self.exchange(index, outcome)
            outcome = None
            self.flag(index)[0] = True
            if self.awaited == index:
                signal, self.awaited = self.signal, -1
        if signal is not None:
            signal.settle(FINISHED, None)
        return True
