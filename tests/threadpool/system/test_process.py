"""The pool and its process: imports, size, idleness, fork and exit."""

import sysconfig
from pathlib import Path

import pytest

from oarlock.threadpool.system.cores import cgroup_limits

pytestmark = pytest.mark.timeout(60)


def test_importing_needs_only_the_standard_library_and_starts_no_thread(script):
    code = """
        import os, sys
        before = set(sys.modules)
        import oarlock.threadpool
        packages = {name.split(".")[0] for name in set(sys.modules) - before} - sys.stdlib_module_names
        print(*(name for name in packages if "cython" not in name), len(os.listdir("/proc/self/task")))
    """
    assert script(code, prelude="") == "oarlock 1"


@pytest.mark.skipif(not sysconfig.get_config_var("Py_GIL_DISABLED"), reason="needs a free-threaded Python")
def test_the_gil_stays_off(script):
    assert script("print(Async(sys._is_gil_enabled).result())") == "False"


def test_the_size_follows_the_affinity_mask(script):
    code = """
        import os
        os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])
        from oarlock.threadpool import ThreadPool
        print(ThreadPool.GetInstance().num_threads)
    """
    assert script(code, prelude="") == "1"


def test_the_environment_caps_the_size_and_never_raises_it(script):
    code = "print(ThreadPool.GetInstance().stats()['cores'])"
    assert script(code, OARLOCK_NUM_THREADS="1") == "1"
    assert script(code, OARLOCK_NUM_THREADS="9999") == script(code, OARLOCK_NUM_THREADS="")


@pytest.mark.parametrize("value", ["0", "-2", "1.5", "many"])
def test_a_bad_cap_is_a_clear_error(script, value):
    code = """
        try:
            import oarlock.threadpool
        except ValueError as error:
            print(error)
    """
    message = script(code, prelude="", OARLOCK_NUM_THREADS=value)
    assert "OARLOCK_NUM_THREADS" in message and repr(value) in message


V1 = ("cgroup cgroup rw,cpu,cpuacct", "4:cpuset:/other\n3:cpu,cpuacct:/a/b\n0::/\n")
V2 = ("cgroup2 cgroup2 rw", "0::/a/b\n")


@pytest.mark.parametrize(
    ("kind", "root", "files", "limits"),
    [
        (V2, "/", {"a/b/cpu.max": "max 100000"}, []),
        (V2, "/", {"a/cpu.max": "150000 100000", "a/b/cpu.max": "800000 100000", "c/cpu.max": "1 100000"}, [2, 8]),
        (V2, "/a", {"b/cpu.max": "10000 100000"}, [1]),
        (V2, "/elsewhere", {"cpu.max": "300000 100000"}, [3]),
        (V1, "/", {"a/b/cpu.cfs_quota_us": "-1", "a/b/cpu.cfs_period_us": "100000"}, []),
        (V1, "/", {"a/cpu.cfs_quota_us": "200000", "a/cpu.cfs_period_us": "50000"}, [4]),
        (V1, "/a/b", {"cpu.cfs_quota_us": "50000", "cpu.cfs_period_us": "100000"}, [1]),
    ],
)
def test_cgroup_quotas(tmp_path, kind, root, files, limits):
    (filesystem, groups), mount = kind, tmp_path / "the mount"
    for name, text in files.items():
        (mount / name).parent.mkdir(parents=True, exist_ok=True)
        (mount / name).write_text(text + "\n")
    escaped = str(mount).replace(" ", "\\040")
    (tmp_path / "mountinfo").write_text(f"35 25 0:30 {root} {escaped} rw shared:9 - {filesystem}\n")
    (tmp_path / "cgroup").write_text(groups)
    assert list(cgroup_limits(tmp_path)) == limits


