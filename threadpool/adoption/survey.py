"""What adopt() would do with the libraries that are installed, for `oarlock info`."""

import contextlib
import functools
import importlib
import json
import subprocess
import sys

from .entry import adopt
from .report import Library

PACKAGES = ("numpy", "scipy.linalg", "cv2", "sklearn", "torch", "numba", "joblib")
PROGRAM = "import sys; sys.path[:] = sys.argv[1:]; from {} import _print_report; _print_report()"


@functools.cache
def survey() -> list[Library]:
    """In a process of its own, since neither an import nor an adoption can be undone."""
    command = [sys.executable, "-c", PROGRAM.format(__name__), *sys.path]
    done = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, text=True, errors="replace")
    if done.returncode:
        reason = f"importing them together ended with status {done.returncode}"
        return [Library(", ".join(PACKAGES), "", "", False, reason)]
    return [Library(*fields) for fields in json.loads(done.stdout.splitlines()[-1])]


def _print_report() -> None:
    adopt()
    for name in PACKAGES:
        with contextlib.suppress(Exception):  # one that is missing or broken has no threads
            package = importlib.import_module(name)
            if name == "numba":
                package.get_num_threads()  # makes it choose its threading layer
    print("\n" + json.dumps(adopt()))
