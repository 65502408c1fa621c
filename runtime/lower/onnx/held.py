"""Values of the types that no graph has, while a model is lowered. Each holds a tensor that stands for it."""

from collections.abc import Callable

import numpy as np

from ...errors import ModelError
from ...formats.onnx.model import NodeDesc
from ...formats.onnx.tensors import BFLOAT16, PLAIN_DTYPES, UNSIGNED_DTYPES
from ...graph.ir import Value
from ..emit import Emitter
from ..quantized import Unexpanded

Translate = Callable[[NodeDesc, list[Value | None]], list[Value]]  # lowers a node in the usual way
DTYPE_ATTRS = ("to", "dtype", "output_dtype")
MEASURES = ("Shape", "Size")
# The ops that only move or measure elements, each with the operands that have the type of its data.
MOVES = {
    **dict.fromkeys(["Identity", "Reshape", "Flatten", "Squeeze", "Unsqueeze", "Transpose", "Expand"], slice(1)),
    **dict.fromkeys(["Tile", "Slice", "Split", "Gather", "GatherElements", "GatherND", "Compress"], slice(1)),
    **dict.fromkeys([*MEASURES, "ai.onnx.ml.ArrayFeatureExtractor"], slice(1)),
    "Concat": slice(None),
    "Where": slice(1, None),
}


class Held(Unexpanded):
    """An op that does not ask for one refuses it when it reads it."""

    __slots__ = ("held", "name")

    def __init__(self, name: str, dtype: np.dtype, held: Value) -> None:
        """`name` is for errors. If it is empty, the value gets that of the output which it becomes."""
        super().__init__(dtype, held.dims)
        self.name, self.held = name, held

    @property
    def type_name(self) -> str:
        return self.dtype.name

    def _expand(self, e: Emitter) -> Value:
        raise ModelError(f"{e.graph.origin}: unsupported types: {self.type_name} ({self.name!r})")


class Container(Value):
    """A sequence or an optional. Only the ops that ask for one get it."""

    __slots__ = ()
    kind: str

    def __init__(self) -> None:
        super().__init__(np.dtype(object), ())

    def __repr__(self) -> str:
        return self.kind


def cast_target(node: NodeDesc) -> np.dtype | None:
    """The dtype that the node casts to, if that is an unsigned one that no graph has."""
    code = node.attrs.get("to")
    return UNSIGNED_DTYPES.get(code) if node.type in ("Cast", "BitCast") and isinstance(code, int) else None


def names_rare_type(node: NodeDesc) -> bool:
    """Whether an attribute holds, or asks for, a tensor of a dtype that no graph has."""
    for name, value in node.attrs.items():
        if isinstance(value, np.ndarray) and value.dtype not in PLAIN_DTYPES:
            return True
        if name in DTYPE_ATTRS and isinstance(value, int) and value in (BFLOAT16, *UNSIGNED_DTYPES):
            return True
    return False
