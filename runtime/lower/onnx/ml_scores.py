"""What the models of ai.onnx.ml share: rows of features in, and scores and labels out."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from ....ops.tensor.normalize import softmax
from ...graph.ir import Value
from ..emit import Emitter
from .op import OnnxOp, Translate, lowers
from .strings import Scores, Strings


def lowers_ml(*types: str, attrs: str = "") -> Callable[[Translate], Translate]:
    """A file of these ops alone need not import the standard domain, and its opset is then 0."""
    return lowers(*(f"ai.onnx.ml.{name}" for name in types), attrs=attrs, since=0)


def rows_of(e: Emitter, op: OnnxOp, dtype: Any = np.float32) -> Value:
    """A vector is one row."""
    x = e.cast(op.input(rank=range(1, 3)), dtype)
    return e.unsqueeze(x, 0, 2 - x.rank)


def floats(op: OnnxOp, name: str, default: Sequence[float] | None = None) -> np.ndarray:
    return np.array(op.listed(name, float, default), np.float32)


def matrix(op: OnnxOp, name: str, rows: int) -> np.ndarray:
    numbers = floats(op, name)
    if rows < 1 or not numbers.size or numbers.size % rows:
        raise op.error(f"attribute {name} must hold {rows} rows of one length, but has {numbers.size} numbers")
    return numbers.reshape(rows, -1)


def class_labels(op: OnnxOp, integers: str) -> Sequence[Any]:
    numbers, strings = op.listed(integers, int, []), op.listed("classlabels_strings", str, [])
    if bool(numbers) == bool(strings):
        raise op.error(f"needs either {integers} or classlabels_strings")
    return numbers or strings


def looked_up(e: Emitter, table: Sequence[Any] | np.ndarray, positions: Value) -> Value:
    if isinstance(table[0], str):
        codes = e.graph.vocabulary.learn(table)
        is_same = np.array_equal(codes, np.arange(len(codes)))
        return Strings("", positions if is_same else looked_up(e, codes, positions))
    return e.gather(e.graph.constant(table), positions, 0)


def best_label(e: Emitter, labels: Sequence[Any], scores: Value) -> Value:
    return looked_up(e, labels, e.squeeze(e.top_k(scores, 1, 1), [1]))


def transformed(e: Emitter, op: OnnxOp, scores: Value, transform: str | None = None) -> Value:
    transform = transform or op.word("post_transform", "NONE LOGISTIC SOFTMAX")
    if transform == "SOFTMAX":
        return e.graph.add(softmax, scores, axis=1)
    return e.unary("sigmoid", scores) if transform == "LOGISTIC" else scores


@lowers_ml("ZipMap", attrs="classlabels_int64s classlabels_strings")
def _zip_map(e: Emitter, op: OnnxOp) -> Value:
    keys = class_labels(op, "classlabels_int64s")
    return Scores("", e.require_size(rows_of(e, op), 1, len(keys)), keys)
