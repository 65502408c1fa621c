"""The uint16 tensors of 16-bit quantised files. No graph can hold one, so they are int16, moved down by 2^15.

Their zero points move alike, which changes no difference.
"""

import numpy as np

from ...errors import ModelError
from ...graph.ir import Value
from ..emit import Emitter
from ..quantized import Unexpanded
from .op import OnnxOp

MIDDLE = 2**15


class UnsignedShorts(Unexpanded):
    __slots__ = ("name", "signed")

    def __init__(self, name: str, signed: Value) -> None:
        """`name` is the weight's, or that of the zero point which gave the tensor its type."""
        super().__init__(signed.dtype, signed.dims)
        self.name, self.signed = name, signed

    def _expand(self, e: Emitter) -> Value:
        raise ModelError(f"{e.graph.origin}: unsupported types: uint16 ({self.name!r})")


def stored_shorts(e: Emitter, name: str, array: np.ndarray) -> UnsignedShorts:
    return UnsignedShorts(name, e.graph.constant(np.asarray(array ^ np.uint16(MIDDLE)).view(np.int16)))


def signed_zero(e: Emitter, op: OnnxOp) -> Value:
    """Input 2, the zero point of unsigned shorts."""
    zero = op.unexpanded(2, UnsignedShorts)
    if not zero and op.optional(2):
        raise op.unfit(2, "be zero points of uint16, as what they go with is")
    return zero.signed if zero else e.graph.constant(-MIDDLE, np.int16)
