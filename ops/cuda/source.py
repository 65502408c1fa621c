"""The text of the GPU kernels, as it is handed to the compiler."""

from importlib.resources import files

from ..tensor.elementwise import BINARY, FUNCTIONS

OPTIONS = ("--std=c++17",)


def source_text(unit: str) -> str:
    """`unit`.cu, after all that it relies on."""
    enums = [
        f"enum {{ {', '.join(f'{prefix}_{name.upper()}' for name in names)} }};"
        for prefix, names in (("FN", FUNCTIONS), ("BIN", BINARY))
    ]
    folder = files(__package__)
    return "\n".join([*enums, *((folder / name).read_text("utf-8") for name in ("common.cuh", f"{unit}.cu"))])
