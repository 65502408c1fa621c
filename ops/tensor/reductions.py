"""Ops that summarise whole axes, or run along one."""

from collections.abc import Callable, Iterator

import numpy as np

from ..base.registry import Case, Folding, case, f32, op
from ..base.stacking import along_own_axis, before
from ._reductions import Reduce, Scan
from .elementwise import BINARY, not_float16

REDUCERS: dict[str, Callable[..., np.ndarray]] = {
    "sum": np.sum, "mean": np.mean, "max": np.max, "min": np.min, "prod": np.prod,
}  # fmt: skip


def extremes(dtype: np.dtype) -> tuple[float, float]:
    """The lowest and highest values of a dtype."""
    if dtype.kind in "iu":
        return int(np.iinfo(dtype).min), int(np.iinfo(dtype).max)
    return (-np.inf, np.inf) if dtype.kind == "f" else (False, True)


@op(
    Reduce,
    native=not_float16,
    folding=Folding.FUNCTION,
    pure=True,
    keeps_scale=True,
    magnifies=lambda operands, attrs: attrs["kind"] not in ("sum", "mean", "max", "min"),
    stacks=before(lambda step: step.attrs["axes"][0]),
)
def reduce(x: np.ndarray, *, axes: tuple[int, int], kind: str, zero_if_empty: bool = False) -> np.ndarray:
    """Reduces the adjacent axes in range(*axes) to size 1, by one of REDUCERS.

    A mean of integers truncates. Of bools, the sum is `any` and the product is `all`.
    The maximum of nothing is the dtype's lowest value, and the minimum its highest. The mean of no floats is NaN,
    unless it is to be `zero_if_empty`.
    """
    if kind == "mean" and x.dtype.kind != "f":
        total = x.sum(tuple(range(*axes)), np.int64, keepdims=True)
        return BINARY["div"](total, np.array(max(np.prod(x.shape[slice(*axes)], dtype=int), 1))).astype(x.dtype)
    if kind == "mean" and not x.size:  # numpy would warn
        return x.sum(tuple(range(*axes)), keepdims=True) * (0 if zero_if_empty else np.nan)
    start = {"initial": extremes(x.dtype)[kind == "min"]} if kind in ("max", "min") else {}
    return np.asarray(REDUCERS[kind](x, tuple(range(*axes)), keepdims=True, **start)).astype(x.dtype)


@reduce.cases
def _axes() -> Iterator[Case]:
    for kind in REDUCERS:
        for axes in ((0, 1), (1, 3), (3, 4), (0, 4)):
            yield case(f32(2, 5, 7, 37), axes=axes, kind=kind)
            for dtype in (np.int64, np.int32, np.int8, np.bool_, np.float64):
                yield case(np.rint(f32(2, 5, 3, 4, scale=2)).astype(dtype), axes=axes, kind=kind)
        yield case(f32(2, 50, 51, 24), axes=(1, 3), kind=kind)
        for code in ("f4", "f8", "i8", "i4", "i2", "i1", "u1", "?"):
            yield case(np.zeros((3, 0, 2), code), axes=(1, 2), kind=kind)
    for code in ("f4", "f8"):
        yield case(np.zeros((3, 0, 2), code), axes=(1, 2), kind="mean", zero_if_empty=True)
    yield case(f32(1, 160, 160, 96), axes=(1, 3), kind="mean")


@op(Scan, native=not_float16, folding=Folding.FUNCTION, stacks=along_own_axis)
def scan(x: np.ndarray, *, axis: int, kind: str = "sum", reverse: bool = False, exclusive: bool = False) -> np.ndarray:
    """The running "sum", "prod", "max" or "min". An exclusive sum or product leaves each element out of its own."""
    steps: dict[str, np.ufunc] = {"sum": np.add, "prod": np.multiply, "max": np.maximum, "min": np.minimum}
    x = np.moveaxis(x, axis, 0)[:: -1 if reverse else 1]
    if exclusive:
        x = np.concatenate([np.full_like(x[:1], kind == "prod"), x[:-1]])
    return np.moveaxis(steps[kind].accumulate(x, 0, x.dtype)[:: -1 if reverse else 1], 0, axis)


@scan.cases
def _directions() -> Iterator[Case]:
    for kind in ("sum", "prod", "max", "min"):
        for axis in range(3):
            for reverse in (False, True):
                yield case(f32(3, 6, 5), axis=axis, kind=kind, reverse=reverse)
                if kind in ("sum", "prod"):
                    x = f32(2, 1, 4, scale=3).astype(np.int64)
                    yield case(x, axis=axis, kind=kind, reverse=reverse, exclusive=True)
    yield case(f32(2, 0), axis=1)
    yield case(f32(4, 100, 700), axis=1)
