"""ONNX's Fourier transforms: of a whole axis, and of a signal's frames."""

from ....ops.sequence.fourier import fourier
from ...graph.ir import Value
from ..emit import Emitter
from .op import OnnxOp, at_least, lowers


@lowers("DFT", attrs="axis inverse onesided", since=17)
def _dft(e: Emitter, op: OnnxOp) -> Value:
    x, inverse, onesided = op.input(rank=at_least(2)), op.flag("inverse"), op.flag("onesided")
    axes = op.integers("axis", [], 2) if op.optional(2) else [op.integer("axis", 1 if op.opset < 20 else -2)]
    if len(axes) != 1:
        raise op.unfit(2, "be one number")
    axis, last = op.wrap(axes[0], x.rank), x.rank - 2
    if axis > last:
        raise op.error("the axis cannot be the last, which holds the real and imaginary parts")
    x = e.move_axis(x, axis, last)
    *others, samples, parts = e.shape(x)
    if op.optional(1):
        length = op.size(1)
    else:
        length = e.compute("mul", e.compute("sub", samples, 1), 2) if inverse and onesided else samples
    signals = e.reshape(x, [e.product(others), samples, parts])
    y = e.graph.add(fourier, signals, 1, length, 1, inverse=inverse, onesided=onesided)
    return e.move_axis(e.reshape(y, [*others, e.size(y, 2), e.size(y, 3)]), last, axis)


@lowers("STFT", attrs="onesided", since=17)
def _stft(e: Emitter, op: OnnxOp) -> Value:
    x, step, window = op.input(rank=range(2, 4)), op.size(1), op.optional(2, rank=1)
    if x.rank == 2:  # the standard has no such form, but PyTorch writes it for real signals
        x = e.unsqueeze(x, 2)
    samples = e.size(x, 1)
    length = op.size(3) if op.optional(3) else e.size(window, 0) if window else samples
    stride = e.compute("max", step, 1)  # the transform refuses a smaller step, by name
    frames = e.compute("div", e.compute("max", e.compute("add", e.compute("sub", samples, length), stride), 0), stride)
    operands = [x, frames, length, step, *([window] if window else [])]
    return e.graph.add(fourier, *operands, inverse=False, onesided=op.flag("onesided", True))
