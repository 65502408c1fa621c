"""Keeps quantised tensors in bytes from one layer to the next.

A lowering leaves each layer in floats, between a dequantize and a quantize. `RULES` run beside the other passes, and
rid the graph of the pairs that lie round elementwise work and movement. `PRODUCTS` run last, and turn the products by
integer weights into integer products. Every rounding that the file asks for is kept.
"""

import numpy as np

from ...ops.base.registry import Op
from ...ops.image.conv import conv
from ...ops.image.pooling import pool
from ...ops.image.resize import moves_words, resize
from ...ops.linear.epilogue import Epilogue
from ...ops.linear.matmul import dense
from ...ops.quantized.grids import BYTES, EVERY_BYTE, Grid, binary_bytes, dequantize, find_grid, look_up, quantize
from ...ops.quantized.products import integer_conv, integer_dense, is_depthwise
from ...ops.tensor.elementwise import IDENTITY, RELU, Function, binary, cast, elementary, multiply_add, unary
from ...ops.tensor.movement import concat, expand, reshape, size, slice_, transpose
from ..graph.ir import Node, Value, is_single
from .matching import either_way, is_moderate
from .rewrite import Rewriter, Rule, producer, rule

RULES: list[Rule] = []
PRODUCTS: list[Rule] = []
AS_FLOATS: list[Rule] = []  # for the products that are left, and all of them on a GPU

_ELEMENTWISE = (unary, elementary, binary, multiply_add, cast, quantize, dequantize)
_MOVES = (reshape, slice_, concat, expand, pool, resize)
_LONGEST_CHAIN = 32  # of nodes that are followed back from one


def _fixed_grid(node: Node | None) -> Grid | None:
    """Of a quantize or a dequantize, if it is known at load, and its scale is positive and ordinary."""
    scale, zero = (x.const for x in node.inputs[1:]) if node else (None, None)
    if scale is None or zero is None or not (scale.item() > 0 and is_moderate(scale.item())):
        return None
    return scale.item(), zero.item()


@rule(RULES, quantize, dequantize, look_up)
def _before_transpose(g: Rewriter, node: Node) -> Value | None:
    """Transposes sink through these, as in the layout's pass."""
    source = producer(node.inputs[0], transpose)
    return g.like(source, g.like(node, *source.inputs, *node.inputs[1:])) if source else None


@rule(RULES, find_grid)
def _range_before_transpose(g: Rewriter, node: Node) -> Value | None:
    source = producer(node.inputs[0], transpose)
    return g.like(node, *source.inputs) if source else None


@rule(RULES, size)
def _size_of_bytes(g: Rewriter, node: Node) -> Value | None:
    """Or else floats would be made only to be measured."""
    source = producer(node.inputs[0], dequantize, look_up)
    return g.like(node, source.inputs[0]) if source else None


def _byte_source(value: Value, known: dict[Value, Value | None]) -> Value | None:
    """The earliest tensor of bytes of which `value` is a function, element by element."""
    if value in known:
        return known[value]
    known[value] = None
    node = producer(value, look_up, *_ELEMENTWISE) if len(known) < _LONGEST_CHAIN else None
    if node and _can_tabulate(node):
        sources = {_byte_source(x, known) for x in node.inputs if x.const is None}
        known[value] = sources.pop() if len(sources) == 1 else None
    if known[value] is None and value.dtype in BYTES:
        known[value] = value
    return known[value]


def _can_tabulate(node: Node) -> bool:
    """Whether the node's reference, given a table for each operand that varies, gives its kernel's results."""
    operands = node.inputs
    if node.op in (look_up, quantize, dequantize):
        operands, grid = operands[:1], operands[1:]
        if any(x.const is None for x in grid):
            return False
    elif node.output.dtype != np.float32:
        return False
    return all(x.dims == node.output.dims if x.const is None else is_single(x) for x in operands)


def _table(value: Value, tables: dict[Value, np.ndarray]) -> np.ndarray:
    """What `value` holds for each byte of its source, which `tables` has."""
    if value not in tables:
        assert value.node and isinstance(value.node.op, Op)
        arrays = [_table(x, tables) if x.const is None else x.const.ravel() for x in value.node.inputs]
        tables[value] = np.asarray(value.node.op.reference(*arrays, **value.node.attrs), value.dtype)
    return tables[value]


