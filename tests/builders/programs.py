"""Builds small Paddle programs and weight files, sound or faulty."""

import struct

import numpy as np

from oarlock.runtime.formats.paddle.program_desc import DENSE_TENSOR, DTYPES, MESSAGES, VarRef

CODES = {dtype: code for code, dtype in DTYPES.items()}


def record(array):
    """One weight, as stored."""
    header = MESSAGES["Tensor"](dtype=CODES[array.dtype], dims=array.shape).SerializeToString()
    return struct.pack("<IQIi", 0, 0, 0, len(header)) + header + array.tobytes()


def _attr_fields(value):
    if isinstance(value, VarRef):
        return {"type": 13, "var": value.name.encode()}
    if isinstance(value, str):
        return {"type": 2, "s": value.encode()}
    if isinstance(value, list):
        return {"type": 4, "floats": value} if value and isinstance(value[0], float) else {"type": 3, "ints": value}
    code, field = {bool: (6, "b"), int: (0, "i"), float: (1, "f")}[type(value)]
    return {"type": code, field: value}


class Builder:
    def __init__(self, version=2_004_000):
        self.message = MESSAGES["Program"](version={"version": version})
        self.block = self.message.blocks.add(index=0, parent=-1)
        self.weights = {}

    def declare(self, name, dims, dtype="float32", persistable=False, lod_level=0):
        dense = {"tensor": {"dtype": CODES[np.dtype(dtype)], "dims": dims}, "lod_level": lod_level}
        self.block.vars.add(name=name.encode(), type={"kind": DENSE_TENSOR, "dense": dense}, persistable=persistable)
        return self

    def feed(self, name, dims, col=0, **declaration):
        return self.declare(name, dims, **declaration).op("feed", {"X": "feed"}, {"Out": name}, col=col)

    def fetch(self, name, col=0):
        return self.op("fetch", {"X": name}, {"Out": "fetch"}, col=col)

    def weight(self, name, array):
        self.weights[name] = array
        return self.declare(name, array.shape, array.dtype, persistable=True)

    def op(self, kind, inputs, outputs, **attrs):
        """Slots hold variable names, separated by spaces."""
        op = self.block.ops.add(type=kind.encode())
        for slots, given in ((op.inputs, inputs), (op.outputs, outputs)):
            for slot, names in given.items():
                slots.add(name=slot.encode(), vars=names.encode().split())
        for name, value in attrs.items():
            op.attrs.add(name=name.encode(), **_attr_fields(value))
        return self

    @property
    def program(self):
        return self.message.SerializeToString()

    @property
    def params(self):
        return b"".join(record(self.weights[name]) for name in sorted(self.weights))

    def save(self, folder, program="model.pdmodel", params="model.pdiparams"):
        """With params=None, each weight gets its own file."""
        separate = {name: record(array) for name, array in self.weights.items()}
        for name, data in {program: self.program, **({params: self.params} if params else separate)}.items():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            (folder / name).write_bytes(data)
        return folder


def affine(bias="fc_10.b"):
    """y = x @ w + b. The names sort differently as text and as numbers."""
    model = Builder().feed("x", [-1, 2])
    model.weight("fc_2.w", np.arange(6, dtype="float32").reshape(2, 3)).weight(bias, np.ones(3, "float32"))
    model.op("matmul_v2", {"X": "x", "Y": "fc_2.w"}, {"Out": "h"})
    return model.op("elementwise_add", {"X": "h", "Y": bias}, {"Out": "y"}).fetch("y")
