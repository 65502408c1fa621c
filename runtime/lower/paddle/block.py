"""Lowers ops in order, renaming the variables that they overwrite into values that are assigned once."""

import numpy as np

from ...errors import ModelError
from ...formats.paddle.program_desc import TENSOR_ARRAY, Block, OpDesc, Program
from ...graph.ir import Value
from ..arrays import TensorArray
from ..emit import Emitter
from ..values import ragged
from .lod_sharing import shared_lod
from .op import PaddleOp, Scope, find_lowering

PORTS = ("feed", "fetch")


def lower_block(emit: Emitter, program: Program, block: Block, scope: Scope) -> None:
    scope.update((name, TensorArray()) for name, var in block.vars.items() if var.kind == TENSOR_ARRAY)
    for desc in block.ops:
        if desc.type not in PORTS:
            lower_op(emit, program, block, desc, scope)


def lower_op(emit: Emitter, program: Program, block: Block, desc: OpDesc, scope: Scope, origin: str = "") -> None:
    """Appends the op to the graph. A write rebinds its name in `scope`; earlier readers keep their value."""
    lowering = find_lowering(desc, scope)
    names = desc.outputs.get(lowering.output)
    if lowering.output and not names:
        raise ModelError(f"{desc.type}: output {lowering.output} is missing")
    named = names or desc.outputs.get("Out") or next(iter(desc.outputs.values()), None)
    emit.graph.origin = origin or (f"{desc.type} {named[0]!r}" if named else desc.type)
    op = PaddleOp(desc, program, scope, emit, block)
    with np.errstate(all="ignore"):  # a file's numbers may overflow, as they would in Paddle
        result = lowering.translate(emit, op)
    op.check_all_read(lowering.ignored)
    if not lowering.output:  # it has written to the scope itself
        return
    written = {}
    for slot, given in (result if isinstance(result, dict) else {lowering.output: result}).items():
        values, names = given if isinstance(given, list) else [given], desc.outputs.get(slot, [])
        if names and len(values) != len(names):
            raise op.error(f"gives {len(values)} results, but names {len(names)}")
        for name, value in zip(names, values):
            written[name] = ragged(value, shared_lod(emit, op, slot, value)) if isinstance(value, Value) else value
    _mark_unproduced(desc, scope)
    scope.update(written)


def _mark_unproduced(desc: OpDesc, scope: Scope) -> None:
    """Outputs that only training needs are an error if read. Those that are inputs too (running means) don't change."""
    read = {name for names in desc.inputs.values() for name in names}
    for slot, names in desc.outputs.items():
        for name in names:
            if name not in read:
                scope[name] = f"the {slot} output of {desc.type}, which is not supported"
