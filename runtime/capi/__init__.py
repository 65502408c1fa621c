"""Where the C API's header and library are. docs/reference/c-api.md is their manual."""

from pathlib import Path as _Path

__all__ = ["get_include", "get_library"]


def get_include() -> str:
    """The folder that holds c_api.h."""
    return str(_Path(__file__).with_name("include"))


def get_library() -> str:
    """The path of liboarlock.so, for a linker or for ctypes."""
    return str(_Path(__file__).with_name("liboarlock.so"))
