"""Seeded random cases. Each op has a method of its own name, in one of the families, which draws a valid one."""

import random
from contextlib import suppress

from tests.ops.harness import ALL_OPS

from .base import Unfit
from .detection import Detection
from .layers import Layers
from .sequences import Sequences
from .tensors import Tensors

DRAWN_OPS = [name for name in ALL_OPS if name != "foreign"]  # which has no kernel but the caller's function


class Cases(Layers, Tensors, Sequences, Detection):
    pass


def draw_cases(name, count, seed=0):
    draw = getattr(Cases(random.Random(f"{name} {seed}")), name)
    while count:
        with suppress(Unfit):
            yield draw()
            count -= 1
