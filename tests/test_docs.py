"""The manual's examples run, and print what their `# prints` comments say. Its links and tables are true."""

import io
import json
import re
import runpy
import shlex
import shutil
import socket
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from http.client import HTTPConnection

import numpy as np
import pytest

from hub_files import MINILM, hub_file
from manual import FRONT, PAGES, ROOT, examples
from oarlock import runtime, threadpool
from processes import run_python

# The pages whose Python is run from top to bottom.
RUN = ["README.md", "first-steps.md", "serving.md", "moving-over.md", "models.md", "paddle.md", "hub.md", "tasks.md"]
RUN += ["cache.md", "adopt.md", "scopes.md", "under-load.md"]


@pytest.fixture
def checkout(tmp_path):
    """A folder where the examples find their models, and may write."""
    for name in ("examples", "tests"):
        (tmp_path / name).symlink_to(ROOT / name)
    return tmp_path


@pytest.mark.parametrize("page", RUN)
def test_the_python_examples(page, checkout):
    code = "\n".join(examples(page, "python"))
    if MINILM in code:
        hub_file(MINILM, "onnx/model.onnx")
    printed = run_python("-c", code, cwd=checkout).stdout.splitlines()
    promised = re.findall(r"# prints (.*)", code)
    assert promised or page != "README.md"
    if promised:
        assert printed == promised


def test_the_readmes_commands(checkout):
    lines = "".join(examples("README.md", "sh")).splitlines()
    commands = [shlex.split(line, comments=True)[1:] for line in lines if line.startswith("oarlock ")]
    inspected, timed = (run_python("-m", "oarlock.runtime.cli", *words, cwd=checkout).stdout for words in commands)
    assert re.search(r"image +float32 +\[\?, 1, 32, \?\]", inspected) and "epilogue=bias+relu" in inspected
    assert "p99 ms" in timed and "GFLOP/s" in timed


@pytest.mark.parametrize("preload", [[], ["--preload"]], ids=["", "preload"])
@pytest.mark.parametrize("worker", ["sync", "gthread", "gevent"])
def test_the_application_under_gunicorn(worker, preload, checkout):
    (checkout / "app.py").write_text(*examples("deploying.md", "python"))

    def ask(width):
        np.save(body := io.BytesIO(), np.ones((1, 1, 32, width), np.float32))
        with closing(HTTPConnection(*listener.getsockname(), timeout=60)) as connection:
            connection.request("POST", "/", body.getvalue())
            return connection.getresponse().read().decode()

    with socket.create_server(("127.0.0.1", 0)) as listener:
        options = ["--bind", f"fd://{listener.fileno()}", "--no-control-socket", "--worker-class", worker, *preload]
        command = [sys.executable, "-m", "gunicorn", *options, "app"]
        with subprocess.Popen(command, cwd=checkout, pass_fds=[listener.fileno()]) as server:
            try:
                with ThreadPoolExecutor(4) as clients:
                    answers = list(clients.map(ask, range(64, 576, 64)))
            finally:
                server.terminate()
    assert answers == [f"(1, {frames}, 74)" for frames in range(16, 144, 16)]
    assert server.returncode == 0


def test_the_make_targets_that_are_named_exist():
    text = "".join(path.read_text() for path in PAGES.values())
    named = set(re.findall(r"(?:^|`)make ([a-z-]+)(?=`|$|  | [A-Z])", text, re.MULTILINE))
    assert {"demo", "test"} <= named <= set(re.findall(r"^([a-z-]+):", (ROOT / "Makefile").read_text(), re.MULTILINE))


def test_the_steps_that_add_an_op(tmp_path):
    """The copy has the compiled modules but not their sources, so that only the new one is built."""
    copy = tmp_path / "oarlock"
    left_out = shutil.ignore_patterns(".*", "*venv", "build", "dist", "*.egg-info", "models", "*.pyx", "src")
    shutil.copytree(ROOT, copy, ignore=left_out)
    for block in examples("adding-an-op.md", "python|cython"):
        name, _, code = block.removeprefix("# ").partition("\n")
        with (copy / name).open("a") as file:
            file.write(code)

    def run(*arguments):
        return run_python(*arguments, cwd=copy, path=[tmp_path, copy / "tests"]).stdout

    run("setup.py", "--quiet", "build_ext", "--inplace")
    assert "test_random_shapes.py ." in run("-m", "pytest", "tests/ops", "-k", "running_log_sum")
    use = """
import numpy as np
from builders.programs import Builder
from oarlock.runtime import Predictor
model = Builder().feed("x", [-1, 2]).op("logcumsumexp", {"X": "x"}, {"Out": "y"}, axis=0).fetch("y")
[y] = Predictor(model.program).run([np.log([[1, 2], [3, 4]])])
print(np.exp(y).round(3).tolist())
"""
    assert run("-c", use) == "[[1.0, 2.0], [4.0, 6.0]]\n"


def test_the_table_of_paddles_ops_is_current():
    script = runpy.run_path(str(ROOT / "docs" / "paddle_ops.py"))
    assert script["PAGE"].read_text() == script["page"](), "run `make docs`"


def without_blocks(path):
    return re.sub(r"^```.*?^```", "", path.read_text(), flags=re.DOTALL | re.MULTILINE)


def anchors(path):
    titles = re.findall(r"^#+ (.*)", without_blocks(path), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-") for title in titles}


@pytest.mark.parametrize("path", FRONT, ids=lambda path: path.name)
def test_links_outside_the_site_lead_somewhere(path):
    prose = re.sub(r"`[^`]*`", "", without_blocks(path))
    for name, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", prose):
        target = path.parent / name if name else path
        assert target.exists() and (not anchor or anchor in anchors(target)), f"{name}#{anchor}"


@pytest.mark.parametrize("page", PAGES)
def test_the_files_that_are_named_exist(page):
    folders = "threadpool|ops|runtime|tests|benchmarks|examples|docs|\\.ci"
    paths = re.findall(rf"(?<![\w/.])(?:{folders})/[\w./-]*[\w/](?![\w*{{])", without_blocks(PAGES[page]))
    assert [path for path in paths if not (ROOT / path).exists() and "NAME" not in path] == []


def test_the_site_builds_with_every_public_name_in_its_search(tmp_path):
    """The build fails on a broken link or anchor, and on a page that the navigation leaves out."""
    run_python("-m", "mkdocs", "build", "--site-dir", tmp_path, cwd=ROOT)
    index = json.loads((tmp_path / "search" / "search_index.json").read_text())["docs"]
    texts = {entry["location"].partition("#")[2]: entry["text"] for entry in index}
    names = [f"{package.__name__}.{name}" for package in (runtime, threadpool) for name in package.__all__]
    assert [name for name in names if not texts.get(name)] == []
    assert "returns its Future" in texts["oarlock.threadpool.ThreadPool.submit"]  # compiled, inherited, and in a stub


def test_a_broken_link_or_anchor_fails_the_build(tmp_path):
    (tmp_path / "docs").mkdir()
    (tmp_path / "docs" / "index.md").write_text("[a](absent.md) [b](index.md#nowhere)")
    (tmp_path / "mkdocs.yml").write_text(f"INHERIT: {ROOT / 'mkdocs.yml'}\nnav: [index.md]\nhooks: []\nplugins: []")
    complaints = run_python("-m", "mkdocs", "build", cwd=tmp_path, status=1).stderr
    assert re.search("WARNING.*absent.md", complaints) and re.search("WARNING.*#nowhere", complaints)
