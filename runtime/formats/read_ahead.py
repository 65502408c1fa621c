"""Reads a file's weights on an idle core, while the thread that loads it imports and parses."""

from __future__ import annotations

import os
import sys
from collections.abc import Mapping
from io import BufferedIOBase, BytesIO
from threading import Thread

import numpy as np

from ...threadpool.tasks.greenlets import is_patched
from ..errors import ModelError
from ._reading import Reading, has_idle_core

_WORTH_A_THREAD = 8 << 20  # bytes. Starting one can take as long as reading fewer
_LARGEST_IN_HEAP = 31 << 20  # bytes. glibc always maps a block that is much larger


class ReadAhead:
    """Its arrays hold their bytes once `wait` has returned, or its `with` block has ended."""

    def __init__(self, file: BufferedIOBase, spans: Mapping[bytes, tuple[int, int]]) -> None:
        """Each span is an offset and a length, under any key."""
        # Once it has freed so large a block, glibc takes such blocks from its heap. There, a packed weight can use the
        # pages of one that has been freed, and fresh pages are most of the cost of packing.
        np.empty(max((size for _, size in spans.values() if size <= _LARGEST_IN_HEAP), default=0), np.uint8)
        self.arrays = {key: np.empty(size, np.uint8) for key, (_, size) in spans.items()}
        self._file, self._parts = file, [(spans[key][0], array) for key, array in self.arrays.items()]
        self._reading = Reading(-1, []) if isinstance(file, BytesIO) else Reading(file.fileno(), self._parts)
        self._thread: Thread | None = None
        self._process = os.getpid()

    def __enter__(self) -> ReadAhead:
        if isinstance(self._file, BytesIO):
            for offset, array in self._parts:
                self._file.seek(offset)
                self._file.readinto(array.data)
        elif sum(map(len, self.arrays.values())) >= _WORTH_A_THREAD and _has_threads() and has_idle_core():
            self._start_thread()
        return self

    def __exit__(self, kind: type[BaseException] | None, *error: object) -> None:
        if kind is None:
            return self.wait()
        self._reading.abandon()
        self._join()

    def wait(self) -> None:
        if self._thread and self._process != os.getpid():  # a signal's handler has forked, leaving the thread behind
            self._reading, self._thread = Reading(self._file.fileno(), self._parts), None
        self._reading.read_rest()
        self._join()
        if not self._reading.was_whole():
            raise ModelError("was cut short while its weights were read")

    def _start_thread(self) -> None:
        # Not a task, which could wait behind a long queue, or be dropped with the caller's scope.
        thread = Thread(target=self._reading.read_alone, name="oarlock-reader")
        try:
            thread.start()
        except RuntimeError:  # the system has no thread to give, so `wait` reads it all
            return
        except BaseException:  # Ctrl-C, after which the file is closed under a thread that may have started
            self._reading.abandon()
            raise
        self._thread = thread
        self._reading.keep_off_this_cpu()

    def _join(self) -> None:
        if self._thread:
            self._thread.join()


def _has_threads() -> bool:
    """At exit, `Thread.start` may never return. Under gevent it starts a greenlet, which would read all on one core."""
    return not (sys.is_finalizing() or is_patched("threading"))
