"""Files that hold float16, as the four-bit ones often do."""

import numpy as np
import pytest

from builders.onnx_models import model, noise
from oarlock.runtime import Predictor
from oarlock.runtime.load import load_graph
from oarlock.runtime.passes import optimize


def test_a_table_is_widened_only_for_a_gpu():
    table, ids = noise(50, 8).astype(np.float16), np.array([3, -1, 0])
    made = model("(int64[N] ids) => (y) { rows = Gather(table, ids)  y = Cast<to = 1>(rows) }", table=table)
    predictor = Predictor(made.SerializeToString())
    assert "float16[50, 8]" in predictor.explain() and "[GIL]" not in predictor.explain()
    np.testing.assert_array_equal(predictor.run([ids])[0], table[ids].astype(np.float32), strict=True)
    optimize(graph := load_graph(made.SerializeToString()), on_cpu=False)
    assert not any(node.output.dtype == np.float16 for node in graph.main.walk())


def _around_each_tie():
    halves = np.arange(0x7C00, dtype=np.uint16).view(np.float16).astype(np.float32)
    ties = (halves + np.append(halves[1:], np.float32(65536))) / 2
    sizes = np.concatenate([halves, ties, np.nextafter(ties, 0), np.nextafter(ties, np.inf)])
    sizes = np.append(sizes, np.float32([1e-40, 1e5, 3e38, np.inf]))
    return np.concatenate([sizes, -sizes, np.float32([np.nan])])


@pytest.mark.parametrize(
    ("kind", "x"),
    [
        ("float", _around_each_tie()),
        ("int64", np.append(np.arange(-70000, 70000), 2**62)),
        ("bool", np.array([True, False])),
    ],
)
def test_a_cast_gives_the_nearest_half_without_the_gil(kind, x):
    predictor = Predictor(model(f"({kind}[N] x) => (y) {{ y = Cast<to = 10>(x) }}").SerializeToString())
    with np.errstate(over="ignore"):
        assert predictor.run([x])[0].tobytes() == x.astype(np.float16).tobytes()
    assert "[GIL]" not in predictor.explain()
