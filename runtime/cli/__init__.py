"""The `oarlock` command. docs/reference/cli.md is its manual."""

from ._main import main

__all__ = ["main"]
