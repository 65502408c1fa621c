"""Fetches what an hf:// address names into huggingface_hub's cache: one model's files, and no others."""

import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from pathlib import Path, PurePosixPath

from ...errors import ModelError
from ...late_imports import calling_library, importing
from ..companions import external_files, stored_names
from ..files import combined_names, find_program, opened, program_size, read_file, weight_file
from ..identify import HEAD, is_onnx
from ..onnx.hollow import without_tensors
from .timeouts import giving_up_on_silence

_EXPECTED = "expected hf://[TYPE/]OWNER/REPOSITORY[@REVISION][/PATH], where TYPE is models, datasets or spaces"


def fetch_model(address: str, with_weights: bool = True) -> tuple[Path, str]:
    """The program's file, and its address at the commit that it came from.

    The address may be anything that a local path may: that file, its stem, or a folder.
    """
    with _opened(address) as repository:
        program = repository.program()
        with opened(program) as file:
            size = program_size(file)
            onnx = without_tensors(file, size) if is_onnx(file.read(HEAD)) else None
        if onnx is not None:
            for name in external_files(onnx):
                repository.beside(program, name)
        elif with_weights:
            _fetch_paddle_weights(repository, program, read_file(program))
        return program, repository.pinned(program)


def fetch_file(address: str) -> tuple[Path, str]:
    with _opened(address) as repository:
        file = repository.download(repository.path)
        return file, repository.pinned(file)


class _Repository:
    def __init__(self, address: str) -> None:
        from huggingface_hub import errors, parse_hf_uri

        try:
            self._uri = uri = parse_hf_uri(address.rstrip("/"))
        except errors.HfUriError as error:
            raise ModelError(f"{_EXPECTED} ({error})") from None
        if uri.is_bucket or ".." in PurePosixPath(uri.path_in_repo).parts:
            raise ModelError(_EXPECTED)
        self.name, self.type, self.revision, self.path = uri.id, uri.type, uri.revision, uri.path_in_repo
        self._root: Path | None = None  # of the commit's files in the cache

    def pinned(self, file: Path) -> str:
        assert self._root
        return replace(self._uri, revision=self.revision, path_in_repo=file.relative_to(self._root).as_posix()).to_uri()

    def download(self, name: str) -> Path:
        from huggingface_hub import hf_hub_download

        found = hf_hub_download(self.name, name, repo_type=self.type, revision=self.revision, library_name="oarlock")
        # The other files come from the same commit, even if the branch moves meanwhile.
        self._root = (file := Path(found)).parents[len(PurePosixPath(name).parts) - 1]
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
        from huggingface_hub import HfApi, constants, snapshot_download

        try:
            listing = HfApi().repo_info(
                self.name, repo_type=self.type, revision=self.revision, timeout=constants.HF_HUB_ETAG_TIMEOUT
            )
            return [file.rfilename for file in getattr(listing, "siblings", None) or []]
        except Exception as failure:
            try:
                root = snapshot_download(
                    self.name, repo_type=self.type, revision=self.revision, local_files_only=True, allow_patterns=[]
                )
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
def _opened(address: str) -> Iterator[_Repository]:
    try:
        with importing():  # each name is imported when it is first asked for
            from huggingface_hub import HfApi, get_session, hf_hub_download, snapshot_download  # noqa: F401
    except ImportError as error:
        raise ImportError(f"{address} needs huggingface_hub, which the extra [hub] installs: {error}") from error
    try:
        with importing():  # the first session imports its transport, under a lock
            session = get_session()
        with calling_library():
            repository = _Repository(address)
            with giving_up_on_silence(session, repository.name):
                yield repository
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
        errors.OfflineModeIsEnabled: "it is not in the cache, and the hub cannot be asked",
        errors.EntryNotFoundError: "the repository has no such file",
    }
    cause = next((text for kind, text in causes.items() if isinstance(error, kind)), "it cannot be fetched")
    return f"{cause} ({' '.join(str(error).split())})"
