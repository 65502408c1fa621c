"""Makes up a model's inputs from their shapes."""

import argparse
import re
from collections.abc import Sequence
from typing import Any

import numpy as np

from ...graph.feeds import shape_text
from ...graph.lod import LoDTensor
from ...graph.ports import TensorSpec

Shape = tuple[int, ...]


def named_shape(text: str) -> tuple[str, Shape]:
    name, _, sizes = text.rpartition("=")
    if not re.fullmatch(r"\d{1,12}([xX,]\d{1,12})*", sizes):
        raise argparse.ArgumentTypeError(f"expected sizes such as 1x3x640x640 or NAME=1x128; got {text!r}")
    return name, tuple(map(int, re.split("[xX,]", sizes)))


def sample_inputs(specs: Sequence[TensorSpec], shapes: dict[str, Shape]) -> dict[str, Any]:
    """`shapes` is by name. The one under "" serves every other input that it fits."""
    names = [spec.name for spec in specs]
    for name, shape in shapes.items():
        if name and name not in names:
            raise ValueError(f"--shape names {name!r}, but the model takes {', '.join(map(repr, names))}")
        if not name and not any(_fits(spec, shape) for spec in specs if spec.name not in shapes):
            takes = ", ".join(f"{spec.name!r} {shape_text(spec.shape)}" for spec in specs)
            raise ValueError(f"--shape {shape_text(shape)} fits no input; the model takes {takes}")
    noise, inputs = np.random.default_rng(0), {}
    for spec in specs:
        shape = _shape(spec, shapes)
        # 1 is a valid id, mask, length and scale.
        one = "1" if spec.dtype.kind == "O" else 1
        array = (np.full(shape, one) if spec.dtype.kind in "biuO" else noise.uniform(-1, 1, shape)).astype(spec.dtype)
        lod = [[0, 1]] * (spec.lod_level - 1) + [[0, *shape[:1]]]
        inputs[spec.name] = LoDTensor(array, lod) if spec._reads_lod else array
    return inputs


def _fits(spec: TensorSpec, shape: Shape) -> bool:
    is_of_rank = len(shape) == len(spec.shape) or not spec.has_rank
    return is_of_rank and all(fixed in (None, size) for fixed, size in zip(spec.shape, shape))


def _shape(spec: TensorSpec, shapes: dict[str, Shape]) -> Shape:
    if spec.name in shapes:
        return shapes[spec.name]
    if "" in shapes and _fits(spec, shapes[""]):
        return shapes[""]
    if not spec.has_rank:
        raise ValueError(f"input {spec.name!r} declares no rank: give its sizes, as in --shape {spec.name}=1x8")
    sizes = [1 if size is None and axis == 0 else size for axis, size in enumerate(spec.shape)]
    if None in sizes:
        example = "x".join("N" if size is None else str(size) for size in sizes)
        raise ValueError(f"input {spec.name!r} has sizes that are not fixed: give --shape {spec.name}={example}")
    return tuple(size or 0 for size in sizes)
