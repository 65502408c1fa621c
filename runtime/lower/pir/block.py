"""Lowers a block's ops in order, each by way of the ProgramDesc op that spells it."""

from collections.abc import Callable
from typing import Any

from ...errors import ModelError
from ...formats.paddle import program_desc
from ...formats.paddle.pir import Block, Op, Program
from ...formats.paddle.program_desc import OpDesc, VarRef
from ...graph.ir import Value
from ..emit import Emitter
from ..paddle.block import lower_op
from ..paddle.op import CUSTOM, LOWERINGS, Scope
from .spellings import SPELLINGS, Spelling, spell
from .variables import LIST_OPS, Variables, label

# These compute nothing: they name values, or say where a block's come from and go to.
DECLARATIONS = (
    *("builtin.parameter", "builtin.shadow_output", "pd_op.data", "pd_op.feed", "pd_op.fetch", "cf.yield"),
    *LIST_OPS,
)
# The ops that are not spelled as a ProgramDesc op, because they hold blocks.
STRUCTURES: dict[str, Callable[["Walker", Op, Scope], None]] = {}
_LONGEST_ATTRIBUTE = 32


def spelling_of(op: Op) -> Spelling | None:
    dialect, _, name = op.name.partition(".")
    if name in CUSTOM and op.name not in DECLARATIONS:  # positions stand in for the names of slots
        return spell(name, *(" ".join(map(str, range(len(values)))) for values in (op.operands, op.results)))
    spelling = SPELLINGS.get(name.removesuffix("_")) if dialect == "pd_op" else None
    return spelling if spelling and spelling.type in LOWERINGS else None


class Walker:
    def __init__(self, emit: Emitter, program: Program) -> None:
        self.emit = emit
        self.variables = Variables(program)
        # Lowerings ask how a variable is declared, whether anything reads it, and which Paddle wrote the file.
        # Versions 1 to 4 came with Paddle 3.0 to 3.3.
        read = [name for op in program.main.walk() for name in self.variables.of(*op.operands)]
        self._block = program_desc.Block(-1, self.variables.declared, [OpDesc("reader", {"X": read}, {}, {})])
        self._program = program_desc.Program([self._block], 3_000_000 + max(program.version - 1, 0) * 1_000, True)

    def lower_block(self, block: Block, scope: Scope) -> None:
        for op in block.ops:
            if op.name in STRUCTURES:
                self.emit.graph.origin = label(op)
                STRUCTURES[op.name](self, op, scope)
            elif spelling := spelling_of(op):
                self._lower(op, spelling, scope)

    def _lower(self, op: Op, spelling: Spelling, scope: Scope) -> None:
        if len(op.operands) > len(spelling.operands):
            raise ModelError(f"{label(op)}: takes {len(spelling.operands)} operand(s), got {len(op.operands)}")
        attrs = {new: value for old, value in op.attrs.items() if (new := spelling.renamed.get(old, old))}
        desc = OpDesc(spelling.type, {}, {}, spelling.fixed | attrs)
        for slot, names in zip(spelling.operands, map(self.variables.of, op.operands)):
            if names and slot.startswith("@"):
                desc.attrs[slot[1:]] = _attribute(names, scope)
            elif names and slot != "-":
                desc.inputs.setdefault(slot, []).extend(names)
        slots = spelling.results or [LOWERINGS[spelling.type].output]
        results = list(map(self.variables.of, op.results))
        for slot, names in zip(slots, results):
            if names:
                desc.outputs.setdefault(slot, []).extend(names)
        for index, names in enumerate(results[len(slots) :], len(slots)):
            scope.update(dict.fromkeys(names, f"result {index} of {op.name}, which is not supported"))
        try:
            lower_op(self.emit, self._program, self._block, desc, scope, label(op))
        except ModelError as error:
            message = str(error)
            for own, renamed in spelling.renamed.items():
                message = message.replace(f"attribute {renamed}=", f"attribute {own}=")
            raise type(error)(message) from error.__cause__


def _attribute(names: list[str], scope: Scope) -> Any:
    """An operand that 2.x had as an attribute: its numbers if they are known at load, and otherwise a reference."""
    if len(names) > 1:
        return [VarRef(name) for name in names]
    value = scope.get(names[0])
    if not isinstance(value, Value) or value.const is None or value.const.size > _LONGEST_ATTRIBUTE:
        return VarRef(names[0])
    # Some whole numbers, such as eye's sizes, are exported as floats.
    numbers = [int(n) if abs(n) < 2**31 and n == int(n) else n for n in value.const.ravel().tolist()]
    return numbers[0] if len(numbers) == 1 else numbers
