"""Hands the weights and nodes of the types that no graph has to the module for each. Few models import it."""

from functools import partial

import numpy as np

from ...formats.onnx.model import NodeDesc
from ...formats.onnx.tensors import BFLOAT16_BITS
from ...graph.ir import Value
from ..emit import Emitter
from . import bfloat16, strings, unsigned
from .held import Translate
from .op import CUSTOM
from .unsigned_shorts import stored_shorts


def stored(e: Emitter, name: str, tensor: np.ndarray) -> Value:
    if tensor.dtype == object:
        return strings.stored(e, name, tensor)
    if tensor.dtype == BFLOAT16_BITS:
        return bfloat16.stored(e, name, tensor)
    return stored_shorts(e, name, tensor) if tensor.dtype == np.uint16 else unsigned.stored(e, name, tensor)


def translate(e: Emitter, plainly: Translate, node: NodeDesc, operands: list[Value | None]) -> list[Value]:
    if bfloat16.is_involved(node, operands):
        if node.type in CUSTOM:  # whose results have the dtypes that it was registered with
            return plainly(node, operands)
        return bfloat16.lower_bfloat16(e, node, operands, partial(translate, e, plainly))
    if strings.is_involved(node, operands):
        return strings.lower_strings(e, node, operands, plainly)
    if unsigned.is_involved(node, operands):
        return unsigned.lower_unsigned(e, node, operands, plainly)
    return plainly(node, operands)
