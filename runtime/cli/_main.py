"""Picks the subcommand, and turns each error into one line.

A subcommand is a module with a docstring, whose first line is its summary, `add_arguments(parser)` and
`run(arguments)`, which may return an exit status. It raises ValueError or OSError for what the user can put right.
"""

import argparse
import importlib
import io
import os
import re
import signal
import sys
import warnings
from collections.abc import Sequence
from typing import Any, NoReturn

from ._output import describe, print_error

# Imported inside main(), since importing the pool fails on a malformed OARLOCK_NUM_THREADS.
COMMANDS = {
    "inspect": "._inspect",
    "run": ".run.command",
    "bench": ".bench.command",
    "compile": "._compile",
    "exec": "._exec",
    "info": "._info",
    "c-flags": "._c_flags",
}


class _Parser(argparse.ArgumentParser):
    def __init__(self, **settings: Any) -> None:
        super().__init__(allow_abbrev=False, formatter_class=argparse.RawDescriptionHelpFormatter, **settings)
        self._negative_number_matcher = re.compile(r"-\.?\d")  # so that `--mean -1,0,1` has a value, as from 3.14 on

    def error(self, message: str) -> NoReturn:
        print_error(self.prog, f"{message} (see `{self.prog} --help`)")
        self.exit(2)


def _parse(argv: Sequence[str]) -> argparse.Namespace:
    from ._info import version

    parser = _Parser(prog="oarlock", description="Runs Paddle and ONNX models on one scheduler.")
    parser.add_argument("--version", action="version", version=f"oarlock {version()}")
    commands = parser.add_subparsers(dest="command", title="commands", metavar="COMMAND", required=True)
    for name, home in COMMANDS.items():
        module = importlib.import_module(home, __package__)
        text = module.__doc__ or ""
        command = commands.add_parser(name, help=text.partition("\n")[0], description=text)
        module.add_arguments(command)
        command.set_defaults(run=module.run, command=name)
    arguments, left_over = parser.parse_known_args(argv)
    if left_over and arguments.command == "exec":  # whose arguments keep their order
        commands.choices["exec"].error(f"unrecognized arguments: {' '.join(left_over)}")
    if left_over:  # inputs on both sides of an option, which only the subcommand's own parser can gather
        rest = list(argv)
        rest.remove(arguments.command)
        return commands.choices[arguments.command].parse_intermixed_args(rest)
    return arguments


def _prepare_streams() -> None:
    for name in ("stdout", "stderr"):
        stream = getattr(sys, name)
        if stream is None:  # closed, as by `>&-`
            setattr(sys, name, open(os.devnull, "w"))  # noqa: SIM115
        elif isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="backslashreplace", line_buffering=True)


def main(argv: Sequence[str] | None = None) -> int:
    """Returns the exit status."""
    command = "oarlock"
    _prepare_streams()
    try:
        arguments = _parse(sys.argv[1:] if argv is None else argv)
        command += f" {arguments.command}"
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", module=r"PIL\.")  # about metadata and palettes that change no pixel
            return arguments.run(arguments) or 0
    except BrokenPipeError:  # as under `| head`
        _drop_unwritten_output()
        return 128 + signal.SIGPIPE
    except KeyboardInterrupt:
        if argv is None:  # the process is ours
            _end_interrupted()
        return 128 + signal.SIGINT
    except (ValueError, OSError, ImportError, MemoryError, RuntimeError) as error:
        print_error(command, describe(error))
        _drop_unwritten_output()
        return 1


def _end_interrupted() -> NoReturn:
    """Without waiting for the threads that are still decoding a file or running the model."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    if results := sys.modules.get(f"{__package__}.run.results"):
        results.abandon_writes()
    signal.signal(signal.SIGINT, signal.SIG_DFL)  # a full pipe may hold up the flush
    _drop_unwritten_output()
    os._exit(128 + signal.SIGINT)


def _drop_unwritten_output() -> None:
    """Or the flush at exit would complain again."""
    for stream in (sys.stdout, sys.stderr):
        try:
            stream.flush()
        except OSError:
            os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())
