"""Compile a model into a cache, from which later loads map it.

The cache serves this build of oarlock, on CPUs like this one:

  oarlock compile model.onnx --cache /var/cache/models
  OARLOCK_CACHE=/var/cache/models python app.py
"""

import argparse
import os

from ..build import build, cache_entry
from ..choices import PRECISIONS
from ..compile import Options
from ..load import fetch
from ._arguments import add_json_argument, not_empty
from ._model import add_source_arguments
from ._output import print_json, printable


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_source_arguments(parser)
    parser.add_argument("--cache", metavar="FOLDER", type=not_empty, help="where to put it (default: OARLOCK_CACHE)")
    parser.add_argument("--precision", choices=PRECISIONS, default="float32", help="of products (default: float32)")
    parser.add_argument("--batching", action="store_true", help="for a predictor that joins its calls")
    add_json_argument(parser)


def run(arguments: argparse.Namespace) -> None:
    options = Options(precision=arguments.precision, cache=arguments.cache, batching=arguments.batching)
    program, weights = fetch(arguments.model, arguments.params)
    if not (entry := cache_entry(program, weights, options)):
        raise ValueError("name the cache's folder, with --cache or OARLOCK_CACHE")
    build(arguments.model, program, weights, options, entry)
    if entry.failure:
        raise ValueError(f"{arguments.model}: was not cached: {entry.failure}")
    size = os.path.getsize(entry.path)
    if arguments.json:
        print_json({"entry": entry.path, "bytes": size, "was_cached": entry.was_found})
    else:
        print(printable(f"{'found' if entry.was_found else 'wrote'} {entry.path} ({size / 1e6:.1f} MB)"))
