"""`await future`, and asyncio.wait. Imported on first use, so that a program without asyncio never loads it."""

import asyncio
import contextlib
from collections.abc import Callable, Generator
from typing import Any


class OnRunningLoop:
    """A done callback that runs on the event loop that added it, and wakes it. It equals the function that it wraps."""

    def __init__(self, fn: Callable[[Any], object]) -> None:
        self.fn, self.loop = fn, asyncio.get_running_loop()

    def __eq__(self, other: object) -> bool:
        return self.fn == other

    def __call__(self, future: object) -> None:
        with contextlib.suppress(RuntimeError):  # the loop has been closed
            self.loop.call_soon_threadsafe(self.fn, future)


def await_future(future: Any) -> Generator[Any, None, Any]:
    """`future` is a _pool.Future, which imports this module."""
    # Only a wake-up goes through asyncio. An exception that nobody awaits then stays unread, and is logged.
    if not future.done():
        ended = asyncio.get_running_loop().create_future()

        def resume(_: object) -> None:
            if not ended.cancelled():
                ended.set_result(None)

        wake = OnRunningLoop(resume)
        watched = future._begin_await()
        watched._when_done(wake)
        try:
            yield from ended
        except asyncio.CancelledError:
            watched._remove_done_callback(wake)
            watched.cancel()
            future.cancel()
            raise
        if not future.done():  # the awaiter's scope has stopped
            future = watched
        del watched
    if future.cancelled():
        raise asyncio.CancelledError
    try:
        return future.result()
    finally:
        del future  # the exception's traceback holds this frame
