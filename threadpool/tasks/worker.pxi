# What a ThreadPool's threads do: run queued tasks, run in place those that they wait for, and block. Part of _pool.pyx.

cdef int MAX_IN_PLACE_DEPTH = 32  # in tasks, each of which takes C stack
cdef int WAITERS_SHARE = 5  # a task is run in place only while the stack is under a fifth of Python's recursion limit

cdef dict loaded_modules = sys.modules
# Only bytecode offers the GIL to a thread that has asked for it, and a batch of built-in calls runs none.
cdef object offer_gil = eval("lambda: None", {})


cdef void serve(Worker* worker) noexcept nogil:
    attach_thread()
    run_tasks(worker)
    detach_thread()


cdef void run_tasks(Worker* worker) noexcept with gil:
    cdef Thread* thread = &this_thread
    cdef bint called
    cdef void* task
    worker.host_id = PyThread_get_thread_ident()
    context = renew_context(None, None)
    while True:
        with nogil:
            handover_released()
            if called := worker_await_tasks(worker):
                handover_await()
        if not called:
            break
        handover_acquired(&worker.backoff)
        while (task := worker_next_task(worker)) != NULL:
            context = run_queued(take_from_queue(task), thread, context)
        context = switch_context(context, None)  # an idle worker keeps nobody's values alive
    worker.host_id = 0
    PyContext_Exit(context)
    if gevent_is_loaded():
        greenlets.close_hub()


cdef inline _Future take_from_queue(void* task):
    cdef _Future future = <_Future>task
    Py_DECREF(future)
    return future


cdef inline object run_queued(_Future future, Thread* thread, context):
    """Takes and returns the context that the worker is in."""
    if start_task(future):
        context = switch_context(context, future.take_context())
        run_started(future, thread, True)
    elif thread.worker != NULL:  # it was dropped, or run by a task that waited for it
        worker_skip_entry(thread.worker)
    return context


cdef inline unsigned short runner_number(Worker* worker) noexcept:
    return min(worker.number + 1, <int>RUNS_ELSEWHERE)


cdef void run_started(_Future future, Thread* thread, bint on_own_pool) noexcept:
    cdef void* outer_batch = thread.batch
    cdef void* outer_future = thread.future
    cdef _Batch batch
    cdef Worker* worker = thread.worker
    cdef bint runs_bytecode, blocks, has_ticket
    with cython.critical_section(future):
        batch, runs_bytecode, blocks = future.batch, PyFunction_Check(future.fn), future.pool is io_pool
        has_ticket = future.watchers is not None and future.watchers.ticket is not None
        future.runner = runner_number(worker) if on_own_pool else RUNS_ELSEWHERE
        if on_own_pool and future.pool is not None:
            count(&worker.backlog, -1)
    count(&worker.counters.tasks, 1)
    thread.batch, thread.future = <void*>batch if on_own_pool else outer_batch, <void*>future
    thread.task_depth += 1
    if blocks:
        thread_block_begin()
    try:
        if has_ticket:
            run_with_ticket(future)
        elif not future.settle(FINISHED, future.call()):
            future.release()
    finally:
        if blocks:
            thread_block_end()
        thread.batch, thread.future = outer_batch, outer_future
        thread.task_depth -= 1
    if not runs_bytecode:
        offer_gil()


cdef int may_run_in_place(_Pool pool) except -1:
    cdef Thread* thread = &this_thread
    if pool is None or not pool.owns_this_thread() or thread.blocks or not 0 < thread.task_depth < MAX_IN_PLACE_DEPTH:
        return False
    if recursion_depth() > Py_GetRecursionLimit() // WAITERS_SHARE:
        return False
    if gevent_is_loaded() and greenlets.in_spawned_greenlet():  # tasks on one thread must nest, and not interleave
        return False
    events = loaded_modules.get("asyncio.events")
    running_loop = None if events is None else getattr(events, "_get_running_loop", None)  # it may be half imported
    return running_loop is None or running_loop() is None


cdef int run_in_place(_Future future) except -1:
    """Runs an awaited task on this thread if it has not started and the rules allow. Returns whether it did."""
    cdef _Pool pool = queued_on(future)
    return may_run_in_place(pool) and run_here(future, pool)


cdef inline _Pool queued_on(_Future future):
    with cython.critical_section(future):
        return future.pool if future.state == PENDING else None


cdef int run_here(_Future future, _Pool pool) except -1:
    if not start_task(future):
        return future.current_state() >= CANCELLED
    if not pool.owns_this_thread():
        pool.count_leaving()
    future.nesting = max(future.nesting, (<_Future>this_thread.future).nesting)
    context = renew_context(None, future.take_context())
    cdef HandledExceptions blank
    cdef HandledExceptions* hidden = hide_handled_exceptions(&blank)
    run_started(future, &this_thread, pool.owns_this_thread())
    show_handled_exceptions(hidden)
    PyContext_Exit(context)
    drop_ended_tasks()
    if future.watchers is not None:
        drop_ended_entries(pool, future)
    return True


cdef int drop_ended_tasks() except -1:
    """Clears this worker's newest entries of tasks that were run in place, or a recursion would keep them all."""
    cdef Worker* worker
    cdef void* task
    while (worker := this_thread.worker) != NULL and (task := deque_pop(&worker.deque)) != NULL:
        if (<_Future>task).current_state() == PENDING:
            pool_submit(worker.pool, task)  # cannot fail: the deque held it a moment ago
            break
        take_from_queue(task)
    return 0


cdef int drop_ended_entries(_Pool pool, _Future ended) except -1:
    """The same for the queue of a high or a low task that was run in place."""
    cdef int priority
    cdef void* task
    with cython.critical_section(ended):
        priority = queue_priority(ticket_of(ended))
    while priority != PRIORITY_NORMAL and (task := pool_take_back(pool.core, priority)) != NULL:
        if (<_Future>task).current_state() == PENDING:
            while not pool_inject(pool.core, task, priority):  # others have filled its slot, and memory has run out
                pass
            break
        take_from_queue(task)
    return 0


@cython.final
cdef class blocking:
    """Marks a wait in a task, as `with blocking():`, so that the pool gives its seat to another task at once."""

    cdef list threads  # one for each open `with`

    def __cinit__(self):
        self.threads = []

    def __init__(self):
        pass

    def __enter__(self):
        self.threads.append(PyThread_get_thread_ident())
        thread_block_begin()

    def __exit__(self, kind, error, traceback):
        thread = PyThread_get_thread_ident()
        if thread not in self.threads:
            raise RuntimeError("blocking() must end on the thread where it began")
        self.threads.remove(thread)
        thread_block_end()
