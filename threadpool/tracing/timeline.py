"""trace(), and the Chrome JSON that it writes."""

import contextlib
import os
import threading
import warnings
from collections.abc import Iterator
from typing import Any, TextIO

from ._recording import Recording

CAPACITY = 500_000  # events of 128 bytes
CATEGORIES = ("task", "steal", "step", "loop", "scope")  # TraceKind, in core/trace.h


@contextlib.contextmanager
def trace(path: str | os.PathLike[str]) -> Iterator[None]:
    """Records what every thread does inside a `with` block, and writes it to `path` as Chrome's JSON, for Perfetto.

    Each thread has a track: `worker-N`, `helper-N`, its Python name, or else `thread`. The events' categories are:

    - `task`: a Python task, a chunk of a map or a function pointer, by its function's name; or a spawned native task,
      if it was stolen. Those of `then`, `RunAndGetException` and `parallel_for` have the name of our wrapper.
    - `step`: a model's step on the CPU, by the model's own op and variable.
    - `loop`: a thread's run through its share of a native loop. A loop that runs alone has none.
    - `scope`: a span round each task and each run that belongs to a scope, by the scope's name and priority.
    - `steal`: the instant at which a thread took work from another.

    Times are in microseconds from the block's start, a span is kept only if it lies inside the block, and names are cut
    to 96 bytes. The first 500,000 events are kept, in 64 MB at most. More give a RuntimeWarning, and are counted in the
    file's `otherData.dropped`. An event reads the clock; with no trace open, its hook costs a load and a branch.

    The file is opened on the way in, and written on the way out, after an exception too. A second trace at once raises
    RuntimeError. A forked child does not add to its parent's trace, and may open its own.
    """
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
