"""One model's place in the cache. No fault here fails a load: it makes a miss, or leaves the model uncached."""

from __future__ import annotations

import logging
import os
from collections.abc import Sequence
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from ...ops.base._isa import chosen
from ..cpu.model import CpuModel
from ..cpu.steps import Steps
from ..formats.files import combined_names, find_program, read_file
from ..formats.fingerprints import Fingerprint
from ..formats.identify import is_onnx
from ._contents import checksum
from .circumstances import circumstances, read_build, this_build
from .folder import Folder, remove
from .layout import Contents, open_values
from .plans import as_values, from_values
from .proofs import prove, verify
from .values import Unstorable

Source = Path | bytes | np.ndarray | None  # the array holds bytes
_log = logging.getLogger("oarlock.cache")


class Found(NamedTuple):
    model: CpuModel
    notes: Any  # whatever was stored beside the plan
    sources: list[np.ndarray]  # the bytes of the program and of any weights, if they were kept
    files: list[Fingerprint]


class Entry:
    def __init__(self, folder: str, program: Source, params: Source, settings: object, threads: int) -> None:
        """The repr of `settings` tells apart the ways in which these sources can be compiled."""
        self._folder, self._isa = Folder(folder), chosen()
        self._sources, self._settings, self._threads = (program, params), settings, threads
        self.was_found = False
        self.failure: str | None = None  # why it was not filled

    def variant(self, sources: Sequence[np.ndarray], case: object) -> Entry:
        """That of the same model for other ranks or fed weights. It names no file, as those may have changed since."""
        program, params, *_ = *sources, None
        return Entry(self._folder.path, program, params, (self._settings, case), self._threads)

    @cached_property
    def _key(self) -> str:
        return self._describe()

    @property
    def path(self) -> str:
        return self._folder.entry(checksum(self._key.encode()).hex())

    def _describe(self) -> str:
        """Files count by their paths, so a model that is replaced takes the place of the one before."""
        program, params = self._sources
        rivals = []  # for the weights' file: a fresh load would prefer one that has appeared since
        if isinstance(program, Path):
            program = find_program(program)
            rivals = [os.path.lexists(program.parent / name) for name in combined_names(program, [])]
        names = [str(x.absolute()) if isinstance(x, Path) else x is None or checksum(x) for x in (program, params)]
        return ascii((names, rivals, self._settings, circumstances(self._isa)))

    def _in_memory(self, seed: int) -> list[bytes]:
        """The key's checksums have no seed, so another model could be made to match them."""
        return [checksum(x, seed) for x in self._sources if isinstance(x, bytes | np.ndarray)]

    def find(self) -> Found | None:
        try:
            found = self._open()
        except Exception as error:
            _log.info("no usable entry in %s: %s", self._folder.path, str(error))
            return None
        self.was_found = True
        return found

    def _open(self) -> Found:
        path, build = self.path, this_build()
        try:
            values = open_values(path, self._isa)
            key, statuses, contents, seed, in_memory, proofs = values.read()
            if key != self._key or in_memory != self._in_memory(seed):
                raise ValueError("the entry is of another model")
            if not (statuses and statuses == build.statuses) and contents != build.contents():
                raise ValueError("the entry is of another build")
            files = verify(proofs, seed)
            plan, notes, sources = values.read()
            with np.errstate(all="ignore"):
                return Found(CpuModel(from_values(plan, self._isa), self._isa, self._threads), notes, sources, files)
        except (FileNotFoundError, MemoryError):
            raise
        except Exception:
            remove(path)  # to make way
            raise

    def fill(
        self, plan: Steps, notes: Any = None, files: Sequence[Fingerprint] = (), keep: bool = False
    ) -> Found | None:
        """Stores the plan, and finds it, so that this process too shares its weights. `keep` is for the sources."""
        try:
            self._store(plan, notes, files, keep)
            return self._open()
        except Exception as error:
            _log.info("the model was not cached in %s: %s", self._folder.path, str(error))
            self.failure = str(error) or type(error).__name__
            return None

    def _store(self, plan: Steps, notes: Any, files: Sequence[Fingerprint], keep: bool) -> None:
        self._folder.require_writable()
        sources = self._read_sources(files) if keep else []
        build, seed = this_build(), int.from_bytes(os.urandom(8), "little")
        head = self._key, build.statuses, build.contents(), seed, self._in_memory(seed), prove(files, seed)
        if read_build() != build or self._describe() != self._key:
            raise Unstorable("its circumstances changed while it was compiled")
        contents = Contents([head, (as_values(plan), notes, sources)], self._isa)
        self._folder.add(self.path, contents.size, contents.write)

    def _read_sources(self, files: Sequence[Fingerprint]) -> list[np.ndarray]:
        """Paddle's files of one weight each, end to end, are its combined file."""
        program, params = self._sources
        parts = [read_file(Path(file.path)) for file in files]
        data = program if isinstance(program, bytes) else parts.pop(0)
        if parts and is_onnx(data):
            raise Unstorable("it has external data, and may be compiled again for a call")
        weights = [params] if isinstance(params, bytes) else [b"".join(parts)] if parts else []
        return [np.frombuffer(part, np.uint8) for part in (data, *weights)]
