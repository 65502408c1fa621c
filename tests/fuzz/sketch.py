"""The fuzzer's form of a model with its inputs: plain JSON, alike for every format, so that one set of edits serves.

sketch    format ("paddle", "pir", "onnx"), version, graph, and perhaps precision and damage (to the files' bytes)
graph     inputs and outputs (names), ops, variables (by name)
op        type, inputs and outputs (lists of names by slot, or by position), attrs
attribute a number, a string, a list, a graph, a variable, {"var": name}, or in a function {"ref": name}
variable  dtype, dims (as declared), and perhaps kind, levels, parts (of a PIR list), stored (a weight);
          an input or a weight has a shape and values, which repeat to fill it, and perhaps lod;
          a sparse ONNX weight has places, a variable of its indices; an ONNX weight with nibbles has 4 bits;
          an ONNX input that is unranked declares no dims; the dtype "object" holds its values as strings
"""

import json
from math import prod

import numpy as np

from oarlock.runtime import LoDTensor

MOST_ELEMENTS = 6000
_MOST_VALUES = {"f": 13}  # integers are often indices, whose number matters


def encode(sketch):
    return json.dumps(sketch, separators=(",", ":")).encode()


def clone(part):
    return json.loads(encode(part))


def variable(tensor, **more):
    array = np.asarray(tensor)
    values = array.ravel()[: _MOST_VALUES.get(array.dtype.kind, 40)].tolist()
    values = [float(f"{value:.3g}") for value in values] if array.dtype.kind == "f" else values
    made = {"dtype": array.dtype.name, "dims": list(array.shape), "shape": list(array.shape), "values": values}
    if isinstance(tensor, LoDTensor):
        made |= {"lod": tensor.lod, "levels": len(tensor.lod)}
    return made | more


def is_small(shape):
    return min(shape, default=0) >= 0 and len(shape) < 12 and prod(max(size, 1) for size in shape) <= MOST_ELEMENTS


def array_of(var):
    values = var.get("values") or [1]
    with np.errstate(all="ignore"):
        pattern = np.array([*map(str, values)] if var["dtype"] == "object" else values).astype(var["dtype"])
    shape = var.get("shape", [1])
    return pattern[np.arange(prod(shape)) % len(values)].reshape(shape)


def feeds_of(sketch):
    variables = sketch["graph"]["variables"]
    fed = {name: variables[name] for name in sketch["graph"]["inputs"] if name in variables}
    return {name: LoDTensor(array_of(var), var["lod"]) if "lod" in var else array_of(var) for name, var in fed.items()}


def is_graph(value):
    return isinstance(value, dict) and "ops" in value


def graphs_in(graph):
    """It and all those inside it."""
    found = [graph]
    for outer in found:
        found += [value for op in outer["ops"] for value in op["attrs"].values() if is_graph(value)]
    return found


def names_in(slots):
    return [name for names in slots.values() for name in names if name]


def by_position(names):
    return {str(index): [name] for index, name in enumerate(names) if name}


def in_order(slots):
    """With "" for a position that is left out."""
    count = max((int(slot) + 1 for slot in slots if slot.isdigit()), default=0)
    return [name for index in range(count) for name in slots.get(str(index)) or [""]]
