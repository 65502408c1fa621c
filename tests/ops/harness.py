"""Compiles one of an op's cases as a model of one step: what both the kernels' tests and their benchmark run."""

import numpy as np

from oarlock.ops.base.registry import OPS, Case, Op
from oarlock.runtime.graph.ir import Graph
from oarlock.runtime.lower.discover import import_modules

for family in ("tensor", "linear", "image", "quantized", "sequence"):
    import_modules(f"oarlock.ops.{family}")
ALL_OPS = dict(sorted(OPS.items()))


def case_graph(op: Op, case: Case, fed_weights: bool = False) -> tuple[Graph, list[np.ndarray]]:
    """The graph and its inputs. Weights are constants, or fed at fixed sizes. The other operands' sizes are unknown."""
    graph, feeds, operands = Graph(), [], []
    graph.origin = op.name
    for index, array in enumerate(case.inputs):
        if index in op.weights and not fed_weights:
            operands.append(graph.constant(array))
        else:
            dims = array.shape if index in op.weights else [-1] * array.ndim
            operands.append(graph.input(f"x{index}", array.dtype, dims))
            feeds.append(array.copy())
    graph.output("y", graph.add(op, *operands, **case.attrs))
    return graph, feeds


def expected(op: Op, case: Case) -> np.ndarray:
    with np.errstate(all="ignore"):
        return np.asarray(op.reference(*case.inputs, **case.attrs))


def assert_matches(actual: np.ndarray, reference: np.ndarray, label: str) -> None:
    if reference.dtype.kind == "f":
        np.testing.assert_allclose(actual, reference, rtol=2e-5, atol=5e-5, err_msg=label, strict=True)
    else:
        np.testing.assert_array_equal(actual, reference, err_msg=label, strict=True)


def case_label(op: Op, case: Case) -> str:
    shapes = " ".join("x".join(map(str, array.shape)) or "scalar" for array in case.inputs)
    return " ".join([op.name, shapes, *(f"{key}={value}" for key, value in case.attrs.items())])
