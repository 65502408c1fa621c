"""Cuts the test models into sketches of a few ops each, which load quickly: python -m fuzz.seeds FILE."""

import sys
import tarfile
import tempfile
import warnings
from collections import Counter
from contextlib import suppress
from pathlib import Path

import numpy as np

from cases import MODELS, load_case
from fuzz.dynamic_seeds import dynamic_seeds
from fuzz.fused_seeds import fused_seeds
from fuzz.ml_seeds import ml_seeds
from fuzz.quantized_seeds import quantized_seeds
from fuzz.readers import read_onnx, read_paddle
from fuzz.sketch import clone, encode, feeds_of, graphs_in, is_graph, is_small, names_in, variable
from fuzz.writers import files_of
from fuzz.written_seeds import written_seeds
from oarlock.runtime import InputError, ModelError, Predictor

MOST_BYTES = 12_000
_OF_EACH_OP = 5
_CHAIN = 4  # ops in a row, for the passes to fuse


def recorded_models(root):
    """Each with the first inputs that were recorded for it."""
    for path in sorted(root.rglob("*")):
        cases = (
            sorted(path.parent.glob("case*.npz")) if path.name in ("__model__", "model.pdmodel", "model.json") else []
        )
        if cases:
            with suppress(FileNotFoundError):  # its weights are made up by a test
                sketch, (feeds, _) = read_paddle(path), load_case(cases[0])
                yield _fed(sketch, [feeds[spec.name] for spec in Predictor(path).inputs])


def archived_models():
    for path in sorted(MODELS.glob("*/*.tar.xz")):
        with tempfile.TemporaryDirectory() as folder, tarfile.open(path) as archive:
            archive.extractall(folder, filter="data")
            yield from recorded_models(Path(folder))


def exported_onnx_models():
    for path in sorted(MODELS.glob("onnx_exports/*.onnx")):
        with suppress(ModelError):  # it has external data
            sketch = read_onnx(path.read_bytes())
            declared = [sketch["graph"]["variables"][name] for name in sketch["graph"]["inputs"]]
            yield _fed(sketch, [np.ones([n if n > 0 else 2 for n in var["dims"]], var["dtype"]) for var in declared])


def onnx_node_tests():
    from onnx.backend.test.case.node import collect_testcases

    with warnings.catch_warnings(), np.errstate(all="ignore"):
        warnings.simplefilter("ignore")
        cases = collect_testcases()
    for case in cases:
        ((inputs, _),) = case.data_sets
        if "_expanded" not in case.name and all(isinstance(x, np.ndarray | np.number) for x in inputs):
            with suppress(ModelError, KeyError, TypeError):  # a type that is not supported
                sketch = _fed(read_onnx(case.model.SerializeToString()), inputs)
                graph = sketch["graph"]
                for name in graph["inputs"][:0:-1]:  # most ops need their later inputs to be constant
                    if _results(sketch) is None:
                        graph["inputs"].remove(name)
                        graph["variables"][name] |= {"stored": True, "dims": graph["variables"][name]["shape"]}
                yield sketch


def _fed(sketch, tensors):
    variables = sketch["graph"]["variables"]
    for name, tensor in zip(sketch["graph"]["inputs"], tensors):
        variables[name] = variable(tensor, dims=variables[name]["dims"])
    return sketch


def _results(sketch):
    with suppress(ModelError, InputError, TimeoutError, KeyError):
        return Predictor(*files_of(sketch)).run(feeds_of(sketch), timeout=2)


def _uses(op, side):
    """With those of the ops in its bodies."""
    bodies = [graph for value in op["attrs"].values() if is_graph(value) for graph in graphs_in(value)]
    ops = [op, *(inner for graph in bodies for inner in graph["ops"])]
    names = [name for each in ops for name in names_in(each[side])]
    if side == "inputs":
        listed = (value if isinstance(value, list) else [value] for each in ops for value in each["attrs"].values())
        names += [item["var"] for items in listed for item in items if isinstance(item, dict) and "var" in item]
    return names


def _tensors_between_ops(sketch):
    """What a run leaves in each variable that one op computes from the model's inputs, and another reads."""
    graph = sketch["graph"]
    writes = Counter(name for op in graph["ops"] for name in _uses(op, "outputs"))
    varying, read = set(graph["inputs"]), {name for op in graph["ops"] for name in _uses(op, "inputs")}
    names = []
    for op in graph["ops"]:
        if varying.intersection(_uses(op, "inputs")):
            varying.update(_uses(op, "outputs"))
            names += [name for name in names_in(op["outputs"]) if name in read and writes[name] == 1]
    names = [name for name in names if not {"kind", "parts", "stored"} & graph["variables"].get(name, {}).keys()]
    results = _results(sketch | {"graph": graph | {"outputs": names}}) if names else None
    return {name: variable(tensor) for name, tensor in zip(names, results or ())}


def _cut(sketch, last, between, chain):
    """The op at `last`, with up to `chain` of those that lead to it, and any whose results cannot be fed."""
    graph = sketch["graph"]
    ops, needed = [graph["ops"][last]], set(_uses(graph["ops"][last], "inputs"))
    for op in reversed(graph["ops"][:last]):
        given = needed.intersection(_uses(op, "outputs"))
        if given and (len(ops) < chain or not given <= between.keys()):
            ops.insert(0, op)
            needed.update(_uses(op, "inputs"))
    written = {name for op in ops for name in _uses(op, "outputs")}
    fed = {name: var for name, var in between.items() if name in needed - written}
    read_later = {*graph["outputs"], *(name for op in graph["ops"][last + 1 :] for name in _uses(op, "inputs"))}
    variables = {name: var for name, var in graph["variables"].items() if name in needed | written}
    for name, var in fed.items():
        variables[name] = var | {"dims": [-1, *var["dims"][1:]][: len(var["dims"])]}
    outputs = [name for name in names_in(ops[-1]["outputs"]) if name in read_later]
    inputs = [*(name for name in graph["inputs"] if name in needed), *fed]
    return sketch | {"graph": {"inputs": inputs, "outputs": outputs, "ops": ops, "variables": variables}}


def _is_small(sketch):
    shapes = (var.get("shape", ()) for graph in graphs_in(sketch["graph"]) for var in graph["variables"].values())
    return all(map(is_small, shapes)) and len(encode(sketch)) < MOST_BYTES


def cut_up(models):
    """A few pieces that end in each op of each format, if they run."""
    seen, counts = set(), Counter()
    for sketch in models:
        between = None
        for last, op in enumerate(sketch["graph"]["ops"]):
            family = sketch["format"], op["type"]
            form = (*family, repr((op["attrs"], list(op["inputs"]))), sketch["version"])
            if form in seen or counts[family] >= _OF_EACH_OP:
                continue
            between = _tensors_between_ops(sketch) if between is None else between
            piece = _cut(sketch, last, between, _CHAIN if counts[family] == 1 else 1)
            if piece["graph"]["outputs"] and _is_small(piece) and _results(piece) is not None:
                seen.add(form)
                counts[family] += 1
                yield clone(piece)


def all_seeds():
    sources = recorded_models(MODELS), archived_models(), onnx_node_tests(), exported_onnx_models()
    written = [*written_seeds(), *quantized_seeds(), *fused_seeds(), *ml_seeds(), *dynamic_seeds()]
    return [*(seed for source in sources for seed in cut_up(source)), *written]


if __name__ == "__main__":
    Path(sys.argv[1]).write_bytes(encode(all_seeds()))
