"""OpenMP's regions, and numba's, hold permits."""

import subprocess
from pathlib import Path

import pytest

pytestmark = pytest.mark.timeout(120)

LOAD = """
        import ctypes
        library = ctypes.CDLL("./regions.so")
        def each_thread(threads, callback):
            return library.each_thread(threads, ctypes.CFUNCTYPE(None, ctypes.c_int)(callback))
"""


@pytest.fixture
def regions(tmp_path):
    def build(*flags):
        source, target = Path(__file__).with_name("regions.c"), tmp_path / "regions.so"
        subprocess.run(["cc", "-shared", "-fPIC", "-fopenmp", *flags, source, "-o", target], check=True)

    return build


@pytest.mark.parametrize("flags", [[], ["-fno-plt", "-Wl,-z,relro,-z,now"]], ids=["lazy", "read-only"])
def test_a_region_holds_a_permit_for_each_thread(adopting, regions, flags):
    regions(*flags)
    code = f"""
        {LOAD}
        [runtime] = found("OpenMP")
        task, inside, ran_meanwhile = [], threading.Barrier(2), []

        def callback(number):
            if inside.wait() == 0:
                task.append(Async(ctypes.CDLL(None).getpid))  # native, so it needs a permit
                time.sleep(0.2)
                ran_meanwhile.append(task[0].done())
            inside.wait()

        assert each_thread(2, callback) == 2 and task[0].result() == os.getpid()
        print(ran_meanwhile, runtime.adopted, runtime.detail)
    """
    printed = adopting(code, OARLOCK_NUM_THREADS="2")
    assert printed == "[False] True regions take permits, and idle threads soon sleep (libraries that use it so far: 1)"


def test_regions_keep_their_size_and_may_call_the_pool_and_blas(adopting, regions):
    regions()
    adopting(f"""
        {LOAD}
        import numpy as np
        adopt()
        a, getpid, right = np.ones((150, 150)), ctypes.CDLL(None).getpid, []

        def callback(number):
            nested = each_thread(2, lambda number: None)
            right.append(((a @ a) == 150).all() and Async(getpid).result() == os.getpid() and nested in (1, 2))

        def lead(number):
            for _ in range(3):
                assert each_thread(1 + number, callback) == 1 + number

        on_threads(2, lead), lead(4)
        assert right == [True] * 24
    """)


def test_a_chosen_wait_policy_stands(adopting, regions):
    regions()
    assert "spin as OMP_WAIT_POLICY" in adopting(f"{LOAD}\n        print(adopt()[0].detail)", OMP_WAIT_POLICY="active")


@pytest.mark.parametrize(("version", "changed"), [("GOMP_5.0", True), ("GOMP_7.0", False), ("OTHER_1.0", False)])
def test_only_a_known_runtime_has_its_spin_count_changed(adopting, tmp_path, version, changed):
    source = "long counts[] = {100, 300000}; void GOMP_parallel() {} void omp_in_parallel() {}"
    source += "int omp_get_max_threads() { return 1; }"
    (tmp_path / "versions").write_text(version + " { global: *; };")
    command = ["cc", "-shared", "-fPIC", "-Wl,--version-script=versions", "-x", "c", "-", "-o", "libgomp.so"]
    subprocess.run(command, input=source, text=True, check=True, cwd=tmp_path)
    code = """
        import ctypes
        counts = (ctypes.c_long * 2).in_dll(ctypes.CDLL("./libgomp.so"), "counts")
        adopt()
        print(counts[1] != 300_000)
    """
    assert adopting(code) == str(changed)


def test_a_later_runtime_keeps_to_the_pools_size(adopting, regions):
    regions()
    code = f"""
        adopt()
        {LOAD}
        on_threads(1, lambda _: print(library.omp_get_max_threads()))
    """
    assert adopting(code, OARLOCK_NUM_THREADS="1") == "1"


@pytest.mark.parametrize(("layer", "adopted"), [("omp", True), ("workqueue", False)])
def test_numba_is_adopted_through_openmp(adopting, layer, adopted):
    pytest.importorskip("numba.np.ufunc.omppool", exc_type=ImportError)
    code = """
        adopt()
        import numba
        numba.get_num_threads()
        print(found("numba")[0].adopted, any("so far: 1" in runtime.detail for runtime in found("OpenMP")))
    """
    assert adopting(code, NUMBA_THREADING_LAYER=layer) == f"{adopted} {adopted}"
