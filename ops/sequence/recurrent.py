"""Recurrent layers, whole: over sequences packed end to end, and over a padded batch.

Each takes its input already multiplied by the input weights, which is one dense op for all the time steps. There is one
Cell for each direction. `x` holds the directions' gates side by side, and the result their states side by side.
`w` is [directions, state, gates], `bias` [directions, gates], and each initial state [directions, sequences, state].
An LSTM's peepholes follow its bias: those of the input, forget and output gates.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from math import inf

import numpy as np

from ..base.errors import OperandError
from ..base.registry import Attrs, Case, Folding, Operand, case, f32, on_float32, op, padded_bytes
from ..tensor.elementwise import RELU, Function
from ._recurrent import RecurPacked, RecurPadded
from .sequences import cut

SIGMOID, TANH = Function("sigmoid"), Function("tanh")
# Each kind's gates, in the order of its columns: candidate, input, forget, output, update (z) and reset.
GATES = {"rnn": "c", "gru": "zrc", "lstm": "cifo"}
_MOST_LEVELS = 32000  # in a column of integer weights, whose norm then keeps to linear/narrow.py's bound
# Only recurrent layers apply these. In the order of their codes in _recurrent.pyx.
RARE_FUNCTIONS: dict[str, Callable[[np.ndarray, float, float], np.ndarray]] = {
    "affine": lambda x, a, b: a * x + b,
    "scaled_tanh": lambda x, a, b: a * np.tanh(b * x),
    "softsign": lambda x, a, b: x / (1 + np.abs(x)),
    "thresholded_relu": lambda x, a, b: np.where(x > a, x, 0),
}


class RareFunction(Function):
    """One of RARE_FUNCTIONS."""

    @property
    def code(self) -> int:
        return -1 - list(RARE_FUNCTIONS).index(self.kind)

    def __call__(self, x: np.ndarray) -> np.ndarray:
        return np.asarray(RARE_FUNCTIONS[self.kind](x, self.a, self.b), x.dtype)


@dataclass(frozen=True, eq=False)
class Projection:
    """h = clip(function(h @ matrix)), which narrows the state that an LSTM gives out and feeds back."""

    matrix: np.ndarray
    function: Function
    clip: float = inf


@dataclass(frozen=True, eq=False)
class Cell:
    kind: str
    reverse: bool = False
    gate: Function = SIGMOID
    candidate: Function = TANH
    clip: float = inf  # bounds what those two are applied to
    # GRU
    update_keeps: bool = True  # h = z * h + (1 - z) * c; or else z weighs the candidate
    linear_before_reset: bool = False  # r * (h @ w + bias), not (r * h) @ w + bias
    # LSTM
    output: Function = TANH
    peepholes: bool = False
    coupled: bool = False  # f = 1 - i
    memory_clip: float = inf
    projection: Projection | None = None
    # Of w's columns, if that holds constant levels of 8 bits. The kernel then rounds each h, and multiplies integers.
    scales: np.ndarray | None = None

    def __repr__(self) -> str:
        return self.kind + " reversed" * self.reverse

    def step(self, x: np.ndarray, w: np.ndarray, bias: np.ndarray, h: np.ndarray, c: np.ndarray) -> list[np.ndarray]:
        """The next h and c of one sequence."""

        def gate(total: np.ndarray, function: Function = self.gate) -> np.ndarray:
            return function(np.clip(total, -self.clip, self.clip))

        size, (bias, peepholes) = len(c), np.split(bias, [w.shape[1]])
        fed_back = h @ w * (1 if self.scales is None else self.scales) + bias
        totals = (x + fed_back).reshape(-1, size)
        if self.kind == "rnn":
            return [gate(totals[0], self.candidate), c]
        if self.kind == "gru":
            z, r = gate(totals[:2])
            reset = r * fed_back[-size:] if self.linear_before_reset else ((r * h) @ w + bias)[-size:]
            new = gate(x[-size:] + reset, self.candidate)
            return [new + z * (h - new) if self.update_keeps else h + z * (new - h), c]
        i, f = gate(totals[1:3] + peepholes.reshape(3, size)[:2] * c if self.peepholes else totals[1:3])
        c = gate(totals[0], self.candidate) * i + c * (1 - i if self.coupled else f)
        c = np.clip(c, -self.memory_clip, self.memory_clip)
        h = gate(totals[3] + peepholes[-size:] * c if self.peepholes else totals[3]) * self.output(c)
        if narrow := self.projection:
            h = np.clip(narrow.function(h @ narrow.matrix), -narrow.clip, narrow.clip)
        return [h, c]


def _walk(
    x: np.ndarray, w: np.ndarray, bias: np.ndarray, initial: Sequence[np.ndarray], index: int, cells: Sequence[Cell]
) -> np.ndarray:
    """[h or c, step, direction, state] for sequence `index`, with one more step for the final states."""
    sizes = w.shape[1], w.shape[2] // len(GATES[cells[0].kind])
    y = np.zeros((2, len(x) + 1, len(cells), max(sizes)), x.dtype)
    for d, cell in enumerate(cells):
        states = [np.zeros(size, x.dtype) for size in sizes]
        states[: len(initial)] = [given.reshape(len(cells), -1, given.shape[-1])[d, index] for given in initial]
        for t in [*range(len(x))[:: -1 if cell.reverse else 1], len(x)]:
            if t < len(x):
                states = cell.step(x[t].reshape(len(cells), -1)[d], w[d], bias[d], *states)
            y[0, t, d, : sizes[0]], y[1, t, d, : sizes[1]] = states
    return y.reshape(2, len(x) + 1, -1)


def _is_native(operands: Sequence[Operand], attrs: Attrs) -> bool:
    takes_integers = all(x.const is not None for x in operands[1:3]) and operands[1].dims[1] <= _MOST_LEVELS
    if not takes_integers and any(cell.scales is not None for cell in attrs["cells"]):
        return False
    return on_float32(operands, attrs) and 0 not in operands[1].dims  # as after a projection to no columns


def _packed_bytes(weights: Operand, attrs: Attrs) -> int:
    return padded_bytes(weights, weights.dims[-1])


_TRAITS: Attrs = {"folding": Folding.SEARCH, "keeps_scale": True, "product": True, "packed_bytes": _packed_bytes}


@op(RecurPacked, native=_is_native, weights=(1, 2), **_TRAITS)
def recur_packed(
    x: np.ndarray,
    w: np.ndarray,
    bias: np.ndarray,
    offsets: np.ndarray,
    h: np.ndarray | None = None,
    c: np.ndarray | None = None,
    *,
    cells: tuple[Cell, ...],
    with_memory: bool = False,
) -> np.ndarray:
    """h for each row of x. With `with_memory`, an LSTM's h and c are stacked, the narrower padded with zeros."""
    initial = [state for state in (h, c) if state is not None]
    parts = [_walk(rows, w, bias, initial, n, cells)[:, :-1] for n, rows in enumerate(cut(x, offsets))]
    y = np.concatenate([_walk(x[:0], w, bias, [], 0, cells)[:, :0], *parts], 1)
    return y if with_memory else y[0, :, : len(cells) * w.shape[1]]


