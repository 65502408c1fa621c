"""Lets the site's API reference read our sources: a hook for MkDocs, and an extension for its parser, Griffe."""

import shutil
from pathlib import Path
from typing import Any

import griffe
from mkdocs.plugins import event_priority

ROOT = Path(__file__).parents[1]


@event_priority(100)  # before mkdocstrings, which drops a path that does not exist yet
def on_config(*_: Any) -> None:
    """Griffe needs a folder that is really named oarlock. With no compiled module in it, it reads their stubs."""
    package = ROOT / "build" / "site-source" / "oarlock"
    shutil.rmtree(package, ignore_errors=True)
    for name in ("threadpool", "runtime"):
        shutil.copytree(ROOT / name, package / name, ignore=shutil.ignore_patterns("*.so", "__pycache__"))


class CompiledDocstrings(griffe.Extension):
    """A stub has the signatures of a compiled module, and the module itself has the docstrings."""

    def on_instance(self, *, obj: griffe.Object, **_: Any) -> None:
        is_stub = isinstance(obj.filepath, Path) and obj.filepath.suffix == ".pyi"
        if is_stub and (obj.is_class or obj.is_function or "property" in obj.labels) and not obj.name.startswith("_"):
            text = griffe.dynamic_import(obj.path).__doc__
            obj.docstring = griffe.Docstring(text, parent=obj) if text else None
