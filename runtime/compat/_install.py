"""Makes other products' import names resolve to our shells."""

import sys
from collections.abc import Sequence
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

from . import _paddle_modules, onnxruntime
from ._paddle_modules import outside_inference, public
from .onnxruntime.capi import onnxruntime_pybind11_state

_PACKAGES = ("paddle", "paddlelite", "onnxruntime")


def _outside(name: str) -> str:
    if name.startswith("onnxruntime."):
        return f"{name} is not among the parts of onnxruntime that oarlock offers"
    return outside_inference(name, name.partition(".")[0])


class _Shell(ModuleType):
    def __getattr__(self, name: str) -> Any:
        raise AttributeError(_outside(f"{self.__name__}.{name}"))


class _Refuser:
    """Is asked only for the modules that we don't have, since ours are in sys.modules from the start."""

    def find_spec(self, name: str, path: Sequence[str] | None, target: ModuleType | None = None) -> None:
        if isinstance(sys.modules.get(name.rpartition(".")[0]), _Shell):
            raise ModuleNotFoundError(_outside(name))  # with a `name`, `from ... import` would replace the message


_refuser = _Refuser()


def install(*packages: str) -> None:
    """Make `paddle`, `paddlelite` and `onnxruntime` import as oarlock's, even where the real ones are installed.

    Name some of the three to leave the others alone: `install("paddle")`. Raises RuntimeError, and changes nothing, if
    a real one that it would replace has been imported already. A second call for a package does nothing.
    """
    for package in packages:
        if package not in _PACKAGES:
            raise ValueError(f"unknown package {package!r}; expected one of {', '.join(_PACKAGES)}")
    modules = _paddle_modules.contents() | _onnxruntime_contents()
    _add({name: held for name, held in modules.items() if name.partition(".")[0] in (packages or _PACKAGES)})


def _onnxruntime_contents() -> dict[str, dict[str, Any]]:
    return {
        "onnxruntime": {**public(onnxruntime), "__version__": onnxruntime.__version__},
        "onnxruntime.capi": {},
        "onnxruntime.capi.onnxruntime_pybind11_state": public(onnxruntime_pybind11_state),
    }


def _add(modules: dict[str, dict[str, Any]]) -> None:
    """Takes what each module holds, by its name. A package comes before the modules in it."""
    for name in modules:
        if sys.modules.get(name) is not None and not isinstance(sys.modules[name], _Shell):
            raise RuntimeError(
                f"{name} is already imported: call compat.install() before anything imports it, "
                "or pass it the names of only the other packages"
            )
    for name, contents in modules.items():
        if sys.modules.get(name) is None:
            sys.modules[name] = module = _Shell(name)
            vars(module).update(contents, __spec__=ModuleSpec(name, None, is_package=True), __path__=[])
            package, _, child = name.rpartition(".")
            if package:
                setattr(sys.modules[package], child, module)
    if _refuser not in sys.meta_path:
        sys.meta_path.insert(0, _refuser)
