"""How the windows of ONNX's convolutions and pools slide, along any number of axes."""

from collections.abc import Sequence
from typing import NamedTuple

from ....ops.image.window import Window
from ...graph.ir import Value
from ..emit import Emitter, Size
from .op import OnnxOp

WINDOW_ATTRS = "auto_pad dilations kernel_shape pads strides"
_LARGEST = 65536
_MOST_TAPS = 256  # where each one costs nodes of its own


class Slide(NamedTuple):
    """A window along one axis."""

    size: int = 1
    stride: int = 1
    dilation: int = 1
    before: Size = 0
    after: Size = 0

    @property
    def span(self) -> int:
        return (self.size - 1) * self.dilation + 1

    @property
    def is_fixed(self) -> bool:
        return isinstance(self.before, int) and isinstance(self.after, int)

    def taps(self, e: Emitter, op: OnnxOp, padded: Value, axis: int) -> list[Value]:
        """For each position in the window, the element there in every window."""
        if self.size > _MOST_TAPS:
            raise op.error(f"such a window is limited to a side of {_MOST_TAPS}")
        starts = e.compute("max", e.compute("sub", e.size(padded, axis), self.span - 1), 0)
        offsets = range(0, self.span, self.dilation)
        return [e.slice(padded, axis, at, e.compute("add", starts, at), self.stride) for at in offsets]


def read_slides(op: OnnxOp, x: Value, sizes: Sequence[int]) -> list[Slide]:
    """With the pads that are listed, which is none under auto_pad."""
    rank = x.rank - 2
    if not 1 <= rank <= 3 or len(sizes) != rank or not all(0 < size <= _LARGEST for size in sizes):
        raise op.error(f"needs a window of 1 to 3 fixed sides, one for each spatial axis of {x}; got {list(sizes)}")
    lists = []
    for name, count, least in (("strides", rank, 1), ("dilations", rank, 1), ("pads", 2 * rank, 0)):
        lists.append(op.integers(name, []) or [least] * count)
        if len(lists[-1]) != count or not all(least <= n <= _LARGEST for n in lists[-1]):
            raise op.refuse(name)
    strides, dilations, pads = lists
    if auto_pad(op) != "NOTSET":
        pads = [0] * len(pads)
    return [Slide(*fields) for fields in zip(sizes, strides, dilations, pads, pads[rank:])]


def auto_pad(op: OnnxOp) -> str:
    modes = {mode: mode for mode in ("NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER")}
    return op.choice("auto_pad", {"": "NOTSET", **modes}, "NOTSET")


def shared_out(e: Emitter, op: OnnxOp, slide: Slide, total: Size) -> Slide:
    """With `total` padding, of which only SAME_UPPER puts an odd pixel at the end."""
    less = e.compute("div", e.compute("max", total, 0), 2)
    before = less if auto_pad(op) == "SAME_UPPER" else e.compute("sub", e.compute("max", total, 0), less)
    return Slide(slide.size, slide.stride, slide.dilation, before, e.compute("sub", total, before))


def padded_slides(e: Emitter, op: OnnxOp, x: Value, sizes: Sequence[int]) -> list[Slide]:
    slides = read_slides(op, x, sizes)
    if auto_pad(op).startswith("SAME"):
        for index, slide in enumerate(slides):
            last = e.compute("sub", e.size(x, 2 + index), 1)
            spare = e.compute("mod", last, slide.stride) if slide.stride > 1 else 0
            slides[index] = shared_out(e, op, slide, e.compute("max", e.compute("sub", slide.span - 1, spare), 0))
    return slides


def window_of(slides: Sequence[Slide], same: bool = False) -> Window:
    """One or two slides, which are fixed unless they pad as Window.same does."""
    a, b = (Slide(), *slides)[-2:]
    pads = ((0, 0), (0, 0)) if same else ((a.before, a.after), (b.before, b.after))
    return Window((a.size, b.size), (a.stride, b.stride), pads, (a.dilation, b.dilation), same)  # type: ignore[arg-type]


def to_image(e: Emitter, x: Value) -> Value:
    """NCHW as NHWC, and NCW as an image of one row."""
    return e.to_nhwc(x, True) if x.rank == 4 else e.unsqueeze(e.transpose(x, 0, 2, 1), 1)


def from_image(e: Emitter, y: Value, rank: int) -> Value:
    return e.from_nhwc(y, True) if rank == 4 else e.transpose(e.squeeze(y, [1]), 0, 2, 1)
