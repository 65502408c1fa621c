"""Describe a model: its format, inputs, outputs, weights, ops and compiled plan.

A model that parses but cannot be run is described as far as it can be. The
reason, with every unsupported op, then goes to stderr and the status is 1.

  oarlock inspect ocr/inference.pdmodel
  oarlock inspect model.onnx --json | jq .inputs
"""

import argparse
from pathlib import Path
from typing import Any

from ..errors import ModelError
from ..formats.summary import summarize
from ..graph.ports import TensorSpec
from ..predictor import Predictor
from ._arguments import add_json_argument
from ._model import add_source_arguments, program_file
from ._output import print_json, print_table, printable


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_source_arguments(parser)
    parser.add_argument("--no-plan", action="store_true", help="leave out the compiled plan")
    add_json_argument(parser)


def run(arguments: argparse.Namespace) -> None:
    facts: dict[str, Any] = dict.fromkeys(["file", "format", "weights", "ops", "inputs", "outputs", "plan", "error"])
    try:
        predictor = Predictor(arguments.model, arguments.params)
        facts["inputs"], facts["outputs"] = [*map(_port, predictor.inputs)], [*map(_port, predictor.outputs)]
        facts["plan"] = None if arguments.no_plan else predictor.explain().splitlines()
    except ModelError as error:
        facts["error"] = str(error)
    try:
        facts |= _of_the_file(program_file(arguments))
    except ModelError as error:
        facts["error"] = facts["error"] or str(error)  # the loader's names the file, and knows what else it may be
    (print_json if arguments.json else _print)(facts)
    if facts["error"]:
        raise ModelError(facts["error"])


def _port(spec: TensorSpec) -> dict[str, Any]:
    shape = [name if size is None else size for size, name in zip(spec.shape, spec.dim_names)]
    ranked = shape if spec.has_rank else None
    return {"name": spec.name, "dtype": spec.dtype.name, "shape": ranked, "lod_level": spec.lod_level}


def _of_the_file(model: Path) -> dict[str, Any]:
    found = summarize(model)
    weights = {
        "tensors": len(found.weights),
        "elements": sum(elements for elements, _ in found.weights),
        "bytes": sum(size for _, size in found.weights),
    }
    return {"file": str(found.file), "format": found.format, "weights": weights, "ops": dict(found.ops.most_common())}


def _print(facts: dict[str, Any]) -> None:
    if not facts["ops"] and facts["error"]:
        return
    weights = "{bytes:,} bytes: {elements:,} element(s) in {tensors:,} tensor(s)".format(**facts["weights"])
    print_table([("File", facts["file"]), ("Format", facts["format"]), ("Weights", weights)])
    for side in ("inputs", "outputs"):
        if facts[side] is not None:
            print_table(map(_port_row, facts[side]), side.capitalize())
    print_table(facts["ops"].items(), f"Ops ({sum(facts['ops'].values()):,})")
    if facts["plan"] is not None:
        print("\nPlan", *(f"  {printable(line)}" for line in facts["plan"]), sep="\n")


def _port_row(port: dict[str, Any]) -> list[str]:
    shape = ", ".join("?" if size is None else str(size) for size in port["shape"] or ())
    shape = "any rank" if port["shape"] is None else f"[{shape}]"
    return [port["name"], port["dtype"], shape, f"LoD levels: {port['lod_level']}" if port["lod_level"] else ""]
