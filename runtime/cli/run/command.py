"""Run a model on files: .npy, .npz, images, or text files of numbers.

Each file is one run, and they run concurrently. A bad file is reported, the
rest finish, and the status is 1.

A model with several inputs, or with LoD, takes .npz files: an array under each
input's name (`oarlock inspect` lists them), and its offsets under NAME.lod0,
NAME.lod1 and so on. Text is numbers separated by spaces, commas or lines.
Columns that are named after the inputs feed them. Otherwise every table of a
run must have the same header.

  oarlock run model.onnx sample.npy rows.csv
  oarlock run resnet/ photos/ --size 224x224 --mean 0.5 --std 0.5 --output results/
"""

import argparse
import os
from collections import Counter, deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future
from contextlib import suppress
from pathlib import Path
from typing import Any

from ...graph.ports import TensorSpec
from .._arguments import add_json_argument, path
from .._arrays import storable
from .._model import add_model_arguments, load
from .._output import Fatal, describe, print_error, print_json, print_table, printable, progress
from ..inputs.columns import Header, digest_of, listed, table_inputs
from ..inputs.files import SUFFIXES, is_text, read_inputs
from ..inputs.images import add_image_arguments, image_options
from ..inputs.text import may_have_header
from . import engines
from .results import Job, job_of, origin_now, origin_of, write_outputs
from .summary import summarise, summary_row

Result = dict[str, Any]


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_model_arguments(parser)
    parser.add_argument("inputs", metavar="INPUT", type=path, nargs="+", help="a file, or a folder of them")
    parser.add_argument(
        "-o", "--output", metavar="FOLDER", type=path, help="write an .npz for each input, and skip those that are done"
    )
    parser.add_argument("--scheduler", metavar="ADDRESS", help="run on this Dask scheduler's workers")
    add_json_argument(parser)
    add_image_arguments(parser)


def run(arguments: argparse.Namespace) -> int:
    targets, predictor = _targets(arguments.inputs, arguments.output), load(arguments)
    images, specs = image_options(arguments), predictor.outputs
    job = job_of(arguments, predictor) if arguments.output else Job(b"", "")
    if arguments.output:
        if arguments.output.is_file():
            raise ValueError(f"{arguments.output}: is a file, but --output takes a folder")
        arguments.output.mkdir(parents=True, exist_ok=True)
    header = _header(targets, predictor.inputs, arguments.output, job)

    def process(file: Path) -> Result:
        target = targets[file]
        result = {"input": str(file), "status": "done", "file": target and str(target), "outputs": None, "error": None}
        try:
            origin = origin_now(file, job)
            if target and (earlier := origin_of(target)).fits(origin):
                if header and earlier.model is None and is_text(file):  # it was made with no look at the header
                    header.require(read_inputs(file, predictor.inputs, images)[1])
                return result | {"status": "skipped"}
            if target and not os.access(arguments.output, os.W_OK):
                raise Fatal(f"{arguments.output}: the folder cannot be written to")
            inputs, columns = read_inputs(file, predictor.inputs, images)
            if header:
                header.require(columns)
            outputs = {spec.name: storable(spec, y) for spec, y in zip(specs, engine.run(inputs))}
            if target:
                write_outputs(target, outputs, origin._replace(header=digest_of(columns)))
            return result | {"outputs": [summarise(name, output) for name, output in outputs.items()]}
        except Fatal:
            raise
        except Exception as error:  # the readers of zip, numpy and images raise many kinds for a damaged file
            return result | {"status": "failed", "file": None, "error": describe(error, file)}

    results, counts = [], Counter(done=0, skipped=0, failed=0)
    started = engines.cluster(predictor, arguments.scheduler) if arguments.scheduler else engines.local(predictor)
    with started as engine, progress("Running", len(targets)) as advance:
        for result in _in_order(engine, process, targets):
            counts[result["status"]] += 1
            if result["error"]:
                print_error("oarlock run", f"{result['input']}: {result['error']}")
            if arguments.json:
                results.append(result)
            elif result["status"] == "done":
                print(printable(result["input"] + (f" -> {result['file']}" if result["file"] else "")))
                print_table(["", *summary_row(summary)] for summary in result["outputs"])
            advance()
    if arguments.json:
        print_json({**counts, "results": results})
    elif len(targets) > 1 or counts["skipped"]:
        print(", ".join(f"{count:,} {status}" for status, count in counts.items()))
    return 1 if counts["failed"] else 0


def _header(targets: dict[Path, Path | None], specs: list[TensorSpec], output: Path | None, job: Job) -> Header | None:
    """That of the results which the folder will keep, or else of the first table that has one."""
    tables = [file for file in targets if _has_words(file)]
    if not tables:
        return None
    done = {file for file in tables if (target := targets[file]) and origin_of(target).fits(origin_now(file, job))}
    replaced = {targets[file] for file in tables if file not in done}
    for target in output.rglob("*.npz") if output else ():
        if target not in replaced and (origin := origin_of(target)).header and origin.model == job.digest:
            return Header(origin.header, f"the file that {target} was made from")
    for file in sorted(tables, key=lambda file: file not in done):
        with suppress(ValueError, OSError):  # which its own run reports
            columns = table_inputs(file, specs)[1]
            if columns:
                return Header(digest_of(columns), f"{file}, {listed(columns)}")
    return None


def _has_words(file: Path) -> bool:
    with suppress(OSError):
        return is_text(file) and may_have_header(file)
    return False


def _in_order(engine: engines.Engine, process: Callable[[Path], Result], files: Iterable[Path]) -> Iterator[Result]:
    started: deque[Future[Result]] = deque()

    def finish_until(left: int) -> Iterator[Result]:
        while len(started) > left:
            yield started[0].result()
            started.popleft()  # only now, so that Ctrl-C during the wait leaves it to the clean-up

    try:
        for file in files:
            started.append(engine.start(process, file))
            yield from finish_until(engine.width - 1)
        yield from finish_until(0)
    finally:
        for future in started:
            if not future.cancel():
                future.add_done_callback(lambda ended: ended.exception())  # or the pool would log it as unread


def _targets(inputs: list[Path], output: Path | None) -> dict[Path, Path | None]:
    """Each input file, and where its outputs go."""
    names: dict[Path, Path] = {}
    for given in inputs:
        if not given.is_dir():
            names[given] = Path(given.name)
        elif found := {file: file.relative_to(given) for file in _walk(given, output)}:
            names |= found
        else:
            raise ValueError(f"{given}: holds no inputs: expected files named {', '.join(sorted(SUFFIXES))}")
    if output is None:
        return dict.fromkeys(names)
    owners: dict[Path, Path] = {}
    for file, name in names.items():
        if (other := owners.setdefault(name, file)) != file:
            raise ValueError(f"{other} and {file} would both go to {output / name}.npz: give their common folder")
    return {file: output / f"{name}.npz" for file, name in names.items()}


def _walk(folder: Path, output: Path | None) -> Iterator[Path]:
    def fail(error: OSError) -> None:
        raise error

    avoided = output and output.resolve()
    if folder.resolve() == avoided:
        raise ValueError(f"{folder}: is also the --output folder, whose files would be taken for inputs")
    for parent, folders, files in os.walk(folder, onerror=fail):
        folders[:] = sorted(name for name in folders if name[0] != "." and Path(parent, name).resolve() != avoided)
        yield from (Path(parent, n) for n in sorted(files) if n[0] != "." and Path(n).suffix.lower() in SUFFIXES)
