"""Checks what a caller feeds a model, and converts it to what the executor takes."""

from collections.abc import Mapping, Sequence
from math import prod
from typing import Any

import numpy as np

from ..errors import InputError
from ..forms.containers import ContainerForm
from ..forms.labels import DictForm
from ..memory.limit import require_memory
from ._plain_feeds import plain_arrays
from .lod import LoDTensor, checked_offsets
from .ports import InputSpecs, TensorSpec

Feeds = Mapping[str, Any] | Sequence[Any] | np.ndarray | LoDTensor
_NO_OFFSETS = np.zeros(0, np.int64)


class Overrides(dict[str, np.ndarray]):
    """The weights that a call feeds, in the model's order."""


def bind(specs: Sequence[TensorSpec], feeds: Feeds, copy: bool = False) -> list[Any]:
    """One contiguous array for each input, in order, each followed by its levels of offsets.

    An input that has a form gives what that form packs. Any weights that are fed come last, as one Overrides.
    """
    if (plain := plain_arrays(specs, feeds, copy)) is not None:
        return plain
    if type(specs) is InputSpecs and specs.overridable and isinstance(feeds, Mapping):
        weights = specs.overridable
        if not weights.keys().isdisjoint(feeds):
            fed = Overrides((name, _checked(weights[name], feeds[name], copy)) for name in weights if name in feeds)
            return [*bind(specs, {name: feeds[name] for name in feeds if name not in fed}, copy), fed]
    arrays = []
    for spec, feed in zip(specs, _in_order(specs, feeds)):
        if spec._form:
            arrays.append(_checked(spec, feed, copy))
            continue
        arrays.append(_convert(spec, feed, copy))
        if spec.lod_level or isinstance(feed, LoDTensor):
            arrays += _offsets(spec, feed.lod if isinstance(feed, LoDTensor) else [], arrays[-1].shape)
    return arrays


def _checked(spec: TensorSpec, feed: Any, copy: bool) -> Any:
    if isinstance(spec._form, ContainerForm):
        return _contents(item_spec(spec, spec._form), spec._form, feed, copy)
    if isinstance(spec._form, DictForm):
        return _entries(spec.name, spec._form, feed)
    return _strings(spec, feed, copy) if spec.dtype == object else _convert(spec, feed, copy)


def item_spec(spec: TensorSpec, form: ContainerForm) -> TensorSpec:
    """Of each tensor in a sequence, or of the one in an optional."""
    item = TensorSpec(spec.name, form.item_dtype, form.item_shape if spec.has_rank else ())
    item.has_rank = spec.has_rank
    return item


def _contents(item: TensorSpec, form: ContainerForm, feed: Any, copy: bool) -> Any:
    if feed is None and form.is_optional:
        if not form.is_list:  # zeros stand in for it
            require_memory(prod(size or 0 for size in item.shape) * item.dtype.itemsize, f"input {item.name!r}")
        return None
    if not form.is_list:
        return _convert(item, feed, copy)
    if not isinstance(feed, list | tuple):
        raise InputError(f"input {item.name!r}: expected a list of arrays; got {type(feed).__name__}")
    tensors = [_convert(item, x, copy) for x in feed]
    require_memory(sum(x.nbytes for x in tensors), f"input {item.name!r}")
    return tensors


def _entries(name: str, form: DictForm, feed: Any) -> tuple[np.ndarray, ...]:
    if not isinstance(feed, Mapping):
        raise InputError(f"input {name!r}: expected a dict; got {type(feed).__name__}")
    try:
        values = np.array(list(feed.values()), form.value_dtype)
    except (ValueError, TypeError, OverflowError) as error:
        raise InputError(f"input {name!r}: expected a dict of {form.value_dtype}; {error}") from None
    parts = (form.key_dtype, list(feed) or np.zeros(0, form.key_dtype)), (form.value_dtype, values)
    return tuple(_checked(TensorSpec(name, dtype, (len(feed),)), part, False) for dtype, part in parts)


def _strings(spec: TensorSpec, feed: Any, copy: bool) -> np.ndarray:
    if isinstance(feed, np.ndarray):
        _require_room(spec, feed)
    try:
        array = np.asarray(feed, object)
    except ValueError as error:
        raise InputError(f"input {spec.name!r}: expected an array of strings; {error}") from None
    for kind in set(map(type, array.ravel().tolist())):
        if not issubclass(kind, str):
            raise InputError(f"input {spec.name!r}: expected strings, got {kind.__name__}")
    return _convert(spec, array, copy)


