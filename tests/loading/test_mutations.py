"""However a file is damaged, loading it either works or raises ModelError."""

import random

import pytest

from cases import MODELS
from oarlock.runtime.discover import import_modules
from oarlock.runtime.errors import ModelError
from oarlock.runtime.formats.program_desc import MESSAGES
from oarlock.runtime.load import load_graph
from oarlock.runtime.lower.paddle.op import LOWERINGS

import_modules("oarlock.runtime.lower.paddle")

PROGRAMS = [*sorted(MODELS.glob("paddle2_ops/*/model.pdmodel")), MODELS / "paddle2" / "unet" / "model.pdmodel"]
AWKWARD = [0, 1, -1, 2, -2, 3, 7, 2**31 - 1, -(2**31)]
ROUNDS = 60


def flip_bytes(rng, data):
    damaged = bytearray(data)
    for _ in range(rng.randint(1, 3) if data else 0):
        damaged[rng.randrange(len(data))] = rng.randrange(256)
    return bytes(damaged)


def edit_fields(rng, data):
    """Damage that still parses, and so reaches the lowerings."""
    program = MESSAGES["Program"].FromString(data)
    block = program.blocks[0]
    op, var = rng.choice(block.ops), rng.choice(block.vars)
    numbers = rng.choices(AWKWARD, k=rng.randint(0, 5))
    attrs = [attr for attr in op.attrs if not attr.name.startswith(b"op_")]
    edit = rng.choice(["attr"] * 4 * bool(attrs) + ["input"] * 2 * bool(op.inputs) + ["type", "dims", "drop"])
    if edit == "attr":
        attr = rng.choice(attrs)
        attr.i, attr.b, attr.f = rng.choice(AWKWARD), not attr.b, rng.choice([0, -1, 1e38, float("inf"), float("nan")])
        attr.ints[:] = attr.longs[:] = attr.floats[:] = rng.choice([numbers, rng.choices(AWKWARD, k=len(attr.ints))])
        attr.type = rng.choice([attr.type] * 60 + list(range(19)))
    elif edit == "input":
        rng.choice(op.inputs).vars[:] = [var.name] * rng.choice([0, 1, 1, 1, 2])
    elif edit == "type":
        op.type = rng.choice(sorted(LOWERINGS)).encode()
    elif edit == "dims":
        next(var for var in block.vars if var.name == b"x" or var.persistable).type.dense.tensor.dims[:] = numbers
    else:
        block.ops.remove(op)
    return program.SerializeToString()


@pytest.mark.parametrize("path", PROGRAMS, ids=lambda path: path.parent.name)
def test_only_model_error_is_raised(path):
    rng = random.Random(path.parent.name)
    weights = path.with_suffix(".pdiparams")
    program, params = path.read_bytes(), weights.read_bytes() if weights.exists() else b""
    load_graph(program, params)
    refused = 0
    for _ in range(ROUNDS):
        headers = flip_bytes(rng, params[:64]) + params[64:]
        for files in [(flip_bytes(rng, program), params), (edit_fields(rng, program), params), (program, headers)]:
            try:
                load_graph(*files)
            except ModelError:
                refused += 1
    assert refused > ROUNDS // 2
