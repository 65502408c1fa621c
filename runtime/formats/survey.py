"""What a model's file says of itself, which can be told even of a model that cannot be run."""

from collections import Counter
from math import prod
from pathlib import Path
from typing import NamedTuple

from . import onnx_model, pir, program_desc
from .files import find_program, read_file
from .identify import is_onnx


class Survey(NamedTuple):
    file: Path
    format: str
    ops: Counter[str]  # under the format's own names
    weights: list[tuple[int, int]]  # the elements and bytes of each


def survey(model: Path) -> Survey:
    """Raises ModelError if the file cannot be parsed. Paddle's weights are counted as declared, and not read."""
    file = find_program(model)
    data = read_file(file)
    if is_onnx(data):
        onnx = onnx_model.parse_model(data, file)
        weights = [(array.size, array.nbytes) for array in onnx.graph.weights.values()]
        return Survey(file, f"ONNX, opset {onnx.opset}", Counter(node.type for node in onnx.graph.walk()), weights)
    if pir.is_json(data):
        new = pir.parse_program(data)
        return Survey(file, "Paddle PIR", Counter(op.name for op in new.main.walk()), _sizes(new.stored_vars()))
    old = program_desc.parse_program(data)
    ops = Counter(op.type for block in old.blocks for op in block.ops)
    return Survey(file, "Paddle ProgramDesc", ops, _sizes(old.stored_vars()))


def _sizes(variables: list[program_desc.VarDesc]) -> list[tuple[int, int]]:
    counts = [(max(prod(var.dims), 0), program_desc.DTYPES.get(var.dtype_code)) for var in variables]
    return [(count, 0 if dtype is None else count * dtype.itemsize) for count, dtype in counts]
