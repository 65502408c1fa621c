"""Finds the stretches of a graph that work row by row, and puts new nodes in their place."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from math import prod

from ....ops.base.registry import Op
from ....ops.linear.attention import attention
from ....ops.linear.matmul import dense
from ....ops.tensor.elementwise import binary, multiply_add, unary, where
from ....ops.tensor.movement import reshape, size
from ....ops.tensor.normalize import layer_norm, softmax
from ...graph.ir import Graph, Node, Region, Value

ELEMENTWISE = (unary, binary, multiply_add)


def is_layer(node: Node | None) -> bool:
    """Whether each row of its output comes from the same row of those inputs that row_inputs gives, and can't fail."""
    if not node or node.regions or node.output.rank < 3 or node.output.dtype.kind != "f" or node.output.dims[1] == 1:
        return False
    x, y = node.inputs[0], node.output
    if node.op is reshape:
        sizes = x.dims[2:] + y.dims[2:]
        return x.rank > 2 and x.dims[:2] == y.dims[:2] and min(sizes) > 0 and prod(x.dims[2:]) == prod(y.dims[2:])
    if node.op in ELEMENTWISE:
        return all(_length(x, y) == 1 or (x.rank == y.rank and x.dims[1] == y.dims[1]) for x in node.inputs)
    if node.op is attention:
        return not node.attrs["head_major"][0] and len(node.inputs) < 5
    if node.op is softmax:
        return bool(node.attrs["axis"] > 1)
    if node.op is dense:
        return node.inputs[1].const is not None and all(residual.dims == y.dims for residual in node.inputs[2:])
    return node.op is layer_norm


def _length(x: Value, broadcast: Value) -> int:
    axis = x.rank - broadcast.rank + 1
    return x.dims[axis] if axis >= 0 else 1


def row_inputs(layer: Node) -> list[int]:
    """Which inputs have the output's rows. Of attention's, those are the queries."""
    if layer.op in ELEMENTWISE:
        return [i for i, x in enumerate(layer.inputs) if _length(x, layer.output) != 1]
    return [0, 2] if layer.op is dense and len(layer.inputs) > 2 else [0]


class Editor:
    """Of the main region. A stretch is a list of layers, in running order, that only one later node depends on."""

    def __init__(self, graph: Graph) -> None:
        self.graph = graph
        self.searched: set[Node] = set()  # none is searched twice, so a long graph takes linear time
        self._order = {node: index for index, node in enumerate(graph.main.nodes)}
        self._reads = Counter(graph.main.reads())
        self._reads.subtract(node.inputs[0] for node in graph.main.nodes if node.op is size)
        self._added: dict[Node, Region] = {}  # before that node
        self._retired: set[Node] = set()

    def search(
        self, reads: Iterable[Value], accepts: Callable[[Node], bool], follows: Callable[[Node], Iterable[int]]
    ) -> list[Node]:
        """The accepted layers that only `reads` and those inputs of one another read, but for their sizes."""
        found: list[Node] = []
        counts, waiting = Counter[Value](), list(reads)
        while waiting:
            value = waiting.pop()
            counts[value] += 1
            node = value.node
            if node and counts[value] == self._reads[value] and is_layer(node) and accepts(node):
                found.append(node)
                waiting += [node.inputs[i] for i in follows(node)]
        self.searched.update(found)
        return sorted(found, key=self._order.__getitem__)

    def stretch_before(self, pick: Node) -> list[Node]:
        """The layers whose other rows nothing reads, if any of them is costly."""
        layers = self.search(pick.inputs[:1], lambda node: True, row_inputs)
        return layers if any(node.op in (dense, attention) for node in layers) else []

    @contextmanager
    def before(self, node: Node) -> Iterator[None]:
        with self.graph.inside(self._added.setdefault(node, Region())):
            yield

    def like(self, node: Node, inputs: Iterable[Value], **changes: int) -> Value:
        assert isinstance(node.op, Op)
        self.graph.origin = node.origin
        return self.graph.add(node.op, *inputs, **{**node.attrs, **changes})

    def retire(self, layers: list[Node]) -> None:
        self._retired.update(layers)

    def finish(self) -> bool:
        """Tells whether anything has changed."""
        if not self._retired:
            return False
        nodes, self.graph.main.nodes = self.graph.main.nodes, []
        known: dict[int, Value] = {}  # the unknown sizes of the retired layers, by their names
        for node in (each for old in nodes for each in [*self._added.get(old, Region()).nodes, old]):
            if node in self._retired:
                self.graph.origin = node.origin
                self._measure(node, known)
            elif node.op is size and node.inputs[0].node in self._retired:
                name = node.inputs[0].dims[node.attrs["axis"]]
                length = known[name] if name < 0 else self.graph.fixed_size(name)
                node.op, node.inputs, node.attrs = reshape, [length, self.graph.fixed_size(1)], {}
            self.graph.main.nodes.append(node)
        return True

    def _measure(self, layer: Node, known: dict[int, Value]) -> None:
        """Works out the layer's unknown sizes without its output, or else it would still run, only to be measured."""
        add, y = self.graph.add, layer.output
        for axis, name in enumerate(y.dims):
            if name >= 0 or name in known:
                continue
            if layer.op in ELEMENTWISE or (layer.op is attention and axis == 0):
                sources = [(x, axis + x.rank - y.rank) for x in layer.inputs if axis + x.rank >= y.rank]
            else:
                sources = [(layer.inputs[2 if layer.op is attention and axis == 3 else 0], axis)]
            named = {x.dims[at]: (x, at) for x, at in sources if x.dims[at] != 1}
            length, *others = [known.get(each) or add(size, x, axis=at) for each, (x, at) in named.items()]
            for other in others:
                length = add(where, add(binary, length, 1, kind="equal"), other, length)
                length.symbol = name
            known[name] = length
