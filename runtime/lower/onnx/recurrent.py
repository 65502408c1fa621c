"""ONNX's recurrent layers."""

from math import inf, prod

import numpy as np

from ....ops.sequence.recurrent import RARE_FUNCTIONS, Cell, RareFunction
from ....ops.tensor.elementwise import RELU, Function
from ...graph.ir import Value
from ..emit import END, Emitter
from ..recurrent import Direction, is_zeros, padded_layer
from .op import OnnxOp, lowers

Scales = tuple[np.ndarray, np.ndarray]  # [directions, gates], of the input's weights and of the state's

_ATTRS = "activation_alpha activation_beta activations clip direction hidden_size"
LSTM_ATTRS = f"{_ATTRS} input_forget"
# Each op's order of gates, and its default activations, with the field of a Cell that each fills.
_KINDS = {
    "RNN": ("c", {"candidate": "Tanh"}),
    "GRU": ("zrc", {"gate": "Sigmoid", "candidate": "Tanh"}),
    "LSTM": ("iofc", {"gate": "Sigmoid", "candidate": "Tanh", "output": "Tanh"}),
}
# With the defaults of the parameters that each takes.
_ACTIVATIONS = {
    "sigmoid": ("sigmoid", ()),
    "tanh": ("tanh", ()),
    "softplus": ("softplus", ()),
    "leakyrelu": ("leaky_relu", (0.01,)),
    "elu": ("elu", (1.0,)),
    "hardsigmoid": ("hard_sigmoid", (0.2, 0.5)),
    "affine": ("affine", (1.0, 0.0)),
    "scaledtanh": ("scaled_tanh", (1.0, 1.0)),
    "softsign": ("softsign", ()),
    "thresholdedrelu": ("thresholded_relu", (1.0,)),
}


def _activations(op: OnnxOp, defaults: list[str]) -> list[Function]:
    """Only the functions that take parameters use up those that are listed."""
    names, functions = [name.lower() for name in op.listed("activations", str, defaults)], []
    parameters = [iter(op.listed(f"activation_{name}", float, [])) for name in ("alpha", "beta")]
    if len(names) < len(defaults) or not {*names} <= {"relu", *_ACTIVATIONS}:
        raise op.refuse("activations")
    for name in names:
        kind, fallbacks = _ACTIVATIONS.get(name, ("", ()))
        family = RareFunction if kind in RARE_FUNCTIONS else Function
        functions.append(family(kind, *map(next, parameters, fallbacks)) if kind else RELU)
    return functions


def _peepholes(e: Emitter, op: OnnxOp, directions: int) -> Value:
    """[directions, gate, unit], with the forget gate's before the output gate's."""
    given, size = op.input(7), op.input(2, rank=3).dims[2]
    if min(size, *given.dims, 0) >= 0 and prod(given.dims) != directions * 3 * size:
        raise op.error(f"needs three peepholes for each unit and direction of {op.input(2)}, got {given}")
    return e.gather(e.reshape(given, [directions, 3, e.size(op.input(2), 2)]), e.pack([0, 2, 1]), 1)


def _directions(e: Emitter, op: OnnxOp, scales: Scales | None) -> list[Direction]:
    senses = op.choice("direction", {"forward": [False], "reverse": [True], "bidirectional": [False, True]}, "forward")
    _, roles = _KINDS[op.type]
    functions = iter(_activations(op, list(roles.values()) * len(senses)))
    peepholes = _peepholes(e, op, len(senses)) if op.type == "LSTM" and op.optional(7) else None
    if not op.real("clip", inf) > 0:
        raise op.refuse("clip")

    def part(x: Value, index: int) -> Value:
        return e.squeeze(e.slice(e.require_size(x, 0, len(senses)), 0, index, index + 1), [0])

    directions = []
    for index, reverse in enumerate(senses):
        cell = Cell(
            op.type.lower(),
            reverse,
            clip=op.real("clip", inf),
            linear_before_reset=op.flag("linear_before_reset"),
            coupled=op.flag("input_forget"),
            peepholes=peepholes is not None,
            **{role: next(functions) for role in roles},  # type: ignore[arg-type]
        )
        w, r, biases = part(op.input(1, rank=3), index), part(op.input(2, rank=3), index), []
        r = e.require_size(r, 1, op.integer("hidden_size")) if op.has("hidden_size") else r
        if bias := op.optional(3, rank=2):
            biases = [e.slice(part(bias, index), 0, *span) for span in ((0, e.size(r, 0)), (e.size(r, 0), END))]
        direction = Direction(cell, w, r, *biases)._replace(peepholes=peepholes and part(peepholes, index))
        if scales:
            of_input, of_state = (e.graph.constant(each[index]) for each in scales)
            direction = direction._replace(input_scales=of_input, state_scales=of_state)
        directions.append(direction)
    return directions


@lowers("RNN", attrs=f"{_ATTRS} layout", since=7)
@lowers("GRU", attrs=f"{_ATTRS} layout linear_before_reset", since=7)
@lowers("LSTM", attrs=f"{LSTM_ATTRS} layout", since=7)
def _recurrent(e: Emitter, op: OnnxOp) -> list[Value]:
    return recurrent_layer(e, op, None)


def recurrent_layer(e: Emitter, op: OnnxOp, scales: Scales | None) -> list[Value]:
    """With `scales`, both kinds of weights are integer levels."""

    def swapped(x: Value) -> Value:
        return e.transpose(x, 1, 0, 2) if op.flag("layout") else x

    x, directions = swapped(op.input(rank=3)), _directions(e, op, scales)
    initial = [op.optional(index, rank=3) for index in range(5, 7 if op.type == "LSTM" else 6)]
    states = [state and swapped(state) for state in initial]
    y, h, c = padded_layer(e, x, directions, _KINDS[op.type][0], op.optional(4), *states)
    y = e.reshape(y, [*e.shape(y)[:2], len(directions), h.dims[2]])
    y = e.transpose(y, 1, 0, 2, 3) if op.flag("layout") else e.transpose(y, 0, 2, 1, 3)
    finals = [state for state in (h, c) if state]
    lengths = op.optional(4) or e.pack([e.size(x, 0)])
    can_be_empty = lengths.const is None or not lengths.const.all()
    if can_be_empty and not all(map(is_zeros, filter(None, initial))):  # ONNX Runtime ends an empty sequence in zeros
        finals = [e.where(e.along(lengths, 1, 3), state, 0) for state in finals]
    return [y, *map(swapped, finals)]
