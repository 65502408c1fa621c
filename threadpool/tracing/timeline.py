"""trace(), and the Chrome JSON that it writes."""

import contextlib
import os
import threading
import warnings
from collections.abc import Iterator
from typing import Any, TextIO

from ._recording import Recording

CAPACITY = 500_000  # events of 128 bytes
CATEGORIES = ("task", "steal", "step", "loop")  # TraceKind, in core/trace.h


@contextlib.contextmanager
def trace(path: str | os.PathLike[str]) -> Iterator[None]:
    """Records the whole process's tasks, steals, loops and model steps, and writes them to `path` for Perfetto."""
    recording = Recording(CAPACITY)  # first, so that a second trace is refused before it empties a file
    try:
        with open(os.fspath(path), "w", encoding="ascii") as file:
            names = _thread_names()
            try:
                yield
            finally:
                if recording.close():
                    _write(file, recording, names | _thread_names())
    finally:
        recording.close()
    if recording.dropped:
        message = f"the trace holds its first {CAPACITY:,} events; {recording.dropped:,} more were dropped"
        warnings.warn(message, RuntimeWarning, stacklevel=3)


def _thread_names() -> dict[int | None, str]:
    return {thread.ident: thread.name for thread in threading.enumerate()}


def _write(file: TextIO, recording: Any, names: dict[int | None, str]) -> None:
    import json  # here, since few processes trace

    file.write(f'{{"displayTimeUnit": "ns", "otherData": {{"dropped": {recording.dropped}}}, "traceEvents": [\n')
    process = os.getpid()
    file.write(json.dumps({"ph": "M", "name": "process_name", "pid": process, "args": {"name": "oarlock"}}))
    file.writelines(",\n" + json.dumps(event | {"pid": process}) for event in _events(recording, names))
    file.write("\n]}\n")


def _events(recording: Any, names: dict[int | None, str]) -> Iterator[dict[str, Any]]:
    tracks: dict[tuple[int, int, int], int] = {}
    for kind, name, start, end, thread, worker, helper in recording:
        if (track := tracks.get((thread, worker, helper))) is None:
            track = tracks[thread, worker, helper] = len(tracks) + 1
            own_name = names.get(thread, "thread")
            title = f"helper-{helper}" if helper else f"worker-{worker}" if worker >= 0 else own_name
            yield {"ph": "M", "name": "thread_name", "tid": track, "args": {"name": title}}
        shape = {"ph": "X", "dur": (end - start) / 1e3} if end else {"ph": "i", "s": "t"}
        yield {"name": name, "cat": CATEGORIES[kind], "ts": (start - recording.started) / 1e3, "tid": track, **shape}
