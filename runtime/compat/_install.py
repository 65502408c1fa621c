"""Makes other products' import names resolve to our shells."""

import sys
from collections.abc import Iterator, Sequence
from importlib.machinery import ModuleSpec
from pathlib import Path
from types import ModuleType, SimpleNamespace
from typing import Any

from . import _paddle_modules, _shell_home, onnxruntime
from ._paddle_modules import outside_inference, public
from .onnxruntime._type_helper import TypeHelper
from .onnxruntime.capi import onnxruntime_pybind11_state

PACKAGES = ("paddle", "paddlelite", "onnxruntime")
_HOME = Path(_shell_home.__file__).parent
_DISTRIBUTIONS = {"paddle": "paddlepaddle", "paddlelite": "paddlelite", "onnxruntime": "onnxruntime"}


def _outside(name: str) -> str:
    if name.startswith("onnxruntime."):
        return f"{name} is not among the parts of onnxruntime that oarlock offers"
    return outside_inference(name, name.partition(".")[0])


class _Shell(ModuleType):
    def __getattr__(self, name: str) -> Any:
        raise AttributeError(_outside(f"{self.__name__}.{name}"))


class _Loader:
    def exec_module(self, module: ModuleType) -> None:
        """A shell is filled when it is made."""


class _Finder:
    """Answers for the modules that we don't have, since ours are in sys.modules, and for our packages' metadata."""

    def find_spec(self, name: str, path: Sequence[str] | None, target: ModuleType | None = None) -> ModuleSpec | None:
        if isinstance(module := sys.modules.get(name), _Shell):  # for importlib.reload
            return module.__spec__
        # An import gets the reason. importlib.util.find_spec, which only asks, must get None.
        is_import = sys._getframe(2).f_code.co_name != "find_spec"
        if is_import and isinstance(sys.modules.get(name.rpartition(".")[0]), _Shell):
            raise ModuleNotFoundError(_outside(name))  # with a `name`, `from ... import` would replace the message
        return None

    def find_distributions(self, context: Any = None) -> Iterator[Any]:
        from ._distribution import StandIn  # importlib.metadata is slow to import, and is now the caller

        wanted = getattr(context, "name", None)
        for package, name in _DISTRIBUTIONS.items():
            if isinstance(sys.modules.get(package), _Shell) and (wanted or name).lower() == name:
                yield StandIn(name, sys.modules[package])


finder = _Finder()


def install(*packages: str) -> None:
    """Make `paddle`, `paddlelite` and `onnxruntime` import as oarlock's, even where the real ones are installed.

    Name some of the three to leave the others alone: `install("paddle")`. Raises RuntimeError, and changes nothing, if
    a real one that it would replace has been imported already. A second call for a package does nothing.

    `importlib.util.find_spec` and `importlib.metadata` then describe ours, `paddle` as the distribution `paddlepaddle`.
    """
    for package in packages:
        if package not in PACKAGES:
            raise ValueError(f"unknown package {package!r}; expected one of {', '.join(PACKAGES)}")
    modules = _paddle_modules.contents() | _onnxruntime_contents()
    _add({name: held for name, held in modules.items() if name.partition(".")[0] in (packages or PACKAGES)})


def _onnxruntime_contents() -> dict[str, dict[str, Any]]:
    state = public(onnxruntime) | public(onnxruntime_pybind11_state)
    return {
        "onnxruntime": {**public(onnxruntime), "__version__": onnxruntime.__version__},
        "onnxruntime.capi": {"_pybind_state": SimpleNamespace(**state)},  # NudeNet imports it
        "onnxruntime.capi.onnxruntime_pybind11_state": state,
        "onnxruntime.capi.onnxruntime_inference_collection": {
            name: getattr(onnxruntime, name) for name in ("InferenceSession", "IOBinding", "OrtValue")
        },
        "onnxruntime.transformers": {},
        "onnxruntime.transformers.io_binding_helper": {"TypeHelper": TypeHelper},
    }


def _add(modules: dict[str, dict[str, Any]]) -> None:
    """Takes what each module holds, by its name. A package comes before the modules in it."""
    for name in modules:
        if sys.modules.get(name) is not None and not isinstance(sys.modules[name], _Shell):
            raise RuntimeError(
                f"{name} is already imported: call compat.install() before anything imports it, "
                "or pass it the names of only the other packages"
            )
    made: dict[str, ModuleType] = {}
    for name, contents in modules.items():
        if sys.modules.get(name) is None:
            made[name] = module = _Shell(name)
            # The folder holds no modules, so nothing is found under a shell but the shells.
            origin = str(_HOME / "__init__.py")
            spec = ModuleSpec(name, _Loader(), origin=origin, is_package=True)  # type: ignore[arg-type]
            spec.submodule_search_locations, spec.has_location = [str(_HOME)], True
            vars(module).update(contents, __spec__=spec, __loader__=spec.loader, __package__=name)
            vars(module).update(__file__=origin, __path__=spec.submodule_search_locations)
            package, _, child = name.rpartition(".")
            if package:
                setattr(made.get(package) or sys.modules[package], child, module)
    if finder not in sys.meta_path:
        sys.meta_path.insert(0, finder)
    sys.modules.update(made)  # all at once, since under `oarlock exec` other threads may be importing them
