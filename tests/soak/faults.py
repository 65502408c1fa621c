"""Faults that --inject puts into oarlock, to show that the soak's checks can fail."""

import itertools
import mmap
import os

import numpy as np

from oarlock.runtime import Predictor
from oarlock.threadpool import Future, ThreadPool
from soak.growth import LIBC

LEAKED = 300  # bytes a call
kept = []


def after_each_run(action):
    run = Predictor.run

    def faulty(*args, **kwargs):
        outputs = run(*args, **kwargs)
        action(outputs)
        return outputs

    Predictor.run = faulty


def flip_a_bit(outputs):
    np.asarray(outputs[0]).reshape(-1).view(np.uint8)[:1] ^= 1


def wrong_answer():
    """The lowest bit of one number, in runs on the pool."""
    submit = Predictor.submit
    Predictor.submit = lambda *args, **kwargs: submit(*args, **kwargs).then(lambda y: flip_a_bit(y) or y)


def wrong_answer_in_child():
    os.register_at_fork(after_in_child=lambda: after_each_run(flip_a_bit))


def lost_task():
    """One submitted run never starts, and cannot be cancelled."""
    submit, calls, lost = Predictor.submit, itertools.count(), Future()
    lost.set_running_or_notify_cancel()
    Predictor.submit = lambda *args, **kwargs: lost if next(calls) == 5 else submit(*args, **kwargs)


def repeated_task():
    """Each item of a map runs twice."""
    pool_map = ThreadPool.map
    ThreadPool.map = lambda pool, fn, items, **options: pool_map(pool, lambda x: (fn(x), fn(x))[0], items, **options)


def leak():
    after_each_run(lambda _: LIBC.malloc(LEAKED))


def leak_of_pages():
    """As much, but mapped directly, so that only RSS shows it."""
    pages = mmap.mmap(-1, 1 << 32, mmap.MAP_PRIVATE)
    after_each_run(lambda _: pages.write(bytes(LEAKED)))


def large_leak():
    """Enough to show in a few calls."""
    after_each_run(lambda _: (LIBC.malloc(300_000), kept.append([object() for _ in range(300)])))


FAULTS = {
    fault.__name__.replace("_", "-"): fault
    for fault in (wrong_answer, wrong_answer_in_child, lost_task, repeated_task, leak, leak_of_pages, large_leak)
}
