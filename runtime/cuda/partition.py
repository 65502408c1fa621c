"""Puts each node on the GPU or the CPU, and inserts a copy wherever a value is read on the other."""

from math import prod

from ...ops import cuda  # noqa: F401  (it fills the kernel table)
from ...ops.base.registry import KernelEntry, Op
from ...ops.tensor.movement import size
from ..graph.ir import Control, Graph, Node, Region, Value

TO_DEVICE = Control("copy_to_cuda")
TO_HOST = Control("copy_to_cpu")
SMALL = 64  # elements: arithmetic on sizes, which only the host can use


def free_reads(node: Node) -> list[Value]:
    """The values from outside that a node reads, in its regions too. Constants are left out."""
    inner = Region(nodes=[node])
    own = {value for nested in inner.walk() for value in nested.outputs}
    own.update(param for nested in inner.walk() for region in nested.regions for param in region.params)
    return [value for value in dict.fromkeys(inner.reads()) if value not in own and value.const is None]


class Partition:
    """A graph as one flat region, whose parameters and results are on the host.

    `on_device` gives the kernel of each node that runs on the GPU. `on_host` gives, for each of the others but the
    copies and `size`, a graph of that node alone; loops and branches stay whole on the host.
    """

    def __init__(self, graph: Graph) -> None:
        self.region = Region(graph.main.params)
        self.on_device: dict[Node, KernelEntry] = {}
        self.on_host: dict[Node, Graph] = {}
        # Whether the host never looks at data, so that the same shapes always give the GPU the same work.
        self.is_replayable = not any(value in graph.main.params for value in graph.main.results)
        self._sized: set[Value] = set()  # on the host, and decided by the inputs' shapes alone
        self._device_values: set[Value] = set()
        self._copies: dict[Value, Value] = {}
        for node in graph.main.nodes:
            self._assign(node)
        self.region.results = [
            self._at(value, False, f"output {name!r}") for name, value in zip(graph.output_names, graph.main.results)
        ]
        # Inputs go up first, so that all the GPU's work can be replayed in one piece.
        self.region.nodes.sort(key=lambda node: not self.is_input_copy(node))

    def is_input_copy(self, node: Node) -> bool:
        return node.op is TO_DEVICE and node.inputs[0] in self.region.params

    def _assign(self, node: Node) -> None:
        if node.op is size:  # reads nothing but dims, which the host has wherever the data is
            self._sized.add(node.output)
            self.region.nodes.append(node)
            return
        reads = free_reads(node)
        calls_python = any(isinstance(inner.op, Op) and inner.op.calls_python for inner in Region(nodes=[node]).walk())
        from_sizes = self._sized.issuperset(reads) and not calls_python
        is_small = all(min(y.dims, default=0) >= 0 and prod(y.dims) <= SMALL for y in node.outputs)
        entry = node.op.pick(node.inputs, node.attrs, "cuda") if isinstance(node.op, Op) else None
        if entry and not (from_sizes and is_small):
            takes_sizes = getattr(entry.build, "takes_sizes", False)
            inputs = [self._at(x, i == 0 or not takes_sizes, node.origin) for i, x in enumerate(node.inputs)]
            assigned = Node(node.op, inputs, node.attrs, node.origin, node.outputs)
            self.on_device[assigned] = entry
            self.is_replayable &= not takes_sizes or all(x.const is not None or x in self._sized for x in inputs[1:])
            self._device_values.update(node.outputs)
        else:
            assigned = Node(
                node.op, [self._at(x, False, node.origin) for x in reads], node.attrs, node.origin, node.outputs
            )
            self.on_host[assigned] = alone = Graph()
            alone.main = Region(reads, [node], node.outputs)
            self._sized.update(node.outputs if from_sizes else ())
            self.is_replayable &= from_sizes
        self.region.nodes.append(assigned)

    def _at(self, value: Value, on_device: bool, origin: str) -> Value:
        """The value, or its one copy on the other side. Constants go where they are needed at load."""
        if value.const is not None or (value in self._device_values) == on_device:
            return value
        if value not in self._copies:
            self._copies[value] = copy = Value(value.dtype, value.dims)
            copy.node = Node(TO_DEVICE if on_device else TO_HOST, [value], {}, origin, [copy])
            self.region.nodes.append(copy.node)
        return self._copies[value]
