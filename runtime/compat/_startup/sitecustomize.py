"""Runs as each Python under `oarlock exec` starts, and arranges for `compat.install()` to be called on demand.

Nothing of oarlock is imported until the program imports a package that we stand in for. The program may first want to
set numpy's environment or to patch `threading`, and this Python may be one that has no oarlock.
"""

from __future__ import annotations

import importlib
import importlib.util
import os
import sys

TYPE_CHECKING = False  # typing is slow to import
if TYPE_CHECKING:
    from collections.abc import Iterator
    from importlib.machinery import ModuleSpec
    from types import ModuleType
    from typing import Any

_FOLDER = os.path.dirname(__file__)
_SHELL_HOME = os.path.join(os.path.dirname(_FOLDER), "_shell_home", "__init__.py")


class _OnDemand:
    """A finder, and the loader of what it finds."""

    def __init__(self, packages: dict[str, str]) -> None:
        self._packages = packages  # by the names of their distributions

    def find_spec(self, name: str, path: object = None, target: object = None) -> ModuleSpec | None:
        # Python holds its global import lock here, under which importing numpy could deadlock with another thread.
        if name not in self._packages.values():
            return None
        return importlib.util.spec_from_file_location(
            name,
            _SHELL_HOME,
            loader=self,  # type: ignore[arg-type]
            submodule_search_locations=[os.path.dirname(_SHELL_HOME)],
        )

    def create_module(self, spec: ModuleSpec) -> ModuleType:
        if not importlib.util.find_spec("oarlock"):
            raise ImportError(f"`oarlock exec` stands in for {spec.name}, but {sys.executable} has no oarlock")
        _installer().install(spec.name)
        return sys.modules[spec.name]

    def exec_module(self, module: ModuleType) -> None:
        """A shell is filled when it is made."""

    def find_distributions(self, context: Any = None) -> Iterator[Any]:
        package = self._packages.get((getattr(context, "name", None) or "").lower())
        if package and package not in sys.modules and importlib.util.find_spec("oarlock"):
            importlib.import_module(package)
            yield from _installer().finder.find_distributions(context)


def _installer() -> ModuleType:
    return importlib.import_module("oarlock.runtime.compat._install")


def _run_hidden_sitecustomize() -> None:
    """The one that Python would have run without us. It takes our place in sys.modules."""
    sys.path[:] = [entry for entry in sys.path if entry != _FOLDER]
    ours = sys.modules.pop(__name__)
    if importlib.util.find_spec(__name__):
        importlib.import_module(__name__)
    else:
        sys.modules[__name__] = ours


if __name__ == "sitecustomize":
    _chosen = os.environ.get("OARLOCK_STAND_INS", "").split(",")
    _all = {"paddlepaddle": "paddle", "paddlelite": "paddlelite", "onnxruntime": "onnxruntime"}
    sys.meta_path.insert(0, _OnDemand({name: package for name, package in _all.items() if package in _chosen}))
    _run_hidden_sitecustomize()
