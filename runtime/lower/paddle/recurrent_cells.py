"""Paddle's GRUs, LSTMs and plain RNNs: over sequences with LoD, for one step, and over a padded batch."""

from dataclasses import replace
from math import inf
from typing import Any
from weakref import WeakKeyDictionary

from ....ops.linear.matmul import matmul
from ....ops.sequence.recurrent import SIGMOID, TANH, Cell, Projection, recur_packed
from ....ops.tensor.elementwise import IDENTITY, RELU, Function
from ...graph.ir import Graph, Value
from ..emit import END, Emitter
from ..offsets import even_offsets
from ..recurrent import Direction, padded_layer
from ..values import Ragged
from .op import PaddleOp, lowers

_READ: WeakKeyDictionary[Graph, set[str]] = WeakKeyDictionary()  # the variables that some op reads, found once
_FUNCTIONS = {"identity": IDENTITY, "sigmoid": SIGMOID, "tanh": TANH, "relu": RELU, "": IDENTITY}  # numbered in order


def _function(op: PaddleOp, name: str, default: str) -> Function:
    return op.choice(name, _FUNCTIONS, default)


def _numbered_function(op: PaddleOp, name: str, default: int) -> Function:
    number = op.integer(name, default)
    if not 0 <= number < len(_FUNCTIONS):
        raise op.refuse(name)
    return list(_FUNCTIONS.values())[number]


def _constant(op: PaddleOp, x: Value, what: str) -> Any:
    if x.const is None:
        raise op.error(f"{what} must be known at load")
    return x.const


def _gru_weights(e: Emitter, op: PaddleOp) -> tuple[Value, Value]:
    """Declared [size, 3 * size], they are really the gates' [size, 2 * size] and then the candidate's [size, size]."""
    stored, bias = op.input("Weight", rank=2), op.optional("Bias")
    size, flat = stored.dims[0], e.reshape(stored, [-1])
    gates = e.reshape(e.slice(flat, 0, 0, 2 * size * size), [1, size, 2 * size])
    candidate = e.reshape(e.slice(flat, 0, 2 * size * size, END), [1, size, size])
    bias = e.reshape(bias, [1, 3 * size]) if bias else e.full([1, 3 * size], 0, stored.dtype)
    return e.concat([gates, candidate], 2), bias


@lowers("gru", output="Hidden")
def _gru(e: Emitter, op: PaddleOp) -> Ragged:
    gate, candidate = _function(op, "gate_activation", "sigmoid"), _function(op, "activation", "tanh")
    cell = Cell("gru", op.flag("is_reverse"), gate, candidate, update_keeps=op.flag("origin_mode"))
    operands = op.input("Input"), *_gru_weights(e, op), op.offsets("Input"), *op.inputs("H0")[:1]
    return Ragged(e.graph.add(recur_packed, *operands, cells=(cell,)), op.lod("Input"))


@lowers("gru_unit", output="Hidden")
def _gru_unit(e: Emitter, op: PaddleOp) -> dict[str, Value]:
    gate, candidate = _numbered_function(op, "gate_activation", 1), _numbered_function(op, "activation", 2)
    cell = Cell("gru", False, gate, candidate, update_keeps=op.flag("origin_mode"))
    x, h, (w, bias) = op.input("Input", rank=2), op.input("HiddenPrev"), _gru_weights(e, op)
    hidden = e.graph.add(recur_packed, x, w, bias, even_offsets(e, e.size(x, 0), 1), h, cells=(cell,))

    def activated(function: Function, state: Value, start: int, stop: int) -> Value:
        fed_back = e.graph.add(matmul, state, e.slice(e.squeeze(w, [0]), 1, start, stop), transpose_b=False)
        total = e.add(e.add(fed_back, e.slice(bias, 1, start, stop)), e.slice(x, 1, start, stop))
        return e.unary(function.kind, total, function.a, function.b)

    # These two are seldom read, and cost nothing unless they are.
    size = w.dims[1]
    gates = activated(gate, h, 0, 2 * size)
    reset = e.mul(e.slice(gates, 1, size, END), h)
    gates = e.concat([gates, activated(candidate, reset, 2 * size, END)], 1)
    return {"Hidden": hidden, "ResetHiddenPrev": reset, "Gate": gates}


