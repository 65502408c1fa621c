"""Fetches what an hf:// address names into huggingface_hub's cache: one model's files, and no others."""

import re
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path, PurePosixPath
from urllib.parse import unquote

from .errors import ModelError
from .formats.companions import external_files, stored_names
from .formats.files import combined_names, find_program, read_file, weight_file
from .formats.identify import is_onnx

_ADDRESS = re.compile(r"hf://([^/@]+/[^/@]+)(?:@(refs/(?:pr|convert)/[^/]+|[^/]+))?(?:/(.*))?")


def fetch_model(address: str, with_weights: bool = True) -> Path:
    """The program's file. The address may be anything that a local path may: that file, its stem, or a folder."""
    with _explained(address):
        repository = _Repository(address)
        program = repository.program()
        data = read_file(program)
        if is_onnx(data):
            for name in external_files(data):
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


def _fetch_paddle_weights(repository: _Repository, program: Path, data: bytes) -> None:
    """In the order in which find_weights looks."""
    from huggingface_hub.errors import EntryNotFoundError

    if not (names := stored_names(data)):
        return
    combined = combined_names(program, names)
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
