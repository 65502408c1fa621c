"""`oarlock exec`, on programs that know nothing of oarlock."""

import os
import signal
import subprocess
import sys
import textwrap
import venv

import pytest

EXEC = [sys.executable, "-m", "oarlock.runtime.cli", "exec"]


@pytest.fixture
def run(tmp_path):
    """Runs code as a program under the command, which must end cleanly, and returns what it printed."""

    def call(code, *arguments, options=("--",), python=sys.executable, path=None):
        (tmp_path / "app.py").write_text(textwrap.dedent(code))
        environment = dict(os.environ)
        if path:
            environment["PYTHONPATH"] = os.pathsep.join(filter(None, [str(path), os.environ.get("PYTHONPATH")]))
        command = [*EXEC, *options, python, "app.py", *arguments]
        done = subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, text=True, timeout=50)
        assert (done.returncode, done.stderr) == (0, "")
        return done.stdout.strip()

    return call


def test_the_program_and_its_children_get_the_stand_ins(run):
    code = """
        import multiprocessing, subprocess, sys

        def report():
            from onnxruntime.capi.onnxruntime_pybind11_state import Fail
            import onnxruntime, paddle.inference, paddlelite.lite
            things = Fail, onnxruntime.InferenceSession, paddle.inference.Config, paddlelite.lite.CxxConfig
            print(*{thing.__module__.partition(".")[0] for thing in things}, flush=True)

        if __name__ == "__main__":
            report()
            subprocess.run(["sh", "-c", '"$0" -c "import app; app.report()"', sys.executable], check=True)
            child = multiprocessing.get_context("spawn").Process(target=report)
            child.start()
            child.join()
    """
    assert run(code).split() == ["oarlock"] * 3


def test_nothing_is_loaded_until_it_is_asked_for(run):
    code = """
        import importlib.metadata, importlib.util, sys
        assert importlib.util.find_spec("paddlelite").submodule_search_locations
        list(importlib.metadata.distributions())
        assert not {"numpy", "oarlock.runtime"} & set(sys.modules)
        print(importlib.metadata.metadata("onnxruntime")["Summary"])
        assert len(list(importlib.metadata.distributions(name="paddlelite"))) == 1
        import onnxruntime
        from oarlock.runtime import compat
        compat.install()
        assert importlib.reload(onnxruntime).InferenceSession is compat.onnxruntime.InferenceSession
    """
    assert run(code) == "oarlock, in place of onnxruntime"


def test_threads_may_race_to_the_first_import(run):
    code = """
        import importlib
        from concurrent.futures import ThreadPoolExecutor
        wanted = [("numpy", "ndarray"), ("onnxruntime", "OrtValue"), ("paddle.inference", "Config")]
        wanted += [("onnxruntime.capi.onnxruntime_pybind11_state", "Fail"), ("onnxruntime", "IOBinding")]
        with ThreadPoolExecutor(len(wanted)) as threads:
            print(*threads.map(lambda pair: getattr(importlib.import_module(pair[0]), pair[1]).__name__, wanted))
    """
    assert run(code) == "ndarray OrtValue Config Fail IOBinding"


def test_only_leaves_the_other_packages_alone(run, tmp_path):
    (tmp_path / "onnxruntime.py").write_text("whose = 'theirs'")
    code = "import paddle, onnxruntime; print(paddle.Tensor.__module__.partition('.')[0], onnxruntime.whose)"
    assert run(code, options=["--only", "paddle", "--"]) == "oarlock theirs"


def test_the_users_path_and_sitecustomize_still_work(run, tmp_path):
    (own := tmp_path / "own").mkdir()
    (own / "sitecustomize.py").write_text("import sys; sys.runs = getattr(sys, 'runs', 0) + 1; whose = 'mine'")
    code = "import sys, sitecustomize, onnxruntime; print(sys.runs, sitecustomize.whose, onnxruntime.get_build_info())"
    for options in (["--"], ["--", *EXEC, "--"]):
        printed = run(code, path=own, options=options)
        assert printed.startswith("1 mine ") and "oarlock" in printed


def test_the_program_sees_its_own_arguments_and_path(run, tmp_path):
    code, arguments = "import sys; print(sys.argv, sys.path)", ["--help", "--", "--only", "", "exec", "--version"]
    printed = [run(code, *arguments, options=options) for options in ([], ["--"])]
    plain = subprocess.check_output([sys.executable, "app.py", *arguments], cwd=tmp_path, text=True, timeout=50)
    assert printed == [plain.strip()] * 2


def test_a_python_without_oarlock_runs_until_it_needs_a_stand_in(run, tmp_path):
    venv.create(tmp_path / "bare", symlinks=True)
    code = """
        import sys
        sys.path.clear()  # of any oarlock on PYTHONPATH
        try:
            import onnxruntime
        except ImportError as error:
            print(error)
    """
    assert run(code, python=tmp_path / "bare/bin/python").endswith("bare/bin/python has no oarlock")


@pytest.mark.parametrize(
    ("script", "status"), [("exit 7", 7), ("kill -TERM $$", -signal.SIGTERM), ("kill -PIPE $$", -signal.SIGPIPE)]
)
def test_the_status_is_the_programs(script, status):
    assert subprocess.run([*EXEC, "--", "sh", "-c", script], timeout=50).returncode == status


def test_a_signal_reaches_the_program():
    command = [*EXEC, "--", "sh", "-c", "trap 'exit 9' TERM; echo ready; while :; do sleep 0.05; done"]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as process:
        try:
            assert process.stdout.readline() == b"ready\n"
            process.terminate()
            assert process.wait(50) == 9
        finally:
            process.kill()


def test_mistakes_get_one_line(oarlock, tmp_path):
    assert "name a program" in oarlock("exec", status=2).err
    assert "name a program" in oarlock("exec", "--", status=2).err
    assert "--wrong" in oarlock("exec", "--wrong", "--", tmp_path / "absent", status=2).err
    assert "invalid choice" in oarlock("exec", "--only", "torch", "--", tmp_path / "absent", status=2).err
    assert "absent: No such file" in oarlock("exec", "--", tmp_path / "absent", status=127).err
    assert "Permission denied" in oarlock("exec", "--", tmp_path, status=126).err
    assert signal.getsignal(signal.SIGPIPE) == signal.SIG_IGN
