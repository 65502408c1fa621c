"""Bounds the wait for a hub that accepts a request and never answers.

huggingface_hub sends some requests with no timeout, and repeats others for minutes. Hooks on its HTTP client give each
of our requests a timeout, and put the rest of a fetch offline once one has run out, so that the cache is used if it can
be. They leave the program's other requests alone.
"""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any


@dataclass
class _Fetch:
    repository: str
    unanswered: str = ""  # the address of the last request, until its answer begins
    due: float = 0.0
    is_silent: bool = False


_fetch: ContextVar[_Fetch | None] = ContextVar("fetch", default=None)


@contextmanager
def giving_up_on_silence(client: Any, repository: str) -> Iterator[None]:
    for event, hook in (("request", _asking), ("response", _answered)):
        if hook not in client.event_hooks[event]:
            client.event_hooks[event].append(hook)
    token = _fetch.set(_Fetch(repository))
    try:
        yield
    finally:
        _fetch.reset(token)


def _asking(request: Any) -> None:
    from huggingface_hub import constants, errors

    fetch = _fetch.get()
    if not fetch:
        return
    # The library also makes optional requests, for its statistics, whose silence says nothing.
    matters = fetch.repository in fetch.unanswered or fetch.unanswered == str(request.url)
    fetch.is_silent |= matters and time.monotonic() >= fetch.due
    if fetch.is_silent:
        raise errors.OfflineModeIsEnabled("the hub does not answer")
    timeouts = request.extensions.get("timeout", {})
    usual = constants.HF_HUB_ETAG_TIMEOUT
    timeouts = {stage: timeouts.get(stage) or usual for stage in ("connect", "read", "write", "pool")}
    request.extensions["timeout"] = timeouts
    fetch.unanswered, fetch.due = str(request.url), time.monotonic() + min(timeouts.values())


def _answered(response: Any) -> None:
    if fetch := _fetch.get():
        fetch.unanswered = ""
