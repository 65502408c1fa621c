"""The tree ensembles of ai.onnx.ml."""

from dataclasses import dataclass, fields
from typing import Any

import numpy as np

from ....ops.tensor.forest import Forest, forest_scores
from ...graph.ir import Value
from ..emit import Emitter
from .ml_scores import best_label, class_labels, looked_up, lowers_ml, rows_of, transformed
from .op import COUNTS, OnnxOp

_LEQ, _LT, _GTE, _GT, _EQ, _NEQ, _MEMBER, _LEAF = range(8)  # TreeEnsemble's numbers, but for the last
_MODES = {f"BRANCH_{name}": mode for mode, name in enumerate(["LEQ", "LT", "GTE", "GT", "EQ", "NEQ"])} | {"LEAF": _LEAF}
_AGGREGATES = ("AVERAGE", "SUM", "MIN", "MAX")
_TRANSFORMS = ("NONE", "SOFTMAX", "LOGISTIC")
_NODES = "nodes_falsenodeids nodes_featureids nodes_hitrates nodes_missing_value_tracks_true nodes_modes"
_NODES += " nodes_truenodeids post_transform"
_BY_IDS = f"{_NODES} base_values base_values_as_tensor nodes_hitrates_as_tensor nodes_nodeids nodes_treeids"
_BY_IDS += " nodes_values nodes_values_as_tensor {0}_ids {0}_nodeids {0}_treeids {0}_weights {0}_weights_as_tensor"


@dataclass
class _Nodes:
    """As a file describes them, but with positions for children."""

    modes: np.ndarray
    features: np.ndarray
    splits: np.ndarray
    if_true: np.ndarray
    if_false: np.ndarray
    nan_is_true: np.ndarray

    def extend(self, count: int, *columns: Any) -> None:
        for field, column in zip(fields(self), columns, strict=True):
            old = getattr(self, field.name)
            setattr(self, field.name, np.concatenate([old, np.broadcast_to(column, count).astype(old.dtype)]))


def _sized(op: OnnxOp, name: str, values: np.ndarray, count: int | None) -> np.ndarray:
    if count is not None and values.size != count:
        raise op.error(f"attribute {name} must list {count} item(s), but has {values.size}")
    return values.ravel()


def _integers(op: OnnxOp, name: str, count: int | None = None) -> np.ndarray:
    return _sized(op, name, np.array(op.listed(name, int), np.int64), count)


def _tensor(op: OnnxOp, name: str, dtype: Any, count: int | None = None) -> np.ndarray:
    return _sized(op, name, op.attribute(name, np.ndarray).astype(dtype), count)


def _reals(op: OnnxOp, name: str, dtype: Any, count: int | None = None) -> np.ndarray:
    if op.has(f"{name}_as_tensor"):
        return _tensor(op, f"{name}_as_tensor", dtype, count)
    return _sized(op, name, np.array(op.listed(name, float, []), dtype), count)


def _nan_is_true(op: OnnxOp, count: int) -> np.ndarray:
    return np.array(op.one_each("nodes_missing_value_tracks_true", count, 0), bool)


def _rows(e: Emitter, op: OnnxOp) -> Value:
    return rows_of(e, op, np.float64 if op.input().dtype == np.float64 else np.float32)


def _forest(
    nodes: _Nodes, roots: np.ndarray, voters: np.ndarray, targets: np.ndarray, weights: np.ndarray, width: int
) -> Forest:
    """Writes each test as a range that leads to one child, with NaN on the side of the other."""
    modes, splits, own = nodes.modes, nodes.splits, np.arange(len(nodes.modes))
    is_leaf, is_point = modes == _LEAF, (modes == _EQ) | (modes == _NEQ)
    inside_is_true = np.where(is_point, modes == _EQ, ~nodes.nan_is_true)
    is_below = ((modes == _LEQ) | (modes == _LT)) == inside_is_true
    is_open = ~is_point & (((modes == _LT) | (modes == _GT)) == inside_is_true)
    far = np.where(is_below, -np.inf, np.inf).astype(splits.dtype)
    near = np.where(is_open, np.where(splits == far, np.nan, np.nextafter(splits, far)), splits)
    near = np.where(np.isnan(splits) & ~is_point & ~inside_is_true, -far, near)  # no number passes a test against NaN
    far = np.where(is_point, near, far)
    bounds = np.where(is_below[:, None], np.stack([far, near], 1), np.stack([near, far], 1))
    children = np.stack([nodes.if_false, nodes.if_true], 1)
    children = np.where(is_leaf[:, None], own[:, None], np.where(inside_is_true[:, None], children, children[:, ::-1]))
    features = np.where(is_leaf, 0, nodes.features)
    # Where NaN goes the way of the one equal number, a second node parts it from the other numbers.
    twice = np.flatnonzero((modes == _EQ) & nodes.nan_is_true)
    seconds = children[twice, ::-1]
    children[twice, 0] = len(own) + np.arange(len(twice))
    features, children = np.concatenate([features, features[twice]]), np.concatenate([children, seconds])
    bounds = np.concatenate([bounds, np.tile(np.array([-np.inf, np.inf], splits.dtype), (len(twice), 1))])
    order = np.argsort(voters, kind="stable")
    offsets = np.searchsorted(voters[order], np.arange(len(features) + 1))
    return Forest(roots, features, bounds, children, offsets, targets[order], weights[order], width)


