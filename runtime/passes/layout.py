"""Makes a model NHWC from end to end.

Lowering wraps each image op in two transposes. These rules sink every transpose towards the outputs until it meets its
inverse, so that only those at the model's edges, or around an op that needs them, are left.
"""

from collections.abc import Sequence
from functools import lru_cache

from ...ops.base.registry import known_elements
from ...ops.image.conv import conv, conv_transpose
from ...ops.linear.matmul import dense, matmul
from ...ops.tensor.elementwise import binary, cast, elementary, unary, where
from ...ops.tensor.movement import concat, expand, reshape, size, slice_, transpose
from ...ops.tensor.normalize import softmax
from ...ops.tensor.reductions import reduce
from ..graph.ir import Node, Value
from .rewrite import Rewriter, Rule, producer, rule

RULES: list[Rule] = []
TO_NCHW, TO_NHWC = (0, 3, 1, 2), (0, 2, 3, 1)
TO_NCW = (0, 2, 1)  # and back
_WIDEST_PAD = 1024


@lru_cache
def _inverse(order: tuple[int, ...]) -> tuple[int, ...]:
    return tuple(order.index(axis) for axis in range(len(order)))


def _order_of(value: Value) -> tuple[int, ...] | None:
    node = producer(value, transpose)
    return node.attrs["order"] if node else None


def _compose(value: Value, order: Sequence[int]) -> tuple[Value, tuple[int, ...]]:
    """transpose(value, order), as one transpose of the earliest value possible."""
    node = producer(value, transpose)
    return (node.inputs[0], tuple([node.attrs["order"][axis] for axis in order])) if node else (value, tuple(order))


def _moves_nothing(value: Value, order: Sequence[int]) -> bool:
    moved = [axis for axis in order if value.dims[axis] != 1]
    return moved == sorted(moved)


def _filling(value: Value) -> Node | None:
    """The value's producer, if that repeats one number."""
    node = producer(value, expand)
    return node if node and not node.inputs[0].rank else None


def _permuted(g: Rewriter, value: Value, order: Sequence[int]) -> Value:
    """Transpose a value, which first gains leading axes of size 1 if its rank is too low."""
    if value.rank == len(order) and (fill := _filling(value)):
        return g.like(fill, fill.inputs[0], *(fill.inputs[1 + axis] for axis in order))
    if value.const is not None:
        return g.constant(value.const.reshape((1,) * (len(order) - value.rank) + value.dims).transpose(order))
    if value.rank < len(order):
        sizes = [g.add(size, value, axis=axis) for axis in range(value.rank)]
        value = g.add(reshape, value, *[1] * (len(order) - value.rank), *sizes)
    value, order = _compose(value, order)
    return value if list(order) == sorted(order) else g.add(transpose, value, order=order)


def _permutes_freely(value: Value, order: Sequence[int]) -> bool:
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


@rule(RULES, size)
def _size_before_product(g: Rewriter, node: Node) -> Value | None:
    """A size that is read from what follows a product would keep that from being fused. Its input has the size too."""
    value, dim, earliest = node.inputs[0], node.inputs[0].dims[node.attrs["axis"]], None
    while source := producer(value, binary, unary, conv, conv_transpose, dense, matmul):
        if not (holders := [x for x in source.inputs if dim in x.dims]):
            break
        value = holders[0]
        earliest = earliest if source.op in (binary, unary) else value
    return earliest and g.like(node, earliest, axis=earliest.dims.index(dim))


def _stays_transposed(value: Value, order: tuple[int, ...]) -> bool:
    """Whether `_permuted` gives a transpose."""
    is_refilled = value.rank == len(order) and _filling(value)
    return value.const is None and not is_refilled and _order_of(value) != _inverse(order)


@rule(RULES, unary, elementary, cast, binary, where, concat)
def _through_all_operands(g: Rewriter, node: Node) -> Value | None:
    """f(T(a), b) == T(f(a, inverse T(b))), where that makes no operand move its data."""
    transposed = [x for x in node.inputs if x.node and x.node.op is transpose and x.rank == node.output.rank]
    if not transposed:
        return None
    # The largest first: a transposed gate of [N, C, 1, 1] says little about the layout of its image.
    order = _order_of(min(transposed, key=lambda x: x.dims.count(1))) or ()
    inverse = _inverse(order)
    if left := [x for x in node.inputs if _stays_transposed(x, inverse)]:
        if not all(_permutes_freely(x, inverse) for x in left):
            return None
        # Among transposes that all move nothing, it would trade one for another for ever.
        if len(left) >= len(transposed) and all(_moves_nothing(*_compose(x, range(x.rank))) for x in transposed):
            return None
    axis = {"axis": order[node.attrs["axis"]]} if node.op is concat else {}
    return g.add(transpose, g.like(node, *[_permuted(g, x, inverse) for x in node.inputs], **axis), order=order)


