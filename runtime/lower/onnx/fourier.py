"""ONNX's Fourier transforms: of a whole axis, and of a signal's frames."""

from ....ops.sequence.fourier import fourier
from ...graph.ir import Value
from ..checks import required
from ..emit import Emitter, Size
from .late_axes import late_axes, late_count
from .op import OnnxOp, at_least, lowers

_NOT_THE_LAST = "the axis cannot be the last, which holds the real and imaginary parts"


def _transformed(e: Emitter, op: OnnxOp, x: Value) -> Value:
    """Along the last axis but one."""
    (*others, samples, parts), inverse, onesided = e.shape(x), op.flag("inverse"), op.flag("onesided")
    if op.optional(1):
        length = op.size(1)
    else:
        length = e.compute("mul", e.compute("sub", samples, 1), 2) if inverse and onesided else samples
    signals = e.reshape(x, [e.product(others), samples, parts])
    y = e.graph.add(fourier, signals, 1, length, 1, inverse=inverse, onesided=onesided)
    return e.reshape(y, [*others, e.size(y, 2), e.size(y, 3)])


def _along_late_axis(e: Emitter, op: OnnxOp, x: Value) -> Value:
    """Whichever the axis is, x can be viewed as [the axes before it, it, those after it, parts]."""
    marks = e.reshape(late_axes(e, op, 2, x.rank), [x.rank])
    marks = required(e, e.slice(marks, 0, 0, -1), e.logical_not(e.slice(marks, 0, x.rank - 1, x.rank)), _NOT_THE_LAST)
    *sizes, parts = e.shape(x)

    def volume(included: Value) -> Size:
        return e.reduce("prod", e.where(included, e.pack(sizes), 1), [0])

    before, after = (e.scan(marks, 0, reverse=reverse, exclusive=True) for reverse in (True, False))
    x = e.reshape(x, [volume(before), volume(marks), volume(after), parts])
    y = e.move_axis(_transformed(e, op, e.move_axis(x, 1, 2)), 2, 1)
    return e.reshape(y, [*e.unpack(e.where(marks, e.pack([e.size(y, 1)]), e.pack(sizes))), e.size(y, 3)])


@lowers("DFT", attrs="axis inverse onesided", since=17)
def _dft(e: Emitter, op: OnnxOp) -> Value:
    x = op.input(rank=at_least(2))
    if late_count(op, 2) == 1:
        return _along_late_axis(e, op, x)
    axes = op.integers("axis", [], 2) if op.optional(2) else [op.integer("axis", 1 if op.opset < 20 else -2)]
    if len(axes) != 1:
        raise op.unfit(2, "be one number")
    axis, last = op.wrap(axes[0], x.rank), x.rank - 2
    if axis > last:
        raise op.error(_NOT_THE_LAST)
    return e.move_axis(_transformed(e, op, e.move_axis(x, axis, last)), last, axis)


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
