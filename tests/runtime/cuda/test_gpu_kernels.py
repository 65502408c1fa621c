"""Every GPU kernel against its numpy reference, when first queued, when replayed, and from five threads."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from oarlock.runtime.compile import compile_graph
from tests.ops.harness import ALL_OPS, assert_matches, case_graph, case_label, expected

pytestmark = pytest.mark.timeout(600)


@pytest.mark.parametrize("name", ALL_OPS)
def test_kernel_matches_its_reference(name, gpu):
    op, plans = ALL_OPS[name], ""
    for case in op.make_cases():
        graph, feeds = case_graph(op, case)
        model = compile_graph(graph, gpu)
        wanted = expected(op, case)
        with ThreadPoolExecutor(5) as threads:
            for outputs in [model.run(feeds), model.run(feeds), *threads.map(model.run, [feeds] * 5)]:
                assert_matches(*outputs, wanted, case_label(op, case))
        plans += "".join(model.lines)
    assert all(f"<{entry.name}/cuda>" in plans for entry in op.kernels if entry.device == "cuda")