@rule(RULES, quantize, look_up)
def _as_table(g: Rewriter, node: Node) -> Value | None:
    """Elementwise work from bytes to bytes is one table. A quantize that undoes a dequantize is nothing at all."""
    source = _byte_source(node.output, {})
    if source is None or source is node.output:
        return None
    table = _table(node.output, {source: EVERY_BYTE.view(source.dtype)})
    if source.dtype == table.dtype and table.tobytes() == EVERY_BYTE.tobytes():
        return source
    return None if node.op is look_up and source is node.inputs[0] else g.add(look_up, source, g.constant(table))


def _moved(value: Value) -> tuple[Node, int] | None:
    """The value's producer, if that only picks among the elements of its first so many operands, and can as bytes."""
    node = producer(value, *_MOVES)
    if not node or (node.op is pool and node.attrs["kind"] != "max"):
        return None
    if node.op is resize and not moves_words(Value(np.dtype(np.uint8), value.dims), node.attrs):
        return None
    return node, len(node.inputs) if node.op is concat else 1


def _was_bytes(value: Value, depth: int = 0) -> bool:
    if value.const is not None or producer(value, dequantize):
        return True
    moved = depth < 4 and _moved(value)
    return bool(moved and all(_was_bytes(x, depth + 1) for x in moved[0].inputs[: moved[1]]))


@rule(RULES, quantize)
def _before_moves(g: Rewriter, node: Node) -> Value | None:
    """Rounding keeps the order of numbers, so it may come before any pick among them, and meet their dequantize."""
    x, *grid = node.inputs
    moved = _fixed_grid(node) and g.sole(x, *_MOVES) and _moved(x)
    if not moved or not (moved[0].op is reshape or _was_bytes(x)):
        return None
    move, count = moved
    return g.like(move, *(g.like(node, part, *grid) for part in move.inputs[:count]), *move.inputs[count:])


@rule(RULES, cast)
def _cast_before_reshape(g: Rewriter, node: Node) -> Value | None:
    """Reaches an integer product whose result is reshaped, as that of a convolution along one axis is."""
    move = g.sole(node.inputs[0], reshape)
    if not move or not producer(product := move.inputs[0], integer_conv, integer_dense):
        return None
    y, sizes = g.like(node, product), move.inputs[1:]
    for index, length in enumerate(sizes):  # a size that is read from the product would keep it from fusing
        if (read := producer(length, size)) and read.inputs[0] is product:
            sizes[index] = g.add(size, y, **read.attrs)
    return g.like(move, y, *sizes)


@rule(RULES, cast)
def _sums_as_floats(g: Rewriter, node: Node) -> Value | None:
    """Integer sums that become floats are a float product, into which the scales and all the rest can then fold."""
    product = g.sole(node.inputs[0], integer_conv, integer_dense)
    if not product or not product.attrs.get("sums") or node.output.dtype != np.float32:
        return None
    x, w, _, zero = product.inputs
    g.graph.origin = product.origin
    x = g.add(dequantize, x, g.constant(1, np.float32), zero)
    attrs = {name: value for name, value in product.attrs.items() if name != "sums"}
    return g.add(conv if product.op is integer_conv else dense, x, w, **attrs)


@rule(RULES, binary, kinds="mul")
def _scale_of_the_run(g: Rewriter, node: Node) -> Value | None:
    """(x w) (s c) == ((x s) w) c, where the run finds the scale s of the bytes x, and c is constant."""
    for value, factor in either_way(node, "mul"):
        product = g.sole(value, conv, dense)
        source = product and producer(product.inputs[0], dequantize)
        if not product or not source or factor.const is not None or value.dims != node.output.dims:
            continue
        (x, one, zero), epilogue = source.inputs, product.attrs["epilogue"]
        if (
            one.const is None
            or one.const.item() != 1
            or len(product.inputs) > 2
            or epilogue.arrays
            or not epilogue.is_linear
        ):
            continue
        while is_single(factor) and (move := producer(factor, reshape, transpose)):  # the layout's, for an image
            factor = move.inputs[0]
        parts = [(scale, rest) for scale, rest in either_way(factor.node, "mul") if rest.const is not None]
        for scale, rest in [*parts, (factor, None)]:
            if is_single(scale):
                y = g.like(product, g.like(source, x, scale, zero), product.inputs[1])
                return y if rest is None else g.like(node, y, rest)
    return None


