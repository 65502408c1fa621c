"""numpy's and scipy's OpenBLAS on our threads."""

import subprocess
import sys
from pathlib import Path

import pytest

pytestmark = pytest.mark.timeout(120)

# Whole numbers make every product exact, and a random vector checks one without BLAS.
CHECKS = """
        import numpy as np, scipy.linalg

        def product(seed, multiply=np.matmul, shape=(160, 170, 180)):
            rng, (rows, depth, columns) = np.random.default_rng(seed), shape
            a, b, probe = (rng.integers(-9, 10, size) for size in [(rows, depth), (depth, columns), columns])
            result = multiply(a.astype(float), b.astype(float))
            assert (result.astype(int) @ probe == a @ (b @ probe)).all()

        def with_gil(seed):
            product(seed, lambda a, b: scipy.linalg.blas.dgemm(1, a, b))

        def wide_lu(seed):
            a = np.random.default_rng(seed).random((120, 400))
            factors, pivots, _ = scipy.linalg.lapack.dgetrf(a)
            rebuilt = (np.tril(factors[:, :120], -1) + np.eye(120)) @ np.triu(factors)
            assert np.allclose(rebuilt, scipy.linalg.lapack.dlaswp(a, pivots))

        def solve(seed):
            a = np.random.default_rng(seed).integers(-9, 10, (250, 250)) + 200 * np.eye(250, dtype=int)
            assert np.allclose(np.linalg.solve(a.astype(float), a.sum(1).astype(float)), 1)
"""


@pytest.mark.parametrize("first", ["adopt()", "import numpy, scipy.linalg; adopt()"], ids=["before", "after"])
@pytest.mark.parametrize("call", ["product", "with_gil"], ids=["numpy", "scipy"])
def test_a_product_runs_on_a_team(adopting, first, call):
    code = f"""
        {first}
        {CHECKS}
        assert not threads_named("oarlock-t")
        {call}(0)
        assert threads_named("oarlock-t") and adopt() == adopt()
        print(sorted((Path(library.path).parent.name, library.adopted) for library in found("OpenBLAS")))
    """
    assert adopting(code) == "[('numpy.libs', True), ('scipy.libs', True)]"


def test_nothing_is_adopted_unasked(adopting):
    assert adopting(f"{CHECKS}\n        product(0); print(threads_named('oarlock-t'))") == "[]"


@pytest.mark.parametrize("blas_threads", [0, 3], ids=["as found", "three threads"])
def test_products_and_lu_from_threads_tasks_and_loops_at_once(adopting, effort, blas_threads):
    """A native loop's body holds a permit while it waits for the GIL, or for a lock of OpenBLAS's."""
    adopting(f"""
        {CHECKS}
        import ctypes, threadpoolctl
        adopt()
        threadpoolctl.threadpool_limits({blas_threads} or None, "blas")
        finished = []

        @ctypes.CFUNCTYPE(None, ctypes.c_size_t, ctypes.c_size_t)
        def native_body(start, stop):
            for seed in range(start, stop):
                product(seed)
                finished.append(seed)

        kinds = [
            product,
            with_gil,
            solve,
            wide_lu,
            lambda seed: product(seed, shape=(40, 30, 20_000)),
            lambda seed: Async(product, seed).result(),
            lambda seed: parallel_for(2, lambda start, stop: with_gil(seed)),
            lambda seed: parallel_for(2, native_body),
        ]
        rounds = {min(effort, 4) * (2 if blas_threads else 8)}
        on_threads(len(kinds), lambda kind: [kinds[kind](seed) for seed in range(rounds)])
        assert len(finished) == 2 * rounds and threads_named("oarlock-t")
    """)


def test_a_child_that_is_forked_during_products_can_multiply_and_solve(adopting):
    adopting(f"""
        {CHECKS}
        import signal
        adopt()
        stop, a = threading.Event(), np.ones((400, 400))

        def work(role):
            while role and not stop.is_set():
                assert ((a @ a) == 400).all()
            try:
                for seed in range(0 if role else 6):
                    if not (child := os.fork()):
                        signal.alarm(20)
                        product(seed), solve(seed)
                        os._exit(0 if threads_named("oarlock-t") else 1)
                    assert os.waitpid(child, 0)[1] == 0
            finally:
                stop.set()

        product(0)
        on_threads(3, work)
    """)


def test_its_own_threads_stop_spinning_and_ours_end(adopting):
    adopting(f"""
        {CHECKS}
        import ctypes
        from oarlock.threadpool.adoption import binaries
        for library in found("OpenBLAS"):
            offsets = {{variable.name: variable.offset for variable in binaries.variables(library.path)}}
            base = binaries.address_of(ctypes.CDLL(library.path), "blas_num_threads") - offsets["blas_num_threads"]
            assert ctypes.c_uint.from_address(base + offsets["thread_timeout"]).value < 1 << 20
        product(0), solve(0)
        count = len(threads_named("")) - len(threads_named("oarlock-t"))
        while len(os.listdir("/proc/self/task")) > count:
            time.sleep(0.05)
        states = [(task / "stat").read_text().rpartition(") ")[2][0] for task in threads_named("")]
        assert states.count("R") == 1, states
    """)


def test_it_keeps_to_the_pools_size(adopting):
    code = f"""
        {CHECKS}
        import threadpoolctl
        adopt(), product(0)
        print({{pool["num_threads"] for pool in threadpoolctl.threadpool_info()}}, threads_named("oarlock-t"))
    """
    assert adopting(code, OARLOCK_NUM_THREADS="1") == "{1} []"


def test_without_room_for_a_team_a_product_runs_on_its_own_threads(adopting):
    adopting(f"""
        {CHECKS}
        import resource
        product(0), adopt()
        size = int(Path("/proc/self/statm").read_text().split()[0]) * resource.getpagesize()
        resource.setrlimit(resource.RLIMIT_AS, (size + (100 << 20), resource.RLIM_INFINITY))
        product(1), product(2, shape=(40, 30, 20_000))
        assert not threads_named("oarlock-t")
    """)


@pytest.mark.parametrize(
    ("prefix", "config", "reason"),
    [
        ("scipy_", "OpenBLAS 0.4.0 MAX_THREADS=64", "this version is not known"),
        ("scipy_", "OpenBLAS 0.3.30 MAX_THREADS=24", "it is not the build of"),
        ("", "OpenBLAS 0.3.30 MAX_THREADS=64", "it is not the build of"),
    ],
)
def test_an_unknown_one_is_left_alone(adopting, tmp_path, prefix, config, reason):
    source = f"""
        const char *{prefix}openblas_get_config(void) {{ return "{config}"; }}
        int {prefix}openblas_get_parallel(void) {{ return 1; }}
        void {prefix}openblas_set_threads_callback_function(void *hook) {{ __builtin_trap(); }}
    """
    command = ["cc", "-shared", "-fPIC", "-x", "c", "-", "-o", tmp_path / "libopenblas.so"]
    subprocess.run(command, input=source, text=True, check=True)
    code = "import ctypes; ctypes.CDLL('./libopenblas.so'); [library] = adopt(); print(library.adopted, library.detail)"
    assert adopting(code).startswith(f"False {reason}")


@pytest.mark.timeout(3600)
def test_the_linear_algebra_tests_of_numpy_and_scipy(effort, tmp_path):
    """A seeded slice, or all of them under `make check-all`."""
    selection = ["--all"] if effort > 1 else []
    command = [sys.executable, Path(__file__).with_name("linalg_suites.py"), *selection]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 0 and " passed" in done.stdout, done.stdout[-5000:] + done.stderr
