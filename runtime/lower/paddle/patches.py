"""Paddle's ops that cut a signal or an image into overlapping windows, and that add those back together."""

from ....ops.image.window import Window
from ...graph.ir import Value
from ..emit import Emitter, Size
from .convolution import count_windows
from .op import PaddleOp, lowers
from .padding import pad_constant


def window_positions(e: Emitter, count: Size, size: int, stride: int, dilation: int = 1) -> Value:
    """The index of each [window, tap] along one axis."""
    return e.add(e.unsqueeze(e.mul(e.count_up(count), stride), 1), e.mul(e.count_up(size), dilation))


def _window(op: PaddleOp) -> Window:
    pads = op.integers("paddings")
    if len(pads) not in (2, 4) or min(pads) < 0:
        raise op.refuse("paddings")
    margins = (pads[0], pads[-2]), (pads[1], pads[-1])
    return Window(op.pair("kernel_sizes"), op.pair("strides"), margins, op.pair("dilations"))


def _image_positions(e: Emitter, window: Window, padded: list[Size]) -> Value:
    """The index in a flattened, padded image of each [tap, window]."""
    rows, cols = (
        window_positions(
            e, count_windows(e, window, k, padded[k]), window.size[k], window.stride[k], window.dilation[k]
        )
        for k in (0, 1)
    )
    positions = e.transpose(e.add(e.unsqueeze(e.mul(rows, padded[1]), 2, 2), cols), 1, 3, 0, 2)
    return e.flatten(e.flatten(positions, 2, 4), 0, 2)


@lowers("unfold", output="Y")
def _unfold(e: Emitter, op: PaddleOp) -> Value:
    x, window = op.input(rank=4), _window(op)
    for axis in (0, 1):
        x = pad_constant(e, x, 2 + axis, *window.pads[axis], 0)
    return e.flatten(e.gather(e.flatten(x, 2, 4), _image_positions(e, window, e.shape(x)[2:]), 2), 1, 3)


@lowers("fold", output="Y")
def _fold(e: Emitter, op: PaddleOp) -> Value:
    x, window, size = op.input(rank=3), _window(op), op.pair("output_sizes")
    padded: list[Size] = [size[axis] + sum(window.pads[axis]) for axis in (0, 1)]
    batch, taps = e.size(x, 0), window.size[0] * window.size[1]
    channels = e.compute("div", e.size(x, 1), taps)
    columns = e.move_axis(e.reshape(x, [batch, channels, e.product([taps, e.size(x, 2)])]), 2, 0)
    positions = e.flatten(_image_positions(e, window, padded), 0, 2)
    y = e.scatter(e.full([e.product(padded), batch, channels], 0, x.dtype), positions, columns, "add")
    y = e.reshape(y, [*padded, batch, channels])
    for axis, (before, _) in enumerate(window.pads):
        y = e.slice(y, axis, before, before + size[axis])
    return e.transpose(y, 2, 3, 0, 1)


@lowers("frame")
def _frame(e: Emitter, op: PaddleOp) -> Value:
    x, size, hop = op.input(least_rank=1), op.count("frame_length"), op.count("hop_length")
    if (axis := op.integer("axis", -1)) not in (0, -1):
        raise op.refuse("axis")
    count = count_windows(e, Window((size, 1), (hop, 1)), 0, e.size(x, axis % x.rank))
    positions = window_positions(e, count, size, hop)
    return e.gather(x, e.transpose(positions, 1, 0) if axis else positions, axis % x.rank)
