"""joblib's back end "oarlock", which runs its batches as tasks of the shared pool."""

import contextlib
import threading
from collections import deque
from collections.abc import Callable
from contextvars import Context, copy_context
from typing import Any

from .._pool import Async, _core_limit, blocking, scope
from .binaries import version_numbers
from .report import Library

OLDEST, TOO_NEW = (1, 5), (1, 7)  # only private attributes say which call a batch is part of
Outcome = tuple[Any, BaseException | None]


class Batches:
    """The batches of one Parallel, of which it queues more than may run at once."""

    def __init__(self, most: int) -> None:
        self._free, self._lock = most, threading.Lock()
        self._queued: deque[tuple[Callable[[], Any], Callable[[Outcome], None], Context]] = deque()

    def submit(self, batch: Callable[[], Any], callback: Callable[[Outcome], None]) -> None:
        with self._lock:
            self._queued.append((batch, callback, copy_context()))
            if self._free:
                self._start_one()
                self._free -= 1

    def _start_one(self) -> None:
        """joblib waits for ever for a batch that never calls back. So a task that its scope drops is replaced by one in
        no scope, which reports that."""
        started: list[bool] = []
        Async(self._run_one, started)._when_done(lambda _: started or Context().run(self._start_one))

    def _run_one(self, started: list[bool]) -> None:
        """One for each task, so that the pool's other tasks get their turns."""
        started.append(True)
        with self._lock:
            if not self._queued:
                self._free += 1
                return
            batch, callback, context = self._queued.popleft()
        context.run(self._run, batch, callback)

    def _run(self, batch: Callable[[], Any], callback: Any) -> None:
        try:
            if callback.parallel._aborting or callback.parallel._call_id != callback.parallel_call_id:
                raise RuntimeError("the call has ended")  # joblib ignores this outcome
            if (own := scope.current()) is not None:
                own.check()
            outcome: Outcome = batch(), None
        except BaseException as error:
            outcome = None, error
        try:
            callback(outcome)
        finally:
            self._start_one()


def adopt(joblib: Any) -> Library:
    if not OLDEST <= version_numbers(joblib.__version__)[:2] < TOO_NEW:
        return Library("joblib", joblib.__version__, joblib.__file__, False, "this version is not known")

    class OarlockBackend(joblib.ParallelBackendBase):
        """Under parallel_config one of these serves many a Parallel at once, so each keeps its own batches."""

        supports_retrieve_callback = uses_threads = supports_sharedmem = True
        _serves_generators = False

        def effective_n_jobs(self, n_jobs: int | None) -> int:
            if n_jobs == 0:
                raise ValueError("n_jobs must not be 0")
            return 1 if n_jobs is None else n_jobs if n_jobs > 0 else max(_core_limit() + 1 + n_jobs, 1)

        def configure(self, n_jobs: int | None = 1, parallel: Any = None, **_: Any) -> int:
            most = self.effective_n_jobs(n_jobs)
            parallel._oarlock_batches = Batches(most)
            if parallel.return_generator:
                self._serves_generators = True
            return most

        def submit(self, func: Callable[[], Any], callback: Any) -> None:
            callback.parallel._oarlock_batches.submit(func, callback)

        def retrieve_result_callback(self, out: Outcome) -> Any:
            result, error = out
            if error is not None:
                raise error
            return result

        def retrieval_context(self) -> contextlib.AbstractContextManager[Any]:
            # A generator keeps the context open while its consumer computes, and may end on another thread.
            return contextlib.nullcontext() if self._serves_generators else blocking()

        def get_nested_backend(self) -> tuple[Any, None]:
            if self.nesting_level:
                return super().get_nested_backend()
            return OarlockBackend(nesting_level=1), None

    joblib.register_parallel_backend("oarlock", OarlockBackend)
    return Library("joblib", joblib.__version__, joblib.__file__, True, 'has the back end "oarlock"')
