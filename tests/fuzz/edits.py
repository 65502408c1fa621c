"""Random edits to a sketch: to its ops, attributes, wiring, types and data, and to the bytes of its files."""

import math
import sys
from collections import defaultdict
from functools import cache

import numpy as np

from fuzz.sketch import by_position, clone, graphs_in, is_graph, is_small, names_in, variable
from fuzz.writers import FUNCTION
from oarlock.ops.base._kernel import DTYPES
from oarlock.runtime.lower.discover import import_modules
from oarlock.runtime.lower.onnx import model as onnx_lowering
from oarlock.runtime.lower.paddle.op import LOWERINGS
from oarlock.runtime.lower.pir.program import supported_ops
from oarlock.runtime.lower.pir.spellings import SPELLINGS
from tests.ops.random_cases.awkward import FLOATS, INTEGERS

import_modules("oarlock.runtime.lower.onnx")  # a load imports only the families that it needs

_LARGE = [255, 1000, 2**16, 2**20, 2**24, 2**30, 2**31 - 1, -(2**31) + 1, 2**40]  # which a check may let through
_SIZES = [0, 1, 1, 2, 2, 3, 4, 5, 8, 17, 33]
_DTYPES = [np.dtype(dtype).name for dtype in DTYPES] + ["float32", "int64"] * 3
_VERSIONS = {
    "paddle": [0, 1_008_005, 2_000_000, 2_003_000, 2_005_000, 2_006_002],
    "pir": range(5),
    "onnx": range(1, onnx_lowering.NEWEST_OPSET + 1),
}
_TYPES = {"paddle": sorted(LOWERINGS), "pir": supported_ops(), "onnx": sorted(onnx_lowering.LOWERINGS)}
_TOKENS = ["null", "true", "0", "-1", "1.5", "1e999", "NaN", '""', '"p"', "[]", "{}", "[[]]", "[null]", "9" * 30]
_BYTES = ["", "\0", "\1", "\x7f", "\x80", "\xff", "\xff\xff\xff\x7f", "\xff" * 9 + "\1"]
_EDITS = []


def _edit(weight):
    def register(method):
        _EDITS.extend([method] * weight)
        return method

    return register


def _strings(code):
    for constant in code.co_consts:
        for item in constant if isinstance(constant, tuple | frozenset) else [constant]:
            if isinstance(item, str) and item.isidentifier():
                yield item
            elif hasattr(item, "co_consts"):
                yield from _strings(item)


@cache
def _words(form, op_type):
    """The strings in an op's lowering and in what it calls: attributes, their values and slots that no seed has."""
    spelling = SPELLINGS.get(op_type.partition(".")[2]) if form == "pir" else None
    lowering = (onnx_lowering.LOWERINGS if form == "onnx" else LOWERINGS).get(spelling.type if spelling else op_type)
    if not lowering:
        return ["axis"]
    function = getattr(lowering.translate, "func", lowering.translate)
    module = vars(sys.modules[function.__module__])
    called = [module.get(name) for name in function.__code__.co_names]
    words = {word for each in (function, *called) if hasattr(each, "__code__") for word in _strings(each.__code__)}
    words.update(key for table in called if isinstance(table, dict) for key in table if isinstance(key, str))
    return sorted(words) or ["axis"]


