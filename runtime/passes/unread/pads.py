"""Runs the layers of a transformer on the live rows of a padded batch: those that some output depends on.

A pad's row reaches another only as a key and a value of attention, and changes nothing there if its weight is exactly
0 and its value is finite. The pad is never computed, so both have to be proved. bounds.py limits every number and
every score of the stretch, given only that its inputs are moderate. In each run, live_rows checks those inputs, and
drops a row only where the mask lowers it by more than any score could make up. Where a pad is then
multiplied by 0, only the sign of that zero may differ.
"""

from collections.abc import Callable, Sequence

import numpy as np

from ....ops.linear.attention import attention
from ....ops.linear.padding import live_rows, pack_rows, unpack_rows
from ....ops.tensor.elementwise import binary, cast
from ....ops.tensor.movement import expand, reshape, size, slice_
from ....ops.tensor.selection import count_up
from ...graph.ir import Node, Value
from ..matching import either_way
from ..rewrite import producer
from .bounds import LARGEST_INPUT, Bounds, is_bounded
from .stretch import ELEMENTWISE, Editor, is_layer, row_inputs


def zeroed_rows(node: Node) -> tuple[Value, Value] | None:
    """(x, f), if the node multiplies each row of x by a number that is 0 where f is: as a mean over tokens does."""
    for x, factor in either_way(node, "mul"):
        if x.rank == 3 and is_layer(x.node):
            for _ in range(2):
                factor = source.inputs[0] if (source := producer(factor, cast, expand)) else factor
            if factor.rank == 3 and factor.dims[1] != 1 and factor.dims[2] == 1:
                return x, factor
    return None


def skip_pads_before_product(editor: Editor, bounds: Bounds, product: Node) -> None:
    found = zeroed_rows(product)
    assert found
    x, factor = found
    replaced = _skip_pads(
        editor, bounds, product, [x], [], lambda: editor.graph.add(cast, factor, dtype=np.dtype(bool))
    )
    product.inputs = [replaced.get(each, each) for each in product.inputs]


def skip_pads_before_pick(editor: Editor, bounds: Bounds, pick: Node, tail: list[Node]) -> dict[Value, Value]:
    """Returns what the tail is to read in place of its inputs."""
    add = editor.graph.add

    def picked() -> Value:
        length = add(size, pick.inputs[0], axis=1)
        positions, chosen = add(count_up, length), pick.inputs[1]
        if pick.op is slice_:
            chosen = add(slice_, positions, *pick.inputs[1:], **{**pick.attrs, "axis": 0})
        return add(binary, add(reshape, positions, 1, length, 1), chosen, kind="equal")

    own = {layer.output for layer in tail}
    reads = [layer.inputs[i] for layer in tail for i in _packed_inputs(layer) if layer.inputs[i] not in own]
    attends = [index for index, layer in enumerate(tail) if layer.op is attention]
    return _skip_pads(editor, bounds, pick, reads, tail[: max(attends, default=-1) + 1], picked)


def _packed_inputs(layer: Node) -> Sequence[int]:
    return range(3) if layer.op is attention else row_inputs(layer)


def _skip_pads(
    editor: Editor, bounds: Bounds, end: Node, reads: list[Value], tail: list[Node], find_read: Callable[[], Value]
) -> dict[Value, Value]:
    """Gives a stand-in, whose pads are zeros, for each of `reads` that it can. `tail` leads to their last attention."""
    masks = [layer.inputs[3] for layer in tail if layer.op is attention and len(layer.inputs) > 3]

    def accepts(layer: Node) -> bool:
        if layer.op is attention:
            masks.extend(layer.inputs[3:])
            lengths = {x.dims[1] for x in layer.inputs[:3]}
            if any(layer.attrs["head_major"]) or len(lengths) > 1 or not masks or layer.inputs[3:] != masks[:1]:
                return False
        return is_bounded(layer)

    body = _without_leading_sums(editor.search(reads, accepts, _packed_inputs))
    first = next((layer for layer in body if layer.op is attention), None)
    if not first or not all(map(accepts, tail)):
        return {}
    layers, graph = body + tail, editor.graph
    own = {layer.output for layer in layers}
    read_by_layers = dict.fromkeys(layer.inputs[i] for layer in layers for i in _packed_inputs(layer))
    inputs = [x for x in read_by_layers if x not in own]
    made = {layer.output for layer in body}
    results = [x for x in dict.fromkeys(reads) if x in made]
    score = bounds.largest_score(layers, masks[0])
    if score is None or len({x.dims[1] for x in inputs}) > 1:
        return {}
    with editor.before(end):
        graph.origin = first.origin
        live = graph.add(live_rows, masks[0], find_read(), *inputs, largest_score=score, largest_input=LARGEST_INPUT)
        if any(x.dims[:2] != live.dims for x in results):
            return {}
        packed = _run_packed(editor, body, live)
        editor.retire(body)
        return {x: graph.add(unpack_rows, packed[x], live) for x in results}


def _without_leading_sums(layers: list[Node]) -> list[Node]:
    """Adding up embeddings costs less than checking and packing each of them."""
    kept: dict[Value, Node] = {}
    for layer in layers:
        if layer.op not in ELEMENTWISE or any(x in kept for x in layer.inputs):
            kept[layer.output] = layer
    return list(kept.values())


def _run_packed(editor: Editor, body: list[Node], live: Value) -> dict[Value, Value]:
    packed: dict[Value, Value] = {}
    for layer in body:
        inputs = list(layer.inputs)
        for i in _packed_inputs(layer):
            if inputs[i] not in packed:
                packed[inputs[i]] = editor.graph.add(pack_rows, inputs[i], live)
            inputs[i] = packed[inputs[i]]
        if layer.op is reshape:
            inputs[1:] = map(editor.graph.fixed_size, (1, -1, *layer.output.dims[2:]))
        packed[layer.output] = editor.like(layer, [*inputs, live] if layer.op is attention else inputs)
    return packed
