"""numpy's and scipy's OpenBLAS on our threads."""

import platform
import subprocess
import sys
from pathlib import Path

import pytest

pytestmark = [pytest.mark.timeout(120), pytest.mark.skipif(platform.machine() != "x86_64", reason="it is left alone")]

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

        def symmetric(seed, multiply=lambda a: a @ a.T):
            rng = np.random.default_rng(seed)
            a, probe = rng.integers(-9, 10, (200, 300)), rng.integers(-9, 10, 200)
            assert (np.triu(multiply(a.astype(float))).astype(int) @ probe == np.triu(a @ a.T) @ probe).all()

        def loops_in(work):
            with trace("trace.json"):
                work()
            return Path("trace.json").read_text().count("parallel_for")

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
def test_general_products_are_loops_and_others_are_teams(adopting, first):
    code = f"""
        {first}
        {CHECKS}
        assert loops_in(lambda: product(0)) and loops_in(lambda: with_gil(0)) and not threads_named("oarlock-t")
        symmetric(0), symmetric(0, lambda a: scipy.linalg.blas.dsyrk(1, a))
        assert threads_named("oarlock-t") and adopt() == adopt()
        print(sorted((Path(library.path).parent.name, library.adopted) for library in found("OpenBLAS")))
    """
    assert adopting(code) == "[('numpy.libs', True), ('scipy.libs', True)]"


def test_nothing_is_adopted_unasked(adopting):
    assert adopting(f"{CHECKS}\n        product(0); print(threads_named('oarlock-'))") == "[]"


