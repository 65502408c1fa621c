"""The search of the loaded libraries, beside the loader's other users."""

import subprocess

import pytest

pytestmark = pytest.mark.timeout(120)


def test_another_thread_may_be_listing_the_libraries_from_python(adopting):
    """It holds the loader's lock, and needs the GIL to let go."""
    adopting("""
        import ctypes
        libc, inside = ctypes.CDLL(None), threading.Event()
        adopt()

        @ctypes.CFUNCTYPE(ctypes.c_int, ctypes.c_void_p, ctypes.c_size_t, ctypes.c_void_p)
        def visit(*_):
            inside.set()
            time.sleep(0.2)
            return 1

        threading.Thread(target=libc.dl_iterate_phdr, args=(visit, None)).start()
        inside.wait()
        adopt()
    """)


def test_a_child_that_is_forked_during_a_search_can_load_a_library(adopting):
    adopting("""
        import signal
        adopt()
        stop = threading.Event()

        def work(searches):
            while searches and not stop.is_set():
                adopt()
            try:
                for _ in range(0 if searches else 30):
                    if not (child := os.fork()):
                        signal.alarm(20)
                        adopt()
                        import _csv
                        os._exit(0)
                    assert os.waitpid(child, 0)[1] == 0
            finally:
                stop.set()

        on_threads(2, work)
    """)


def test_a_library_that_was_searched_can_still_be_unloaded(adopting, tmp_path):
    command = ["cc", "-shared", "-fPIC", "-x", "c", "-", "-o", tmp_path / "plugin.so"]
    subprocess.run(command, input="int unused;", text=True, check=True)
    adopting("""
        import ctypes, _ctypes
        ctypes.CDLL("libgomp.so.1")
        plugin = ctypes.CDLL("./plugin.so")
        assert found("OpenMP")
        _ctypes.dlclose(plugin._handle)
        assert "plugin.so" not in Path("/proc/self/maps").read_text()
    """)
