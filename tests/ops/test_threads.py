"""A result's bits don't depend on how many threads shared the work."""

import hashlib
import os
import subprocess
import sys

import pytest

from oarlock.runtime.cpu.model import CpuModel
from oarlock.threadpool import ThreadPool
from tests.ops.harness import ALL_OPS, case_graph, case_label
from tests.ops.random_cases import DRAWN_OPS, draw_cases


def digests(names):
    for name in names:
        op = ALL_OPS[name]
        for case in [*op.make_cases(), *draw_cases(name, 20)]:
            graph, feeds = case_graph(op, case)
            (output,) = CpuModel(graph).run(feeds)
            yield f"{hashlib.sha256(output.tobytes()).hexdigest()} {case_label(op, case)}"


@pytest.mark.op(*DRAWN_OPS)
def test_one_thread_gives_the_same_bits(request):
    if ThreadPool.GetInstance().num_threads == 1:
        pytest.skip("needs two cores")
    environment = {**os.environ, "OARLOCK_NUM_THREADS": "1", "PYTHONPATH": os.pathsep.join(sys.path)}
    names = request.config.getoption("op") or DRAWN_OPS
    command = [sys.executable, __file__, *names]
    alone = subprocess.run(command, env=environment, stdout=subprocess.PIPE, text=True, check=True)
    assert alone.stdout.splitlines() == list(digests(names))


if __name__ == "__main__":
    assert ThreadPool.GetInstance().num_threads == 1
    print(*digests(sys.argv[1:]), sep="\n")
