# Waiting for a future, on as few threads as may be. Part of _pool.pyx.
#
# A task that waits first runs in place the tasks that it cannot do without. It hurries the rest, so that the thread
# which takes its seat starts on those, and then sleeps. `awaited` and `nesting` are hints, so no lock guards them.

cdef Nanos SIGNAL_CHECK = 50 * MILLISECOND  # a signal may be delivered to some other thread, and not end our sleep
cdef Nanos STARVATION_CHECK = 500 * MILLISECOND
# A waiter that runs one of when_all's tasks itself is late to hear that another has failed. So it runs them only when
# this many waits for when_all are nested, which is plainly a recursion, and would otherwise take a thread for each wait.
cdef int RECURSION_NESTING = 3
cdef int MAX_RESCUE_DEPTH = 1000  # in tasks, for the C stack's sake


cdef inline bint gevent_is_loaded() except -1:
    return "gevent.monkey" in loaded_modules


cdef int run_or_sleep(_Future future, timeout, bint heeds_scope) except -1:
    cdef bint in_task = this_thread.worker != NULL and this_thread.future != NULL
    cdef scope owner = this_scope()
    cdef Nanos end = deadline(timeout)
    cdef bint only_looks = timeout is not None and end <= clock_now()
    cdef int priority = priority_to_lend(owner)
    if priority > PRIORITY_LOW and not only_looks:
        lend(future, priority)
    if not heeds_scope:
        owner = None
    if in_task and timeout is None:
        if may_run_for(owner, future) and run_in_place(future):
            return True
        for task in tasks_behind(future, True):
            if may_run_for(owner, task) and run_in_place(task) and future.current_state() >= CANCELLED:
                return True
    if owner is None:
        return not only_looks and sleep_for(future, end, in_task, timeout is None, priority)
    cdef _Future signal = follow_in_scope(future, owner)
    try:
        if not only_looks:
            sleep_for(signal, min(end, owner.terms.deadline), in_task, timeout is None, priority)
    finally:
        signal.cancel()
    return future.current_state() >= CANCELLED or owner.require_live()


cdef inline bint may_run_for(scope waiter, _Future task) except -1:
    return waiter is None or may_run_within(waiter, scope_of(task))


cdef bint may_run_within(scope waiter, scope work) except -1:
    """A task that is run in place cannot be left when a scope stops. So the code that opened a scope runs none, and
    the scope's tasks run only work that stops when they do."""
    return waiter is scope_of(<_Future>this_thread.future) and waiter.holds(work)


cdef int sleep_for(_Future future, Nanos end, bint in_task, bint is_patient, int lent) except -1:
    """`lent` is the priority that the caller has lent to the future already."""
    cdef size_t worker = <size_t>this_thread.worker
    cdef int priority
    alarm = greenlets.alarm_for_this_thread() if gevent_is_loaded() else None
    try:
        if in_task:
            awaited_by_worker[worker] = future  # before the look for a new loan, which its lender makes in reverse
            if (priority := priority_to_lend(None)) > lent:
                lend(future, priority)
            hurry_all(tasks_behind(future, False))
        if alarm is not None:
            future._when_done(alarm)
        while (task := sleep_until(future, end, alarm, in_task and is_patient)) is not None:
            rescue(task)
    finally:
        if in_task:
            awaited_by_worker.pop(worker, None)
        if alarm is not None:
            future._remove_done_callback(alarm)
    if in_task:
        drop_ended_tasks()
    return future.current_state() >= CANCELLED


cdef _Future sleep_until(_Future future, Nanos end, alarm, bint may_rescue):
    """Returns None; or, early, a task that the future needs and that can get no thread."""
    cdef _Future starved
    cdef Worker* worker = this_thread.worker
    cdef Nanos left = 1, longest = SIGNAL_CHECK if worker == NULL and alarm is None else STARVATION_CHECK
    cdef Nanos next_check = 0
    cdef bint spins = True
    cdef bint lends_seat = worker != NULL and this_thread.future != NULL and not this_thread.blocks and alarm is None
    cdef _Watchers watchers = future.watched() if lends_seat else None
    thread_wait_begin()
    try:
        if lends_seat:
            with cython.critical_section(future):
                watchers.sleeper = worker
        if may_rescue and pool_is_at_a_standstill(worker.pool) and (starved := starved_task(future)) is not None:
            return starved
        while future.current_state() < CANCELLED and (left := FOREVER if end == FOREVER else end - clock_now()) > 0:
            if not spins and clock_now() >= next_check:
                next_check = clock_now() + STARVATION_CHECK
                if any_pool_is_starved() and may_rescue and (starved := starved_task(future)) is not None:
                    return starved
            if alarm is None:
                await_latch(&future.latch, spins, min(left, longest))
            else:
                alarm.wait(<double>min(left, longest) / SECOND)
            spins = False
            PyErr_CheckSignals()
        return None
    finally:
        if lends_seat:
            with cython.critical_section(future):
                if watchers.sleeper == worker:
                    watchers.sleeper = NULL
        thread_wait_end()


