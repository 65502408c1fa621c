"""C programs that start Python for themselves, most of them under AddressSanitizer and its leak checker."""

import os
import re
import shlex
import shutil
import subprocess
import sys
import sysconfig
from pathlib import Path

import pytest

from builders.programs import Builder
from manual import examples
from oarlock.runtime.capi import get_include, get_library
from oarlock.runtime.cli import _c_flags
from oarlock.runtime.compat._gpu import count_gpus
from tests.runtime.capi.c_programs import SANITIZED, STRICT, build, execute, write_case

SSD, SMALL = "fluid/mobilenet_ssd", "fluid_ops/gather"
TWINS = "fluid_ops/layer_norm", "fluid_ops/prelu"  # which take the same input


def test_the_original_test_passes_and_the_leak_checker_can_fail(tmp_path):
    program, arguments = build("original.c", tmp_path, *SANITIZED), write_case(tmp_path, SSD)
    done = execute(program, *arguments)
    assert done.stdout.count("floats, the first") == 2
    assert done.stderr == ""
    assert "LeakSanitizer: detected memory leaks" in execute(program, *arguments, "leak", status=1).stderr


def test_the_original_test_passes_as_cpp(tmp_path):
    execute(build("original.c", tmp_path, "-xc++", "-std=c++11", compiler="c++"), *write_case(tmp_path, SSD, 2))


def test_every_form_gives_paddles_answers(tmp_path):
    cases = [(f"fluid_ops/{name}", 0) for name in ("gather", "compare_logical", "cast_round", "elementwise_integer")]
    cases += [("fluid/human_segmentation", 0), (SSD, 1), (SSD, 3), ("fluid/step_rnn", 2), ("fluid/ocr_attention", 3)]
    arguments = [path for case in cases for path in write_case(tmp_path, *case)]
    assert len(execute(build("forms.c", tmp_path, *SANITIZED), *arguments).stdout.splitlines()) == len(cases)


def test_a_config_keeps_its_own_model_until_it_changes(tmp_path):
    arguments = []
    for name in TWINS:
        model, case = write_case(tmp_path, name)
        arguments += [shutil.copytree(model, tmp_path / f"{model.name} é"), case]
    done = execute(build("configs.c", tmp_path, *SANITIZED), *arguments)
    assert (int(done.stdout), done.stderr.count("running on the CPU")) == ((1, 0) if count_gpus() else (0, 1))


def test_mistakes_get_messages(tmp_path):
    execute(build("mistakes.c", tmp_path, *SANITIZED), *write_case(tmp_path, SMALL))


def test_threads_share_configs_and_keep_their_own_errors(tmp_path):
    execute(build("threads.c", tmp_path, *SANITIZED), *(path for name in TWINS for path in write_case(tmp_path, name)))


def test_the_process_stays_the_programs_own(tmp_path):
    done = execute(build("guest.c", tmp_path), *write_case(tmp_path, SMALL), status=7, LANG="C.UTF-8")
    assert (done.stdout, done.stderr) == ("not flushed", "")


def test_a_python_that_cannot_start_is_an_error_and_not_an_abort(tmp_path):
    program, arguments = build("forms.c", tmp_path), write_case(tmp_path, SMALL)
    assert "OARLOCK_PYTHON is '/none'" in execute(program, *arguments, status=2, OARLOCK_PYTHON="/none").stderr
    assert "[cannot start" in execute(program, *arguments, status=2, PYTHONHOME=str(tmp_path)).stderr
    (tmp_path / "numpy.py").write_text("raise ImportError('broken')")
    assert "cannot import oarlock: ImportError" in execute(program, *arguments, status=2, PYTHONPATH=".").stderr


def test_a_python_with_no_shared_library_is_linked_in(tmp_path, monkeypatch):
    if not Path(sysconfig.get_config_var("LIBPL"), sysconfig.get_config_var("LIBRARY")).is_file():
        pytest.skip("this Python has no static library")
    monkeypatch.setattr(_c_flags, "_shared_name", lambda: "libabsent.so")
    done = execute(build("forms.c", tmp_path), *write_case(tmp_path, SMALL), LD_DEBUG="files")
    assert "liboarlock.so" in done.stderr and "file=libpython" not in done.stderr and "/libpython" not in done.stderr


def test_the_manuals_example_builds_as_it_says(tmp_path):
    (tmp_path / "app.c").write_text(examples("c-api.md", "c")[0])
    command = f"cc {' '.join(STRICT)} app.c $({shlex.quote(sys.executable)} -m oarlock.runtime.cli c-flags) -o app"
    subprocess.run(command, shell=True, cwd=tmp_path, check=True)
    model, _ = write_case(tmp_path, "fluid/human_segmentation")
    assert "4 sizes, 521738 floats" in execute(tmp_path / "app", model).stdout
    assert "nowhere: is missing" in execute(tmp_path / "app", "nowhere", status=1).stderr


@pytest.mark.parametrize("standard", ["c99", "c11", "c++98", "c++20"])
def test_the_header_stands_alone(standard):
    language = standard.rstrip("0123456789")
    command = ["cc", f"-x{language}", f"-std={standard}", *STRICT, "-fsyntax-only", f"-I{get_include()}", "-"]
    source = "#include <c_api.h>\nint rank(PD_Tensor *t) { int n; PD_GetPaddleTensorShape(t, &n); return n; }\n"
    subprocess.run(command, input=source, text=True, check=True)


def test_the_library_exports_the_header_and_nothing_else():
    declared = set(re.findall(r"^\w.*?\b(PD_\w+)\(", Path(get_include(), "c_api.h").read_text(), re.MULTILINE))
    symbols = subprocess.check_output(["nm", "-D", "--defined-only", "-j", get_library()], text=True)
    assert set(symbols.split()) == declared
    assert "Py" not in os.fsdecode(subprocess.check_output(["nm", "-D", "--undefined-only", get_library()]))


def test_threads_that_share_a_predictor_keep_their_own(tmp_path):
    model = Builder().feed("x", [1]).feed("k", [1], col=1)
    model.op("elementwise_mul", {"X": "x", "Y": "k"}, {"Out": "y"}).fetch("y")
    execute(build("sharing.c", tmp_path, *SANITIZED), model.save(tmp_path))


@pytest.mark.parametrize("header", ["c_api.h", "paddle_c_api.h"])
def test_the_header_brings_in_what_paddles_does(header):
    source = f'#include <{header}>\nint say(size_t n, int64_t m) {{ return fprintf(stdout, "%d", (int)(n + m)); }}\n'
    command = ["cc", "-xc", "-Werror", "-fsyntax-only", f"-I{get_include()}", "-"]
    subprocess.run(command, input=source, text=True, check=True)
