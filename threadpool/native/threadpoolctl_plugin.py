"""Shows the pool to threadpoolctl, whether that is imported before us, after us or never."""

import sys
from collections.abc import Sequence
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any


def _register(threadpoolctl: Any) -> None:
    if not hasattr(threadpoolctl, "register"):  # older than 3.2
        return

    class OarlockController(threadpoolctl.LibController):
        user_api = internal_api = "oarlock"
        filename_prefixes = ("_pool.",)
        check_symbols = ("oarlock_get_thread_limit",)

        def get_num_threads(self) -> int:
            return self.dynlib.oarlock_get_thread_limit()

        def set_num_threads(self, num_threads: int) -> None:
            self.dynlib.oarlock_set_thread_limit(max(1, min(int(num_threads), 2**31 - 1)))

        def get_version(self) -> str | None:
            from importlib import metadata  # slow to import

            return next((found.version for found in metadata.distributions(name="oarlock")), None)

    threadpoolctl.register(OarlockController)


class _RegisteringLoader:
    """Wraps threadpoolctl's loader, to register with that module as soon as it has run."""

    def __init__(self, spec: ModuleSpec) -> None:
        self._spec = spec
        self._loader: Any = spec.loader

    def __getattr__(self, name: str) -> Any:
        return getattr(self._loader, name)

    def exec_module(self, module: ModuleType) -> None:
        self._spec.loader = module.__loader__ = self._loader
        self._loader.exec_module(module)
        _register(module)


class _Watcher:
    """Finds nothing itself. threadpoolctl has no entry points, so its import is the only moment to register."""

    def find_spec(self, name: str, path: Sequence[str] | None, target: ModuleType | None = None) -> ModuleSpec | None:
        if name != "threadpoolctl":
            return None
        for finder in sys.meta_path[sys.meta_path.index(self) + 1 :]:
            if hasattr(finder, "find_spec") and (spec := finder.find_spec(name, path, target)):
                if hasattr(spec.loader, "exec_module"):
                    spec.loader = _RegisteringLoader(spec)  # type: ignore[assignment]
                return spec
        return None


def install() -> None:
    sys.meta_path.insert(0, _Watcher())
    if sys.modules.get("threadpoolctl"):
        _register(__import__("threadpoolctl"))  # waits, if another thread is still importing it
