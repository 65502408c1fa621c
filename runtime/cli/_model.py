"""The arguments that name a model and say how to run it."""

import argparse
from pathlib import Path

from .. import hub
from ..compile import PRECISIONS
from ..formats.files import find_program, is_on_hub
from ..predictor import Predictor


def add_source_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("model", metavar="MODEL", help="a model's folder, or its program or .onnx file")
    parser.add_argument("--params", metavar="PATH", help="Paddle's weights, if not beside the program")


def add_model_arguments(parser: argparse.ArgumentParser) -> None:
    add_source_arguments(parser)
    parser.add_argument("--device", default="cpu", help="cpu (the default), cuda or cuda:N")
    parser.add_argument("--precision", choices=PRECISIONS, default="float32", help="default: float32")


def load(arguments: argparse.Namespace) -> Predictor:
    return Predictor(arguments.model, arguments.params, device=arguments.device, precision=arguments.precision)


def program_file(arguments: argparse.Namespace) -> Path:
    if is_on_hub(arguments.model):
        return find_program(Path(hub.fetch_model(arguments.model, with_weights=arguments.params is None)))
    return find_program(Path(arguments.model))
