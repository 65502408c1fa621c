"""What a Predictor pickles as: where its model came from, and how to compile it."""

import os
import threading
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Any

from .compile import Options
from .formats.fingerprints import Fingerprint
from .load import Source

KEPT = 8  # compiled models that outlive their unpickled predictors, which on a worker last for one task


@dataclass(frozen=True)
class Recipe:
    """Equal only to its own copies: a file that is loaded a second time may have changed."""

    model: Source = field(compare=False, repr=False)
    params: Source | None = field(compare=False, repr=False)
    options: Options = field(compare=False)
    token: bytes = field(default_factory=lambda: os.urandom(16))
    files: tuple[Fingerprint, ...] | None = field(default=None, compare=False, repr=False)  # a pickle may lack them


def compile_once(recipe: Recipe, compiler: Callable[[Recipe], Any]) -> Any:
    """All of a process's unpickled copies of one predictor share one compilation."""
    with _lock:
        return _remembered(recipe, compiler)


@lru_cache(KEPT)
def _remembered(recipe: Recipe, compiler: Callable[[Recipe], Any]) -> Any:
    return compiler(recipe)


def _renew_lock() -> None:
    global _lock
    _lock = threading.RLock()


_lock = threading.RLock()
os.register_at_fork(after_in_child=_renew_lock)
