"""Puts an ONNX graph's nodes in running order. The standard asks for that order, but not every tool writes it."""

from collections.abc import Iterable
from typing import Protocol, TypeVar

from ...errors import ModelError


class Node(Protocol):
    @property
    def type(self) -> str: ...
    @property
    def outputs(self) -> Iterable[str]: ...
    def reads(self) -> Iterable[str]: ...


NodeDesc = TypeVar("NodeDesc", bound=Node)


def in_running_order(nodes: list[NodeDesc], given: set[str]) -> list[NodeDesc]:
    """`given` names the graph's inputs and weights. A node moves only to come before one that reads it."""
    made, awaited = {"", *given}, set[str]()
    for node in nodes:
        if not awaited.isdisjoint(node.outputs):
            return _sorted(nodes, given)
        reads = node.reads()
        if not made.issuperset(reads):  # a later node's, or an enclosing graph's
            awaited.update(name for name in reads if name not in made and name not in node.outputs)
        made.update(node.outputs)
    return nodes


def _sorted(nodes: list[NodeDesc], given: set[str]) -> list[NodeDesc]:
    makers: dict[str, int] = {}
    for index, node in enumerate(nodes):
        for name in filter(None, node.outputs):
            if makers.setdefault(name, index) != index or name in given:
                raise ModelError(f"{node.type} {name!r}: the nodes are out of order, and two values have that name")
    ordered: dict[int, NodeDesc] = {}
    for first in range(len(nodes)):
        # Depth first, without recursion: each node on the path, with the names that it has yet to follow.
        path, begun = [(first, iter(nodes[first].reads()))], {first}
        while path:
            index, names = path[-1]
            name = next((name for name in names if name in makers and makers[name] not in ordered), "")
            if not name:
                ordered[path.pop()[0]] = nodes[index]
            elif (maker := makers[name]) in begun:
                raise ModelError(f"{nodes[maker].type} {name!r}: depends on its own result, so the graph has a cycle")
            else:
                begun.add(maker)
                path.append((maker, iter(nodes[maker].reads())))
    return list(ordered.values())