def _has_levels(node: Node) -> bool:
    return node.inputs[1].const is not None and node.inputs[1].dtype.kind == "i" and node.output.dtype == np.float32


@rule(PRODUCTS, conv, dense)
def _in_integers(g: Rewriter, node: Node) -> Value | None:
    """A filter of one channel that the depthwise kernel does not take would leave the dot products mostly empty."""
    x, w, *residual = node.inputs
    moves = list[Node]()
    while len(moves) < _LONGEST_CHAIN and (move := producer(x, reshape, transpose)):
        x, moves = move.inputs[0], [move, *moves]
    source = producer(x, dequantize)
    if not source or not _has_levels(node):
        return None
    if node.attrs.get("groups", 1) > 1 and w.dims[2] == 1 and not is_depthwise(node.inputs, node.attrs):
        return None
    x, *grid = source.inputs
    for move in moves:
        x = g.like(move, x, *move.inputs[1:])
    return g.add(integer_conv if node.op is conv else integer_dense, x, w, *grid, *residual, **node.attrs)


def _in_steps(epilogue: Epilogue, step: float, has_residual: bool, outputs: int) -> Epilogue:
    """The epilogue whose results are those of this one, divided by `step`."""

    def divided(array: np.ndarray | None) -> np.ndarray:
        return np.asarray((np.ones(outputs) if array is None else array.astype(float)) / step, np.float32)

    function = epilogue.function
    if has_residual or epilogue.is_rescaled or function.kind not in ("identity", "clamp"):
        shift = None if epilogue.shift is None else divided(epilogue.shift)
        return epilogue._replace(scale=divided(epilogue.scale), shift=shift)
    bias = None if epilogue.bias is None else divided(epilogue.bias)
    return Epilogue(bias, Function(function.kind, function.a / step, function.b / step), gain=divided(epilogue.gain))


@rule(PRODUCTS, quantize)
def _bytes_from_product(g: Rewriter, node: Node) -> Value | None:
    product, grid = g.sole(node.inputs[0], integer_conv, integer_dense), _fixed_grid(node)
    if not product or not grid or not product.attrs["epilogue"].is_in_registers:
        return None
    step, zero = grid
    epilogue = _in_steps(product.attrs["epilogue"], step, len(product.inputs) > 4, node.output.dims[-1])
    if epilogue.function == RELU and zero == 0 and not epilogue.is_rescaled:  # saturation does as much
        epilogue = epilogue._replace(function=IDENTITY)
    return g.like(product, epilogue=epilogue, output_zero=zero)


@rule(PRODUCTS, quantize)
def _arithmetic_on_bytes(g: Rewriter, node: Node) -> Value | None:
    x, floor = node.inputs[0], -np.inf
    if (function := g.sole(x, unary)) and function.attrs["function"] == RELU:
        x, floor = function.inputs[0], 0.0
    combined = g.sole(x, binary)
    if not combined or (kind := combined.attrs["kind"]) not in ("add", "mul"):
        return None
    sources = [source for each in combined.inputs if (source := producer(each, dequantize))]
    grids = [grid for each in (node, *sources) if (grid := _fixed_grid(each))]
    if len(grids) < 3:
        return None
    (step, zero), (first_scale, first_zero), (second_scale, second_zero) = grids
    first, second = (first_scale / step, first_zero), (second_scale / (step if kind == "add" else 1), second_zero)
    if not all(1e-15 < scale < 1e15 for scale, _ in (first, second)):  # so that their product is a normal number
        return None
    a, b = (source.inputs[0] for source in sources)
    return g.add(binary_bytes, a, b, kind=kind, first=first, second=second, zero=zero, floor=floor)


@rule(AS_FLOATS, conv, dense)
def _float_weights(g: Rewriter, node: Node) -> Value | None:
    (x, w, *residual), epilogue = node.inputs, node.attrs["epilogue"]
    if w.const is None or not _has_levels(node):
        return None
    weights = np.multiply(w.const, 1 if epilogue.gain is None else epilogue.gain, dtype=np.float32)
    return g.like(node, x, g.constant(weights), *residual, epilogue=epilogue._replace(gain=None))
