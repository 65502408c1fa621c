"""Run a program, unedited, with oarlock in place of ONNX Runtime and Paddle.

In it, and in the Python processes that it starts, `onnxruntime`, `paddle` and `paddlelite` import as oarlock's:

  oarlock exec -- python app.py
"""

import argparse
import os
import signal

from ..compat import _startup
from ..compat._install import PACKAGES
from ._output import print_error

_NOT_RUNNABLE, _NOT_FOUND = 126, 127  # a shell's statuses


class _Program(argparse.Action):
    def __call__(
        self, parser: argparse.ArgumentParser, namespace: argparse.Namespace, values: object, option: object = None
    ) -> None:
        assert isinstance(values, list)
        namespace.program = values[1:] if values[:1] == ["--"] else values
        if not namespace.program or not namespace.program[0]:
            parser.error("name a program to run")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.usage = "%(prog)s [-h] [--only PACKAGE] -- PROGRAM [ARGUMENT ...]"
    parser.add_argument(
        "--only",
        action="append",
        choices=PACKAGES,
        metavar="PACKAGE",
        help=f"stand in for this one of {', '.join(PACKAGES)}, and leave the others alone; may be repeated",
    )
    parser.add_argument(
        "program", nargs=argparse.REMAINDER, action=_Program, metavar="PROGRAM", help="the program and its arguments"
    )


def run(arguments: argparse.Namespace) -> int:
    """The program takes over this process, so signals and the exit status need no passing on."""
    folder, inherited = os.path.dirname(_startup.__file__), os.environ.get("PYTHONPATH")
    environment = os.environ | {
        "PYTHONPATH": folder + os.pathsep + inherited if inherited else folder,  # an empty entry would mean "."
        "OARLOCK_STAND_INS": ",".join(arguments.only or PACKAGES),
    }
    # Python ignores these two as it starts, which the program would inherit.
    handlers = {number: signal.signal(number, signal.SIG_DFL) for number in (signal.SIGPIPE, signal.SIGXFSZ)}
    try:
        os.execvpe(arguments.program[0], arguments.program, environment)
    except OSError as error:
        for number, handler in handlers.items():
            signal.signal(number, handler)
        print_error("oarlock exec", f"{arguments.program[0]}: {error.strerror}")
        return _NOT_FOUND if isinstance(error, FileNotFoundError) else _NOT_RUNNABLE
