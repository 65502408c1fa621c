"""The arguments that name a model and say how to run it."""

import argparse
from pathlib import Path

from ..choices import PRECISIONS
from ..formats.companions import external_files, stored_names
from ..formats.files import find_program, find_weights, is_on_hub, read_file, weight_file
from ..formats.hub import download as hub
from ..formats.identify import is_onnx
from ..predictor import Predictor
from ._arguments import not_empty
from ._arrays import require_arrays


def add_source_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "model", metavar="MODEL", type=not_empty, help="a model's folder, program or .onnx file, or an hf:// address"
    )
    parser.add_argument("--params", metavar="PATH", type=not_empty, help="Paddle's weights, if not beside the program")


def add_model_arguments(parser: argparse.ArgumentParser) -> None:
    add_source_arguments(parser)
    parser.add_argument("--device", default="cpu", help="cpu (the default), cuda or cuda:N")
    parser.add_argument("--precision", choices=PRECISIONS, default="float32", help="of products (default: float32)")


def load(arguments: argparse.Namespace) -> Predictor:
    """Pins the arguments that are on the hub, so that the rest of the command sees the same commit."""
    predictor = Predictor(arguments.model, arguments.params, device=arguments.device, precision=arguments.precision)
    require_arrays(predictor.inputs + predictor.outputs)
    for name in ("model", "params"):
        if is_on_hub(getattr(arguments, name)):
            setattr(arguments, name, getattr(predictor._recipe, name))
    return predictor


def program_file(arguments: argparse.Namespace) -> Path:
    if is_on_hub(arguments.model):
        return find_program(hub.fetch_model(arguments.model, with_weights=arguments.params is None)[0])
    return find_program(Path(arguments.model))


def model_files(arguments: argparse.Namespace) -> list[Path]:
    """All that the model is loaded from."""
    program = program_file(arguments)
    data = read_file(program)
    if is_onnx(data):
        return [program, *(weight_file(program.parent, name) for name in external_files(data))]
    if not (names := stored_names(data)):
        return [program]
    if is_on_hub(arguments.params):
        return [program, hub.fetch_file(arguments.params)[0]]
    weights = Path(arguments.params) if arguments.params else find_weights(program, names)
    return [program, *((weight_file(weights, name) for name in names) if weights.is_dir() else [weights])]
