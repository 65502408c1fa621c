"""One build, from a clone to an sdist to a repaired wheel, which is then used in a bare environment with no source."""

import ast
import importlib
import json
import os
import platform
import re
import shutil
import subprocess
import sys
import sysconfig
import tarfile
import venv
import zipfile
from pathlib import Path

import pytest

from cases import MODELS
from demo import MODEL as LINE_READER
from tests.runtime.capi.c_programs import build, execute, write_case

pytestmark = [pytest.mark.install, pytest.mark.timeout(900)]

PROGRAMS = Path(__file__).with_name("installed")
PACKAGES = ("threadpool", "ops", "runtime")
FOLDERS = [LINE_READER, MODELS / "paddle3/resnet", MODELS / "paddle2/transformer_encoder"]
OTHERS_MODELS = [".models/det/inference.pdmodel", ".models/resnet50.onnx", ".peers/paddle/__model__"]
PUBLIC = ["threadpool", "runtime", "runtime.capi", "runtime.cli", "runtime.compat"]
PUBLIC += [f"runtime.compat.{name}" for name in ("fluid", "inference", "lite", "onnxruntime")]
PUBLIC += ["runtime.compat.onnxruntime.capi.onnxruntime_pybind11_state"]


def run(*command, cwd):
    hidden = ("PYTHONPATH", "MYPYPATH", "GIT_", "OARLOCK_ISA", "OPENBLAS_CORETYPE")
    environment = {name: value for name, value in os.environ.items() if not name.startswith(hidden)}
    environment["PATH"] = os.pathsep.join([sysconfig.get_path("scripts"), environment["PATH"]])  # for patchelf
    done = subprocess.run(command, cwd=cwd, env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.fixture(scope="module")
def home(tmp_path_factory):
    home = tmp_path_factory.mktemp("install")
    probe = [sys.executable, "-m", "pip", "download", "--no-deps", "--retries=1", "--dest", home / "probe"]
    if subprocess.run([*probe, "setuptools"], capture_output=True).returncode:
        pytest.skip("an isolated build needs a package index")
    return home


@pytest.fixture(scope="module")
def repository(request, home):
    """The working tree as one commit, so that uncommitted work is tested too, and ignored files are not."""
    folder = home / "oarlock.git"
    run("git", "init", "--bare", folder, cwd=home)
    settings = ["-c", "user.name=test", "-c", "user.email=test@example.invalid", "-c", "commit.gpgsign=false"]
    for command in (["add", "."], ["commit", "-m", "Snapshot"]):
        run("git", *settings, "--git-dir", folder, "--work-tree", ".", *command, cwd=request.config.rootpath)
    return folder


@pytest.fixture(scope="module")
def dist(repository, home):
    clone = home / "clone"
    run("git", "clone", repository, clone, cwd=home)
    for name in [*OTHERS_MODELS, "ops/_stale.so", "runtime/capi/interpreter.txt"]:  # as `make test` leaves a checkout
        (clone / name).parent.mkdir(parents=True, exist_ok=True)
        (clone / name).touch()
    run(sys.executable, "-m", "build", "--outdir", "dist", clone, cwd=home)  # the sdist, then a wheel from it
    shutil.rmtree(clone)
    return home / "dist"


@pytest.fixture(scope="module")
def wheel(dist, home):
    run(sys.executable, "-m", "auditwheel", "repair", "--wheel-dir", "repaired", *dist.glob("*.whl"), cwd=home)
    [repaired] = home.glob("repaired/*.whl")
    return repaired


@pytest.fixture(scope="module")
def python(wheel, home):
    venv.create(home / "venv", with_pip=True, symlinks=True)
    run(home / "venv/bin/python", "-m", "pip", "install", wheel, cwd=home)
    return home / "venv/bin/python"


def sources(repository):
    return set(run("git", "ls-tree", "-r", "--name-only", "HEAD", *PACKAGES, cwd=repository).splitlines())


def test_the_sdist_holds_the_sources_and_no_model(dist, repository):
    with tarfile.open(*dist.glob("*.tar.gz")) as archive:
        names = {member.name.partition("/")[2] for member in archive if member.isfile()}
    code = {name for name in names if name.startswith(PACKAGES)}
    assert code == {name for name in sources(repository) if not name.endswith(".gitignore")}
    rest = {name for name in names - code if not re.fullmatch(r"docs/.*\.(md|svg|py)|oarlock\.egg-info/.*", name)}
    assert rest == {"LICENSE", "MANIFEST.in", "PKG-INFO", "README.md", "pyproject.toml", "setup.cfg", "setup.py"}


def test_the_wheel_is_small_and_holds_modules_stubs_and_headers(wheel, repository):
    assert wheel.stat().st_size < 10e6
    with zipfile.ZipFile(wheel) as archive:
        names = {name for name in archive.namelist() if ".dist-info/" not in name and not name.endswith("/")}
    expected = {"oarlock/runtime/capi/liboarlock.so"}
    for name in sources(repository):
        if name.endswith(".pyx"):
            expected.add(f"oarlock/{name.removesuffix('.pyx')}{sysconfig.get_config_var('EXT_SUFFIX')}")
        elif name.endswith((".py", ".pyi", "py.typed", ".cu", ".cuh")) or "/include/" in name:
            expected.add(f"oarlock/{name}")
    assert names == expected  # so the repair had no library to add


def test_the_wheel_passes_auditwheel(wheel, home):
    shown = " ".join(run(sys.executable, "-m", "auditwheel", "show", wheel, cwd=home).split())
    tag = re.search(r'consistent with the following platform tag: "(manylinux_\w+)"', shown)
    assert tag and tag[1] in wheel.name, shown


def test_models_and_the_pool_run(python, home):
    facts = json.loads(run(python, PROGRAMS / "run_models.py", *FOLDERS, cwd=home))
    assert facts == json.loads(run(python.with_name("oarlock"), "info", "--json", cwd=home))
    assert list(home.glob(f"dist/oarlock-{facts['version']}.tar.gz"))


@pytest.mark.skipif(platform.machine() != "x86_64", reason="AVX is x86's")
def test_it_runs_on_a_cpu_without_avx(python, home):
    if not shutil.which("qemu-x86_64"):
        pytest.skip("needs qemu-x86_64")
    # The oldest that numpy's own wheel runs on.
    facts = run("qemu-x86_64", "-cpu", "Nehalem", python, PROGRAMS / "run_models.py", *FOLDERS, cwd=home)
    assert json.loads(facts)["available_isas"] == ["baseline"]


@pytest.mark.skipif(sys.version_info >= (3, 12), reason="the oldest numpy has no wheel for this Python")
def test_it_runs_with_the_oldest_dependencies(python, wheel, home):
    with zipfile.ZipFile(wheel) as archive:
        metadata = archive.read(next(name for name in archive.namelist() if name.endswith("/METADATA"))).decode()
    floors = [f"{name}=={floor}.*" for name, floor in re.findall(r"^Requires-Dist: (\w+)>=([\d.]+)$", metadata, re.M)]
    assert len(floors) == 3
    run(python, "-m", "pip", "install", "--target", "oldest", *floors, cwd=home)
    run("env", "PYTHONPATH=oldest", python, PROGRAMS / "run_models.py", *FOLDERS, cwd=home)


def test_a_c_program_builds_and_runs(python, home):
    flags = json.loads(run(python.with_name("oarlock"), "c-flags", "--json", cwd=home))
    assert flags["cflags"][0].startswith(f"-I{home}")
    program = build("original.c", home, oarlock_flags=flags["cflags"] + flags["libs"])
    execute(program, *write_case(home, "fluid/mobilenet_ssd"))


def test_an_extension_builds_against_the_pools_header(request, python, home):
    include = run(python, "-c", "from oarlock.threadpool import get_include; print(get_include())", cwd=home).strip()
    source = request.config.rootpath / "examples/extension/quicksort.c"
    flags = ["-shared", "-fPIC", "-I", include, "-I", sysconfig.get_path("include")]
    run("cc", *flags, source, "-o", "quicksort.so", cwd=home)
    use = "import numpy, quicksort; x = numpy.arange(99999)[::-1].copy(); quicksort.sort(x); print(x[0], x[-1])"
    assert run(python, "-c", use, cwd=home) == "0 99998\n"


def test_a_users_program_is_type_checked(python, home):
    program = shutil.copy(PROGRAMS / "typed_program.py", home)
    printed = run(sys.executable, "-m", "mypy", "--strict", "--python-executable", python, program, cwd=home)
    assert printed.startswith("Success")


@pytest.mark.parametrize("module", PUBLIC)
def test_that_program_uses_every_public_name(module):
    used = {ast.unparse(node) for node in ast.walk(ast.parse((PROGRAMS / "typed_program.py").read_text()))}
    prefixes = ("", f"oarlock.{module}.", re.split("[._]", module)[-1] + ".")
    names = importlib.import_module(f"oarlock.{module}").__all__
    assert [name for name in names if not any(prefix + name in used for prefix in prefixes)] == []


def test_pip_takes_a_git_url(python, repository, home):
    """It stops short of compiling, since the sdist was made from a clone of the same commit."""
    options = ["--dry-run", "--ignore-installed", "--no-deps"]
    printed = run(python, "-m", "pip", "install", *options, f"git+{repository.as_uri()}", cwd=home)
    assert "Would install oarlock-" in printed
