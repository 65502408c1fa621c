"""Paddle's ops that run another block. The block writes to the variables around it, which become a region's results."""

from collections import ChainMap
from collections.abc import Sequence
from typing import Any

import numpy as np

from ...formats.paddle.program_desc import Block
from ...graph.ir import Value
from ..arrays import TensorArray
from ..control import Item, either, items_in, loop
from ..emit import Emitter
from ..values import Ragged, rows_of
from .block import lower_block
from .op import PaddleOp, Scope, lowers

_TRAINING_NOTES = ("skip_eager_deletion_vars", "is_train")


def _sub_block(op: PaddleOp) -> Block:
    index = op.integer("sub_block")
    if not 0 < index < len(op.program.blocks):
        raise op.refuse("sub_block")
    return op.program.blocks[index]


def _outer_writes(op: PaddleOp, block: Block) -> list[str]:
    """A nested block's writes are among the outputs of the op that runs it, but may be missing there in old files."""
    names: dict[str, None] = {}
    pending, seen = [(block, frozenset(block.vars))], {id(block)}
    while pending:
        current, local = pending.pop()
        for desc in current.ops:
            names.update((name, None) for slot in desc.outputs.values() for name in slot if name not in local)
            index = desc.attrs.get("sub_block")
            if isinstance(index, int) and 0 < index < len(op.program.blocks):
                inner = op.program.blocks[index]
                if id(inner) not in seen:
                    seen.add(id(inner))
                    pending.append((inner, local.union(inner.vars)))
    return list(names)


def _bind(scope: Scope, names: Sequence[str], items: Sequence[Any]) -> Scope:
    scope.update((name, item) for name, item in zip(names, items) if item is not None)
    return scope


def _run(e: Emitter, op: PaddleOp, block: Block, names: Sequence[str] = (), items: Sequence[Item] = ()) -> Scope:
    """Lowers the block with those variables bound, and returns what it leaves."""
    scope = _bind(ChainMap({}, op.scope), names, items)
    origin = e.graph.origin
    lower_block(e, op.program, block, scope)
    e.graph.origin = origin
    return scope


def _tensor(op: PaddleOp, scope: Scope, name: str) -> Value | Ragged:
    if not isinstance(value := scope.get(name), Value | Ragged):
        raise op.error(f"its block leaves no tensor in {name!r}")
    return value


@lowers("while", output="", ignoring=_TRAINING_NOTES)
def _while(e: Emitter, op: PaddleOp) -> None:
    block, condition = _sub_block(op), op.input("Condition")
    op.skip("X")
    names = _outer_writes(op, block)

    def body(state: list[Item]) -> tuple[Value, list[Item]]:
        scope = _run(e, op, block, names, state)
        return rows_of(_tensor(op, scope, op.desc.inputs["Condition"][0])), items_in(scope, names)

    _bind(op.scope, names, loop(e, condition, items_in(op.scope, names), body))


@lowers("conditional_block", "conditional_block_infer", output="", ignoring=_TRAINING_NOTES)
def _conditional_block(e: Emitter, op: PaddleOp) -> None:
    block = _sub_block(op)
    if op.flag("is_scalar_condition"):
        condition = op.input("Cond" if "Cond" in op.desc.inputs else "X")
    else:  # it runs unless one of its inputs is empty
        op.skip("Cond")
        counts = [e.product(e.shape(x)) for x in op.inputs("Input" if "Input" in op.desc.inputs else "X")]
        condition = e.binary("less", 0, e.reduce("min", e.pack([*counts, 1]), [0]))
    op.skip("Input", "Params")
    names = _outer_writes(op, block)
    before = items_in(op.scope, names)
    _bind(op.scope, names, either(e, condition, lambda: items_in(_run(e, op, block), names), lambda: before))


@lowers("select_input")
def _select_input(e: Emitter, op: PaddleOp) -> Any:
    mask = op.input("Mask")
    op.skip("X")
    names = op.desc.inputs.get("X", [])
    choices = items_in(op.scope, names)  # one that is unset belongs to a branch that a constant has ruled out
    if not any(choices):
        raise op.error(f"none of {names} has been written")
    mask = e.gather(e.count_up(len(choices)), e.reshape(mask, [1]), 0)  # which checks its range
    chosen = choices[0]
    for index, choice in enumerate(choices[1:], 1):
        sides = (lambda x=choice: [x], lambda x=chosen: [x])
        (chosen,) = either(e, e.binary("equal", mask, index), *sides)
    return chosen or "which the chosen branch does not write"


@lowers("select_output")
def _select_output(e: Emitter, op: PaddleOp) -> list[Item]:
    """Only the output that the mask chooses may be read, so each can be the input."""
    op.skip("Mask", "X")
    return items_in(op.scope, op.desc.inputs.get("X", [])) * op.output_count("Out")


@lowers("delete_var", output="")
def _delete(e: Emitter, op: PaddleOp) -> None:
    """Early releases' memory optimiser marked where variables die, which the plan works out for itself."""
    op.skip("X")


@lowers("rnn_memory_helper", ignoring=("dtype",))
def _memory(e: Emitter, op: PaddleOp) -> list[Value | Ragged]:
    return op.with_lod("X")


@lowers("recurrent", output="outputs", ignoring=(*_TRAINING_NOTES, "has_states"))
def _recurrent(e: Emitter, op: PaddleOp) -> list[Value]:
    """The block runs on each slice of the inputs' first axis, under the names of the whole inputs and outputs."""
    block, inputs, initial = _sub_block(op), op.several("inputs", least_rank=1), op.inputs("initial_states")
    previous, following, outputs = op.texts("ex_states"), op.texts("states"), op.desc.outputs["outputs"]
    op.skip("parameters")
    if not len(previous) == len(following) == len(initial):
        raise op.refuse("states")
    steps, reverse = e.size(inputs[0], 0), op.flag("reverse")
    inputs = [e.require_size(x, 0, steps) for x in inputs]

    def body(state: list[Any]) -> tuple[Value, list[Item]]:
        done, arrays, states = state[0], state[1 : 1 + len(outputs)], state[1 + len(outputs) :]
        step = e.sub(e.compute("sub", steps, 1), done) if reverse else done
        slices = [
            e.reshape(e.slice(x, 0, step, e.add(step, 1)), [e.size(x, i) for i in range(1, x.rank)]) for x in inputs
        ]
        scope = _run(e, op, block, [*op.desc.inputs["inputs"], *previous], [*slices, *states])
        arrays = [array.write(e, step, rows_of(_tensor(op, scope, name))) for array, name in zip(arrays, outputs)]
        done = e.add(done, 1)
        return e.binary("less", done, steps), [done, *arrays, *(rows_of(_tensor(op, scope, x)) for x in following)]

    start: list[Item] = [e.graph.constant([0], np.int64), *[TensorArray()] * len(outputs), *initial]
    return [array.stack(e) for array in loop(e, e.binary("less", 0, steps), start, body)[1 : 1 + len(outputs)]]
