"""Lets a list of places, most preferred first, decide which of its op's kernels each node may use."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

from ...ops.base.registry import KernelEntry, Op
from ...ops.tensor.movement import size
from ..errors import ModelError
from ..graph.ir import Graph, Node
from ..late_imports import importing


class Place(NamedTuple):
    """A kind of kernel, as Paddle-Lite's users choose them, in the terms of the kernel table's keys."""

    name: str  # the user's, for messages
    place: str  # the device, "cpu" or "cuda". Pickles hold this class, so its fields keep their names
    precision: str  # of floats; or "integer", for a place that serves only the steps that make no floats
    layouts: tuple[str, ...] = ("any", "nhwc")


def pick_kernels(graph: Graph, places: Sequence[Place]) -> Counter[Place]:
    """Narrows each node's op to the kernels of the first place that can run it, and counts the nodes of each place.

    This comes after every rewrite, since rules know ops by identity.
    """
    counts: Counter[Place] = Counter()
    if any(place.place == "cuda" for place in places):
        with importing():
            from ...ops import cuda  # noqa: F401  (it fills the kernel table)
    for node in graph.main.walk() if places else ():
        if isinstance(node.op, Op) and node.op is not size:
            counts[_pick(node, node.op, places)] += 1
    return counts


def _pick(node: Node, op: Op, places: Sequence[Place]) -> Place:
    allowed = [place for place in places if place.precision != "integer" or node.output.dtype.kind != "f"]
    for place in allowed:
        kernels = [entry for entry in op.kernels if _fits(entry, place) and entry.accepts(node.inputs, node.attrs)]
        if kernels:
            # Loops and arithmetic on sizes stay on the CPU whatever is preferred, so its kernels stay in reserve.
            reserve = [entry for entry in op.kernels if entry.device == "cpu" != place.place]
            node.op = op if kernels + reserve == op.kernels else replace(op, kernels=kernels + reserve)
            return place
    for place in allowed:
        if place.place == "cpu":
            node.op = replace(op, kernels=[])  # which leaves the numpy reference
            return place
    names = ", ".join(place.name for place in places)
    raise ModelError(f"{node.origin}: none of the places {names} has a kernel for {op.name} of {node.output.dtype}")


def _fits(entry: KernelEntry, place: Place) -> bool:
    is_precise = entry.precision in (place.precision, "float32")
    return entry.device == place.place and is_precise and entry.layout in place.layouts
