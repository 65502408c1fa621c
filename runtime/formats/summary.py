"""What a model's file says of itself, which can be told even of a model that cannot be run."""

from collections import Counter
from math import prod
from pathlib import Path
from typing import NamedTuple

from .files import find_program
from .onnx import model as onnx_model
from .paddle import pir, program_desc
from .parse import parse_file


class Summary(NamedTuple):
    file: Path
    format: str
    ops: Counter[str]  # under the format's own names
    weights: list[tuple[int, int]]  # the elements and bytes of each


def summarize(model: Path) -> Summary:
    """Raises ModelError if the file cannot be parsed. Paddle's weights are counted as declared, and not read."""
    file = find_program(model)
    program, _ = parse_file(file)
    if isinstance(program, onnx_model.Model):
        weights = [(array.size, array.nbytes) for array in program.graph.weights.values()]
        return Summary(file, f"ONNX, opset {program.opset}", Counter(op.type for op in program.graph.walk()), weights)
    if isinstance(program, pir.Program):
        return Summary(
            file, "Paddle PIR", Counter(op.name for op in program.main.walk()), _sizes(program.stored_vars())
        )
    ops = Counter(op.type for block in program.blocks for op in block.ops)
    return Summary(file, "Paddle ProgramDesc", ops, _sizes(program.stored_vars()))


def _sizes(variables: list[program_desc.VarDesc]) -> list[tuple[int, int]]:
    counts = [(max(prod(var.dims), 0), program_desc.DTYPES.get(var.dtype_code)) for var in variables]
    return [(count, 0 if dtype is None else count * dtype.itemsize) for count, dtype in counts]
