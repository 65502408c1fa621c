"""Matrix products."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np

from ..base.registry import (
    Attrs,
    Case,
    Dims,
    Folding,
    Operand,
    case,
    f32,
    on_fixed_weights,
    on_float32,
    op,
    padded_bytes,
)
from ..base.stacking import Entangled, Joined, Step, before, broadcast, last_axis, stacked
from ._matmul import Dense, Matmul
from .epilogue import Epilogue, sample_epilogue

if TYPE_CHECKING:  # only a model with such weights imports them
    from .blocks import Blocks


def _multiply_adds(a: Dims, b: Dims, attrs: Attrs, results: int) -> int:
    return results * max(a[-1], 1)


def _packed_bytes(w: Operand, attrs: Attrs) -> int:
    if blocks := attrs.get("blocks"):  # a word's padding, and a row of each of its arrays for each block
        return int(w.dims[0] + 3 + sum(len(each) * each.itemsize for each in blocks.arrays)) * (w.dims[1] + 15)
    return padded_bytes(w, w.dims[-2 if attrs.get("transpose_b") else -1])


_TRAITS: Attrs = {
    "folding": Folding.ARITHMETIC,
    "product": True,
    "multiply_adds": _multiply_adds,
    "packed_bytes": _packed_bytes,
}


def _dense_rule(blocks: Blocks | None = None, **attrs: Any) -> Any:
    return blocks.kernel(**attrs) if blocks else Dense(**attrs)


def _on_fixed_blocks(operands: Sequence[Operand], attrs: Attrs) -> bool:
    return bool(attrs.get("blocks")) and operands[1].const is not None and operands[1].const.size > 0


def _needs_little_scratch(operands: Sequence[Operand], attrs: Attrs) -> bool:
    """To multiply by blocks in integers, all the rows are rounded at once."""
    return not (attrs.get("blocks") and attrs.get("precision"))


@op(
    _dense_rule,
    native=on_fixed_weights,
    weights=(1,),
    infallible=True,
    rows=_needs_little_scratch,
    keeps_scale=True,
    stacks=before(last_axis, residual=2),
    **_TRAITS,
)
def dense(
    x: np.ndarray,
    w: np.ndarray,
    residual: np.ndarray | None = None,
    *,
    epilogue: Epilogue,
    precision: str | None = None,
    blocks: Blocks | None = None,
) -> np.ndarray:
    """[..., inputs] times the matrix [inputs, outputs]. The passes make it from a matmul by a constant.

    With a `precision` of "int8" or "int16", the kernel rounds each row and each column to those integers.
    With `blocks`, w holds the matrix's codes, which stay packed, and "int8" rounds each block of each row of x.
    """
    if blocks:
        x, w = blocks.rounded(x) if precision else x, blocks.widened(w)
    return epilogue(x @ w, residual)


dense.kernel("blocked_dense", _dense_rule, _on_fixed_blocks)


@dense.cases
def _ragged_tiles() -> Iterator[Case]:
    for index, rows in enumerate([1, 2, 5, 7, 13, 100]):
        for variant, (inputs, outputs) in enumerate([(1, 1), (9, 16), (33, 24), (20, 47), (64, 65), (31, 200)], index):
            residual = [f32(rows, outputs)] * (variant % 2)
            yield case(
                f32(rows, inputs),
                f32(inputs, outputs, scale=0.2),
                *residual,
                epilogue=sample_epilogue(outputs, variant),
            )
    for rows in range(1, 18):
        for outputs in (8, 32, 48, 64):
            w = (f32(20, outputs) * 10.0 ** -np.arange(outputs).clip(max=8)).astype(np.float16)
            yield case(f32(rows, 20), w, epilogue=Epilogue())
    yield case(f32(9, 5000), f32(5000, 70, scale=0.01), f32(9, 70), epilogue=sample_epilogue(70, 2))
    yield case(f32(8), f32(8, 3), epilogue=Epilogue())
    yield case(f32(2, 64, 384), f32(384, 1536, scale=0.05), epilogue=sample_epilogue(1536, 1))
    for rows, outputs in [(1, 70), (7, 97), (13, 128)]:  # that fit bfloat16
        w = (f32(1001, outputs, scale=0.03).view(np.int32) & -65536).view(np.float32)
        yield case(f32(rows, 1001), w, epilogue=sample_epilogue(outputs, rows))
    yield from _blocked_weights()


def _blocked_weights() -> Iterator[Case]:
    from .blocks import sample_blocks

    layers = [(1, 1, 8), (21, 16, 16), (64, 24, 32), (71, 47, 71), (100, 65, 24), (1000, 200, 128), (901, 64, 4096)]
    for index, rows in enumerate([1, 2, 3, 11, 200]):
        for variant, (inputs, outputs, size) in enumerate(layers, 8 * index):
            codes, blocks = sample_blocks(inputs, outputs, size, variant)
            gain = f32(outputs) if variant % 4 == 1 else None
            epilogue = sample_epilogue(outputs, variant + index)._replace(gain=gain)
            residual = [f32(rows, outputs)] * (variant // 2 % 2)
            yield case(f32(rows, inputs), codes, *residual, epilogue=epilogue, blocks=blocks)
            if blocks.takes_bytes:
                yield case(f32(rows, inputs), codes, *residual, epilogue=epilogue, blocks=blocks, precision="int8")


def _multiplied(step: Step) -> Joined:
    """The calls may be stacked among the matrices, or as the rows of the first operand."""
    (rows, *_), rank = stacked(step, 0, 1), len(step.result.dims)
    if not step.joined[1] and rows.axis == len(step.operands[0].dims) - 2:
        return replace(rows, axis=rank - 2)
    rows = broadcast(step, (0, 1), rank)
    if rows.axis >= rank - 2:
        raise Entangled("works across the rows")
    return rows


@op(Matmul, native=on_float32, stacks=_multiplied, **_TRAITS)
def matmul(a: np.ndarray, b: np.ndarray, *, transpose_b: bool = False) -> np.ndarray:
    """Both have rank 2 or more; their leading axes broadcast."""
    return a @ (b.swapaxes(-1, -2) if transpose_b else b)


@matmul.cases
def _batches() -> Iterator[Case]:
    yield case(f32(3, 5), f32(5, 2))
    yield case(f32(3, 0), f32(0, 2))
    yield case(f32(2, 1, 7, 9), f32(3, 9, 70))
    yield case(f32(6, 8, 40, 15), f32(6, 8, 40, 15, scale=0.5), transpose_b=True)
    yield case(f32(130, 64), f32(2, 150, 64, scale=0.2), transpose_b=True)
    yield case(f32(12, 128, 128, scale=0.1), f32(12, 128, 32))
