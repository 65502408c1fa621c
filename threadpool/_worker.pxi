# What a ThreadPool's threads do: run queued tasks, and run in place the ones that they wait for. Part of _pool.pyx.

cdef int MAX_INLINE_DEPTH = 32  # leaves most of Python's recursion limit to the tasks themselves

cdef dict loaded_modules = sys.modules
# Only bytecode offers the GIL to a thread that has asked for it, and a batch of built-in calls runs none.
cdef object offer_gil = eval("lambda: None", {})


cdef void serve(Worker* worker) noexcept with gil:
    # One thread state lasts for the whole of this call. So does one empty context, unless a task writes to it.
    cdef Thread* thread = &this_thread
    cdef bint called
    cdef void* task
    worker.host_id = PyThread_get_thread_ident()
    blank = renew_context(None, None)
    while True:
        with nogil:
            handover_released()
            if called := worker_await_tasks(worker):
                handover_await()
        if not called:
            break
        handover_acquired()
        while (task := worker_next_task(worker)) != NULL:
            run_queued(take_from_queue(task), thread)
            if len(blank):
                blank = renew_context(blank, None)
    worker.host_id = 0
    PyContext_Exit(blank)


cdef object renew_context(entered, model):
    """Leaves the context `entered`, if any, and enters and returns a copy of `model`, or an empty one."""
    fresh = PyContext_New() if model is None else PyContext_Copy(model)
    if entered is not None:
        PyContext_Exit(entered)
    PyContext_Enter(fresh)
    return fresh


cdef inline _Future take_from_queue(void* task):
    cdef _Future future = <_Future>task
    Py_DECREF(future)
    return future


cdef inline void run_queued(_Future future, Thread* thread) noexcept:
    if future.start():  # or else it was cancelled, or run by a task that waited for it
        run_started(future, thread, True)


cdef int run_started(_Future future, Thread* thread, bint in_blank_context) except -1:
    cdef void* outer = thread.task
    cdef _Batch batch
    cdef bint runs_bytecode, blocks
    with cython.critical_section(future):
        batch, context, future.context = future.batch, future.context, None
        runs_bytecode, blocks = PyFunction_Check(future.fn), future.pool is io_pool
    if context is None and not in_blank_context:
        context = PyContext_New()
    if context is not None:
        PyContext_Enter(context)
    count(&thread.worker.counters.tasks, 1)
    thread.task = <void*>batch
    thread.task_depth += 1
    if blocks:
        thread_block_begin()
    try:
        future.settle(FINISHED, future.call())
    finally:
        if blocks:
            thread_block_end()
        thread.task = outer
        thread.task_depth -= 1
        if context is not None:
            PyContext_Exit(context)
    if not runs_bytecode:
        offer_gil()
    return 0


cdef int may_run_in_place(_Pool pool) except -1:
    cdef Thread* thread = &this_thread
    if pool is None or not pool.owns_this_thread() or thread.blocks or not 0 < thread.task_depth < MAX_INLINE_DEPTH:
        return False
    events = loaded_modules.get("asyncio.events")
    running_loop = None if events is None else getattr(events, "_get_running_loop", None)  # it may be half imported
    return running_loop is None or running_loop() is None


cdef int run_in_place(_Future future) except -1:
    """Runs an awaited task on this thread if it has not started and the rules allow. Returns whether it did."""
    cdef _Pool pool
    with cython.critical_section(future):
        pool = future.pool if future.state == PENDING else None
    if not (may_run_in_place(pool) and future.start()):
        return False
    run_started(future, &this_thread, False)
    drop_ended_tasks()
    return True


cdef int drop_ended_tasks() except -1:
    """Clears this worker's newest entries of tasks that were run in place, or a recursion would keep them all."""
    cdef Worker* worker
    cdef void* task
    while (worker := this_thread.worker) != NULL and (task := deque_pop(&worker.deque)) != NULL:
        if (<_Future>task).current_state() == PENDING:
            pool_submit(worker.pool, task)  # cannot fail: its slot is still there
            break
        take_from_queue(task)
    return 0