class Editor:
    """`seeds` lend their ops and attributes to the sketches that it edits."""

    def __init__(self, seeds, rng):
        self.rng = rng
        self._seeds, self._attributes = defaultdict(list), defaultdict(list)
        for seed in seeds:
            self._seeds[seed["format"]].append(seed)
            for op in seed["graph"]["ops"]:
                self._attributes[op["type"]] += [pair for pair in op["attrs"].items() if not is_graph(pair[1])]

    def edit(self, sketch):
        """In place."""
        rng, self.sketch, self.main = self.rng, sketch, sketch["graph"]
        if rng.random() < 0.8:  # little else matters in a file that does not parse
            sketch.pop("damage", None)
        wanted = rng.choice([1, 1, 1, 1, 1, 2, 2, 3])
        while wanted:
            self.graph = rng.choice([graph for graph in graphs_in(self.main) if graph["ops"]])
            self.op = rng.choice([self.graph["ops"][-1], rng.choice(self.graph["ops"])])
            wanted -= rng.choice(_EDITS)(self) is not False

    # Values

    def _integer(self, near=0):
        rng = self.rng
        pools = [near + 1, near - 1, -near, 2 * near], range(-3, 6), range(5), INTEGERS, _LARGE
        return min(max(rng.choice(rng.choice(pools)), -(2**63)), 2**63 - 1)

    def _like(self, value):
        rng = self.rng
        if isinstance(value, bool):
            return not value
        if isinstance(value, int):
            return self._integer(value)
        if isinstance(value, float):
            return rng.choice([rng.choice(FLOATS), float(self._integer()), value / 2, rng.choice([1e-9, 1e-40, 0.5])])
        if isinstance(value, str):
            return rng.choice([self._word(), self._word(), self._respelled(value)])
        if isinstance(value, list):
            return self._list_like(value)
        if "dtype" in value:
            rng.choice([self._change_values, self._change_shape, self._change_dtype])(value)
        return value

    def _list_like(self, items):
        rng, at = self.rng, self.rng.randrange(len(items) or 1)
        if not items:
            return [self._integer() for _ in range(rng.randint(1, 4))]
        match rng.randrange(10):
            case 0:
                return rng.choice([[], items[:at] + items[at + 1 :], items[::-1]])
            case 1:
                return rng.choice([[*items, items[at]], items * 2, items + [items[at]] * 8])[:40]
            case 2:
                return [self._like(items[at])] * len(items)
        return [*items[:at], self._like(items[at]), *items[at + 1 :]]

    def _respelled(self, text):
        at = self.rng.randint(0, len(text))
        return text[:at] + self.rng.choice(["", "...", ",", "->", "i", text[at - 1 : at]]) + text[at + 1 :]

    def _word(self):
        return self.rng.choice(_words(self.sketch["format"], self.op["type"]))

    def _any_value(self):
        kinds = [0, 1, False, 1.0, "", [], [1, 1], [1.0], ["a"], {"var": self._name()}, {"ref": "axis"}]
        return self._like(self.rng.choice(kinds))

    def _name(self):
        written = (name for op in self.graph["ops"] for name in names_in(op["outputs"]))
        return self.rng.choice([*self.main["variables"], *self.graph["inputs"], *written, "nothing"])

    def _fresh(self):
        return f"n{self.rng.getrandbits(20):x}"

    # Attributes

    @_edit(26)
    def change_attribute(self):
        attrs = self.op["attrs"]
        names = [name for name, value in attrs.items() if not is_graph(value)]
        if not names:
            return False
        name = self.rng.choice(names)
        attrs[name] = self._like(attrs[name]) if self.rng.random() < 0.95 else self._any_value()

    @_edit(6)
    def add_attribute(self):
        lent, lowering = self._attributes.get(self.op["type"]), onnx_lowering.LOWERINGS.get(self.op["type"])
        if lent and self.rng.random() < 0.6:
            name, value = clone(self.rng.choice(lent))
        elif lowering and not lowering.attrs:
            return False
        else:
            name, value = self.rng.choice(sorted(lowering.attrs)) if lowering else self._word(), self._any_value()
        self.op["attrs"][name] = value

    @_edit(2)
    def drop_attribute(self):
        if not self.op["attrs"]:
            return False
        del self.op["attrs"][self.rng.choice(list(self.op["attrs"]))]

    # Tensors

    def _tensors(self):
        found = [var for graph in graphs_in(self.main) for var in graph["variables"].values() if "shape" in var]
        return found + [var["places"] for var in found if "places" in var]

    def _change_values(self, var):
        if any(isinstance(value, str) for value in var["values"] or ()):
            var["values"] = [self.rng.choice([value, "", self._word()]) for value in var["values"]]
            return
        with np.errstate(all="ignore"):
            values = np.array(var["values"] or [0]).astype(float if "float" in var["dtype"] else np.int64)
        var["values"] = self._list_like(values.tolist())

    def _change_dtype(self, var, dtype=None):
        var["dtype"] = dtype or self.rng.choice(_DTYPES)
        var["values"] = var["values"] and [len(value) if isinstance(value, str) else value for value in var["values"]]

    def _change_shape(self, var):
        rng, shape = self.rng, var["shape"]
        at = rng.randrange(len(shape) or 1)
        size = rng.choice(_SIZES)
        middle = rng.choice([[size], [size], [size], [], [*shape[at : at + 1], size], [1] * rng.randint(2, 8)])
        self._reshape(var, [*shape[:at], *middle, *shape[at + 1 :]])

    def _reshape(self, var, shape):
        if not is_small(shape):
            return
        unknown = [size < 0 for size in var["dims"]] + [False] * len(shape)
        var["shape"], var["dims"] = shape, [-1 if free else size for size, free in zip(shape, unknown)]
        if var.get("lod") and shape:
            var["lod"][-1] = [min(offset, shape[0]) for offset in var["lod"][-1][:-1]] + shape[:1]

    @_edit(28)
    def change_tensor(self):
        tensors, changes = self._tensors(), [self._change_values, self._change_shape] * 3 + [self._change_dtype]
        if not tensors:
            return False
        self.rng.choice(changes)(self.rng.choice(tensors))

    @_edit(12)
    def change_tensors_alike(self):
        """So that the operands still agree."""
        rng, tensors = self.rng, self._tensors()
        if not tensors:
            return False
        model, size, dtype = rng.choice(tensors), rng.choice(_SIZES), rng.choice(_DTYPES)
        old_size, old_dtype, how = rng.choice(model["shape"] or [1]), model["dtype"], rng.randrange(6)
        for var in tensors:
            if how == 0 and var["dtype"] == old_dtype:
                self._change_dtype(var, dtype)
            elif how == 1 and not var.get("stored"):
                var["dims"] = [-1] * len(var["dims"])
            elif how > 1:
                self._reshape(var, [size if n == old_size else n for n in var["shape"]])

    @_edit(4)
    def change_declaration(self):
        if not self.main["variables"]:
            return False
        rng = self.rng
        var = rng.choice(list(self.main["variables"].values()))
        key, value = rng.choice(
            [("dims", self._list_like(var["dims"]))] * 5
            + [("levels", rng.choice([-1, 0, 1, 2, 3, 2**31 - 1])), ("kind", rng.choice([7, 8, 11, 12, 13, 17]))]
            + [("parts", rng.randrange(4))]
        )
        var[key] = value

    @_edit(2)
    def declare_a_vast_emptiness(self):
        """No elements, so that it costs nothing to give, but sizes whose product is absurd."""
        tensors = [var for var in self._tensors() if len(var["shape"]) > 1]
        if not tensors:
            return False
        var = self.rng.choice(tensors)
        empty, vast = self.rng.sample(range(len(var["shape"])), 2)
        shape = [min(size, 100) for size in var["shape"]]
        shape[empty], shape[vast] = 0, self.rng.choice([2**16, 2**31 - 1, 2**31, 2**40])
        if math.prod(filter(None, shape)) < 2**59:
            var["shape"], var["dims"] = shape, list(shape)

    @_edit(4)
    def change_lod(self):
        fed = [var for var in self._tensors() if not var.get("stored") and var["shape"]]
        if not fed or self.sketch["format"] == "onnx":
            return False
        var = self.rng.choice(fed)
        lod, count = [], var["shape"][0]
        for _ in range(self.rng.choice([len(var.get("lod", "1"))] * 4 + [0, 1, 2, 3])):
            lod.insert(0, [0, *sorted(self.rng.randint(0, count) for _ in range(self.rng.randrange(4))), count])
            count = len(lod[0]) - 1
        var["lod"], var["levels"] = lod, len(lod)

    @_edit(7)
    def swap_input_and_weight(self):
        variables, inputs = self.main["variables"], self.main["inputs"]
        names = [name for name, var in variables.items() if "shape" in var]
        if not names:
            return False
        for name in self.rng.choice([[self.rng.choice(names)]] * 3 + [[name for name in names if name in inputs]]):
            variables[name] |= {"stored": name in inputs, "dims": list(variables[name]["shape"])}
            inputs.remove(name) if name in inputs else inputs.append(name)

    # Wiring

    def _new_tensor(self):
        rng, name = self.rng, self._fresh()
        array = np.ones(rng.choice([[], [1], [1], [2], [4], [2, 2]]), rng.choice(_DTYPES))
        var = self.main["variables"][name] = variable(array, stored=rng.random() < 0.6)
        self._change_values(var)
        self.main["inputs"] += [] if var["stored"] else [name]
        return name

    def _slot(self, slots):
        if self.sketch["format"] != "paddle":
            return str(self.rng.randint(0, len(slots) + 1))
        words = _words("paddle", self.op["type"])
        return self.rng.choice([*slots, *(word for word in words if word[:1].isupper()), "X"])

    @_edit(7)
    def rewire(self):
        rng, inputs = self.rng, self.op["inputs"]
        slot, name = self._slot(inputs), rng.choice([self._name, self._new_tensor])()
        inputs[slot] = rng.choice([[name]] * 4 + [[], [*inputs.get(slot, []), name]])

    @_edit(2)
    def change_outputs(self):
        rng, outputs = self.rng, self.op["outputs"]
        slot, name = self._slot(outputs), rng.choice([self._fresh, self._fresh, self._name])()
        outputs[slot] = rng.choice([[name], [name], [], [*outputs.get(slot, []), name]])
        self.graph["outputs"] += outputs[slot][-1:]

    @_edit(1)
    def change_ports(self):
        names = self.graph[self.rng.choice(["inputs", "outputs", "outputs"])]
        at = self.rng.randint(0, len(names))
        names[at : at + 1] = self.rng.choice([[], [self._name()]])

    # Ops

    @_edit(4)
    def change_type(self):
        """Mostly to a neighbour by name, which is likely to take the same operands."""
        rng, op, types = self.rng, self.op, _TYPES[self.sketch["format"]]
        at = types.index(op["type"]) + rng.randint(-3, 3) if op["type"] in types and rng.random() < 0.4 else None
        op["type"] = rng.choice(types) if at is None else types[at % len(types)]
        known = onnx_lowering.LOWERINGS.get(op["type"])
        known = known.attrs if known else _words(self.sketch["format"], op["type"])
        op["attrs"] = {name: value for name, value in op["attrs"].items() if name in known}

    @_edit(1)
    def move_op(self):
        ops, how = self.graph["ops"], self.rng.choice(["drop", "repeat", "move"])
        if len(ops) < 2 and how != "repeat":
            return False
        if how != "repeat":
            ops.remove(self.op)
        if how != "drop":
            ops.insert(self.rng.randint(0, len(ops)), clone(self.op))

    @_edit(4)
    def append_seed(self):
        """One of its inputs becomes a result of this sketch."""
        main, suffix = self.main, self._fresh()
        other = clone(self.rng.choice(self._seeds[self.sketch["format"]])["graph"])
        if len(main["ops"]) + len(other["ops"]) > 6 or len(graphs_in(other)) > 1 or not main["outputs"]:
            return False
        joined = dict(zip(other["inputs"], [self.rng.choice(main["outputs"])]))

        def renamed(names):
            return [name and joined.get(name, name + suffix) for name in names]

        for op in other["ops"]:
            for side in ("inputs", "outputs"):
                op[side] = {slot: renamed(names) for slot, names in op[side].items()}
        main["variables"] |= {name + suffix: var for name, var in other["variables"].items() if name not in joined}
        main["ops"] += other["ops"]
        main["inputs"] += renamed(other["inputs"][1:])
        main["outputs"] = renamed(other["outputs"])

    @_edit(1)
    def nest(self):
        """Moves an ONNX node into a function, a branch, or a loop that hands its result back to it."""
        op, results, operands = self.op, names_in(self.op["outputs"]), names_in(self.op["inputs"])
        if self.sketch["format"] != "onnx" or not operands:
            return False
        body = {"inputs": [], "outputs": results, "ops": [clone(op)], "variables": {}}
        kind, operands, attrs = self.rng.choice(
            [
                (self._fresh(), operands, {FUNCTION: body | {"inputs": operands}}),
                ("If", [None], {"then_branch": body, "else_branch": body | {"outputs": operands[:1]}}),
                ("Loop", [None, "", operands[0]], {"body": body | {"inputs": ["trip", "on", operands[0]]}}),
            ]
        )
        if kind in ("If", "Loop"):
            operands[0] = self._new_tensor()
            self.main["variables"][operands[0]] |= variable(np.array(True if kind == "If" else 2))
        if kind == "Loop":
            attrs["body"]["outputs"] = ["on", *results]
        op.update(type=kind, inputs=by_position(operands), outputs=by_position(results), attrs=clone(attrs))

    # The whole

    @_edit(2)
    def change_version(self):
        self.sketch["version"] = self.rng.choice(_VERSIONS[self.sketch["format"]])

    @_edit(1)
    def change_precision(self):
        self.sketch["precision"] = self.rng.choice(["float16", "float32", "int16", "int8"])

    @_edit(10)
    def damage_bytes(self):
        rng = self.rng
        in_weights = rng.random() < 0.25
        if self.sketch["format"] == "pir" and not in_weights and rng.random() < 0.8:
            removed, added = "token", rng.choice([*_TOKENS, str(self._integer())])
        elif rng.random() < 0.7:
            removed, added = 1, chr(rng.randrange(rng.choice([20, 128, 256])))
        else:
            removed, added = rng.choice([0, 1, 4, 8, 2**20]), rng.choice(_BYTES)
        place = rng.randrange(rng.choice([48, 2**20]) if in_weights else 2**20)
        self.sketch.setdefault("damage", []).append([in_weights, place, removed, added])
