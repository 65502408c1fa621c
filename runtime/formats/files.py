"""Finds a model's files under their usual names, and reads them without trusting them."""

import os
import stat
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from io import BufferedIOBase, BytesIO
from math import prod
from pathlib import Path

import numpy as np

from ..errors import ModelError
from ..limits import MAX_PROGRAM_BYTES, limit_tensor
from ..memory.limit import require_memory
from ._reading import Reading
from .fingerprints import note_read
from .identify import NO_PROGRAM, is_weights

_PROGRAM_NAMES = ("__model__", "model")
_SUFFIXES = (".json", ".pdmodel", ".onnx")


def is_on_hub(source: object) -> bool:
    return isinstance(source, str) and source.startswith("hf://")


@contextmanager
def opened(source: Path | bytes, is_part: bool = True) -> Iterator[BufferedIOBase]:
    """A fault in opening it or in reading it is a ModelError. `is_part` says that the model is made from it."""
    if isinstance(source, bytes):
        yield BytesIO(source)
        return
    try:
        with _open(source) as file:
            if not stat.S_ISREG(os.fstat(file.fileno()).st_mode):
                raise ModelError("is not a regular file")
            if is_part:
                note_read(source, file.fileno())
            yield file
            if is_part:
                note_read(source, file.fileno())
    except FileNotFoundError:
        raise ModelError("is missing") from None
    except OSError as error:
        raise ModelError(f"cannot be read: {error.strerror}") from None


def _open(path: Path) -> BufferedIOBase:
    try:
        # Without O_NONBLOCK, opening a FIFO waits for a writer.
        return open(path, "rb", opener=lambda name, flags: os.open(name, flags | os.O_NONBLOCK))
    except ValueError as error:  # a name that no file can have
        raise ModelError(f"cannot be read: {error}") from None


def size_of(file: BufferedIOBase) -> int:
    """Leaves the file at its start."""
    size = file.seek(0, os.SEEK_END)
    file.seek(0)
    return size


def program_size(file: BufferedIOBase) -> int:
    """Leaves the file at its start, having checked that it can be read."""
    size = size_of(file)
    if size > MAX_PROGRAM_BYTES:
        raise ModelError(f"has {size:,} bytes, but a program is limited to 2 GiB, apart from its files of weights")
    require_memory(size, "reading the program")
    return size


def read_file(source: Path | bytes) -> bytes:
    """A whole program, or anything smaller."""
    with opened(source) as file:
        return file.read(program_size(file))


@contextmanager
def unchanged(file: BufferedIOBase) -> Iterator[None]:
    """Around the reading of a file piece by piece, which must not mix two models."""
    before = None if isinstance(file, BytesIO) else os.fstat(file.fileno())
    yield
    if before and os.fstat(file.fileno()).st_mtime_ns != before.st_mtime_ns:
        raise ModelError("was written to while it was read")


def read_array(file: BufferedIOBase, dtype: np.dtype, dims: Sequence[int], name: str) -> np.ndarray:
    """Straight into its own memory. The caller has checked that the file is long enough."""
    size = prod(dims) * dtype.itemsize
    limit_tensor(size, where := f"weight {name!r}")
    require_memory(size, where)
    array = np.empty(dims, dtype)
    if size and not _fill(array.reshape(-1).view(np.uint8), file):
        raise ModelError(f"was cut short while weight {name!r} was read")
    return with_plain_bools(array)


def with_plain_bools(array: np.ndarray) -> np.ndarray:
    """In place. Kernels take a bool's byte to be 0 or 1."""
    return np.not_equal(array.view(np.uint8), 0, out=array) if array.dtype.kind == "b" else array


def _fill(target: np.ndarray, file: BufferedIOBase) -> bool:
    if isinstance(file, BytesIO):
        return file.readinto(target.data) == len(target)
    reading = Reading(file.fileno(), [(file.seek(len(target), os.SEEK_CUR) - len(target), target)])
    reading.read_rest()
    return bool(reading.was_whole())


