"""Reads which of the product's files import, cimport or include which."""

import ast
import os
import re
from pathlib import Path

TOP_FOLDERS = ("threadpool", "ops", "runtime")
# Files that differ only in these suffixes are one unit, which goes by the first.
UNIT_SUFFIXES = {".py": ".py", ".pyx": ".pyx", ".pxd": ".pyx", ".pxi": ".pxi", ".c": ".c", ".h": ".c"}
INCLUDE = re.compile(r'^\s*(?:#\s*include|include|cdef extern from)\s+"(.+?)"', re.MULTILINE)
FROM_IMPORT = re.compile(r"^\s*from (\.*)([\w.]*) c?import (\([^)]*\)|[^#\n]*)", re.MULTILINE)
PLAIN_IMPORT = re.compile(r"^\s*c?import ([\w.]+)", re.MULTILINE)


def source_files(root):
    paths = (path for top in TOP_FOLDERS for path in (root / top).rglob("*"))
    return sorted(path.relative_to(root) for path in paths if path.suffix in UNIT_SUFFIXES)


def dependencies(root):
    """For each unit, the others that it names, whether at its top or inside a function."""
    texts = {path: (root / path).read_text() for path in source_files(root)}
    included = {path: [_header(path, name, texts) for name in INCLUDE.findall(text)] for path, text in texts.items()}
    includers = {header: path for path, headers in included.items() for header in headers}
    graph = {}
    for path, text in texts.items():
        module = path
        while module.suffix == ".pxi":  # its relative imports are those of the module that it is a part of
            module = includers[module]
        imports = _python_imports(text) if path.suffix == ".py" else _cython_imports(text)
        named = [*included[path], *(_module(module, *each, texts) for each in imports)]
        graph.setdefault(_unit(path), set()).update({_unit(other) for other in named if other} - {_unit(path)})
    return graph


def _unit(path):
    return path.with_suffix(UNIT_SUFFIXES[path.suffix]).as_posix()


def _header(path, name, files):
    """As the build searches for it. None for the system's."""
    folders = [path.parent, path.parts[0], "ops", "threadpool/include", "threadpool/core", "runtime/capi/include"]
    found = (Path(os.path.normpath(Path(folder, name))) for folder in folders)
    return next((header for header in found if header in files), None)


def _python_imports(text):
    """The leading dots, the module and the name, of each thing imported. What only a type checker imports counts."""
    for node in ast.walk(ast.parse(text)):
        if isinstance(node, ast.ImportFrom):
            yield from ((node.level, node.module or "", alias.name) for alias in node.names)
        elif isinstance(node, ast.Import):
            yield from ((0, alias.name, "") for alias in node.names)


def _cython_imports(text):
    for dots, module, names in FROM_IMPORT.findall(text):
        yield from ((len(dots), module, name.split()[0]) for name in names.strip("()").split(",") if name.strip())
    yield from ((0, module, "") for module in PLAIN_IMPORT.findall(text))


def _module(path, dots, module, name, files):
    """None for another project's."""
    parts = module.split(".")
    if dots:
        base = path.parents[dots - 1].joinpath(*parts)
    else:
        base = Path(*parts[1:]) if parts[0] == "oarlock" else Path("threadpool/include", module)
    endings = (".py", ".pyx", ".pxd", "/__init__.py")
    found = (Path(f"{stem}{ending}") for stem in (base / name, base) for ending in endings)
    return next((each for each in found if each in files), None)
