"""Fetches what an hf:// address names into huggingface_hub's cache: one model's files, and no others."""

import re
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path, PurePosixPath
from typing import Any
from urllib.parse import unquote

from google.protobuf.message import DecodeError, Message

from .errors import ModelError
from .formats import onnx_schema, pir, program_desc
from .formats.files import find_program, read_file, weight_file
from .formats.identify import is_onnx

_ADDRESS = re.compile(r"hf://([^/@]+/[^/@]+)(?:@(refs/(?:pr|convert)/[^/]+|[^/]+))?(?:/(.*))?")


def fetch_model(address: str, with_weights: bool = True) -> Path:
    """The program's file. The address may be anything that a local path may: that file, its stem, or a folder."""
    with _explained(address):
        repository = _Repository(address)
        program = repository.program()
        data = read_file(program)
        if is_onnx(data):
            for name in _external_files(data):
                repository.beside(program, name)
        elif with_weights:
            _fetch_paddle_weights(repository, program, data)
        return program


def fetch_file(address: str) -> Path:
    with _explained(address):
        repository = _Repository(address)
        return repository.download(repository.path)


class _Repository:
    def __init__(self, address: str) -> None:
        named = _ADDRESS.fullmatch(address)
        if not named or ".." in PurePosixPath(named[3] or "").parts:
            raise ModelError("expected hf://OWNER/REPOSITORY[@REVISION][/PATH]")
        self.name, self.revision, self.path = named[1], named[2] and unquote(named[2]), (named[3] or "").strip("/")
        self._root: Path | None = None  # of the commit's files in the cache

    def download(self, name: str) -> Path:
        from huggingface_hub import hf_hub_download

        file = Path(hf_hub_download(self.name, name, revision=self.revision, library_name="oarlock"))
        # The other files come from the same commit, even if the branch moves meanwhile.
        self._root = file.parents[len(PurePosixPath(name).parts) - 1]
        self.revision = self._root.name
        return file

    def beside(self, program: Path, name: str) -> Path:
        assert self._root
        return self.download(weight_file(program.parent, name).relative_to(self._root).as_posix())

    def program(self) -> Path:
        from huggingface_hub.errors import EntryNotFoundError

        # This spares a listing. Asking for a folder would leave a marker in the cache where its files' markers go.
        if self.path.endswith((".onnx", ".pdmodel", ".json", "__model__")):
            with suppress(EntryNotFoundError):
                return self.download(self.path)
        # Empty files under the repository's names let the rules for a local folder choose, with nothing downloaded.
        with tempfile.TemporaryDirectory() as outline:
            for name in self._names():
                if name.startswith(self.path):
                    file = weight_file(Path(outline), name)
                    file.parent.mkdir(parents=True, exist_ok=True)
                    file.touch()
            program = find_program(Path(outline, self.path))
        return self.download(program.relative_to(outline).as_posix())

    def _names(self) -> list[str]:
        """Those of the cached files, if the hub cannot say."""
        from huggingface_hub import HfApi, snapshot_download

        try:
            return [file.rfilename for file in HfApi().model_info(self.name, revision=self.revision).siblings or []]
        except Exception as failure:
            try:
                root = snapshot_download(self.name, revision=self.revision, local_files_only=True, allow_patterns=[])
            except OSError:
                raise failure from None
            return [file.relative_to(root).as_posix() for file in Path(root).rglob("*") if file.is_file()]


def _external_files(data: bytes) -> list[str]:
    """Damage is left for the loader to report."""
    with suppress(DecodeError):
        if b"\x0a\x08location\x12" in data:  # the key, as it is stored; most models are spared a second parse
            return sorted(set(_locations(onnx_schema.MESSAGES["Model"].FromString(data))))
    return []


def _locations(message: Any) -> Iterator[str]:
    if isinstance(message, onnx_schema.MESSAGES["Tensor"]):
        entries = message.external if message.location else []
        yield from (onnx_schema.text(entry.value) for entry in entries if entry.key == b"location")
        return
    for field, value in message.ListFields():
        if field.message_type:
            for part in [value] if isinstance(value, Message) else value:
                yield from _locations(part)


def _fetch_paddle_weights(repository: _Repository, program: Path, data: bytes) -> None:
    """In the order in which find_weights looks."""
    from huggingface_hub.errors import EntryNotFoundError

    try:
        parsed = pir.parse_program(data) if pir.is_json(data) else program_desc.parse_program(data)
        names = [var.name for var in parsed.stored_vars()]
    except ModelError:  # the loader says what the file is
        return
    if not names:
        return
    combined = [name for name in (f"{program.stem}.pdiparams", "__params__", "params") if name not in names]
    for name in combined:
        with suppress(EntryNotFoundError):
            repository.beside(program, name)
            return
    try:
        for name in names:
            repository.beside(program, name)
    except EntryNotFoundError as error:
        expected = f"{', '.join(combined)}, or a file for each weight, such as {name!r}, beside it"
        raise ModelError(f"its weights are missing: expected {expected}. {_cause(error)}") from error


@contextmanager
def _explained(address: str) -> Iterator[None]:
    try:
        import huggingface_hub  # noqa: F401
    except ImportError as error:
        raise ImportError(f"{address} needs huggingface_hub, which the extra [hub] installs: {error}") from error
    try:
        yield
    except ModelError as error:
        raise ModelError(f"{address}: {error}") from error.__cause__
    except Exception as error:  # its HTTP library, and so the errors that it lets through, change between versions
        raise ModelError(f"{address}: {_cause(error)}") from error


def _cause(error: Exception) -> str:
    from huggingface_hub import errors

    causes = {
        errors.GatedRepoError: "the repository is gated: accept its terms, then log in with `hf auth login`",
        errors.RepositoryNotFoundError: "there is no such repository, or it is private and needs `hf auth login`",
        errors.RevisionNotFoundError: "the repository has no such revision",
        errors.LocalEntryNotFoundError: "a file is not in the cache, and the hub cannot be reached",
        errors.OfflineModeIsEnabled: "it is not in the cache, and HF_HUB_OFFLINE is set",
        errors.EntryNotFoundError: "the repository has no such file",
    }
    cause = next((text for kind, text in causes.items() if isinstance(error, kind)), "it cannot be fetched")
    return f"{cause} ({' '.join(str(error).split())})"