def find_program(path: Path) -> Path:
    """`path` is the program, its name less the suffix, or a folder with one model in it or in a subfolder."""
    if not os.path.isdir(path):
        suffixed = [file for suffix in _SUFFIXES if os.path.lexists(file := Path(f"{path}{suffix}"))]
        return path if os.path.lexists(path) else next(iter(_programs(suffixed) or suffixed), path)
    entries = _entries(path)
    found = _programs(entries) or _other_models(entries)
    found = found or [program for entry in entries if os.path.isdir(entry) for program in _programs(_entries(entry))]
    if len(found) > 1:
        names = ", ".join(str(program.relative_to(path)) for program in found)
        raise ModelError(f"holds several models, so name one: {names}")
    if not found and any(is_weights(_head(entry)) for entry in entries):
        raise ModelError(NO_PROGRAM)
    if not found:
        raise ModelError("holds no model: expected a file named *.json (PIR), *.pdmodel, *.onnx, __model__ or model")
    return found[0]


def combined_names(program: Path, names: list[str]) -> list[str]:
    """What a file of all the weights may be called, the likeliest first. `names` are the weights' own."""
    return [f"{program.stem}.pdiparams", *(name for name in ("__params__", "params") if name not in names)]


def find_weights(program: Path, names: list[str]) -> Path:
    """The combined file beside a program, or else its folder, if that has a file for any weight."""
    folder = program.parent
    own, *_ = combined = [folder / name for name in combined_names(program, names)]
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


def external_file(folder: Path, name: str, program: Path | None) -> Path:
    """ONNX's external data. A link may lead where the program's own link does, or to a Hugging Face cache's blobs."""
    path, home = weight_file(folder, name), _real(folder)
    target = _real(path)
    is_with_program = program is not None and target.parent == _real(program).parent
    if not (target.is_relative_to(home) or is_with_program or _is_cached_blob(path, home)):
        raise ModelError(f"its external data, {name!r}, is a link that leads out of the model's folder")
    return path


def _is_cached_blob(link: Path, folder: Path) -> bool:
    """CACHE/REPO/snapshots/COMMIT/NAME leads to CACHE/REPO/blobs/HASH, which may lead to CACHE/blobs/XX/HASH."""
    repository = next((parent.parent for parent in folder.parents if parent.name == "snapshots"), None)
    if not repository or not os.path.islink(link):
        return False
    blob, store = link.parent / os.readlink(link), repository.parent / "blobs"
    if _real(blob.parent) != repository / "blobs":
        return False
    target = _real(blob)
    is_shared = target.parent.parent == store and os.path.isfile(store / ".huggingface-shared-blobs")
    return is_shared or target.parent == repository / "blobs"


def _real(path: Path) -> Path:
    return Path(os.path.realpath(path))


def _entries(folder: Path) -> list[Path]:
    try:
        # Hidden files include the ._NAME twins that macOS adds to archives.
        return sorted(entry for entry in folder.iterdir() if not entry.name.startswith("."))
    except OSError:
        return []


def _programs(entries: list[Path]) -> list[Path]:
    """One for each model. Where one was saved in both of Paddle's formats, that is the PIR file, as for Paddle.

    ONNX files count where there is no Paddle model, from which they may have been converted.
    """
    files = [entry for entry in entries if not os.path.isdir(entry)]
    named = [file for file in files if file.name in _PROGRAM_NAMES or file.suffix == ".pdmodel"]
    pir = [file for file in files if file.suffix == ".json" and _is_pir(file)]
    paddle = pir + [file for file in named if file.suffix != ".pdmodel" or file.with_suffix(".json") not in pir]
    return sorted(paddle or [file for file in files if file.suffix == ".onnx"])


def _head(file: Path) -> bytes:
    with suppress(ModelError), opened(file, is_part=False) as contents:
        return contents.read(512)
    return b""


def _is_pir(file: Path) -> bool:
    """Not a configuration. One that is too damaged to tell counts if there are weights that only it could use."""
    if b'"base_code"' in _head(file).replace(b"\0", b""):
        return True
    return os.path.lexists(file.with_suffix(".pdiparams")) and not os.path.lexists(file.with_suffix(".pdmodel"))


def _other_models(entries: list[Path]) -> list[Path]:
    """Files of other formats, so that the user is told what they are."""
    return [entry for entry in entries if entry.suffix in (".ort", ".nb", ".pdparams")][:1]
