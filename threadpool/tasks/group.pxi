# TaskGroup. Part of _pool.pyx, where no KeyboardInterrupt can come between queueing a task and counting it.

cdef enum:
    UNOPENED, OPEN, ENDED


@cython.final
cdef class TaskGroup:
    """A `with` block that waits for the tasks submitted through it. `pool` is a ThreadPool: by default, the shared one.

    The first failure, in a task or in the block, cancels the tasks that have not started, and any that are
    submitted later. Once the running ones have finished it is raised, not in an ExceptionGroup; the block's own comes
    before a task's. Other failures stay in their futures. Ctrl-C does the same, and a second one stops the wait.

    The group's tasks may submit more to it. A task that its scope drops is a failure too, with the scope's error.
    """

    # The critical section guards these.
    cdef _Pool pool
    cdef int phase
    cdef bint stopped
    cdef dict unfinished  # futures, as an ordered set
    cdef _Future first_failed

    def __cinit__(self, pool=None):
        if not (pool is None or isinstance(pool, _Pool)):
            raise TypeError(f"pool must be a ThreadPool, but it is {pool!r}")
        self.pool = shared_pool if pool is None else pool
        self.unfinished = {}

    def __enter__(self):
        with cython.critical_section(self):
            if self.phase != UNOPENED:
                raise RuntimeError("a TaskGroup can be entered only once")
            self.phase = OPEN
        return self

    def __exit__(self, kind, error, traceback):
        cdef _Future failed
        try:
            if error is not None:
                self.stop()
            self.join()
        except BaseException:  # Ctrl-C. Running tasks may use what the block owns, so only a second one leaves them.
            self.stop()
            self.join()
            raise
        finally:
            with cython.critical_section(self):
                self.phase = ENDED
                failed, self.first_failed = self.first_failed, None
        # A block that waited for a task which the group then cancelled should hear why.
        if failed is not None and (error is None or isinstance(error, CancelledError)):
            failed.result()

    cdef _Future add(self, _Future future):
        cdef bint stopped
        try:
            with cython.critical_section(self):
                if self.phase != OPEN:
                    raise RuntimeError("a TaskGroup takes tasks only while its `with` block is open")
                self.unfinished[future] = None
                stopped = self.stopped
            future._when_done(self._task_ended)
            if stopped:
                future.cancel()
            else:
                self.pool.submit_task(future)
        except BaseException:
            future.cancel()
            raise
        return future

    def _task_ended(self, _Future future):
        cdef bint is_first = False
        cdef bint failed = is_failure(future.outcome) or (future.state != FINISHED and was_stopped(future))
        with cython.critical_section(self):
            if failed and self.first_failed is None and self.phase == OPEN:
                self.first_failed, is_first = future, True
            self.unfinished.pop(future, None)
        if is_first:
            self.stop()

    cdef int stop(self) except -1:
        with cython.critical_section(self):
            self.stopped = True
            futures = list(self.unfinished)
        for future in futures:
            future.cancel()
        return 0

    cdef int join(self) except -1:
        while True:
            with cython.critical_section(self):
                futures = list(self.unfinished)
                if not self.unfinished:
                    self.phase = ENDED
                    return 0
            if this_thread.worker != NULL:  # a worker runs what it can itself, before it sleeps for the rest
                for future in futures:
                    run_in_place(future)
            for future in futures:
                (<_Future>future).await_end(None)
                self._task_ended(future)  # a waiter can wake before the callbacks have run
