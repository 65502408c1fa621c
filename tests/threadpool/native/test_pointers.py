"""C function pointers from ctypes, cffi and numba, as loop bodies and as tasks."""

import ctypes
import errno
import importlib
import os
import shlex
import subprocess
import threading
from ctypes import CFUNCTYPE, c_char_p, c_double, c_float, c_int, c_size_t

import cffi
import numpy as np
import pytest

from oarlock.threadpool import _pool, parallel_for
from oarlock.threadpool.native._pointers import as_loop, as_task

pytestmark = pytest.mark.timeout(100)

DECLARATIONS = """
typedef struct { double x, y, z; } Point;
void mark(size_t start, size_t stop);
void mark_narrow(int start, int stop);
int take_marks(int n);
double mixed(int, double, long, float, int, int, int, int, int, int, double, const char *);
float halve(float);
double height(Point);
int crowd(void);
"""
DEFINITIONS = """
#include <stdatomic.h>
#include <unistd.h>
static char marks[100000];
void mark(size_t start, size_t stop) { while (start < stop) marks[start++]++; }
void mark_narrow(int start, int stop) { mark(start, stop); }
int take_marks(int n) { int ok = 1; for (int i = 0; i < 100000; marks[i++] = 0) ok &= marks[i] == (i < n); return ok; }
double mixed(int a, double b, long c, float d, int e, int f, int g, int h, int i, int j, double k, const char *l)
{ return a + 2 * b + 3 * c + 4 * d + 5 * e + 6 * f + 7 * g + 8 * h + 9 * i + 10 * j + 11 * k + 12 * *l; }
float halve(float x) { return x / 2; }
double height(Point point) { return point.z; }
int crowd(void) { static atomic_int inside; inside++; usleep(5000); return inside--; }
"""
SOURCE = "#include <stddef.h>\n" + DECLARATIONS + DEFINITIONS
MIXED = (1, 2.5, -3, 4.5, 5, 6, 7, 8, 9, -10, 11.5, b"\x0c")


@pytest.fixture(scope="module")
def path(tmp_path_factory):
    target = tmp_path_factory.mktemp("pointers") / "library.so"
    compiler = shlex.split(os.environ.get("CC", "cc"))
    subprocess.run([*compiler, "-shared", "-fPIC", "-x", "c", "-", "-o", target], input=SOURCE.encode(), check=True)
    return str(target)


@pytest.fixture(scope="module", params=["ctypes", "cffi", "compiled cffi"])
def library(request, path, tmp_path_factory):
    if request.param == "ctypes":
        library = ctypes.CDLL(path)
        library.mark.argtypes, library.mark.restype = [c_size_t] * 2, None
        library.mark_narrow.argtypes, library.mark_narrow.restype = [c_int] * 2, None
        library.mixed.argtypes = [c_int, c_double, ctypes.c_long, c_float, *[c_int] * 6, c_double, c_char_p]
        library.mixed.restype = c_double
        library.halve.argtypes, library.halve.restype = [c_float], c_float
        return library
    ffi = cffi.FFI()
    ffi.cdef(DECLARATIONS)
    if request.param == "cffi":
        return ffi.dlopen(path)
    folder = tmp_path_factory.mktemp("cffi")
    ffi.set_source("compiled_pointers", SOURCE)
    ffi.compile(str(folder))
    with pytest.MonkeyPatch.context() as patch:
        patch.syspath_prepend(folder)
        return importlib.import_module("compiled_pointers").lib


@pytest.mark.parametrize("fn", [len, int, lambda start, stop: None, "".join, np.add, ctypes.c_int(1), None])
def test_other_objects_are_not_native(fn):
    assert as_loop(fn) is None and as_task(fn, ()) is None


@pytest.mark.parametrize("name", ["mark", "mark_narrow"])
@pytest.mark.parametrize(("n", "grain"), [(0, 1), (1, None), (99_999, None), (5000, 7), (10, 10**30)])
def test_a_loop_covers_each_item_once(library, name, n, grain):
    parallel_for(n, getattr(library, name), grain)
    assert library.take_marks(n)


def test_a_loop_refuses_what_its_body_cannot_take(library):
    with pytest.raises(TypeError, match=r"must be void\(size_t start, size_t stop\), but this one is floating point"):
        as_loop(library.halve)
    with pytest.raises(OverflowError, match="2147483647 at most"):
        as_loop(library.mark_narrow)(2**31, 1)
    with pytest.raises(ValueError, match="grain"):
        parallel_for(5, library.mark, 0)
    with pytest.raises(ValueError, match="n must be 0 or more"):
        parallel_for(-5, library.mark)


def test_undeclared_null_and_gil_bound_pointers(path):
    with pytest.raises(TypeError, match="set argtypes"):
        as_loop(ctypes.CDLL(path).mark)
    with pytest.raises(TypeError, match="without the GIL"):
        as_loop(ctypes.PyDLL(path).mark)
    assert as_task(ctypes.PyDLL(path).crowd, ()) is None
    for null in (CFUNCTYPE(None)(), cffi.FFI().cast("void (*)(void)", 0)):
        with pytest.raises(ValueError, match="NULL"):
            as_task(null, ())


def test_a_task_passes_registers_and_the_stack(library):
    assert as_task(library.mixed, MIXED)() == sum(i * x for i, x in enumerate([*MIXED[:-1], 12], 1))
    assert as_task(library.halve, (3.0,))() == 1.5
    with pytest.raises(TypeError, match="given 0 argument"):
        as_task(library.halve, ())
    with pytest.raises((TypeError, ctypes.ArgumentError)):
        as_task(library.halve, ("text",))()


def test_tasks_hold_permits(library):
    crowds = []
    threads = [
        threading.Thread(target=lambda: crowds.append(as_task(library.crowd, ())())) for _ in range(_pool._CORES + 8)
    ]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert len(crowds) == len(threads) and max(crowds) <= _pool._CORES


def test_structs_variadics_errno_and_errcheck(path):
    ffi = cffi.FFI()
    ffi.cdef(DECLARATIONS)
    library = ffi.dlopen(path)
    assert as_task(library.height, ([1, 2, 3],))() == 3

    libc, text = ctypes.CDLL(None, use_errno=True), ctypes.create_string_buffer(32)
    as_task(libc.snprintf, (text, 32, b"%d %.1f", 7, c_double(2.5)))()
    assert text.value == b"7 2.5"
    libc.close.errcheck = lambda result, fn, args: (result, fn, ctypes.get_errno())
    assert as_task(libc.close, (-1,))() == (-1, libc.close, errno.EBADF)


def test_numba_cfuncs_run_compiled():
    numba = pytest.importorskip("numba")

    @numba.cfunc("int8(int8)")
    def wraps(x):
        return x + 1

    assert as_task(wraps, (127,))() == -128  # its Python source gives 128

    total = np.zeros(1000)
    address = total.ctypes.data
    memset = CFUNCTYPE(None, c_size_t, c_int, c_size_t)(("memset", ctypes.CDLL(None)))

    @numba.cfunc("void(intp, intp)")
    def fill(start, stop):
        memset(address + 8 * start, 1, 8 * (stop - start))

    as_loop(fill)(1000, 1)
    assert total.tobytes() == b"\1" * 8000


def test_none_of_the_libraries_is_imported(script):
    code = """
        from oarlock.threadpool.native._pointers import as_loop
        print(as_loop(len), {"ctypes", "cffi", "_cffi_backend", "numba", "numpy"} & set(sys.modules))
    """
    assert script(code) == "None set()"
