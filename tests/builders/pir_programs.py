"""Builds small PIR programs, sound or faulty."""

import json

import numpy as np

from builders.programs import record

ELEMENTS = {"float32": "f32", "int8": "i8", "int32": "i32", "int64": "i64", "bool": "bool"}


def tensor(dims, dtype="float32"):
    return {"#": "0.t_dtensor", "D": [{"#": f"0.t_{ELEMENTS[dtype]}"}, list(dims), "NCHW", [], 0]}


def _attribute(name, value):
    if isinstance(value, list):
        return {"#": "0.a_array", "D": [_attribute(name, item) for item in value]}
    kind = {bool: "0.a_bool", int: "0.a_i32", float: "0.a_f32", str: "1.a_dtype" if name == "dtype" else "0.a_str"}
    return {"#": kind[type(value)], "D": value}


class Builder:
    """Each method that adds an op gives the id of its result."""

    def __init__(self, version=4):
        self.ops, self.weights, self.count = [], {}, 0
        self.document = {
            "base_code": {"magic": "pir", "trainable": True, "version": version},
            "program": {"regions": [{"blocks": [{"args": [], "ops": self.ops}]}]},
        }

    def _result(self, declared):
        self.count += 1
        return {"%": self.count, "TT": declared}

    def op(self, kind, *operands, gives=None, **attrs):
        """The results' types matter only to inputs and lists."""
        results = [self._result(declared) for declared in gives or [tensor([-1])]]
        listed = [{"N": name, "AT": _attribute(name, value)} for name, value in attrs.items()]
        self.ops.append({"#": kind, "I": [{"%": value} for value in operands], "O": results, "A": listed, "OA": []})
        return results[0]["%"]

    def data(self, name, dims, dtype="float32"):
        return self.op("1.data", gives=[tensor(dims, dtype)], name=name)

    def weight(self, name, array, stored=True):
        result = self._result(tensor(array.shape, array.dtype.name))
        self.ops.append({"#": "p", "A": [0, 1, 1, name], "O": result, "OA": [int(stored), 0, 1]})
        self.weights |= {name: array} if stored else {}
        return result["%"]

    def fetch(self, *values):
        for column, value in enumerate(values):
            self.op("1.fetch", value, name=f"out{column}", col=column)
        return self

    @property
    def program(self):
        return json.dumps(self.document, separators=(",", ":")).encode()

    @property
    def params(self):
        return b"".join(record(self.weights[name]) for name in sorted(self.weights))

    def save(self, folder, prefix="inference"):
        folder.mkdir(parents=True, exist_ok=True)
        (folder / f"{prefix}.json").write_bytes(self.program)
        if self.weights:
            (folder / f"{prefix}.pdiparams").write_bytes(self.params)
        return folder


def affine(version=4):
    """y = x @ w + b. The names sort differently as text and as numbers."""
    model = Builder(version)
    w = model.weight("fc_2.w", np.arange(6, dtype="float32").reshape(2, 3))
    b = model.weight("fc_10.b", np.ones(3, "float32"))
    product = model.op("1.matmul", model.data("x", [-1, 2]), w, transpose_x=False, transpose_y=False)
    return model.fetch(model.op("1.add", product, b))
