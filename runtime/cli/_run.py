"""Run a model on files: .npy, .npz, images, or text files of numbers.

Each file is one run, and they run concurrently. A model with several inputs, or
with LoD, takes .npz files. A bad file is reported, the rest finish, and the
status is 1.

  oarlock run model.onnx sample.npy rows.csv
  oarlock run resnet/ photos/ --size 224x224 --mean 0.5 --std 0.5 --output results/
"""

import argparse
import math
import os
from collections import Counter, deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future
from pathlib import Path
from typing import Any

import numpy as np

from . import _engines
from ._images import add_image_arguments, image_options
from ._inputs import SUFFIXES, read_inputs
from ._model import add_model_arguments, load
from ._output import describe, print_error, print_json, print_table, printable, progress
from ._results import is_done, stamp, stamp_of_job, write_outputs

SHOWN = 10  # an output with no more values than this is printed whole
Result = dict[str, Any]


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_model_arguments(parser)
    parser.add_argument("inputs", metavar="INPUT", type=Path, nargs="+", help="a file, or a folder of them")
    parser.add_argument(
        "-o", "--output", metavar="FOLDER", type=Path, help="write an .npz for each input, and skip those that are done"
    )
    parser.add_argument("--scheduler", metavar="ADDRESS", help="run on the workers of this Dask scheduler")
    parser.add_argument("--json", action="store_true", help="print one JSON object, for scripts")
    add_image_arguments(parser)


def run(arguments: argparse.Namespace) -> int:
    targets, predictor, images = _targets(arguments.inputs, arguments.output), load(arguments), image_options(arguments)
    job, names = stamp_of_job(arguments) if arguments.output else b"", [spec.name for spec in predictor.outputs]
    if arguments.output:
        arguments.output.mkdir(parents=True, exist_ok=True)

    def process(file: Path) -> Result:
        target = targets[file]
        result = {"input": str(file), "status": "done", "file": target and str(target), "outputs": None, "error": None}
        try:
            made_from = stamp([file], job) if file.exists() else b"missing"
            if target and is_done(target, made_from):
                return result | {"status": "skipped"}
            outputs = dict(zip(names, engine.run(read_inputs(file, predictor.inputs, images))))
            if target:
                write_outputs(target, outputs, made_from)
            return result | {"outputs": [_summary(name, output) for name, output in outputs.items()]}
        except _engines.SchedulerLost:
            raise
        except Exception as error:  # the readers of zip, numpy and images raise many kinds for a damaged file
            return result | {"status": "failed", "file": None, "error": describe(error)}

    results, counts = [], Counter(done=0, skipped=0, failed=0)
    place = _engines.cluster(predictor, arguments.scheduler) if arguments.scheduler else _engines.local(predictor)
    with place as engine, progress("Running", len(targets)) as advance:
        for result in _in_order(engine, process, targets):
            counts[result["status"]] += 1
            if result["error"]:
                print_error("oarlock run", f"{result['input']}: {result['error']}")
            if arguments.json:
                results.append(result)
            elif result["status"] == "done":
                print(printable(result["input"] + (f" -> {result['file']}" if result["file"] else "")))
                print_table(["", *_summary_row(summary)] for summary in result["outputs"])
            advance()
    if arguments.json:
        print_json({**counts, "results": results})
    elif len(targets) > 1 or counts["skipped"]:
        print(", ".join(f"{count:,} {status}" for status, count in counts.items()))
    return 1 if counts["failed"] else 0


def _in_order(engine: _engines.Engine, process: Callable[[Path], Result], files: Iterable[Path]) -> Iterator[Result]:
    started: deque[Future[Result]] = deque()
    try:
        for file in files:
            started.append(engine.start(process, file))
            if len(started) >= engine.width:
                yield started.popleft().result()
        while started:
            yield started.popleft().result()
    finally:
        for future in started:
            if not future.cancel():
                future.add_done_callback(lambda ended: ended.exception())  # or the pool would log it as unread


def _targets(inputs: list[Path], output: Path | None) -> dict[Path, Path | None]:
    """Each input file, and where its outputs go."""
    names: dict[Path, Path] = {}
    for path in inputs:
        if not path.is_dir():
            names[path] = Path(path.name)
        elif found := {file: file.relative_to(path) for file in _walk(path, output)}:
            names |= found
        else:
            raise ValueError(f"{path}: holds no inputs: expected files named {', '.join(sorted(SUFFIXES))}")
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


def _summary(name: str, output: Any) -> dict[str, Any]:
    array = np.asarray(output)
    summary = {"name": name, "dtype": array.dtype.name, "shape": array.shape, "lod": getattr(output, "lod", [])}
    with np.errstate(all="ignore"):
        figures = (array.min(), array.mean(dtype=np.float64), array.max()) if array.size else (np.float64("nan"),) * 3
    summary |= dict(zip(("min", "mean", "max"), map(_plain, figures)))
    summary["argmax"] = int(array.argmax()) if array.size else None
    return summary | {"values": [*map(_plain, array.flat)] if array.size <= SHOWN else None}


def _plain(number: Any) -> float | None:
    """JSON has no NaN and no infinity."""
    return number.item() if math.isfinite(number) else None


def _summary_row(summary: dict[str, Any]) -> list[str]:
    def text(number: float | None) -> str:
        return "non-finite" if number is None else f"{number:.6g}" if isinstance(number, float) else str(number)

    if summary["values"] is None:
        figures = ", ".join(f"{name} {text(summary[name])}" for name in ("min", "mean", "max", "argmax"))
    else:
        figures = " ".join(map(text, summary["values"]))
    sequences = f"{len(summary['lod'][0]) - 1} sequence(s)" if summary["lod"] else ""
    return [summary["name"], summary["dtype"], str(list(summary["shape"])), figures, sequences]
