"""Where an extension's build finds the C interface."""

from pathlib import Path


def get_include() -> str:
    """The folder that holds oarlock.h and oarlock_api.pxd."""
    return str(Path(__file__).parents[1] / "include")
