# What becomes of tasks and workers when the interpreter exits. Part of _pool.pyx.


def _drain_all():
    """Waits for the tasks submitted so far, and for those that they submit to any pool."""
    cdef _Pool pool
    with cython.critical_section(ledger):
        live = live_pools()
        for pool in live:
            pool.renew_batch_after_fork()
            pool.batch.holds_up_exit = True
    for pool in live:
        pool._drain()
        with cython.critical_section(ledger):
            pool.batch.holds_up_exit = False  # _drain() keeps an empty batch, which later tasks will join
    while exit_awaits:
        exit_awaits.pop().wait()


cdef bint any_unfinished() noexcept:
    with cython.critical_section(ledger):
        return count_unfinished(0) > 0


def _stop_all():
    """Finishes every task and ends every worker, so that none asks for the GIL while the interpreter is torn down."""
    global exiting
    with cython.critical_section(ledger):
        exiting = True
    try:
        while any_unfinished():
            _drain_all()
            time.sleep(0)
        for pool in live_pools():
            pool._close()
        while workers_alive():
            time.sleep(0.0002)
    finally:
        permits_stop_waiting()
