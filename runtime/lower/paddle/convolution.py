"""Paddle's two-dimensional convolutions, and the padding attributes that pooling shares with them."""

from dataclasses import replace

from ....ops.conv import conv, conv_transpose
from ....ops.epilogue import Epilogue
from ....ops.window import Pair, Window
from ...ir import Value
from ..emit import Emitter, Size
from .op import PaddleOp, lowers

_NO_PADS = ((0, 0), (0, 0))


def read_window(op: PaddleOp, size: Pair, dilation: Pair = (1, 1)) -> Window:
    stride, pads = op.pair("strides", 1), op.integers("paddings", [0, 0])
    if len(pads) not in (2, 4) or min(pads) < 0:
        raise op.refuse("paddings")
    top, bottom, left, right = pads if len(pads) == 4 else (pads[0], pads[0], pads[1], pads[1])
    windows = {
        "EXPLICIT": Window(size, stride, ((top, bottom), (left, right)), dilation),
        "VALID": Window(size, stride, dilation=dilation),
        "SAME": Window(size, stride, same=True),  # Paddle drops the dilation here
    }
    return op.choice("padding_algorithm", windows, "EXPLICIT")


def _filter(op: PaddleOp) -> tuple[Value, Window, int]:
    w, groups = op.input("Filter"), op.integer("groups", 1)
    if w.rank != 4 or min(w.dims[2:]) < 1:
        raise op.error(f"the filter must have rank 4 and a fixed window, got {w}")
    if groups < 1:
        raise op.refuse("groups")
    return w, read_window(op, (w.dims[2], w.dims[3]), op.pair("dilations", 1)), groups


def _finished(e: Emitter, op: PaddleOp, y: Value) -> Value:
    bias = op.optional("Bias")
    return e.from_nhwc(e.add(y, e.along(bias, 3, 4)) if bias else y, op.is_planar())


@lowers("conv2d", "depthwise_conv2d", output="Output")
def _conv2d(e: Emitter, op: PaddleOp) -> Value:
    x = e.to_nhwc(op.input("Input"), op.is_planar())
    w, window, groups = _filter(op)
    y = e.graph.add(conv, x, e.transpose(w, 2, 3, 1, 0), window=window, groups=groups, epilogue=Epilogue())
    return _finished(e, op, y)


@lowers("conv2d_transpose", "depthwise_conv2d_transpose", output="Output")
def _conv2d_transpose(e: Emitter, op: PaddleOp) -> Value:
    x = e.to_nhwc(op.input("Input"), op.is_planar())
    w, window, groups = _filter(op)
    # Paddle stores [inputs, outputs / groups, rows, cols].
    inputs, outputs = w.dims[0] // groups, w.dims[1]
    w = e.transpose(e.reshape(w, [groups, inputs, outputs, *window.size]), 3, 4, 1, 0, 2)
    w = e.reshape(w, [*window.size, inputs, groups * outputs])

    def spread(window: Window, extra: Pair) -> Value:
        return e.graph.add(conv_transpose, x, w, window=window, groups=groups, epilogue=Epilogue(), extra=extra)

    extra = op.pair("output_padding", least=0) if op.integers("output_padding", []) else (0, 0)
    wanted = op.sizes("output_size", [])
    if not wanted and not window.same:
        return _finished(e, op, spread(window, extra))
    # The crop depends on the input's size: make the largest possible output, and slice it.
    spare = (window.stride[0] - 1, window.stride[1] - 1) if wanted else extra
    y = spread(replace(window, pads=_NO_PADS, same=False), spare)
    sizes = e.shape(y)
    for axis in (0, 1):
        before, after = _same_pads(e, window, axis, e.size(x, 1 + axis)) if window.same else window.pads[axis]
        stop = e.compute("add", before, wanted[axis]) if wanted else e.compute("sub", sizes[1 + axis], after)
        y = e.slice(y, 1 + axis, before, stop)
        y = e.require_size(y, 1 + axis, wanted[axis]) if wanted else y
    return _finished(e, op, y)


def _same_pads(e: Emitter, window: Window, axis: int, length: Size) -> tuple[Size, Size]:
    """Window.padding, for a length that may be unknown. Paddle applies it to a transposed convolution's input."""
    stride = window.stride[axis]
    last_start = e.compute("mul", e.compute("div", e.compute("sub", length, 1), stride), stride)
    total = e.compute("max", e.compute("sub", e.compute("add", last_start, window.size[axis]), length), 0)
    before = e.compute("div", total, 2)
    return before, e.compute("sub", total, before)