def _in_order(specs: Sequence[TensorSpec], feeds: Feeds) -> Sequence[Any]:
    if isinstance(feeds, np.ndarray | LoDTensor):
        feeds = [feeds]
    if isinstance(feeds, list | tuple):
        if len(feeds) != len(specs):
            raise InputError(f"expected {len(specs)} input(s), {_names(specs)}; got a list of {len(feeds)}")
        return feeds
    if not isinstance(feeds, Mapping):
        raise InputError(f"expected a dict or a list of the inputs {_names(specs)}; got {type(feeds).__name__}")
    if len(feeds) != len(specs) or any(spec.name not in feeds for spec in specs):
        known = [spec.name for spec in specs]
        faults = [f"unknown input {name!r}" for name in feeds if name not in known]
        faults += [f"missing input {name!r}" for name in missing_inputs(specs, feeds)]
        if faults:
            raise InputError(f"{', '.join(faults)}; the model takes {_names(specs)}")
        return [feeds.get(name) for name in known]
    return [feeds[spec.name] for spec in specs]


def missing_inputs(specs: Sequence[TensorSpec], feeds: Mapping[str, Any]) -> list[str]:
    """An optional may be left out."""
    absent = [spec for spec in specs if spec.name not in feeds]
    return [spec.name for spec in absent if not (isinstance(spec._form, ContainerForm) and spec._form.is_optional)]


def _offsets(spec: TensorSpec, lod: list[Any], shape: tuple[int, ...]) -> list[np.ndarray]:
    try:
        levels = checked_offsets(lod, shape)
    except ValueError as error:
        raise InputError(f"input {spec.name!r}: {error}") from None
    if len(levels) == spec.lod_level:
        return levels
    if not spec.lod_level or not (levels or spec._reads_lod):
        return [_NO_OFFSETS] * spec.lod_level
    raise InputError(
        f"input {spec.name!r}: expected a LoDTensor with {spec.lod_level} LoD level(s), got {len(levels) or 'none'}"
    )


def _names(specs: Sequence[TensorSpec]) -> str:
    return ", ".join(repr(spec.name) for spec in specs) or "no inputs"


def shape_text(shape: Sequence[int | None]) -> str:
    return f"[{', '.join('?' if size is None else str(size) for size in shape)}]"


def _convert(spec: TensorSpec, feed: Any, copy: bool) -> np.ndarray:
    try:
        array = np.asarray(feed)
    except (ValueError, TypeError) as error:
        raise InputError(f"input {spec.name!r}: expected an array of {spec.dtype}; {error}") from None
    if array.dtype != spec.dtype:
        array, copy = _change_width(spec, array), False
    if array.ndim != len(spec.shape) and spec.has_rank:
        raise InputError(
            f"input {spec.name!r}: expected rank {len(spec.shape)}, shape {shape_text(spec.shape)}; "
            f"got rank {array.ndim}, shape {shape_text(array.shape)}"
        )
    for expected, size in zip(spec.shape, array.shape):
        if expected is not None and expected != size:
            raise InputError(
                f"input {spec.name!r}: expected shape {shape_text(spec.shape)}, got {shape_text(array.shape)}"
            )
    flags = array.flags
    if flags.c_contiguous and flags.aligned and not copy:
        return array
    _require_room(spec, array)
    return array.copy()


def _require_room(spec: TensorSpec, array: np.ndarray) -> None:
    """A view, such as a broadcast or a mapped file, may stand for more than there is memory for."""
    require_memory(array.size * spec.dtype.itemsize, f"input {spec.name!r}")


def _kind(dtype: np.dtype) -> str:
    return "f" if dtype.kind == "V" and dtype.name == "bfloat16" else dtype.kind.replace("u", "i")


def _change_width(spec: TensorSpec, array: np.ndarray) -> np.ndarray:
    expected, given = _kind(spec.dtype), _kind(array.dtype)
    if expected != given:
        hint = " (if it is an image, scale it as the model expects)" if (expected, given) == ("f", "i") else ""
        raise InputError(f"input {spec.name!r}: expected {spec.dtype}, got {array.dtype}{hint}")
    _require_room(spec, array)
    try:
        with np.errstate(all="ignore", over="raise"):
            converted = array.astype(spec.dtype, order="C")
        fits = expected != "i" or np.array_equal(converted, array)
    except FloatingPointError:
        fits = False
    if not fits:
        raise InputError(f"input {spec.name!r}: expected {spec.dtype}, got {array.dtype} values that don't fit it")
    return converted
