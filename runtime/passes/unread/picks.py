"""Moves the pick of a few positions, such as a classifier's first token, back through the layers before it."""

from ....ops.linear.attention import attention
from ....ops.tensor.movement import expand, gather, reshape, size
from ...graph.ir import Node, Value
from .stretch import Editor, row_inputs

_FEW = 8  # positions, of a length that is not known


def picks_few(node: Node) -> bool:
    """Whether a gather or a slice takes so few positions that copying them costs less than computing the rest."""
    if node.attrs["axis"] != 1:
        return False
    count, length = _most_picked(node), node.inputs[0].dims[1]
    return 0 < count <= (length // 2 if length >= 0 else _FEW)


def _most_picked(node: Node) -> int:
    """Negative if it is not known."""
    x, *bounds = node.inputs
    if node.op is gather:
        return {0: 1, 1: node.output.dims[1]}.get(bounds[0].rank, -1)
    if x.dims[1] >= 0 or bounds[0].const is None or bounds[1].const is None or node.attrs.get("step", 1) != 1:
        return node.output.dims[1]
    start, stop = int(bounds[0].const.item()), int(bounds[1].const.item())
    return (min(stop, 0) if start < 0 and stop else stop) - start


def move_back(editor: Editor, pick: Node, tail: list[Node], replaced: dict[Value, Value]) -> None:
    """pick(layer(x)) == layer(pick(x)). The tail's inputs are to be read from `replaced`, where that has them."""
    graph, bounds = editor.graph, pick.inputs[1:]
    drops_axis = pick.output.rank < pick.inputs[0].rank
    picked: dict[Value, Value] = {}

    def take(x: Value, axis: int = 1) -> Value:
        return editor.like(pick, [x, *bounds], axis=axis)

    with editor.before(pick):
        if drops_axis:
            bounds = [graph.add(reshape, bounds[0], 1)]
        for layer in tail:
            inputs = [replaced.get(x, x) for x in layer.inputs]
            if layer.op is attention and len(inputs) > 3 and (mask := inputs[3]).rank > 1 and mask.dims[-2] != 1:
                inputs[3] = take(_for_each_query(editor, mask, layer), mask.rank - 2)
            for i in row_inputs(layer):
                if layer.inputs[i] not in picked:
                    picked[layer.inputs[i]] = take(inputs[i])
                inputs[i] = picked[layer.inputs[i]]
            if layer.op is reshape:
                sizes = [graph.add(size, inputs[0], axis=axis) for axis in (0, 1)]
                inputs[1:] = [*sizes, *map(graph.fixed_size, layer.output.dims[2:])]
            picked[layer.output] = editor.like(layer, inputs)
        result = picked[pick.inputs[0]]
        sizes = [graph.add(size, result, axis=axis) for axis in range(result.rank) if axis != 1 or not drops_axis]
    pick.op, pick.inputs, pick.attrs = reshape, [result, *sizes], {}
    editor.retire(tail)


def _for_each_query(editor: Editor, mask: Value, layer: Node) -> Value:
    """The mask, which may turn out to have one row for all the queries."""
    if mask.dims[-2] == layer.output.dims[1]:
        return mask
    sizes = [editor.graph.add(size, mask, axis=axis) for axis in range(mask.rank)]
    sizes[-2] = editor.graph.add(size, layer.output, axis=1)
    editor.graph.origin = layer.origin
    return editor.graph.add(expand, mask, *sizes)
