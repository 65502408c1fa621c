"""The cases of the race: which models run, on what shapes, from how many threads."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple


class Call(NamedTuple):
    model: str
    shape: tuple[int, ...]  # of each of its inputs

    def __str__(self) -> str:
        return f"{self.model} [{','.join(map(str, self.shape))}]"


Request = tuple[Call, ...]  # what one caller runs in series, and whose latency is measured


@dataclass(frozen=True)
class Workload:
    title: str
    requests: Callable[[int], list[Request]]  # of a numbered turn; every runtime gets the same ones
    callers: int = 1
    fixed: Call | None = None  # the only call, which lets a peer compile for its shape
    variants: tuple[str, ...] = ()
    unit: str = "ms"


def repeated(call: Call, times: int, title: str = "", **fields: Any) -> Workload:
    return Workload(title or str(call), lambda turn: [(call,)] * times, fixed=call, **fields)


def lines(model: str, batch: int, width: int) -> Call:
    return Call(model, (batch, 3, 48, width))


def changing_widths(turn: int) -> list[Request]:
    """Widths spread evenly over 83 to 640. They repeat only after 31 turns, as the lines of real pages seldom do."""
    return [(lines("rec", 1, 83 + 12 * turn % 31 + 31 * (7 * line % 18)),) for line in range(18)]


def short_sentences(turn: int) -> list[Request]:
    """Each length from 8 to 32 tokens, shuffled."""
    return [(Call("MiniLM", (1, 8 + 7 * sentence % 25)),) for sentence in range(25)]


def mixed_pages(turn: int) -> list[Request]:
    """Pages of four sizes, each with three lines of a width of their own."""
    sizes = [(640, 480), (320, 320), (384, 512), (256, 448)]
    return [
        (Call("det", (1, 3, *size)), lines("cls", 3, 192), lines("rec", 3, 160 + 12 * (7 * page % 20) + turn % 12))
        for page, size in enumerate(sizes * 5)
    ]


DET, REC, CLS = Call("det", (1, 3, 640, 640)), lines("rec", 6, 320), lines("cls", 1, 192)
WORKLOADS = {
    "det": repeated(DET, 4, variants=("onnx", "one thread")),
    "rec": repeated(REC, 3, variants=("onnx", "one thread")),
    "cls": repeated(CLS, 100, variants=("onnx",)),
    "widths": Workload("rec, batch 1, 18 widths from 83 to 640", lambda turn: changing_widths(0)),
    "minilm": repeated(Call("MiniLM", (1, 128)), 8, "MiniLM, 128 tokens", variants=("float16", "one thread")),
    "sentences": Workload("MiniLM, 8 to 32 tokens", short_sentences, variants=("float16",)),
    "resnet": repeated(Call("ResNet-50", (1, 3, 224, 224)), 4, "ResNet-50, batch 1", variants=("one thread",)),
    "new-widths": Workload("rec, batch 1, a new width every call", changing_widths),
    "one-op": repeated(Call("Relu", (1, 8)), 3000, "A model of one op", unit="µs"),
    "callers": Workload("Five callers, det + cls + rec", mixed_pages, callers=5),
}
# The cases of the geometric means and the chart. OpenVINO caches kernels by shape, so new widths show it at its worst,
# and are left out.
HEADLINE = ("det", "rec", "cls", "widths", "minilm", "sentences", "resnet")
