"""Proves that sizes with different names are equal, so that attention's reshapes are known to keep their rows."""

from collections.abc import Iterator

from ...ops.linear.matmul import dense, matmul
from ...ops.tensor.elementwise import binary, where
from ...ops.tensor.movement import reshape, size, transpose
from ..graph.ir import Graph, Node, Value
from .rewrite import Rewriter, Rule, producer, rule

RULES: list[Rule] = []


def unless_equal(node: Node | None) -> tuple[Value, int, Value] | None:
    """(n, c, other), if the node is the size n, or else `other` where n is the number c."""
    test = node and producer(node.inputs[0], binary)
    if not node or not test or test.attrs["kind"] != "equal" or node.output.dims != (1,):
        return None
    (n, c), (other, usual) = test.inputs, node.inputs[1:]
    return (n, c.const.item(), other) if n is usual and n.symbol and n.dims == (1,) and c.const is not None else None


@rule(RULES, where)
def _same_either_way(g: Rewriter, node: Node) -> Value | None:
    """ONNX reads a size of 0 specially in a reshape, and one of 1 in a broadcast. No size is both."""
    if not (found := unless_equal(node)):
        return None
    n, special, other = found
    measure = producer(other, size)
    if measure and (shaped := producer(measure.inputs[0], reshape)):
        given = shaped.inputs[1 + measure.attrs["axis"]]
        other = given if given.symbol == other.symbol else other
    inner = unless_equal(producer(other, where))
    return n if other.symbol == n.symbol or (inner and inner[0] is n and inner[1] != special) else None


def settle_sizes(graph: Graph) -> bool:
    """Finds a sum of several inputs whose batch and length must be those of one. Tells whether there was any.

    PyTorch's dynamo exporter takes the inputs' sizes to be equal, and splits attention's heads by those of either.
    Reshaping the sum to those sizes changes only what is known of it.
    """
    nodes = graph.main.nodes
    for split in _splits_that_keep_width(nodes):
        product = producer(split.inputs[0], dense)
        if not product or split.inputs[0].rank != 3 or split.inputs[0].dims[:2] == split.output.dims[:2]:
            continue
        x, sizes = product.inputs[0], split.inputs[1:3]
        if not x.node or x.node.regions or x.dims[2] < 0 or not _absorbs(graph, x, split.output):
            continue
        at = nodes.index(x.node)
        if not all(each.node in nodes[:at] if each.node else each.const is not None for each in sizes):
            return False
        source = Value(x.dtype, x.dims)
        source.node, x.node.output, x.node.outputs = x.node, source, [source]
        x.node = view = Node(reshape, [source, *sizes, graph.fixed_size(x.dims[2])], {}, split.origin, [x])
        nodes.insert(at + 1, view)
        # Made afresh, it has the new sizes, and so has all that follows.
        Rewriter(graph).run([Rule((reshape,), lambda g, node: g.like(node) if node is view else None)])  # noqa: B023
        return True
    return False


def _absorbs(graph: Graph, x: Value, other: Value) -> bool:
    """Whether each leading size of `other` is x's, or else 1. With as many rows as x, it is then x's."""
    pairs = [Value(x.dtype, each.dims[:2]) for each in (x, other)]
    return max(x.dims[:2] + other.dims[:2]) < 0 and graph.infer(binary, pairs, {"kind": "add"}, "").dims == x.dims[:2]


def _splits_that_keep_width(nodes: list[Node]) -> Iterator[Node]:
    """The reshapes to [batch, length, heads, depth] whose heads take up just the last axis, or else the run fails."""
    for node in nodes:
        if node.op is reshape and node.output.rank == 4 and node.inputs[0].rank == 3:
            heads, depth = node.output.dims[2:]
            if min(heads, depth) > 0 and heads * depth == node.inputs[0].dims[2]:
                yield node
        elif node.op is dense and node.inputs[0].rank == 3:
            split = _split_of_values(node.inputs[0])  # more heads would come out of attention, and not fit the weights
            if split and split.inputs[0].dims[-1] == node.inputs[1].dims[0] > 0:
                yield split


def _split_of_values(joined: Value) -> Node | None:
    """The reshape that gave attention its values, if `joined` is that attention's result, with its heads joined."""
    join = producer(joined, reshape)
    back = join and producer(join.inputs[0], transpose)
    mixed = back and producer(back.inputs[0], matmul)
    forth = mixed and producer(mixed.inputs[1], transpose)
    split = forth and producer(forth.inputs[0], reshape)
    if not (back and mixed and forth and split) or mixed.attrs.get("transpose_b"):
        return None
    is_heads = back.attrs["order"] == forth.attrs["order"] == (0, 2, 1, 3)
    return split if is_heads and back.output.dims[:2] == joined.dims[:2] else None