def _lstm_cell(op: PaddleOp) -> Cell:
    gate, candidate = _function(op, "gate_activation", "sigmoid"), _function(op, "candidate_activation", "tanh")
    output, peepholes = _function(op, "cell_activation", "tanh"), op.flag("use_peepholes", True)
    return Cell("lstm", op.flag("is_reverse"), gate, candidate, output=output, peepholes=peepholes)


def _run_lstm(e: Emitter, op: PaddleOp, cell: Cell, slot: str) -> dict[str, Ragged]:
    w, lod = op.input("Weight", rank=2), op.lod("Input")
    bias = e.slice(e.reshape(op.input("Bias"), [1, -1]), 1, 0, END if cell.peepholes else w.dims[1])
    initial = []
    if op.optional("H0") or op.optional("C0"):
        memory = op.input("C0", rank=2)
        initial = [op.optional("H0") or e.full([e.size(memory, 0), w.dims[0]], 0, w.dtype), memory]
    operands = op.input("Input"), e.unsqueeze(w, 0), bias, op.offsets("Input"), *initial
    if not _is_read(e, op, "Cell"):
        return {slot: Ragged(e.graph.add(recur_packed, *operands, cells=(cell,)), lod)}
    both = e.graph.add(recur_packed, *operands, cells=(cell,), with_memory=True)
    h, c = (e.squeeze(e.slice(both, 0, index, index + 1), [0]) for index in (0, 1))
    if cell.projection:
        h, c = e.slice(h, 1, 0, w.dims[0]), e.slice(c, 1, 0, w.dims[1] // 4)
    return {slot: Ragged(h, lod), "Cell": Ragged(c, lod)}


def _is_read(e: Emitter, op: PaddleOp, slot: str) -> bool:
    if e.graph not in _READ:
        descs = (desc for block in op.program.blocks for desc in block.ops)
        named = (names for desc in descs for names in (*desc.inputs.values(), desc.attrs.get("states")))
        _READ[e.graph] = {name for names in named if isinstance(names, list) for name in names if isinstance(name, str)}
    return not _READ[e.graph].isdisjoint(op.desc.outputs.get(slot, ()))


@lowers("lstm", output="Hidden")
def _lstm(e: Emitter, op: PaddleOp) -> dict[str, Ragged]:
    return _run_lstm(e, op, _lstm_cell(op), "Hidden")


@lowers("lstmp", output="Projection")
def _lstmp(e: Emitter, op: PaddleOp) -> dict[str, Ragged]:
    matrix = _constant(op, op.input("ProjWeight", rank=2), "ProjWeight")
    cell = _lstm_cell(op)
    # Paddle applies the cell's activation in place of any but the identity.
    function = IDENTITY if _function(op, "proj_activation", "tanh") == IDENTITY else cell.output
    memory_clip, clip = (limit if limit > 0 else inf for limit in (op.real("cell_clip", 0), op.real("proj_clip", 0)))
    cell = replace(cell, memory_clip=memory_clip, projection=Projection(matrix, function, clip))
    return _run_lstm(e, op, cell, "Projection")


@lowers("lstm_unit", output="H")
def _lstm_unit(e: Emitter, op: PaddleOp) -> dict[str, Value]:
    memory = op.input("C_prev", rank=2)
    size = e.size(memory, 1)
    x = e.require_size(op.input(rank=2), 1, e.product([size, 4]))
    i, f, o, new = (e.slice(x, 1, e.product([size, n]), e.product([size, n + 1])) for n in range(4))
    kept = e.mul(e.unary("sigmoid", e.add(f, op.real("forget_bias", 0))), memory)
    memory = e.add(e.mul(e.unary("sigmoid", i), e.unary("tanh", new)), kept)
    return {"H": e.mul(e.unary("sigmoid", o), e.unary("tanh", memory)), "C": memory}


# Each mode's cell, and the order of its gates.
_MODES = {
    "LSTM": (Cell("lstm"), "ifco"),
    "GRU": (Cell("gru", linear_before_reset=True), "rzc"),
    "RNN_TANH": (Cell("rnn"), "c"),
    "RNN_RELU": (Cell("rnn", candidate=RELU), "c"),
}
_MOST_LAYERS = 1024
_TRAINING = ("dropout_prob", "seed", "max_len", "input_size")  # the weights tell the last


def _stacked(
    e: Emitter, op: PaddleOp, mode: tuple[Cell, str], weights: list[Value], initial: list[Value]
) -> tuple[Value, list[Value]]:
    """The last layer's output, and the final states. `weights` has each direction's two matrices, then their biases."""
    (cell, order), x = mode, op.input("Input")
    layers, sides = op.integer("num_layers", 1), 1 + op.flag("is_bidirec")
    count, finals = layers * sides, []
    if layers < 1 or len(weights) not in (2 * count, 4 * count) or len(initial) != 1 + (cell.kind == "lstm"):
        raise op.error(f"{len(weights)} weights and {len(initial)} states don't fit {layers} layer(s)")
    if [w.rank for w in weights] != ([2] * 2 * count + [1] * 2 * count)[: len(weights)]:
        raise op.error(f"needs matrices and then vectors as its weights, got {weights!r:.200}")
    for first in range(0, count, sides):
        directions = [
            Direction(replace(cell, reverse=i > first), *weights[2 * i :][:2], *weights[2 * (count + i) :][:2])
            for i in range(first, first + sides)
        ]
        states = [e.slice(state, 0, first, first + sides) for state in initial]
        x, *last = padded_layer(e, x, directions, order, op.optional("SequenceLength"), *states)
        finals.append([state for state in last if state])
    return x, [e.concat(states, 0) for states in zip(*finals)]


@lowers("rnn", ignoring=(*_TRAINING, "hidden_size"))
def _rnn(e: Emitter, op: PaddleOp) -> dict[str, Any]:
    op.skip("DropoutState", "DropoutStateIn")
    y, states = _stacked(e, op, op.choice("mode", _MODES, "RNN_TANH"), op.inputs("WeightList"), op.inputs("PreState"))
    return {"Out": y, "State": states}


@lowers("cudnn_lstm", ignoring=_TRAINING)
def _cudnn_lstm(e: Emitter, op: PaddleOp) -> dict[str, Value]:
    op.skip("Cache", "W")
    size = op.integer("hidden_size", 100)
    weights = op.inputs("WeightList") or _cut_weights(e, op, size)
    y, (h, c) = _stacked(e, op, _MODES["LSTM"], weights, [op.input("InitH"), op.input("InitC")])
    return {"Out": y, "LastH": h, "LastC": c, "last_h": h, "last_c": c}


def _cut_weights(e: Emitter, op: PaddleOp, size: int) -> list[Value]:
    """cuDNN's one buffer holds the same list, end to end."""
    flat, sides = e.reshape(op.input("W"), [-1]), 1 + op.flag("is_bidirec")
    count = op.integer("num_layers", 1) * sides
    if not 0 < count <= _MOST_LAYERS * sides:
        raise op.refuse("num_layers")
    if not 0 < count * size <= flat.dims[0]:
        raise op.error(f"the weights {flat} don't fit its sizes")
    widths = [n for i in range(count) for n in (op.input("Input", rank=3).dims[2] if i < sides else sides * size, size)]
    weights, start = [], 0
    for width in [*widths, *[0] * len(widths)]:
        part = e.slice(flat, 0, start, start + 4 * size * (width or 1))
        weights.append(e.reshape(part, [4 * size, width] if width else [4 * size]))
        start += part.dims[0]
    return weights
