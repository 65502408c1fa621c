"""Each op's rule for joined calls, held against its kernels: what a rule accepts must give each call its own bits."""

from itertools import combinations

import numpy as np
import pytest

from oarlock.ops.base._isa import available
from oarlock.ops.base.stacking import Entangled, Stacked, Step
from oarlock.runtime.cpu.model import CpuModel
from oarlock.runtime.errors import InputError
from oarlock.runtime.graph.ir import Value
from tests.ops.harness import ALL_OPS, case_graph, case_label

CALLS, MOST_ELEMENTS = 3, 200_000
# These need counts or packed rows, or always refuse, so whole models test them.
OTHERWISE_TESTED = {"size", "expand", "pack_rows", "unpack_rows", "find_grid"}


def stackings(op, case):
    """Sets of inputs, each with an axis to stack them on."""
    fed = [index for index, x in enumerate(case.inputs) if index not in op.weights and x.ndim]
    for chosen in (each for count in range(1, len(fed) + 1) for each in combinations(fed, count)):
        for axis in range(min(case.inputs[index].ndim for index in chosen)):
            yield chosen, axis


def operand(op, case, index, chosen, axis):
    x = case.inputs[index]
    dims = tuple(-1 if index in chosen and at == axis else size for at, size in enumerate(x.shape))
    return Value(x.dtype, dims, x if index in op.weights else None)


def compare(op, case, chosen, axis, result_axis, model):
    """Returns False if the joined run fails, as it may."""
    rng = np.random.default_rng(0)
    fed = [(x, index in chosen) for index, x in enumerate(case.inputs) if index not in op.weights]
    calls = [
        [rng.permutation(x.ravel()).reshape(x.shape) if is_own else x.copy() for x, is_own in fed] for _ in range(CALLS)
    ]
    joined = [np.concatenate(parts, axis) if is_own else parts[0] for parts, (_, is_own) in zip(zip(*calls), fed)]
    try:
        [together] = model.run([np.array(x, order="C") for x in joined])
    except InputError:
        return False
    alone = np.concatenate([model.run(call)[0] for call in calls], result_axis)
    label = f"{case_label(op, case)}, stacking {chosen} on axis {axis}"
    np.testing.assert_array_equal(together, alone, label, strict=True)
    return True


@pytest.mark.parametrize("name", [name for name, op in ALL_OPS.items() if op.stacks and name not in OTHERWISE_TESTED])
def test_what_a_rule_accepts_gives_each_call_its_own_bits(name):
    op, compared = ALL_OPS[name], 0
    isas = list(available())
    for number, case in enumerate(op.make_cases()):
        graph, _ = case_graph(op, case)
        node = graph.main.results[0].node
        if sum(x.size for x in case.inputs) > MOST_ELEMENTS or not op.pick(node.inputs, node.attrs, "cpu"):
            continue
        model = CpuModel(graph, isas[number % len(isas)])
        for chosen, axis in stackings(op, case):
            operands = [operand(op, case, index, chosen, axis) for index in range(len(case.inputs))]
            joined = [Stacked(axis, x.shape[axis]) if index in chosen else None for index, x in enumerate(case.inputs)]
            try:
                result = op.stacks(Step(operands, joined, case.attrs, node.output))
            except Entangled:
                continue
            compared += compare(op, case, chosen, axis, result.axis, model)
    assert compared