cdef list tasks_behind(_Future future, bint only_certain):
    """The unfinished futures among `future` and its inputs, at any depth, each listed after its own inputs.

    With `only_certain`, it leaves out the inputs that `future` might end without.
    """
    cdef list found = [], stack = [future], inputs
    cdef dict opened = {}  # each future whose inputs have been visited, and whether it has yet to be listed
    cdef _Future node
    cdef _Needs needs = EVERY
    cdef int nesting = (<_Future>this_thread.future).nesting
    while stack:
        node = stack[-1]
        if node in opened or node.current_state() >= CANCELLED:
            if opened.get(stack.pop()):
                opened[node] = False
                found.append(node)
            continue
        opened[node], inputs = True, None
        with cython.critical_section(node):
            if node.watchers is not None:
                inputs, needs = node.watchers.inputs, node.watchers.needs
        node.nesting = max(node.nesting, nesting)
        if inputs is None or (only_certain and (needs == ANY or (needs != EVERY and nesting < RECURSION_NESTING))):
            continue
        for source in inputs[::-1]:
            if isinstance(source, _Future):
                (<_Future>source).nesting = min(node.nesting + (needs == EVERY_UNLESS_ONE_FAILS), RECURSION_NESTING)
                stack.append(source)
    return found


cdef int hurry_all(list tasks) except -1:
    cdef _Future task
    cdef _Pool pool
    for task in reversed(tasks):
        with cython.critical_section(task):
            if not task.awaited:
                task.awaited, pool = True, task.pool  # with no pool yet, enqueue() will hurry it
                if task.state == PENDING and pool is not None and pool.owns_this_thread():
                    hurry(pool.core, task)
    return 0


cdef inline void hurry(Pool* core, _Future task) noexcept:
    Py_INCREF(task)  # the queue's reference
    if not pool_hurry(core, <void*>task, queue_priority(ticket_of(task))):  # out of memory, but its first entry still runs it
        Py_DECREF(task)


# When the system refuses threads.

cdef object no_thread():
    return RuntimeError("can't start new thread: the system refuses one, and this task cannot run without it")


cdef int any_pool_is_starved() except -1:
    """Also asks again for each refused thread. The monitor usually does that, but it may have been refused too."""
    return any([pool_is_starved((<_Pool>pool).core) for pool in live_pools()])


cdef _Future starved_task(_Future future):
    cdef _Pool pool
    if gevent_is_loaded() and greenlets.in_spawned_greenlet():
        return None
    for task in tasks_behind(future, False):
        if (pool := queued_on(task)) is not None and pool_is_starved(pool.core):
            return task
    return None


cdef int rescue(_Future task) except -1:
    """Runs a task that can get no thread here, whatever may_run_in_place says; or fails it, if the stack is full."""
    cdef _Pool pool = queued_on(task)
    cdef int limit = Py_GetRecursionLimit()
    if pool is None:
        return 0
    if this_thread.task_depth < MAX_RESCUE_DEPTH and recursion_depth() < limit - limit // WAITERS_SHARE:
        return run_here(task, pool)
    return task.fail_unstarted(failure(no_thread(), True))


cdef inline void await_latch(Latch* latch, bint spins, Nanos timeout) noexcept:
    """Lets go of the GIL meanwhile. With a timeout it may return early, as it does for a signal."""
    with nogil:
        handover_released()
        if spins and thread_spin_on(latch):
            handover_await()
        else:
            while not latch_sleep(latch, timeout) and timeout == FOREVER:
                pass
    handover_acquired(&this_thread.backoff)


cdef Nanos deadline(timeout) except -1:
    if timeout is None:
        return FOREVER
    cdef double seconds = timeout
    if seconds > 1e9:
        return FOREVER
    return clock_now() + (<Nanos>(seconds * SECOND) if seconds > 0 else 0)
