"""Runs Python in a process of its own."""

import os
import subprocess
import sys


def run_python(*arguments, cwd, status=0, path=(), **variables):
    """Checks its exit status. The folders of `path` are searched for modules first."""
    search = os.pathsep.join([*map(str, path), *filter(None, [os.environ.get("PYTHONPATH")])])
    environment = {**os.environ, "PYTHONPATH": search, "PYTHONUTF8": "1", "COLUMNS": "200", **variables}
    command = [sys.executable, *map(str, arguments)]
    done = subprocess.run(command, cwd=cwd, env=environment, capture_output=True, encoding="utf-8")
    assert done.returncode == status, done.stdout + done.stderr
    return done
