"""Picks the subcommand, and turns each error into one line.

A subcommand is a module with a docstring, whose first line is its summary, `add_arguments(parser)` and
`run(arguments)`, which may return an exit status. It raises ValueError or OSError for what the user can put right.
"""

import argparse
import importlib
import os
import signal
import sys
from collections.abc import Sequence
from typing import NoReturn

from ._output import describe, print_error

# Imported inside main(), since importing the pool fails on a malformed OARLOCK_NUM_THREADS.
COMMANDS = {"inspect": "._inspect", "run": "._run", "bench": "._bench", "info": "._info", "c-flags": "._c_flags"}


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        self.exit(2, f"{self.prog}: {message} (see `{self.prog} --help`)\n")


def _parser() -> argparse.ArgumentParser:
    from ._info import version

    parser = _Parser(prog="oarlock", description="Runs Paddle and ONNX models on one scheduler.", allow_abbrev=False)
    parser.add_argument("--version", action="version", version=f"oarlock {version()}")
    commands = parser.add_subparsers(dest="command", title="commands", metavar="COMMAND", required=True)
    for name, home in COMMANDS.items():
        module = importlib.import_module(home, __package__)
        text = module.__doc__ or ""
        command = commands.add_parser(
            name,
            help=text.partition("\n")[0],
            description=text,
            formatter_class=argparse.RawDescriptionHelpFormatter,
            allow_abbrev=False,
        )
        module.add_arguments(command)
        command.set_defaults(run=module.run)
    return parser


def main(argv: Sequence[str] | None = None) -> int:
    """Returns the exit status."""
    command = "oarlock"
    try:
        arguments = _parser().parse_args(argv)
        command += f" {arguments.command}"
        status = arguments.run(arguments)
        sys.stdout.flush()
        return status or 0
    except BrokenPipeError:  # as under `| head`
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())  # or the flush at exit would complain
        return 128 + signal.SIGPIPE
    except KeyboardInterrupt:
        return 128 + signal.SIGINT
    except (ValueError, OSError, ImportError, MemoryError) as error:
        print_error(command, describe(error))
        return 1
