"""The example extensions, built against get_include() as a user would build them."""

import importlib
import os
import shutil
import subprocess
import sys
import sysconfig
import threading
from pathlib import Path

import numpy as np
import pytest

from oarlock.threadpool import ThreadPool, get_include

pytestmark = pytest.mark.timeout(120)

CORES = ThreadPool.GetInstance().num_threads


def build(source, folder, **environment):
    command = [sys.executable, "setup.py", "build_ext", "--inplace"]
    shutil.copytree(source, folder, dirs_exist_ok=True)
    done = subprocess.run(command, cwd=folder, env=os.environ | environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr


@pytest.fixture(scope="module")
def folder(request, tmp_path_factory):
    folder = tmp_path_factory.mktemp("extension")
    build(request.config.rootpath / "examples/extension", folder, CFLAGS="-O1")
    with pytest.MonkeyPatch.context() as patch:
        patch.syspath_prepend(folder)
        yield folder


@pytest.fixture
def quicksort(folder):
    return importlib.import_module("quicksort")


@pytest.fixture
def counting(folder):
    return importlib.import_module("counting")


@pytest.mark.parametrize(("size", "kinds"), [(0, 1), (1, 1), (2049, 2), (300_000, 1), (300_000, 2**62)])
def test_c_forks_and_joins(quicksort, size, kinds):
    values = np.random.default_rng(size).integers(kinds, size=size)
    expected = np.sort(values)
    quicksort.sort(values)
    np.testing.assert_array_equal(values, expected)


def test_cython_loops_and_forks(counting):
    assert counting.primes_below(100_000) == 9592
    assert counting.fib(25) == 75025


@pytest.mark.skipif(CORES < 2, reason="needs two cores")
def test_helpers_steal_forks(counting, eventually):
    def stolen():
        rows = ThreadPool.GetInstance().stats()["workers"]
        return sum(row["tasks"] for row in rows if row["name"].startswith("helper"))

    before = stolen()
    eventually(lambda: counting.fib(27) == 196418 and stolen() > before)


def test_from_many_threads_and_tasks_at_once(counting):
    results = []
    threads = [threading.Thread(target=lambda: results.append(counting.fib(24))) for _ in range(30)]
    for thread in threads:
        thread.start()
    futures = [ThreadPool.GetInstance().submit(counting.fib, 24) for _ in range(30)]
    for thread in threads:
        thread.join()
    assert results + [future.result() for future in futures] == [46368] * 60


@pytest.mark.parametrize("cores", ["1", ""])
def test_alone_in_a_process_and_in_its_forked_children(folder, script, cores):
    code = """
        import os, threading, counting
        threading.Thread(target=lambda: [counting.fib(22) for _ in iter(int, 1)], daemon=True).start()
        for _ in range(10):
            assert counting.fib(20) == 6765
            if not (child := os.fork()):
                os._exit(counting.fib(24) != 46368)
            print(os.waitpid(child, 0)[1], end="", flush=True)
    """
    path = os.pathsep.join([str(folder), *filter(None, [os.environ.get("PYTHONPATH")])])
    assert script(code, prelude="", PYTHONPATH=path, OARLOCK_NUM_THREADS=cores) == "0" * 10


def test_an_extension_built_for_a_later_table_refuses_to_load(request, tmp_path):
    header = Path(get_include(), "oarlock.h").read_text()
    (tmp_path / "oarlock.h").write_text(header.replace("#define OARLOCK_API_VERSION ", "#define OARLOCK_API_VERSION 9"))
    source = request.config.rootpath / "examples/extension/quicksort.c"
    includes = [f"-I{tmp_path}", f"-I{sysconfig.get_path('include')}"]
    subprocess.run(["cc", "-shared", "-fPIC", *includes, source, "-o", tmp_path / "quicksort.so"], check=True)
    done = subprocess.run([sys.executable, "-c", "import quicksort"], cwd=tmp_path, capture_output=True, text=True)
    assert "ImportError: this extension needs version 9" in done.stderr


@pytest.mark.parametrize("compiler", [["cc", "-xc", "-std=c99"], ["c++", "-xc++", "-std=c++11"]])
def test_the_header_stands_alone(compiler):
    flags = ["-fsyntax-only", "-Wall", "-Wextra", "-pedantic", "-Werror"]
    subprocess.run([*compiler, *flags, Path(get_include(), "oarlock.h")], check=True)
