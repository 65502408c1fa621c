"""Values of the types that no graph has, while a model is lowered. Each holds a tensor that stands for it."""

from collections.abc import Callable

import numpy as np

from ...errors import ModelError
from ...formats.onnx.model import NodeDesc
from ...graph.ir import Value
from ..emit import Emitter
from ..quantized import Unexpanded

Translate = Callable[[NodeDesc, list[Value | None]], list[Value]]  # lowers a node in the usual way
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
