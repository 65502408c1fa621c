"""ONNX's Einsum."""

from ...graph.ir import Value
from ..einsum import einsum
from ..emit import Emitter
from .op import OnnxOp, lowers


@lowers("Einsum", attrs="equation")
def _einsum(e: Emitter, op: OnnxOp) -> Value:
    return einsum(e, op.attribute("equation", str), op.inputs())
