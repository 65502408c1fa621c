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


def test_a_fork_waits_for_a_search_to_end(adopting):
    """Or the child could have the loader's lock held, or the variables that are set for OpenCV."""
    adopting("""
        import cv2
        inside = threading.Event()
        cv2.getNumThreads = lambda: (inside.set(), time.sleep(0.2))
        threading.Thread(target=adopt).start()
        inside.wait()
        if not (child := os.fork()):
            os._exit("OPENCV_CORE_PLUGIN_PATH" in os.environ or not adopt())
        assert os.waitpid(child, 0)[1] == 0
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