@rule(RULES, slice_, softmax, reduce)
def _along_moved_axis(g: Rewriter, node: Node) -> Value | None:
    x, *rest = node.inputs
    if node.op is slice_ and _order_of(x) == TO_NCW:
        part = g.like(node, _permuted(g, x, TO_NCW), *rest, axis=TO_NCW[node.attrs["axis"]])
        return g.add(transpose, part, order=TO_NCW)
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


def _is_inferred(given: Value) -> bool:
    """Whether a size that is given to a reshape is -1."""
    return given.const is not None and given.const.item() == -1


@rule(RULES, reshape)
def _same_shape(g: Rewriter, node: Node) -> Value | None:
    return node.inputs[0] if node.inputs[0].dims == node.output.dims else None


@rule(RULES, reshape)
def _spell_out_size(g: Rewriter, node: Node) -> Value | None:
    """A -1 that is known at load becomes that size, which neither an empty batch nor a merged reshape could infer."""
    x, *sizes = node.inputs
    for axis, (given, dim) in enumerate(zip(sizes, node.output.dims)):
        if dim >= 0 and _is_inferred(given):
            sizes[axis] = g.constant([dim], given.dtype)
            return g.like(node, x, *sizes)
    return None


def _volume(value: Value) -> tuple[int, list[int]]:
    """The product of its known sizes, and the names of the others."""
    return known_elements(value.dims), sorted(dim for dim in value.dims if dim < 0)


def _checks_a_size(node: Node | None) -> bool:
    """Whether it is a reshape that changes one dim, and so can only fail or do nothing."""
    if not node or node.inputs[0].rank != node.output.rank:
        return False
    return sum(old != new for old, new in zip(node.inputs[0].dims, node.output.dims)) == 1


@rule(RULES, reshape)
def _merge_reshapes(g: Rewriter, node: Node) -> Value | None:
    """Beside a size of 0, a -1 is inferred from the input's other sizes, which the first reshape may have changed."""
    x, *sizes = node.inputs
    first = producer(x, reshape)
    if not first:
        return None
    if _checks_a_size(first) and (_checks_a_size(node) or _checks_a_size(producer(first.inputs[0], reshape))):
        return None  # one reshape would check only the product of those sizes
    source, axis = first.inputs[0], next((axis for axis, given in enumerate(sizes) if _is_inferred(given)), None)
    may_be_zero = any(given.const is None or not given.const.item() for given in sizes)
    if axis is not None and may_be_zero and _volume(source) != _volume(x):
        dim = node.output.dims[axis]
        if dim not in x.dims or (given := first.inputs[1 + x.dims.index(dim)]).symbol != dim:
            return None
        sizes[axis] = given
    return g.like(node, source, *sizes)


@rule(RULES, reshape)
def _through_reshape(g: Rewriter, node: Node) -> Value | None:
    """A reshape that only adds and removes axes of size 1 commutes with a transpose."""
    x, *sizes = node.inputs
    source = producer(x, transpose)
    if not source:
        return None
    if _moves_nothing(source.inputs[0], source.attrs["order"]):
        return g.like(node, source.inputs[0], *sizes)
    before, after = ([axis for axis, dim in enumerate(v.dims) if dim != 1] for v in (x, node.output))
    if [x.dims[axis] for axis in before] != [node.output.dims[axis] for axis in after]:
        return None
    stored = sorted(range(len(after)), key=lambda k: source.attrs["order"][before[k]])
    targets = list(range(len(sizes)))  # which output axis each stored axis becomes
    for axis, k in zip(after, stored):
        targets[axis] = after[k]
    reshaped = g.like(node, source.inputs[0], *(sizes[target] for target in targets))
    return g.add(transpose, reshaped, order=_inverse(tuple(targets)))


@rule(RULES, reshape)
def _through_merge(g: Rewriter, node: Node) -> Value | None:
    """So does one that merges axes which are stored side by side, as when an image becomes a row of patches."""
    x, *sizes = node.inputs
    order, after, lost = _order_of(x), node.output.dims, x.rank - node.output.rank
    for axis in range(len(after)) if order and lost > 0 else ():
        assert order
        first, stop = order[axis], axis + lost + 1
        others_stay = (x.dims[:axis], x.dims[stop:]) == (after[:axis], after[axis + 1 :])
        if others_stay and list(order[axis:stop]) == list(range(first, first + lost + 1)):
            merged = tuple(n - lost * (n > first) for n in (*order[: axis + 1], *order[stop:]))
            stored = g.like(node, _permuted(g, x, _inverse(order)), *(sizes[n] for n in _inverse(merged)))
            return g.add(transpose, stored, order=merged)
    return None