@pytest.mark.parametrize(("outer", "inner"), [("100000", "max"), ("max", "50000"), ("90000", "6400000")])
def test_the_size_is_the_tightest_nested_quota(script, tmp_path, outer, inner):
    (tmp_path / "a/b").mkdir(parents=True)
    (tmp_path / "a/cpu.max").write_text(f"{outer} 100000\n")
    (tmp_path / "a/b/cpu.max").write_text(f"{inner} 100000\n")
    (tmp_path / "mountinfo").write_text(f"35 25 0:30 / {tmp_path} rw - cgroup2 cgroup2 rw\n")
    (tmp_path / "cgroup").write_text("0::/a/b\n")
    code = """
        import os, pathlib
        read = pathlib.Path.read_bytes
        pathlib.Path.read_bytes = lambda path: read(pathlib.Path(str(path).replace("/proc/self/", "")))
        os.sched_getaffinity = lambda _: range(8)
        from oarlock.threadpool import ThreadPool
        print(ThreadPool.GetInstance().num_threads)
    """
    assert script(code, prelude="") == "1"


def test_an_idle_pool_stops_running_altogether(sized_script):
    code = """
        def run_times():
            others = set(os.listdir("/proc/self/task")) - {str(os.getpid())}
            return {tid: time.clock_gettime_ns(~int(tid) << 3 | 6) for tid in others}  # Linux's clock for a thread

        for future in [Async(sum, range(1000)) for _ in range(1000)]:
            future.result()
        before = None
        while (now := run_times()) != before:
            before = now
            time.sleep(0.3)
        print(bool(now))
    """
    assert sized_script(code) == "True"


def test_a_spare_worker_blocks_only_the_signals_that_the_application_does(script):
    code = """
        import signal
        signal.pthread_sigmask(signal.SIG_SETMASK, [signal.SIGUSR1])
        barrier = threading.Barrier(3)  # so the monitor starts two of the workers

        def blocked():
            barrier.wait(30)
            return [int(number) for number in signal.pthread_sigmask(signal.SIG_BLOCK, [])]

        with ThreadPool(1) as pool:
            masks = [pool.submit(blocked) for _ in range(3)]
        assert [mask.result() for mask in masks] == [[signal.SIGUSR1]] * 3
    """
    script(code)


def test_a_forked_child_has_a_working_pool_and_no_stale_futures(sized_script):
    code = """
        from concurrent.futures import BrokenExecutor, wait
        pool, go = ThreadPool(2), threading.Event()
        finished, unfinished = pool.submit(int, "1"), pool.submit(go.wait)
        finished.wait()
        if not os.fork():
            assert finished.result() == 1 and wait([unfinished]).done
            assert isinstance(unfinished.exception(), BrokenExecutor) and "fork" in str(unfinished.exception())
            barrier = threading.Barrier(2)
            with pool:
                both = [pool.submit(barrier.wait, 20) for _ in range(2)]
            Async(print, sum(future.result() for future in both))
            sys.exit()
        status = os.wait()[1]
        go.set()
        print(status, unfinished.result())
    """
    assert sized_script(code).split() == ["1", "0", "True"]


def test_forking_under_load_from_any_thread(sized_script):
    code = """
        def load():
            while not stop.is_set():
                with ThreadPool(2) as pool:
                    pool.submit(lambda: [Async(int) for _ in range(50)][-1].result())

        def fork():
            child = os.fork()
            if not child:
                os._exit(Async(lambda: Async(int, "7").result(20)).result(20))
            return os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])

        stop = threading.Event()
        threading.Thread(target=load).start()
        print({code for _ in range(15) for code in (fork(), Async(fork).result())})
        stop.set()
    """
    assert sized_script(code) == "{7}"


def test_a_multiprocessing_child_finishes_its_tasks(sized_script):
    code = """
        import multiprocessing
        def child():
            Async(lambda: (time.sleep(0.05), os.write(1, b"finished")))
        Async(int).result()
        process = multiprocessing.get_context("fork").Process(target=child)
        process.start()
        process.join()
    """
    assert sized_script(code) == "finished"


