"""A recurrent layer over a padded batch, from weights laid out as cuDNN and ONNX keep them. It knows no format."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from ...ops.linear.epilogue import Epilogue
from ...ops.linear.matmul import dense, matmul
from ...ops.sequence.recurrent import GATES, Cell, recur_padded
from ...ops.tensor.elementwise import cast
from ...ops.tensor.movement import expand, reshape, slice_, transpose
from ..errors import ModelError
from ..graph.ir import Value
from .emit import END, Emitter


class Direction(NamedTuple):
    cell: Cell
    input_weights: Value  # [gates * size, inputs]
    state_weights: Value  # [gates * size, size]
    input_bias: Value | None = None  # [gates * size]
    state_bias: Value | None = None
    input_scales: Value | None = None  # [gates * size], if the input weights are integer levels
    state_scales: Value | None = None  # likewise, and constant
    peepholes: Value | None = None  # [3, size]: input, forget, output


class LayerOutputs(NamedTuple):
    y: Value  # [steps, batch, directions * size], zero past a sequence's length
    h: Value  # [directions, batch, size]; a sequence of length 0 keeps its initial state
    c: Value | None  # likewise, for an LSTM


def padded_layer(
    e: Emitter,
    x: Value,
    directions: Sequence[Direction],
    order: str,
    lengths: Value | None = None,
    h: Value | None = None,
    c: Value | None = None,
) -> LayerOutputs:
    """x is [steps, batch, inputs], and the initial h and c are [directions, batch, size].

    `order` spells the gates of the weights, in the letters of GATES: "iofc" or "ifco", "zrc" or "rzc", "c".
    """
    kind, first = directions[0].cell.kind, directions[0].state_weights
    if x.rank != 3 or first.rank != 2 or first.dims[1] < 1:
        raise ModelError(f"{e.graph.origin}: needs an input of rank 3 and weights of a fixed size, got {x} and {first}")
    size, (steps, batch, _) = first.dims[1], e.shape(x)
    gates = len(order) * size
    blocks = e.tensor(np.array([order.index(gate) for gate in GATES[kind]]), np.int64)
    rows = e.flatten(e.gather(e.reshape(e.count_up(gates), [len(order), size]), blocks, 0), 0, 2)

    def joined(parts: list[Value | None]) -> Value:
        filled = [part or e.full([gates], 0, x.dtype) for part in parts]
        return e.concat([e.gather(e.require_size(part, 0, gates), rows, 0) for part in filled], 0)

    input_weights = e.transpose(joined([d.input_weights for d in directions]), 1, 0)
    if directions[0].input_scales:
        projected = e.graph.add(dense, x, input_weights, epilogue=Epilogue())
        projected = e.mul(projected, joined([d.input_scales for d in directions]))
    else:
        projected = e.graph.add(matmul, x, input_weights, transpose_b=False)
    projected = e.add(projected, joined([d.input_bias for d in directions]))
    w = e.transpose(e.reshape(joined([d.state_weights for d in directions]), [len(directions), gates, size]), 0, 2, 1)
    w = e.cast(w, x.dtype) if directions[0].state_scales else w
    bias = e.reshape(joined([d.state_bias for d in directions]), [len(directions), gates])
    if peepholes := [e.reshape(d.peepholes, [1, 3 * size]) for d in directions if d.peepholes]:
        bias = e.concat([bias, e.concat(peepholes, 0)], 1)
    counts = e.reshape(e.cast(lengths, np.int64), [batch]) if lengths else e.pack([])
    if c and not h:
        h = e.full(e.shape(c), 0, c.dtype)
    initial = [state for state in (h, c) if state]
    if all(map(is_zeros, initial)):
        initial = []
    scales = [e.gather(d.state_scales, rows, 0).const if d.state_scales else None for d in directions]
    cells = [replace(d.cell, scales=each) for d, each in zip(directions, scales)]
    y = e.graph.add(recur_padded, projected, w, bias, counts, *initial, cells=tuple(cells))

    def final(start: int) -> Value:
        states = e.reshape(e.slice(y, 0, start, start + 1 or END), [batch, len(directions), size])
        return e.transpose(states, 1, 0, 2)

    finals = 2 if kind == "lstm" else 1
    outputs = e.require_size(e.slice(y, 0, 0, -finals), 0, steps)
    return LayerOutputs(outputs, final(-finals), final(-1) if kind == "lstm" else None)


def is_zeros(x: Value) -> bool:
    """Exporters spell out a state of zeros for each batch; leaving it out saves those steps and the first product."""
    while x.const is None and x.node and x.node.op in (expand, reshape, slice_, transpose, cast):
        x = x.node.inputs[0]
    return x.const is not None and not x.const.any()