def _refuse_own_children(op: OnnxOp, nodes: _Nodes) -> None:
    """A Forest would take such a node for a leaf. It finds the longer cycles itself."""
    own = np.arange(len(nodes.modes))
    if ((nodes.modes != _LEAF) & ((nodes.if_true == own) | (nodes.if_false == own))).any():
        raise op.error("a tree has a cycle")


def _forest_by_ids(op: OnnxOp, prefix: str, dtype: Any, width: int) -> Forest:
    """The older ops name a node by its tree's id and its own. A tree's first node is its root."""
    trees = _integers(op, "nodes_treeids")
    count, names = len(trees), op.listed("nodes_modes", str)
    if not count or len(names) != count or not _MODES.keys() >= set(names):
        raise op.refuse("nodes_modes")
    modes = np.array([_MODES[name] for name in names])

    def keys(trees: np.ndarray, name: str, where: Any = slice(None)) -> np.ndarray:
        pairs = np.stack([trees, _integers(op, name, len(trees))])[:, where]
        if pairs.size and not 0 <= pairs.min() <= pairs.max() < 2**31:
            raise op.error(f"the ids in {name}, and those of their trees, must be from 0 to 2^31 - 1")
        return pairs[0] << 32 | pairs[1]

    known, places = np.unique(keys(trees, "nodes_nodeids"), return_index=True)
    if len(known) < count:
        raise op.error("two nodes of a tree have one id")

    def positions(trees: np.ndarray, name: str, where: Any = slice(None)) -> np.ndarray:
        wanted = keys(trees, name, where)
        found = np.minimum(np.searchsorted(known, wanted), count - 1)
        if (known[found] != wanted).any():
            raise op.error(f"attribute {name} names a node that its tree lacks")
        return places[found]

    branches, (if_true, if_false) = modes != _LEAF, np.zeros((2, count), np.int64)
    if_true[branches] = positions(trees, "nodes_truenodeids", branches)
    if_false[branches] = positions(trees, "nodes_falsenodeids", branches)
    features, splits = _integers(op, "nodes_featureids", count), _reals(op, "nodes_values", dtype, count)
    nodes = _Nodes(modes, features, splits, if_true, if_false, _nan_is_true(op, count))
    _refuse_own_children(op, nodes)
    voters = positions(_integers(op, f"{prefix}_treeids"), f"{prefix}_nodeids")
    votes = _integers(op, f"{prefix}_ids", len(voters)), _reals(op, f"{prefix}_weights", dtype, len(voters))
    return _forest(nodes, np.sort(np.unique(trees, return_index=True)[1]), voters, *votes, width)


def _scores(e: Emitter, x: Value, forest: Forest, aggregate: str = "SUM") -> Value:
    y = e.graph.add(forest_scores, x, forest=forest, kind="sum" if aggregate == "AVERAGE" else aggregate.lower())
    return e.div(y, len(forest.roots)) if aggregate == "AVERAGE" else y


def _with_base(e: Emitter, op: OnnxOp, scores: Value) -> Value:
    base = _reals(op, "base_values", scores.dtype)
    return e.add(scores, _sized(op, "base_values", base, scores.dims[1])) if base.size else scores


@lowers_ml("TreeEnsembleRegressor", attrs=_BY_IDS.format("target") + " aggregate_function n_targets")
def _regressor(e: Emitter, op: OnnxOp) -> Value:
    x = _rows(e, op)
    forest = _forest_by_ids(op, "target", x.dtype, op.within("n_targets", COUNTS))
    scores = _with_base(e, op, _scores(e, x, forest, op.word("aggregate_function", "SUM AVERAGE MIN MAX")))
    return transformed(e, op, e.cast(scores, np.float32))