@op(RecurPadded, native=_is_native, weights=(1, 2), **_TRAITS)
def recur_padded(
    x: np.ndarray,
    w: np.ndarray,
    bias: np.ndarray,
    lengths: np.ndarray,
    h: np.ndarray | None = None,
    c: np.ndarray | None = None,
    *,
    cells: tuple[Cell, ...],
) -> np.ndarray:
    """x is [steps, sequences, gates], and `lengths` is empty if all are full. h for each step, zero past a sequence's
    end; then one more step with the final h and, for an LSTM, another with the final c."""
    steps, initial = len(x), [state for state in (h, c) if state is not None]
    if ((lengths < 0) | (lengths > steps)).any():
        raise OperandError(f"a sequence's length is outside [0, {steps}]")
    finals = 1 + (cells[0].kind == "lstm")
    y = np.zeros((steps + finals, x.shape[1], len(cells) * w.shape[1]), x.dtype)
    for n, length in enumerate(lengths if len(lengths) else [steps] * x.shape[1]):
        states = _walk(x[:length, n], w, bias, initial, n, cells)
        y[:length, n], y[steps:, n] = states[0, :-1], states[:finals, -1]
    return y


def _variants() -> Iterator[Cell]:
    yield Cell("rnn", candidate=RELU, clip=0.8)
    yield Cell("gru", update_keeps=False)
    yield Cell("gru", clip=0.7, gate=Function("hard_sigmoid", 0.2, 0.5))
    yield Cell("gru", linear_before_reset=True)
    yield Cell("lstm")
    yield Cell("lstm", peepholes=True, output=SIGMOID, memory_clip=0.6)
    yield Cell("lstm", coupled=True, clip=0.9)
    yield Cell("lstm", gate=RareFunction("softsign"), output=RareFunction("scaled_tanh", 1.5, 0.7))
    yield Cell("gru", gate=RareFunction("affine", 0.1, 0.4), candidate=RareFunction("thresholded_relu", 0.2))


def _layer(rows: tuple[int, ...], sequences: np.ndarray, count: int, size: int, cell: Cell, variant: int) -> Case:
    """Cycles through one direction, its reverse and both, each with and without initial states."""
    backwards = replace(cell, reverse=True)
    cells = [(cell,), (backwards,), (cell, backwards)][variant % 3]
    gates, state = len(GATES[cell.kind]) * size, cell.projection.matrix.shape[1] if cell.projection else size
    initial = [f32(len(cells), count, state), f32(len(cells), count, size)[..., ::-1]][: 1 + (cell.kind == "lstm")]
    biases = gates + 3 * size * cell.peepholes
    weights = f32(len(cells), state, gates, scale=0.7 / state**0.5), f32(len(cells), biases, scale=0.2)
    return case(f32(*rows, len(cells) * gates), *weights, sequences, *initial * (variant % 2), cells=cells)


@recur_packed.cases
def _packed() -> Iterator[Case]:
    batches = [(5, [3, 0, 6, 1]), (40, [9]), (17, [0, 1, 2, 3] * 15), (3, [])]
    for index, (size, lengths) in enumerate(batches):
        offsets, rows = np.cumsum([0, *lengths]), sum(lengths)
        projected = Cell("lstm", projection=Projection(f32(size, 7, scale=0.3), TANH, 0.2))
        for variant, cell in enumerate([*_variants(), projected], index):
            layer = _layer((rows,), offsets, len(lengths), size, cell, index % 2 if cell.projection else variant)
            yield Case(layer.inputs, layer.attrs | {"with_memory": cell.kind == "lstm" and index < 2})
    yield _layer((6,), np.array([0, 6]), 1, 300, Cell("lstm"), 0)


@recur_padded.cases
def _padded() -> Iterator[Case]:
    batches = [(4, 3, 19, [4, 0, 2]), (5, 2, 32, []), (0, 2, 4, []), (3, 0, 4, [])]
    for index, (steps, count, size, lengths) in enumerate(batches):
        for variant, cell in enumerate(_variants(), index):
            yield _layer((steps, count), np.array(lengths, np.int64), count, size, cell, variant)
    yield _layer((20, 16), np.zeros(0, np.int64), 16, 128, Cell("gru", linear_before_reset=True), 2)
