"""The thread counts that Paddle's configs take, as caps on a run's share of the pool."""

import operator


def thread_count(count: int) -> int:
    """Paddle runs on one thread when it is given fewer."""
    return max(1, min(operator.index(count), 2**31 - 1))


class CapsThreads:
    _threads: int  # 0 until it is set

    def set_cpu_math_library_num_threads(self, count: int) -> None:
        """The most cores that one run may use. Left alone, a run uses all that are free."""
        self._threads = thread_count(count)

    def cpu_math_library_num_threads(self) -> int:
        return self._threads or 1
