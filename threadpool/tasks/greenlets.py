"""Living with gevent's monkey patch: a wait lets the thread's other greenlets run, and any thread can end it.

Nothing here imports gevent unless the program has, and the patch may come at any time.
"""

import sys
from collections.abc import Callable
from typing import Any


def is_patched(module: str | None = None) -> bool:
    """Whether that module is, or by default any."""
    saved = getattr(sys.modules.get("gevent.monkey"), "saved", ())  # it may be half imported
    return bool(saved) if module is None else module in saved


def _hub() -> Any:
    """This thread's, or None. A thread without one has no other greenlets."""
    get_hub = getattr(sys.modules.get("gevent._hub_local"), "get_hub_if_exists", None)
    return get_hub() if get_hub and is_patched() else None


def _native(name: str) -> Any:
    return sys.modules["gevent.monkey"].get_original("_thread", name)


def _on_main_thread() -> bool:
    from gevent import hub

    return bool(_native("get_ident")() == hub.MAIN_THREAD_IDENT)


def in_spawned_greenlet() -> bool:
    return _hub() is not None and sys.modules["greenlet"].getcurrent().parent is not None


class Alarm:
    """One greenlet waits for it, and any thread may call it."""

    def __init__(self, hub: Any) -> None:
        from gevent.event import Event

        self.loop, self.event = hub.loop, Event()

    def __call__(self, *_: object) -> None:
        self.loop.run_callback_threadsafe(self.event.set)

    def wait(self, seconds: float | None) -> None:
        """gevent knows nothing of our threads, so only a timeout keeps it from taking this for a deadlock."""
        if self.event.wait(seconds):
            self.event.clear()


def alarm_for_this_thread() -> Alarm | None:
    """None where a wait should block the whole thread."""
    hub = _hub()
    return None if hub is None or sys.modules["greenlet"].getcurrent() is hub else Alarm(hub)


class _OnMainThread:
    """A done callback that runs in a greenlet of the main thread. It equals the function that it wraps."""

    def __init__(self, fn: Callable[[Any], object]) -> None:
        import gevent

        self.fn, self.loop = fn, gevent.get_hub().loop
        self.expected = self.loop.async_()  # while it is active, gevent does not take the program to be deadlocked
        self.expected.start(int)

    def __eq__(self, other: object) -> bool:
        return self.fn == other

    def __call__(self, future: Any) -> None:
        if _on_main_thread():
            self.fn(future)
        else:
            self.loop.run_callback_threadsafe(sys.modules["gevent"].spawn, future._when_done, self.fn)

    def __del__(self) -> None:
        self.loop.run_callback_threadsafe(self.expected.close)


def keep_on_this_thread(fn: Callable[[Any], object]) -> Callable[[Any], object]:
    """The patched queues and sockets that a greenlet's callback is likely to use belong to its own thread."""
    return _OnMainThread(fn) if is_patched("threading") and _on_main_thread() else fn


def start_due_callbacks() -> None:
    if alarm_for_this_thread() is not None:
        sys.modules["gevent"].sleep(0.001)  # a whole turn of the loop


def call_where_greenlets_run(start: Callable[[], object], stay: Callable[[], object]) -> None:
    """Calls `start`, which starts a patched thread. That is a greenlet, which runs only while its real thread waits in
    gevent's way. Only the main thread can be counted on for that, so any other hands it to a new one, which then calls
    `stay`."""
    if _on_main_thread():
        start()
        return

    def host() -> None:
        start()
        stay()
        close_hub()

    _native("start_new_thread")(host, ())


def close_hub() -> None:
    """For a thread that is ending. A patched call may have given it a hub, which holds open files."""
    if (hub := _hub()) is not None and not _on_main_thread():
        hub.destroy(destroy_loop=True)
