# What becomes of tasks and workers when the interpreter exits. Part of _pool.pyx.


def _drain_all():
    """Waits for the tasks submitted so far, and for those that they submit to any pool."""
    cdef _Pool pool
    live = live_pools()
    for pool in live:
        with cython.critical_section(pool):
            pool.renew_batch_after_fork()
            pool.batch.holds_up_exit = True
    for pool in live:
        pool._drain()
        with cython.critical_section(pool):
            pool.batch.holds_up_exit = False  # _drain() keeps an empty batch, which later tasks will join
    while exit_awaits:
        exit_awaits.pop().wait()


cdef bint any_unfinished() except -1:
    cdef int64_t crossings = add_shared(&exit_crossings, 0)
    cdef _Pool pool
    for pool in live_pools():
        with cython.critical_section(pool):
            pool.renew_batch_after_fork()
            if not pool.batch.is_empty():
                return True
    return add_shared(&exit_crossings, 0) != crossings  # to a pool that had been looked at already


def _stop_all():
    """Finishes every task and ends every worker, so that none asks for the GIL while the interpreter is torn down."""
    global exiting
    exiting = True
    try:
        while any_unfinished():
            _drain_all()
            time.sleep(0)
        for pool in live_pools():
            pool._close()
        timer.close()
        while workers_alive():
            time.sleep(0.0002)
    finally:
        permits_stop_waiting()
