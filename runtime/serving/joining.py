"""Runs several calls as one, on a model for which passes/independence has proved that safe."""

from collections.abc import Sequence
from typing import Any

import numpy as np


def joinable_shapes(arrays: list[Any]) -> tuple[tuple[int, ...], ...] | None:
    """None for a call that the proof does not cover: it feeds weights, or has unequal numbers of rows, or none."""
    if not all(isinstance(x, np.ndarray) and len(x) == len(arrays[0]) > 0 for x in arrays):
        return None
    return tuple(x.shape for x in arrays)


def run_joined(
    model: Any, calls: Sequence[list[np.ndarray]], axes: Sequence[int | None], control: Any = None
) -> list[list[np.ndarray]]:
    """Each call's outputs. `axes` has the one along which each output is stacked, or None if all calls share it."""
    results = model.run([np.concatenate(inputs) for inputs in zip(*calls)], control)
    parts = [[y] * len(calls) if axis is None else np.split(y, len(calls), axis) for y, axis in zip(results, axes)]
    return [[part.copy() for part in outputs] for outputs in zip(*parts)]