def test_a_multiprocessing_child_finishes_tasks_that_pass_between_pools(sized_script):
    code = """
        import multiprocessing
        def relay(hops):
            time.sleep(0.005)
            if hops:
                (Async, AsyncIO, ThreadPool(1).submit)[hops % 3](relay, hops - 1)
            else:
                os.write(1, b"finished")
        process = multiprocessing.get_context("fork").Process(target=relay, args=[12])
        process.start()
        process.join()
    """
    assert sized_script(code) == "finished"


def test_daemon_threads_whose_tasks_pass_between_pools_do_not_hold_up_exit(sized_script):
    code = """
        def serve():
            try:
                while True:
                    Async(lambda: AsyncIO(time.sleep, 0.002).then(str).result()).result()
                    served.set()
            except RuntimeError:
                pass
        served = threading.Event()
        for _ in range(8):
            threading.Thread(target=serve, daemon=True).start()
        print(served.wait(30))
    """
    assert sized_script(code) == "True"


def test_submitted_tasks_finish_before_exit(sized_script):
    code = """
        def relay(hops):
            time.sleep(0.005)
            if hops:
                (ThreadPool(1) if hops % 2 else ThreadPool.GetInstance()).submit(relay, hops - 1)
            else:
                os.write(1, b"done ")

        def outlive_main():
            threading.main_thread().join()
            Async(relay, 6)

        Async(relay, 6)
        threading.Thread(target=outlive_main).start()
    """
    assert sized_script(code) == "done done"


def test_a_thread_that_outlives_the_main_one_can_import_and_use_it(script):
    code = """
        import threading
        def late():
            threading.main_thread().join()
            from oarlock.threadpool import Async
            print(Async(int, "3").result())
        threading.Thread(target=late).start()
    """
    assert script(code, prelude="") == "3"


def test_a_task_can_use_an_executor_during_exit(sized_script):
    code = """
        executor = ThreadPoolExecutor()
        executor.submit(int).result()  # 3.12 starts no Python thread during exit
        Async(lambda: (time.sleep(0.05), executor.submit(print, "finished")))
    """
    assert sized_script(code) == "finished"


def test_a_fork_fails_unfinished_maps_and_combinations_and_renews_executors(sized_script):
    code = """
        from concurrent.futures import BrokenExecutor
        go, executor = threading.Event(), ThreadPoolExecutor(2)
        results = ThreadPool.GetInstance().map(go.wait, [None])
        stuck = [executor.submit(go.wait) for _ in range(3)]
        stuck += [stuck[0].then(int), when_all(stuck), AsyncIO(go.wait)]
        if not os.fork():
            assert isinstance(Async(next, results).exception(), BrokenExecutor)
            assert all(isinstance(future.exception(), BrokenExecutor) for future in stuck)
            barrier = threading.Barrier(2)
            print(sum(executor.map(barrier.wait, [20, 20])))
            sys.exit()
        status = os.wait()[1]
        go.set()
        print(status, next(results))
    """
    assert sized_script(code).split() == ["1", "0", "True"]


def test_a_child_can_confine_its_threads_though_the_parent_was_doing_so(script):
    code = """
        import signal
        from oarlock.threadpool.interface import affinity
        affinity._lock.acquire()
        if not os.fork():
            signal.alarm(20)
            affinity.confine_threads(affinity.ALLOWED)
            os._exit(0)
        print(os.wait()[1])
    """
    assert script(code) == "0"


@pytest.mark.parametrize(("version", "free_threaded"), [((3, 9), 0), ((3, 15), 0), ((3, 13), 1)])
def test_the_build_refuses_an_untested_python(script, version, free_threaded):
    code = f"""
        import numpy, runpy, setuptools.command.build_ext, sysconfig
        sys.version_info, sysconfig.get_config_vars()["Py_GIL_DISABLED"] = {version}, {free_threaded}
        try:
            runpy.run_path({str(Path(__file__).parents[3] / "setup.py")!r})
        except SystemExit as refusal:
            print(refusal)
    """
    assert script(code).startswith(f"oarlock cannot be built for CPython 3.{version[1]}{'t' * free_threaded}: ")
