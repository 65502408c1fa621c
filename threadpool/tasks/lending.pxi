# A waiter lends its priority to the lower tasks that it waits for, until they end. Part of _pool.pyx.
#
# Only a scope lends, or a task that has been lent to. Otherwise a batch job's own `result()` would undo its "low".

cdef dict awaited_by_worker = {}  # what each sleeping worker waits for, by its address, so that a loan can pass on


cdef inline int priority_to_lend(scope owner) noexcept:
    cdef Worker* worker = this_thread.worker
    cdef int lent = PRIORITY_LOW if worker == NULL else worker_lent_priority(worker)
    return lent if owner is None else max(lent, owner.terms.priority)


cdef int lend(_Future future, int priority) except -1:
    """To `future`, its inputs, and whatever the running ones among those wait for, at any depth."""
    cdef list stack = [future], inputs
    cdef set opened = set()
    cdef _Future node
    cdef Worker* worker
    while stack:
        node = stack.pop()
        if node.current_state() >= CANCELLED:
            continue
        if (worker := raise_task(node, priority)) != NULL and (awaited := awaited_by_worker.get(<size_t>worker)) is not None:
            stack.append(awaited)
        with cython.critical_section(node):
            inputs = None if node.watchers is None else node.watchers.inputs
            borrower = None if node.watchers is None else node.watchers.borrower
        if borrower is not None:
            borrower(priority)
        if inputs is not None and node not in opened:
            opened.add(node)
            stack += [source for source in inputs[:] if isinstance(source, _Future)]
    return 0


cdef Worker* raise_task(_Future task, int priority) except? NULL:
    """Returns the worker that is running the task, if there is one and this has raised it."""
    cdef Worker* worker = NULL
    with cython.critical_section(task):
        if not task.managed or queue_priority(ticket_of(task)) >= priority:
            return NULL
    cdef _Ticket ticket = ticket_for(task)
    with cython.critical_section(task):
        if queue_priority(ticket) >= priority:
            return NULL
        ticket.lent = priority  # which is enough if it has yet to be queued, or its worker has yet to read this
        if task.pool is None:
            return NULL
        if task.state == PENDING:
            Py_INCREF(task)  # the queue's reference
            if not pool_inject(task.pool.core, <void*>task, priority):  # out of memory, but its first entry still runs it
                Py_DECREF(task)
        elif task.state == RUNNING:
            worker = pool_first_worker(task.pool.core)
            while worker != NULL and runner_number(worker) != task.runner:
                worker = worker_after(worker)
            if worker == NULL or task.runner == RUNS_ELSEWHERE:
                return NULL
            worker_lend_priority(worker, priority)
    return worker
