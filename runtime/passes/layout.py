"""Makes a model NHWC from end to end.

Lowering wraps each image op in two transposes. These rules sink every transpose towards the outputs until it meets its
inverse, so that only those at the model's edges, or around an op that needs them, are left.
"""

from collections.abc import Sequence

from ...ops.conv import conv
from ...ops.elementwise import binary, cast, unary
from ...ops.matmul import matmul
from ...ops.movement import concat, reshape, size, slice_, transpose
from ...ops.normalize import softmax
from ...ops.pooling import reduce
from ..ir import Node, Value
from .rewrite import Rewriter, Rule, producer, rule

RULES: list[Rule] = []
TO_NCHW, TO_NHWC = (0, 3, 1, 2), (0, 2, 3, 1)


def _inverse(order: Sequence[int]) -> tuple[int, ...]:
    return tuple(order.index(axis) for axis in range(len(order)))


def _order_of(value: Value) -> tuple[int, ...] | None:
    node = producer(value, transpose)
    return node.attrs["order"] if node else None


def _compose(value: Value, order: Sequence[int]) -> tuple[Value, tuple[int, ...]]:
    """transpose(value, order), as one transpose of the earliest value possible."""
    node = producer(value, transpose)
    return (node.inputs[0], tuple(node.attrs["order"][axis] for axis in order)) if node else (value, tuple(order))


def _moves_nothing(value: Value, order: Sequence[int]) -> bool:
    moved = [axis for axis in order if value.dims[axis] != 1]
    return moved == sorted(moved)


def _permuted(g: Rewriter, value: Value, order: Sequence[int]) -> Value:
    """Transpose a value, which first gains leading axes of size 1 if its rank is too low."""
    if value.rank < len(order):
        sizes = [g.graph.size(value, axis) for axis in range(value.rank)]
        value = g.add(reshape, value, *[1] * (len(order) - value.rank), *sizes)
    value, order = _compose(value, order)
    return value if list(order) == sorted(order) else g.add(transpose, value, order=order)


def _permutes_freely(value: Value, order: Sequence[int]) -> bool:
    if value.const is not None:
        return True
    if value.rank < len(order):
        return sum(dim != 1 for dim in value.dims) <= 1
    return _moves_nothing(*_compose(value, order))


@rule(RULES, transpose)
def _merge_transposes(g: Rewriter, node: Node) -> Value | None:
    (x,), order = node.inputs, node.attrs["order"]
    return _permuted(g, x, order) if _order_of(x) or list(order) == sorted(order) else None


@rule(RULES, size)
def _size_of_source(g: Rewriter, node: Node) -> Value | None:
    source = producer(node.inputs[0], transpose)
    return g.like(node, *source.inputs, axis=source.attrs["order"][node.attrs["axis"]]) if source else None


@rule(RULES, unary, cast, binary, concat)
def _through_all_operands(g: Rewriter, node: Node) -> Value | None:
    """f(T(a), b) == T(f(a, inverse T(b))), where that makes no operand move its data."""
    transposed = [x for x in node.inputs if x.rank == node.output.rank and _order_of(x)]
    # The largest first: a transposed gate of [N, C, 1, 1] says little about the layout of its image.
    for candidate in sorted(transposed, key=lambda x: x.dims.count(1))[:1]:
        order = _order_of(candidate) or ()
        if all(_permutes_freely(x, _inverse(order)) for x in node.inputs):
            axis = {"axis": order[node.attrs["axis"]]} if node.op is concat else {}
            result = g.like(node, *(_permuted(g, x, _inverse(order)) for x in node.inputs), **axis)
            return g.add(transpose, result, order=order)
    return None


@rule(RULES, slice_, softmax, reduce)
def _along_moved_axis(g: Rewriter, node: Node) -> Value | None:
    x, *rest = node.inputs
    if _order_of(x) != TO_NCHW:
        return None
    if node.op is reduce:
        axes = sorted(TO_NCHW[axis] for axis in range(*node.attrs["axes"]))
        if not axes or axes[-1] - axes[0] >= len(axes):
            return None
        changes: dict[str, object] = {"axes": (axes[0], axes[-1] + 1)}
    else:
        changes = {"axis": TO_NCHW[node.attrs["axis"]]}
    if node.op is softmax and 0 <= x.dims[node.attrs["axis"]] < 16:  # so short an axis is faster where it is
        return None
    return g.add(transpose, g.like(node, _permuted(g, x, TO_NHWC), *rest, **changes), order=TO_NCHW)


@rule(RULES, reshape)
def _spell_out_size(g: Rewriter, node: Node) -> Value | None:
    """A -1 that is known at load becomes that size, which neither an empty batch nor a merged reshape could infer."""
    x, *sizes = node.inputs
    for axis, (given, dim) in enumerate(zip(sizes, node.output.dims)):
        if given.const is not None and given.const.item() == -1 and dim >= 0:
            sizes[axis] = g.constant([dim], given.dtype)
            return g.like(node, x, *sizes)
    return None


@rule(RULES, reshape)
def _through_reshape(g: Rewriter, node: Node) -> Value | None:
    """A reshape that only adds and removes axes of size 1 commutes with a transpose."""
    x, *sizes = node.inputs
    source = producer(x, transpose, reshape)
    if not source:
        return None
    if source.op is reshape or _moves_nothing(source.inputs[0], source.attrs["order"]):
        return g.like(node, source.inputs[0], *sizes)
    before, after = ([axis for axis, dim in enumerate(v.dims) if dim != 1] for v in (x, node.output))
    if [x.dims[axis] for axis in before] != [node.output.dims[axis] for axis in after]:
        return None
    stored = sorted(range(len(after)), key=lambda k: source.attrs["order"][before[k]])
    places = list(range(len(sizes)))  # which output axis each stored axis becomes
    for place, k in zip(after, stored):
        places[place] = after[k]
    reshaped = g.like(node, source.inputs[0], *(sizes[place] for place in places))
    return g.add(transpose, reshaped, order=_inverse(places))


@rule(RULES, matmul)
def _transposed_operand(g: Rewriter, node: Node) -> Value | None:
    """The product packs its right side anyway, so that side's rows may stay as they are stored."""
    a, b = node.inputs
    order = _order_of(b)
    if not order or order[-2] != b.rank - 1:
        return None
    swapped = _permuted(g, b, (*range(b.rank - 2), b.rank - 1, b.rank - 2))
    return g.like(node, a, swapped, transpose_b=not node.attrs.get("transpose_b"))


@rule(RULES, conv)
def _read_planes_directly(g: Rewriter, node: Node) -> Value | None:
    """A model's first convolution reads its few NCHW planes where they are."""
    x, *rest = node.inputs
    source = g.sole(x, transpose)
    if not source or source.attrs["order"] != TO_NHWC or node.attrs["groups"] != 1 or node.attrs.get("planar"):
        return None
    return g.like(node, *source.inputs, *rest, planar=True) if 1 < x.dims[3] <= 4 else None
