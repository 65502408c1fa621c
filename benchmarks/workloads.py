"""The cases of the race: which models run, on what shapes, from how many threads."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple


class Call(NamedTuple):
    model: str
    batch: int
    height: int
    width: int


Request = tuple[Call, ...]  # what one caller runs in series, and whose latency is measured


@dataclass(frozen=True)
class Workload:
    title: str
    requests: Callable[[int], list[Request]]  # of a numbered turn; every runtime gets the same ones
    callers: int = 1
    fixed: Call | None = None  # the only call, which lets a peer compile for its shape


def repeated(call: Call, times: int) -> Workload:
    title = f"{call.model} [{call.batch},3,{call.height},{call.width}]"
    return Workload(title, lambda turn: [(call,)] * times, fixed=call)


def changing_widths(turn: int) -> list[Request]:
    """Widths spread evenly over 83 to 640. They repeat only after 31 turns, as the lines of real pages seldom do."""
    return [(Call("rec", 1, 48, 83 + 12 * turn % 31 + 31 * (7 * line % 18)),) for line in range(18)]


def mixed_pages(turn: int) -> list[Request]:
    """Pages of four sizes, each with three lines of a width of their own."""
    sizes = [(640, 480), (320, 320), (384, 512), (256, 448)]
    return [
        (Call("det", 1, *size), Call("cls", 3, 48, 192), Call("rec", 3, 48, 160 + 12 * (7 * page % 20) + turn % 12))
        for page, size in enumerate(sizes * 5)
    ]


WORKLOADS = {
    "det": repeated(Call("det", 1, 640, 640), 6),
    "rec": repeated(Call("rec", 6, 48, 320), 6),
    "cls": repeated(Call("cls", 1, 48, 192), 200),
    "widths": Workload("rec, batch 1, new widths 83 to 640", changing_widths),
    # OpenVINO caches kernels by shape, so new widths alone would show it only at its worst.
    "seen-widths": Workload("rec, batch 1, the same 18 widths", lambda turn: changing_widths(0)),
    "callers": Workload("five callers, det + cls + rec", mixed_pages, callers=5),
}
