"""Finds a Paddle model's files under their usual names, and reads them without trusting them."""

import os
import stat
from pathlib import Path

from ..errors import ModelError

_PROGRAM_NAMES = ("__model__", "model")
_COMBINED_NAMES = ("__params__", "params")


def read_file(path: Path) -> bytes:
    try:
        # Without O_NONBLOCK, opening a FIFO waits for a writer.
        with open(path, "rb", opener=lambda name, flags: os.open(name, flags | os.O_NONBLOCK)) as file:
            if stat.S_ISREG(os.fstat(file.fileno()).st_mode):
                return file.read()
    except FileNotFoundError:
        raise ModelError("is missing") from None
    except (OSError, ValueError) as error:
        raise ModelError(f"cannot be read: {getattr(error, 'strerror', error)}") from None
    raise ModelError("is not a regular file")


def find_program(path: Path) -> Path:
    """`path` is the program, its name less the suffix, or a folder with one model in it or in a subfolder."""
    if not os.path.isdir(path):
        suffixed = Path(f"{path}.pdmodel")
        return suffixed if not os.path.lexists(path) and os.path.lexists(suffixed) else path
    entries = _entries(path)
    found = _programs(entries) or _other_models(entries)
    found = found or [program for entry in entries if os.path.isdir(entry) for program in _programs(_entries(entry))]
    if len(found) > 1:
        names = ", ".join(str(program.relative_to(path)) for program in found)
        raise ModelError(f"holds several models, so name one: {names}")
    if not found:
        raise ModelError("holds no model: expected a file named *.pdmodel, __model__ or model")
    return found[0]


def find_weights(program: Path, names: list[str]) -> Path:
    """The combined file beside a program, or else its folder, if that has a file for any weight."""
    folder = program.parent
    own = folder / f"{program.stem}.pdiparams"
    combined = [own, *(folder / name for name in _COMBINED_NAMES if name not in names)]
    found = next(filter(os.path.lexists, combined), None)
    if found:
        return found
    if any(os.path.lexists(weight_file(folder, name)) for name in names):
        return folder
    checkpoint = own.with_suffix(".pdparams")
    note = f" ({checkpoint.name} is a training checkpoint, which is never loaded)" if os.path.exists(checkpoint) else ""
    raise ModelError(
        f"its weights are missing: expected {own.name}, __params__, params, "
        f"or a file for each weight, such as {names[0]!r}, beside it{note}"
    )


def weight_file(folder: Path, name: str) -> Path:
    """Names may have slashes, which are subfolders."""
    if Path(name).is_absolute() or ".." in Path(name).parts:
        raise ModelError(f"the weight name {name!r} leads out of the model's folder")
    return folder / name


def _entries(folder: Path) -> list[Path]:
    try:
        # Hidden files include the ._NAME twins that macOS adds to archives.
        return sorted(entry for entry in folder.iterdir() if not entry.name.startswith("."))
    except OSError:
        return []


def _programs(entries: list[Path]) -> list[Path]:
    named = (entry for entry in entries if entry.name in _PROGRAM_NAMES or entry.suffix == ".pdmodel")
    return [entry for entry in named if not os.path.isdir(entry)]


def _other_models(entries: list[Path]) -> list[Path]:
    """Files of other formats, so that the user is told what they are."""
    pir = [entry for entry in entries if entry.suffix == ".json" and entry.with_suffix(".pdiparams") in entries]
    return pir or [entry for entry in entries if entry.suffix in (".onnx", ".nb", ".pdparams")][:1]