@lowers_ml("TreeEnsembleClassifier", attrs=_BY_IDS.format("class") + " classlabels_int64s classlabels_strings")
def _classifier(e: Emitter, op: OnnxOp) -> list[Value]:
    x, labels = _rows(e, op), class_labels(op, "classlabels_int64s")
    has_one_score = len(labels) == 2 and not _integers(op, "class_ids").any()
    forest = _forest_by_ids(op, "class", x.dtype, 1 if has_one_score else len(labels))
    scores = _with_base(e, op, _scores(e, x, forest))
    if not has_one_score:
        return [best_label(e, labels, scores), transformed(e, op, e.cast(scores, np.float32))]
    # It is the second class's, whatever its id says: a probability if it can be one, and otherwise a margin.
    is_probability = op.word("post_transform", "NONE LOGISTIC") == "NONE" and (forest.weights >= 0).all()
    is_second = e.less(0.5 if is_probability else 0, e.squeeze(scores, [1]), np.int64)
    both = e.concat([e.sub(1 if is_probability else 0, scores), scores], 1)
    return [looked_up(e, labels, is_second), transformed(e, op, e.cast(both, np.float32))]


def _chain_members(op: OnnxOp, nodes: _Nodes) -> None:
    """Makes each test for membership a chain of tests for equality. In the file, a NaN ends each node's set."""
    heads = np.flatnonzero(nodes.modes == _MEMBER)
    if not heads.size:
        return
    members = _tensor(op, "membership_values", nodes.splits.dtype)
    ends = np.flatnonzero(np.isnan(members))
    if len(ends) != len(heads) or ends[-1] != len(members) - 1:
        raise op.error(f"attribute membership_values must hold {len(heads)} set(s), each ended by NaN")
    first, starts = len(nodes.modes), np.concatenate([[0], ends[:-1] + 1])
    owners = np.repeat(heads, ends + 1 - starts)
    following = np.where(np.isnan(members), nodes.if_false[owners], first + 1 + np.arange(len(members)))
    nodes.modes[heads], nodes.splits[heads], nodes.if_false[heads] = _EQ, np.nan, first + starts
    nodes.extend(len(members), _EQ, nodes.features[owners], members, nodes.if_true[owners], following, False)


@lowers_ml(
    "TreeEnsemble",
    attrs=f"{_NODES} aggregate_function leaf_targetids leaf_weights membership_values n_targets nodes_falseleafs"
    " nodes_splits nodes_trueleafs tree_roots",
)
def _ensemble(e: Emitter, op: OnnxOp) -> Value:
    x, modes, targets = _rows(e, op), _tensor(op, "nodes_modes", np.int64), _integers(op, "leaf_targetids")
    count, leaves, roots = len(modes), len(targets), _integers(op, "tree_roots")
    if ((modes < 0) | (modes > _MEMBER)).any():
        raise op.refuse("nodes_modes")
    if not roots.size or ((roots < 0) | (roots >= count)).any():
        raise op.error("attribute tree_roots must name nodes that exist")

    def children(side: str) -> np.ndarray:
        ids, is_leaf = _integers(op, f"nodes_{side}nodeids", count), _integers(op, f"nodes_{side}leafs", count) != 0
        if ((ids < 0) | (ids >= np.where(is_leaf, leaves, count))).any():
            raise op.error(f"attribute nodes_{side}nodeids names a node or a leaf that does not exist")
        return ids + count * is_leaf

    features, splits = _integers(op, "nodes_featureids", count), _tensor(op, "nodes_splits", x.dtype, count)
    nodes = _Nodes(modes, features, splits, children("true"), children("false"), _nan_is_true(op, count))
    nodes.extend(leaves, _LEAF, 0, 0, 0, 0, False)
    _refuse_own_children(op, nodes)
    _chain_members(op, nodes)
    weights, width = _tensor(op, "leaf_weights", x.dtype, leaves), op.within("n_targets", COUNTS)
    forest = _forest(nodes, roots, count + np.arange(leaves), targets, weights, width)
    scores = _scores(e, x, forest, _AGGREGATES[op.within("aggregate_function", range(len(_AGGREGATES)), 1)])
    return transformed(e, op, scores, _TRANSFORMS[op.within("post_transform", range(len(_TRANSFORMS)), 0)])
