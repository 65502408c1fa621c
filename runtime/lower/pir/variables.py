"""Says which variables a PIR program's values are.

PIR looks single-assignment, but is not: an in-place op overwrites an operand, and whatever reads that operand later
sees the change. So the result of such an op is its operand's variable, and a list is its members' variables.
"""

from ...errors import ModelError
from ...formats.paddle.pir import ABSENT, Block, Op, Program

LIST_OPS = ("builtin.combine", "builtin.split", "builtin.slice")
# An op that ends in an underscore overwrites its first operand, but for these. With None, only statistics change.
_OVERWRITTEN: dict[str, int | None] = {
    "pd_op.array_pop": 0,
    "pd_op.assign_out_": 1,
    "pd_op.where_": 1,
    **dict.fromkeys(["pd_op.batch_norm_", "pd_op.sync_batch_norm_", "pd_op.rnn_"]),
    "pd_op.moving_average_abs_max_scale_": None,
}


def label(op: Op) -> str:
    """How messages name an op."""
    return f"{op.name} %{op.results[0]}" if op.results else op.name


def overwritten(op: Op) -> int | None:
    """The position of the operand that an op's first result overwrites, if any."""
    in_place = op.name.startswith("pd_op.") and op.name.endswith("_") and "quantize" not in op.name
    return _OVERWRITTEN.get(op.name, 0 if in_place else None)


class Variables:
    def __init__(self, program: Program) -> None:
        declared = {value: kind if isinstance(kind, list) else [kind] for value, kind in program.types.items()}
        self.declared = {var.name: var for members in declared.values() for var in members}
        self._names = {value: [var.name for var in members] for value, members in declared.items()}
        self._names[ABSENT] = []
        for op in program.main.walk():
            self._share(op)

    def of(self, *values: int) -> list[str]:
        """A tensor is one variable, a list several, and an absent operand none."""
        return [name for value in values for name in self._names.get(value, [f"%{value}"])]

    def changed_in(self, *blocks: Block) -> list[str]:
        """The variables that the blocks' in-place ops overwrite."""
        ops = (op for block in blocks for op in block.walk() if overwritten(op) is not None)
        return list(dict.fromkeys(name for op in ops for name in self.of(*op.results[:1])))

    def _share(self, op: Op) -> None:
        position = overwritten(op)
        if position is None and op.name not in LIST_OPS:
            return
        members, index = self.of(*op.operands), op.attrs.get("index")
        if position is not None:
            shared = [self.of(*op.operands[position : position + 1]), *map(self.of, op.results[1:])]
        elif op.name == "builtin.combine":
            shared = [members]
        elif op.name == "builtin.split":
            shared = [[name] for name in members]
        else:
            shared = [members[index : index + 1]] if isinstance(index, int) else []
        if list(map(len, shared)) != [len(self.of(result)) for result in op.results] or ABSENT in op.results[:1]:
            raise ModelError(f"{label(op)}: its operands and results do not fit together")
        self._names.update(zip(op.results, shared))