def test_every_form_of_product_is_cut_into_the_right_tiles(adopting):
    """For any number of threads, with bands that are ragged or empty, and in more than one step."""
    adopting(f"""
        {CHECKS}
        import itertools, threadpoolctl
        adopt()
        rng, libraries = np.random.default_rng(0), threadpoolctl.ThreadpoolController()
        shapes = [(131, 67, 301), (1001, 1100, 9), (5, 60, 30_001), (37, 3001, 41), (3001, 100, 17)]
        forms = itertools.product([np.float32, np.float64, np.complex64, np.complex128], range(3), range(3))
        for (dtype, left, right), (m, k, n) in zip(forms, itertools.cycle(shapes)):
            unit = 1j if np.dtype(dtype).kind == "c" else 1
            a, b, c = (
                (rng.integers(-3, 4, shape, np.int8) + unit * rng.integers(-3, 4, shape, np.int8)).astype(dtype)
                for shape in [(m, k), (k, n), (m, n)]
            )
            stored = [[x, x.T, x.conj().T][form] for x, form in [(a, left), (b, right)]]
            gemm = scipy.linalg.get_blas_funcs("gemm", dtype=dtype)
            with libraries.limit(limits=1, user_api="blas"):
                expected = 2 * (a @ b) + 3 * c
            with libraries.limit(limits=int(rng.choice([2, 3, 4, 6, 8])), user_api="blas"):
                assert (gemm(2, *stored, 3, c, left, right) == expected).all(), (dtype, left, right, m)
                assert (2 * (a @ np.asarray(b, order="CFC"[right])) + 3 * c == expected).all()
        assert not threads_named("oarlock-t")
    """)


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
            symmetric,
            lambda seed: product(seed, shape=(40, 30, 20_000)),
            lambda seed: Async(product, seed).result(),
            lambda seed: parallel_for(2, lambda start, stop: with_gil(seed)),
            lambda seed: parallel_for(2, native_body),
        ]
        rounds = {min(effort, 4) * (2 if blas_threads else 8)}
        on_threads(len(kinds), lambda kind: [kinds[kind](seed) for seed in range(rounds)])
        symmetric(0)  # a teammate that has long been idle ends
        assert len(finished) == 2 * rounds and threads_named("oarlock-t")
    """)


def test_every_thread_rounds_as_the_caller_does(adopting):
    """And not as the thread that happened to start it."""
    adopting("""
        import ctypes, numpy as np
        adopt()
        set_rounding, NEAREST, UPWARD = ctypes.CDLL("libm.so.6").fesetround, 0, 0x800
        a = np.zeros((600, 600))
        a[:, :2] = 1, 2.0**-40
        for rounding in (UPWARD, NEAREST, UPWARD):
            set_rounding(rounding)
            for b in [a.T, a.T.copy()] * 3:
                assert (a @ b == 1 + 2.0**-52 * (rounding == UPWARD)).all()
    """)


def test_a_child_that_is_forked_during_products_can_multiply_and_solve(adopting):
    adopting(f"""
        {CHECKS}
        import signal
        adopt()
        stop, a = threading.Event(), np.ones((400, 400))

        def work(role):
            while role and not stop.is_set():
                assert ((a @ [a, a.T][role - 1]) == 400).all()
            try:
                for seed in range(0 if role else 6):
                    if not (child := os.fork()):
                        signal.alarm(20)
                        product(seed), symmetric(seed), solve(seed)
                        os._exit(0 if threads_named("oarlock-t") else 1)
                    assert os.waitpid(child, 0)[1] == 0
            finally:
                stop.set()

        product(0)
        on_threads(3, work)
    """)


@pytest.mark.parametrize(("folder", "getrf"), [("numpy.libs", "scipy_dgetrf_64_"), ("scipy.libs", "scipy_dgetrf_")])
def test_exit_takes_nothing_from_under_another_threads_lu(adopting, preloaded, folder, getrf):
    code = f"""
        import ctypes, scipy.linalg
        [path] = [library.path for library in found("OpenBLAS") if Path(library.path).parent.name == {folder!r}]
        ctypes.CDLL({preloaded("outlast_exit")!r}).start(ctypes.CDLL(path).{getrf})
    """
    assert adopting(code) == "outlasted"


def test_its_own_threads_stop_spinning_and_ours_end(adopting):
    adopting(f"""
        {CHECKS}
        import ctypes
        from oarlock.threadpool.adoption import binaries
        for library in found("OpenBLAS"):
            offsets = {{variable.name: variable.offset for variable in binaries.variables(library.path)}}
            base = binaries.address_of(ctypes.CDLL(library.path), "blas_num_threads") - offsets["blas_num_threads"]
            assert ctypes.c_uint.from_address(base + offsets["thread_timeout"]).value < 1 << 20
        symmetric(0), solve(0)
        count = len(threads_named("")) - len(threads_named("oarlock-t"))
        while len(os.listdir("/proc/self/task")) > count:
            time.sleep(0.05)
        # A thread that only waits for a CPU also shows as running. One that spins fails by the timeout.
        while [read(task / "stat").rpartition(") ")[2][:1] for task in threads_named("")].count("R") > 1:
            time.sleep(0.05)
    """)


def test_it_keeps_to_the_pools_size(adopting):
    code = f"""
        {CHECKS}
        import threadpoolctl
        adopt(), symmetric(0)
        print({{pool["num_threads"] for pool in threadpoolctl.threadpool_info()}}, threads_named("oarlock-t"))
    """
    assert adopting(code, OARLOCK_NUM_THREADS="1") == "{1} []"


def test_without_room_for_scratch_a_product_runs_on_its_own_threads(adopting):
    adopting(f"""
        {CHECKS}
        import resource
        product(0), adopt()
        size = int(Path("/proc/self/statm").read_text().split()[0]) * resource.getpagesize()
        resource.setrlimit(resource.RLIMIT_AS, (size + (100 << 20), resource.RLIM_INFINITY))
        product(1), product(2, shape=(40, 30, 20_000)), symmetric(3)
        assert not threads_named("oarlock-")
    """)


@pytest.mark.parametrize(
    ("prefix", "config", "reason"),
    [
        ("scipy_", "OpenBLAS 0.4.0 MAX_THREADS=64", "this version is not known"),
        ("scipy_", "OpenBLAS 0.3.30 MAX_THREADS=24", "it is not the build of"),
        ("", "DYNAMIC_ARCH NO_AFFINITY Haswell", "it does not tell its version"),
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