@rule(RULES, reshape)
def _shuffled_channels(g: Rewriter, node: Node) -> Value | None:
    """Channels that are split into groups, interleaved and merged again can be so within each pixel."""
    swap = producer(node.inputs[0], transpose)
    split = swap and swap.attrs["order"] == (0, 2, 1, 3, 4) and producer(swap.inputs[0], reshape)
    if not split or _order_of(x := split.inputs[0]) != TO_NCHW or node.output.dims != x.dims:
        return None
    batch, groups, each, rows, cols = split.output.dims
    if (batch, groups * each, rows, cols) != x.dims or min(groups, each) < 1:
        return None
    image = _permuted(g, x, TO_NHWC)
    pixels = [g.add(size, image, axis=axis) for axis in range(3)]
    swapped = g.add(transpose, g.add(reshape, image, *pixels, groups, each), order=(0, 1, 2, 4, 3))
    return g.add(transpose, g.add(reshape, swapped, *pixels, groups * each), order=TO_NCHW)


@rule(RULES, reshape)
def _batched_transpose(g: Rewriter, node: Node) -> Value | None:
    """An exporter merges the leading axes of attention's keys to swap the last two, and then parts them again."""
    swap = producer(node.inputs[0], transpose)
    merge = swap and swap.attrs["order"] == (0, 2, 1) and producer(swap.inputs[0], reshape)
    if not merge or (x := merge.inputs[0]).rank < 3 or x.dims[-2:] != merge.output.dims[1:]:
        return None
    order = (*range(x.rank - 2), x.rank - 1, x.rank - 2)
    return _permuted(g, x, order) if tuple(x.dims[axis] for axis in order) == node.output.dims else None


def _row_image(value: Value) -> Value | None:
    """The image of one row that a sequence was squeezed from."""
    node = producer(value, reshape)
    image = node and node.inputs[0]
    return image if image and value.rank == 3 and image.dims == (value.dims[0], 1, *value.dims[1:]) else None


@rule(RULES, unary, binary)
def _on_row_image(g: Rewriter, node: Node) -> Value | None:
    """What follows a convolution along one axis is done on its image, where an epilogue can take it."""
    if node.output.rank != 3:
        return None
    varying = [x for x in node.inputs if x.const is None]
    fusable = any(_row_image(x) and g.sole(x, reshape) for x in varying)
    if not varying or not (fusable or all(map(_row_image, varying))):
        return None

    def resized(x: Value, axes: Sequence[int | None]) -> Value:
        return g.add(reshape, x, *(1 if axis is None else g.add(size, x, axis=axis) for axis in axes))

    images = [_row_image(x) or (resized(x, (0, None, 1, 2)) if x.rank == 3 else x) for x in node.inputs]
    return resized(g.like(node, *images), (0, 2, 3))


@rule(RULES, matmul)
def _transposed_operand(g: Rewriter, node: Node) -> Value | None:
    """The product packs its right side anyway, so that side's rows may stay as they are stored."""
    a, b = node.inputs
    order = _order_of(b)
    if not order or order[-2] != b.rank - 1:
        return None
    swapped = _permuted(g, b, (*range(b.rank - 2), b.rank - 1, b.rank - 2))
    return g.like(node, a, swapped, transpose_b=not node.attrs.get("transpose_b"))


def _zeros_width(value: Value, axis: int) -> int:
    """Its size on that axis, if that is fixed and narrow and it holds only zeros. Otherwise 0."""
    fill = _filling(value)
    array = (fill.inputs[0] if fill else value).const
    return value.dims[axis] if array is not None and 0 < value.dims[axis] <= _WIDEST_PAD and not array.any() else 0


@rule(RULES, conv)
def _pad_in_window(g: Rewriter, node: Node) -> Value | None:
    """Zeros that are joined to an image's sides become the convolution's own padding."""
    (x, *rest), window = node.inputs, node.attrs["window"]
    joined = producer(x, concat)
    if not joined or window.same or (side := joined.attrs["axis"] - 1 - node.attrs.get("planar", 0)) not in (0, 1):
        return None
    axis = joined.attrs["axis"]
    before, after = (_zeros_width(joined.inputs[end], axis) for end in (0, -1))
    middle, pads = joined.inputs[bool(before) : len(joined.inputs) - bool(after)], list(window.pads)
    pads[side] = (pads[side][0] + before, pads[side][1] + after)
    if len(middle) != 1 or not middle[0].dims[axis] or not before + after or max(pads[side]) > _WIDEST_PAD:
        return None
    return g.like(node, *middle, *rest, window=window._replace(pads=tuple(pads)))


@rule(RULES, conv)
def _read_planes_directly(g: Rewriter, node: Node) -> Value | None:
    """A model's first convolution reads its few NCHW planes where they are."""
    x, *rest = node.inputs
    source = g.sole(x, transpose)
    if not source or source.attrs["order"] != TO_NHWC or node.attrs["groups"] != 1 or node.attrs.get("planar"):
        return None
    is_fixed = rest[0].const is not None  # only a load reorders a filter for planes
    return g.like(node, *source.inputs, *rest, planar=True) if is_fixed and 1 < x.dims[3] <= 4 else None
