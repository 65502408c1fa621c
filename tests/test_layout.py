"""The product's files depend on each other one way, and an op's name stays with the code that is about it."""

import ast
from graphlib import CycleError, TopologicalSorter
from pathlib import Path

import pytest

from dependencies import dependencies, source_files
from tests.ops.harness import ALL_OPS

ROOT = Path(__file__).parents[1]
# A file may use its own part and those on earlier lines. Parts on one line know nothing of each other.
LAYERS = """
    threadpool/include
    threadpool/core
    threadpool/system threadpool/native
    threadpool/tasks threadpool/tracing
    threadpool/_pool.pyx
    threadpool/interface threadpool/adoption
    threadpool/__init__.py

    ops/__init__.py ops/simd
    ops/base
    ops/tensor
    ops/linear
    ops/image
    ops/quantized
    ops/sequence
    ops/cuda

    runtime/_idle_cores.pyx runtime/choices.py runtime/errors.py runtime/late_imports.py
    runtime/limits.py runtime/memory
    runtime/forms
    runtime/graph runtime/formats
    runtime/lower runtime/passes runtime/cpu
    runtime/cuda runtime/cache runtime/serving
    runtime/compile.py runtime/load.py
    runtime/recipe.py runtime/variants.py
    runtime/specialised.py
    runtime/build.py
    runtime/predictor.py
    runtime/__init__.py
    runtime/compat
    runtime/capi
    runtime/cli
"""
HEIGHTS = {part: height for height, line in enumerate(LAYERS.splitlines()) for part in line.split()}
ABOUT_OPS = {"lower", "passes", "choices.py"}  # the last names the passes
# Names of ops that are also the everyday words for a field or a setting.
EVERYDAY_WORDS = {"size", "pool"}
# A graph adds `size` itself, its ports follow the slices of LoD, and the profile times `unary` for the memory's peak.
IMPORTED_OPS = {
    "size": {"runtime/graph/ir.py", "runtime/cuda/model.py", "runtime/cuda/partition.py"},
    "slice": {"runtime/graph/ports.py"},
    "unary": {"runtime/cpu/profile.py"},
}


def cycle_in(graph):
    try:
        TopologicalSorter(graph).prepare()
    except CycleError as error:
        return set(error.args[1])
    return set()


def part_of(unit):
    return "/".join(unit.split("/")[:2])


def upward_uses(graph):
    uses = [(unit, other) for unit in graph for other in sorted(graph[unit]) if part_of(unit) != part_of(other)]
    return [(unit, other) for unit, other in uses if HEIGHTS[part_of(other)] >= HEIGHTS[part_of(unit)]]


def planted(root, files):
    for name, text in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(text)
    return dependencies(root)


@pytest.fixture(scope="module")
def graph():
    return dependencies(ROOT)


def test_no_files_depend_on_each_other(graph):
    assert cycle_in(graph) == set()


def test_each_part_uses_only_those_below_it(graph):
    assert set(map(part_of, graph)) - set(HEIGHTS) == set(), "give it a line in LAYERS"
    assert upward_uses(graph) == []


@pytest.mark.parametrize(
    "files",
    [
        {"ops/a.py": "from .b import x", "ops/b.py": "def late():\n    from . import a"},
        {"ops/a.py": "import oarlock.runtime.b", "runtime/b.py": "from oarlock.ops import (\n    a as c,\n)"},
        {"ops/x/_a.pyx": "from ..y._b cimport *", "ops/x/_a.pxd": "", "ops/y/_b.pxd": "from ..x._a cimport T"},
        {"ops/_a.pyx": 'include "x/b.pxi"', "ops/x/b.pxi": "    from .c import f", "ops/c.py": "from ._a import g"},
        {"ops/a.c": '#include "x/b.h"', "ops/a.h": "", "ops/x/b.h": "", "ops/x/b.c": '#include "../a.h"'},
    ],
    ids=["in a function", "absolute", "cimport", "included Cython", "C"],
)
def test_a_planted_cycle_is_found(files, tmp_path):
    graph = planted(tmp_path, files)
    assert cycle_in(graph) == set(graph)


@pytest.mark.parametrize(
    ("unit", "text", "other"),
    [
        ("runtime/graph/a.py", "from ..formats import b", "runtime/formats/b.py"),
        ("threadpool/native/_a.pyx", 'cdef extern from "../../ops/simd/b.c":', "ops/simd/b.c"),
    ],
)
def test_a_planted_upward_use_is_found(unit, text, other, tmp_path):
    assert upward_uses(planted(tmp_path, {unit: text, other: ""})) == [(unit, other)]


def test_only_ops_lowerings_and_passes_spell_an_ops_name():
    """The rest of the runtime asks an op for its traits."""
    names, spelled, imported = set(ALL_OPS) - EVERYDAY_WORDS, [], {}
    for path in source_files(ROOT):
        if path.suffix == ".py" and path.parts[0] == "runtime" and path.parts[1] not in ABOUT_OPS:
            nodes = list(ast.walk(ast.parse((ROOT / path).read_text())))
            spelled += [(path, node.value) for node in nodes if isinstance(node, ast.Constant) and node.value in names]
            imports = [node for node in nodes if isinstance(node, ast.ImportFrom) and "ops." in (node.module or "")]
            for name in {alias.name.rstrip("_") for node in imports for alias in node.names} & set(ALL_OPS):
                imported.setdefault(name, set()).add(str(path))
    assert spelled == []
    assert imported == IMPORTED_OPS
