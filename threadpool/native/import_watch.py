"""Calls back as soon as a module has been imported, for libraries that have no entry points to register with."""

import sys
from collections.abc import Callable, Sequence
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any


class _NotifyingLoader:
    def __init__(self, spec: ModuleSpec, callback: Callable[[ModuleType], None]) -> None:
        self._spec, self._callback = spec, callback
        self._loader: Any = spec.loader

    def __getattr__(self, name: str) -> Any:
        return getattr(self._loader, name)

    def exec_module(self, module: ModuleType) -> None:
        self._spec.loader = module.__loader__ = self._loader
        self._loader.exec_module(module)
        self._callback(module)


class _Watcher:
    """Finds nothing itself, but wraps the loader of what the finders after it find."""

    def __init__(self, wanted: str | Callable[[ModuleSpec], bool], callback: Callable[[ModuleType], None]) -> None:
        self._wanted, self._callback = wanted, callback

    def find_spec(self, name: str, path: Sequence[str] | None, target: ModuleType | None = None) -> ModuleSpec | None:
        if isinstance(self._wanted, str) and name != self._wanted:
            return None
        for finder in sys.meta_path[sys.meta_path.index(self) + 1 :]:
            if hasattr(finder, "find_spec") and (spec := finder.find_spec(name, path, target)):
                if hasattr(spec.loader, "exec_module") and (isinstance(self._wanted, str) or self._wanted(spec)):
                    spec.loader = _NotifyingLoader(spec, self._callback)  # type: ignore[assignment]
                return spec
        return None


def after_import(wanted: str | Callable[[ModuleSpec], bool], callback: Callable[[ModuleType], None]) -> None:
    """`wanted` is a module's name, or a test of each module that is found."""
    sys.meta_path.insert(0, _Watcher(wanted, callback))
