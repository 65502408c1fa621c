"""The ops of ai.onnx.ml that scale, fill, pick and encode features."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from ...graph.ir import Value
from ..checks import required, side_by_side
from ..emit import Emitter
from .ml_scores import floats, looked_up, lowers_ml
from .op import OnnxOp, at_least
from .strings import Entries, Strings

_LISTS = {"int64": (int, np.int64), "float": (float, np.float32), "string": (str, object)}
_DEFAULTS = {"int64": -1, "float": -0.0, "string": "_Unused"}
_SLOTS_PER_KEY, _SPARE_SLOTS = 4, 64  # integer keys that lie closer together than this index a table


def _fitted(e: Emitter, x: Value, numbers: np.ndarray) -> Value:
    """x, checked to have a feature for each of the numbers, unless one number serves them all."""
    return x if numbers.size == 1 else e.require_size(x, x.rank - 1, numbers.size)


@lowers_ml("Scaler", attrs="offset scale")
def _scaler(e: Emitter, op: OnnxOp) -> Value:
    x, offset, scale = op.input(rank=range(1, 3)), floats(op, "offset", [0.0]), floats(op, "scale", [1.0])
    x = _fitted(e, _fitted(e, x if x.dtype.kind == "f" else e.cast(x, np.float32), offset), scale)
    return e.cast(e.mul(e.sub(x, offset), scale), np.float32)


@lowers_ml("Normalizer", attrs="norm")
def _normalizer(e: Emitter, op: OnnxOp) -> Value:
    x, norm = e.cast(op.input(rank=range(1, 3)), np.float32), op.word("norm", "MAX L1 L2")
    terms = x if norm == "MAX" else e.unary("abs", x) if norm == "L1" else e.mul(x, x)
    total = e.reduce("max" if norm == "MAX" else "sum", terms, [x.rank - 1])
    return e.div(x, e.where(e.binary("equal", total, 0), 1, e.unary("sqrt", total) if norm == "L2" else total))


@lowers_ml("Binarizer", attrs="threshold")
def _binarizer(e: Emitter, op: OnnxOp) -> Value:
    x = op.input()
    return e.less(op.real("threshold", 0), x if x.dtype.kind == "f" else e.cast(x, np.float64), x.dtype)


@lowers_ml("Imputer", attrs="imputed_value_floats imputed_value_int64s replaced_value_float replaced_value_int64")
def _imputer(e: Emitter, op: OnnxOp) -> Value:
    x = op.input(rank=range(1, 3))
    if x.dtype.kind == "f":
        fills, old = floats(op, "imputed_value_floats"), op.real("replaced_value_float", 0)
    else:
        fills, old = np.array(op.listed("imputed_value_int64s", int), np.int64), op.integer("replaced_value_int64", 0)
    x = _fitted(e, x, fills)
    return e.where(e.binary("not_equal", x, x) if np.isnan(old) else e.binary("equal", x, old), fills, x)


@lowers_ml("ArrayFeatureExtractor")
def _array_feature_extractor(e: Emitter, op: OnnxOp) -> Value:
    x, indices = op.input(0, at_least(1)), op.input(1)
    x = e.unsqueeze(x, 0) if x.rank == 1 else x
    return e.gather(x, e.flatten(indices, 0, indices.rank), x.rank - 1)


@lowers_ml("FeatureVectorizer", attrs="inputdimensions")
def _feature_vectorizer(e: Emitter, op: OnnxOp) -> Value:
    """Each input is cut to its width, or padded to it with zeros."""
    parts = []
    for x, width in side_by_side(e, inputs=op.inputs(), inputdimensions=op.listed("inputdimensions", int)):
        if width < 0:
            raise op.refuse("inputdimensions")
        x = e.flatten(x, 1, x.rank) if x.rank > 1 else e.unsqueeze(x, 0, 2 - x.rank)
        parts.append(x := e.cast(x if x.dims[1] == width else e.slice(x, 1, 0, width), np.float32))
        if x.dims[1] != width:
            parts.append(e.full([e.size(x, 0), e.compute("sub", width, e.size(x, 1))], 0, np.float32))
    return e.concat(parts, 1)


@lowers_ml("OneHotEncoder", attrs="cats_int64s cats_strings zeros")
def _one_hot_encoder(e: Emitter, op: OnnxOp) -> Value:
    if strings := op.unexpanded(0, Strings):
        x, categories = strings.held, e.graph.vocabulary.learn(op.listed("cats_strings", str))
    else:
        x, categories = e.cast(op.input(), np.int64), _column(op, "cats", "int64")
    hot = e.binary("equal", e.unsqueeze(x, x.rank), categories)
    y = e.cast(hot, np.float32)
    if op.flag("zeros", True):
        return y
    all_known = e.reduce("prod", e.reduce("sum", hot, [x.rank]), range(x.rank))
    return required(e, y, e.reshape(all_known, []), "a value is in none of the categories")


def _positions(e: Emitter, x: Value, keys: np.ndarray) -> Value:
    """Where each element is among the keys, or else their number. NaN matches NaN."""
    ordered, from_end = np.unique(keys[::-1], return_index=True)  # the last of equal keys counts
    places, table = len(keys) - 1 - from_end, e.graph.constant(ordered)
    if keys.dtype == np.int64 and int(ordered[-1]) - int(ordered[0]) < _SLOTS_PER_KEY * len(keys) + _SPARE_SLOTS:
        first, last = int(ordered[0]), int(ordered[-1])
        slots = np.full(last - first + 1, len(keys))
        slots[ordered - first] = places
        within = e.binary("min", e.binary("max", x, first), last)
        return e.where(e.binary("equal", within, x), looked_up(e, slots, e.sub(within, first)), len(keys))
    at = e.full(e.shape(x), 0, np.int64)  # by bisection
    for bit in reversed(range((len(ordered) - 1).bit_length())):
        further = e.binary("min", e.add(at, 1 << bit), len(ordered) - 1)
        at = e.where(e.binary("less_equal", e.gather(table, further, 0), x), further, at)
    found = e.where(e.binary("equal", e.gather(table, at, 0), x), looked_up(e, places, at), len(keys))
    return e.where(e.binary("not_equal", x, x), places[-1], found) if np.isnan(ordered[-1]) else found


def _mapped(e: Emitter, op: OnnxOp, keys: np.ndarray, values: np.ndarray, default: Sequence[Any] | np.ndarray) -> Value:
    if not keys.size or keys.size != values.size or len(default) != 1:
        raise op.error(f"needs a value for each key, and one default; it has {keys.size} keys and {values.size} values")
    if keys.dtype == object and (strings := op.unexpanded(0, Strings)):
        positions = _positions(e, strings.held, e.graph.vocabulary.learn(keys))
    elif op.input().dtype == keys.dtype:
        positions = _positions(e, op.input(), keys)
    else:
        raise op.unfit(0, "have the type of the keys")
    return looked_up(e, np.concatenate([values, np.array(default, values.dtype)]), positions)


def _column(op: OnnxOp, name: str, kind: str) -> np.ndarray:
    if kind == "tensor":
        return op.attribute(f"{name}_tensor", np.ndarray).ravel()
    return np.array(op.listed(f"{name}_{kind}s", _LISTS[kind][0]), _LISTS[kind][1])


def _default(op: OnnxOp, values: np.ndarray) -> Sequence[Any] | np.ndarray:
    if op.has("default_tensor"):
        default = _column(op, "default", "tensor")
        return default if (default.dtype == object) == (values.dtype == object) else []
    kind = {"O": "string", "f": "float"}.get(values.dtype.kind, "int64")
    return np.array([op.attribute(f"default_{kind}", _LISTS[kind][0], _DEFAULTS[kind])], _LISTS[kind][1])


@lowers_ml(
    "LabelEncoder",
    attrs="default_float default_int64 default_string default_tensor keys_floats keys_int64s keys_strings keys_tensor"
    " values_floats values_int64s values_strings values_tensor",
)
def _label_encoder(e: Emitter, op: OnnxOp) -> Value:
    keys, values = (
        _column(op, name, next((kind for kind in _LISTS if op.has(f"{name}_{kind}s")), "tensor"))
        for name in ("keys", "values")
    )
    return _mapped(e, op, keys, values, _default(op, values))


@lowers_ml("CategoryMapper", attrs="cats_int64s cats_strings default_int64 default_string")
def _category_mapper(e: Emitter, op: OnnxOp) -> Value:
    numbers, strings = _column(op, "cats", "int64"), _column(op, "cats", "string")
    keys, values = (strings, numbers) if op.unexpanded(0, Strings) else (numbers, strings)
    return _mapped(e, op, keys, values, _default(op, values))


@lowers_ml("DictVectorizer", attrs="int64_vocabulary string_vocabulary")
def _dict_vectorizer(e: Emitter, op: OnnxOp) -> Value:
    """A key that is not in the vocabulary is ignored."""
    if not (entries := op.unexpanded(0, Entries)):
        raise op.error("needs a map")
    if isinstance(entries.keys, Strings):
        keys, columns = entries.keys.held, e.graph.vocabulary.learn(op.listed("string_vocabulary", str))
    else:
        keys, columns = entries.keys, np.array(op.listed("int64_vocabulary", int), np.int64)
    if not columns.size:
        raise op.error("its vocabulary is empty")
    distinct, places = np.unique(columns, return_inverse=True)
    row = e.scatter(e.full([distinct.size + 1], 0, entries.held.dtype), _positions(e, keys, distinct), entries.held)
    return e.gather(row, e.graph.constant(places[None]), 0)
