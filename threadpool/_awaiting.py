"""`await future`. Imported on first use, so that a program without asyncio never loads it."""

import asyncio
import contextlib
from collections.abc import Generator
from typing import Any, TypeVar

from ._pool import Future

T = TypeVar("T")


def await_future(future: Future[T]) -> Generator[Any, None, T]:
    # Only a wake-up goes through asyncio. An exception that nobody awaits then stays unread, and is logged.
    if not future.done():
        loop = asyncio.get_running_loop()
        ended = loop.create_future()

        def resume() -> None:
            if not ended.cancelled():
                ended.set_result(None)

        def wake(_: object) -> None:
            with contextlib.suppress(RuntimeError):  # the loop has been closed
                loop.call_soon_threadsafe(resume)

        future.add_done_callback(wake)
        try:
            yield from ended
        except asyncio.CancelledError:
            future._remove_done_callback(wake)
            future.cancel()
            raise
    if future.cancelled():
        raise asyncio.CancelledError
    try:
        return future.result()
    finally:
        del future  # the exception's traceback holds this frame
