"""In ONNX's Reshape a size of 0 stands for the input's own, even one that was read from a shape.

A run has to test such a size, and the result then has a new name, which hides from the passes that two sizes are equal.
So the test is left out wherever it provably changes nothing.
"""

from ....ops.tensor.movement import transpose
from ...graph.ir import Value
from ..emit import Size, dim_of
from ..shapes import reshaped
from .sizes import Tracer


def reshaped_keeping_zeros(e: Tracer, x: Value, sizes: list[Size]) -> Value:
    x = _untested(e, x, sizes[x.rank :])
    tested = [_kept_if_zero(e, x, axis, n) if axis < x.rank else n for axis, n in enumerate(sizes)]
    y = reshaped(e, x, tested)
    doubts = {dim_of(n) for n, new in zip(sizes, tested) if isinstance(n, Value) and new is not n}
    if doubts and None not in doubts and y is not x:
        e.facts["untested", y] = doubts, x, [n if isinstance(n, Value) else new for n, new in zip(sizes, tested)]
    return y


def _kept_if_zero(e: Tracer, x: Value, axis: int, n: Size) -> Size:
    if isinstance(n, int):
        return n or e.size(x, axis)
    dim = dim_of(n)
    if dim is None:
        return e.replaced(n, 0, e.size(x, axis))
    if e.is_positive(n) or e.factors(dim) <= e.factors(x.dims[axis]):
        return n
    if ("kept", dim, x.dims[axis]) not in e.facts:
        kept = e.facts["kept", dim, x.dims[axis]] = e.where(e.binary("equal", n, 0), e.size(x, axis), n)
        kept.symbol = e.graph.symbols.fresh()
    return e.facts["kept", dim, x.dims[axis]]


def _untested(e: Tracer, x: Value, beyond: list[Size]) -> Value:
    """A size beyond the input's rank has nothing to stand for, so it may not be 0, and the Reshape before this one
    need not have tested it. That is how PyTorch transposes attention's keys."""
    moved = x.node if x.node and x.node.op is transpose else None
    doubts, source, sizes = e.facts.get(("untested", moved.inputs[0] if moved else x), (None, x, []))
    if not doubts or not doubts <= set(map(dim_of, beyond)):
        return x
    x = reshaped(e, source, sizes)
    return e.transpose(x, *moved.attrs["order"]) if moved else x
