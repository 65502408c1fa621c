"""Ensembles of decision trees."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from ..base.registry import Attrs, Case, Dims, Folding, always, case, f32, known_elements, op
from ..base.stacking import each_vector
from ._forest import ForestScores


@dataclass(frozen=True, eq=False, repr=False)
class Forest:
    """The nodes of all the trees, in any order. They may share children, but form no cycle.

    A row goes to a node's second child if its feature lies within the bounds, ends included, and otherwise, as NaN
    always does, to the first. A leaf is both its own children. Its votes each give a weight to one of `width` targets.
    """

    roots: np.ndarray
    features: np.ndarray
    bounds: np.ndarray  # [nodes, 2], of the weights' dtype
    children: np.ndarray  # [nodes, 2]
    offsets: np.ndarray  # [nodes + 1], of each node's votes
    targets: np.ndarray
    weights: np.ndarray
    width: int

    def __repr__(self) -> str:
        return f"({self.roots.size} trees, {self.features.size} nodes)"


def _work(x: Dims, _: Dims, attrs: Attrs, results: int) -> int:
    return known_elements(x[:1]) * int(ForestScores(**attrs).row_cost)


@op(ForestScores, native=always, folding=Folding.KERNEL, multiply_adds=_work, stacks=each_vector)
def forest_scores(x: np.ndarray, *, forest: Forest, kind: str) -> np.ndarray:
    """For each row and target, the "sum", "min" or "max" of the votes of the leaves that it reaches, or 0 if none."""
    y = np.full((len(x), forest.width), 0 if kind == "sum" else np.nan, x.dtype)
    combine = {"sum": np.add, "min": np.fmin, "max": np.fmax}[kind]
    for row, scores in zip(x, y):
        for node in forest.roots:
            while forest.children[node, 0] != node:
                low, high = forest.bounds[node]
                node = forest.children[node, int(low <= row[forest.features[node]] <= high)]
            votes = slice(*forest.offsets[node : node + 2])
            combine.at(scores, forest.targets[votes], forest.weights[votes])
    return y if kind == "sum" else np.where(np.isnan(y), 0, y)


def sample_forest(rng: "np.random.Generator", trees: int, features: int, width: int, dtype: str) -> Forest:
    """Uneven trees that share nodes, with whole numbers for bounds and up to two votes in a leaf."""
    count = 12 * trees + 1
    own = np.arange(count)[:, None]
    children = np.where(rng.random((count, 1)) < 0.3, own, np.minimum(own + rng.integers(1, 6, (count, 2)), count - 1))
    bounds = np.sort(rng.choice([-np.inf, -1, 0, 1, np.inf], (count, 2))).astype(dtype)
    offsets = np.cumsum([0, *rng.integers(3, size=count)])
    votes = rng.integers(width, size=offsets[-1]), rng.standard_normal(offsets[-1]).astype(dtype)
    return Forest(12 * np.arange(trees), rng.integers(features, size=count), bounds, children, offsets, *votes, width)


@forest_scores.cases
def _forests() -> Iterator[Case]:
    for rows, trees, width in [(0, 2, 1), (1, 19, 3), (3, 0, 2), (7, 3, 9), (150, 11, 2)]:
        x = f32(rows, 5, scale=1.5).round()
        x[x == 2], x[x == 3], x[x == -3] = np.nan, np.inf, -np.inf
        for kind, dtype in [("sum", "float32"), ("sum", "float64"), ("min", "float32"), ("max", "float64")]:
            forest = sample_forest(np.random.default_rng(rows), trees, 5, width, dtype)
            yield case(x.astype(dtype), forest=forest, kind=kind)
