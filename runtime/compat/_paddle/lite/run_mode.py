"""Paddle-Lite's power modes: how many cores the process's pool uses, and whether the big or the little ones."""

from __future__ import annotations

import enum
import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from .....threadpool._pool import _set_core_limit
from .....threadpool.interface import affinity
from ..threads import thread_count


class PowerMode(enum.IntEnum):
    LITE_POWER_HIGH = 0
    LITE_POWER_LOW = 1
    LITE_POWER_FULL = 2
    LITE_POWER_NO_BIND = 3
    LITE_POWER_RAND_HIGH = 4
    LITE_POWER_RAND_LOW = 5


def _cpus_for(mode: PowerMode, threads: int, capacities: dict[int, int]) -> frozenset[int]:
    """Empty where there is nothing to choose. The little cores are the slowest kind, and the big ones the rest."""
    if mode is PowerMode.LITE_POWER_NO_BIND or len(set(capacities.values())) < 2:
        return frozenset()
    little = frozenset(cpu for cpu, capacity in capacities.items() if capacity == min(capacities.values()))
    big = frozenset(capacities) - little
    if mode in (PowerMode.LITE_POWER_LOW, PowerMode.LITE_POWER_RAND_LOW):
        return little
    return frozenset() if mode is PowerMode.LITE_POWER_FULL and threads > len(big) else big


class DeviceInfo:
    """The state is the process's, so every instance is the same."""

    _cpus: frozenset[int] = frozenset()

    @staticmethod
    def Init() -> None:
        """Has no effect: SetRunMode looks at the cores itself."""

    @staticmethod
    def Global() -> DeviceInfo:
        return DeviceInfo()

    @staticmethod
    def SetRunMode(mode: PowerMode, threads: int = 1) -> None:
        """Caps the cores that the whole process computes on, at `threads` and at the number that the mode has."""
        threads = thread_count(threads)
        cpus = _cpus_for(PowerMode(mode), threads, affinity.capacities())
        if cpus or DeviceInfo._cpus:
            affinity.confine_threads(cpus or affinity.ALLOWED)
        DeviceInfo._cpus = cpus
        _set_core_limit(min(threads, len(cpus) or threads))


@contextmanager
def on_chosen_cpus() -> Iterator[None]:
    """A caller computes its own request, so it goes where the pool's threads are for as long as that takes."""
    cpus = DeviceInfo._cpus
    if not cpus:
        yield
        return
    before = os.sched_getaffinity(0)
    with suppress(OSError):  # they have gone offline
        os.sched_setaffinity(0, cpus)
    try:
        yield
    finally:
        os.sched_setaffinity(0, before)
