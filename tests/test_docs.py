"""The manual's examples run, and print what their `# prints` comments say. Its links and tables are true."""

import re
import runpy
import shlex
import shutil

import pytest

from hub_files import MINILM, hub_file
from manual import PAGES, ROOT, examples, section
from processes import run_python

MODEL_AND_INPUTS = """
import numpy as np
from oarlock.runtime import Predictor
predictor, inputs = Predictor("examples/line_reader"), [np.ones((1, 1, 32, 64), np.float32)]
"""
# The pages whose Python is run from top to bottom, each after the names that it leaves to the reader.
PRELUDES = {
    "README.md": "",
    "models.md": "",
    "paddle.md": "",
    "onnx.md": "from oarlock.runtime.lower.onnx.activations import Emitter, OnnxOp, Value, lowers",
    "onnxruntime.md": "",
    "hub.md": "",
    "tracing.md": MODEL_AND_INPUTS,
    "executor.md": "fetch, urls = len, ['a', 'b']",
    "tasks.md": """
import numpy as np
from oarlock.threadpool import TaskGroup, ThreadPool, parallel_for
pool, read, checksum, paths = ThreadPool(2), len, len, ["a", "b"]
endless_blocks, (x, y) = lambda: iter([b"block"] * 100), np.ones((2, 100))
""",
}


@pytest.fixture
def checkout(tmp_path):
    """A folder where the examples find their models, and may write."""
    for name in ("examples", "tests"):
        (tmp_path / name).symlink_to(ROOT / name)
    return tmp_path


@pytest.mark.parametrize("page", PRELUDES)
def test_the_python_examples(page, checkout):
    code = "\n".join([PRELUDES[page], *examples(page, "python")])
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


def test_the_make_targets_that_are_named_exist():
    text = "".join(path.read_text() for path in PAGES.values())
    named = set(re.findall(r"(?:^|`)make ([a-z-]+)(?=`|$|  | [A-Z])", text, re.MULTILINE))
    assert {"demo", "test"} <= named <= set(re.findall(r"^([a-z-]+):", (ROOT / "Makefile").read_text(), re.MULTILINE))


def test_the_steps_that_add_an_op(tmp_path):
    """The copy has the compiled modules but not their sources, so that only the new one is built."""
    copy = tmp_path / "oarlock"
    left_out = shutil.ignore_patterns(".*", "*venv", "build", "dist", "*.egg-info", "models", "*.pyx", "src")
    shutil.copytree(ROOT, copy, ignore=left_out)
    for block in examples("architecture.md", "python|cython"):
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


@pytest.mark.parametrize("page", PAGES)
def test_links_lead_somewhere(page):
    path = PAGES[page]
    prose = re.sub(r"`[^`]*`", "", without_blocks(path))
    for name, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", prose):
        target = path.parent / name if name else path
        assert target.exists() and (not anchor or anchor in anchors(target)), f"{name}#{anchor}"


@pytest.mark.parametrize("page", PAGES)
def test_the_files_that_are_named_exist(page):
    folders = "threadpool|ops|runtime|tests|benchmarks|examples|docs|\\.ci"
    paths = re.findall(rf"(?<![\w/.])(?:{folders})/[\w./-]*[\w/](?![\w*{{])", without_blocks(PAGES[page]))
    assert [path for path in paths if not (ROOT / path).exists() and "NAME" not in path] == []


def test_the_readme_lists_every_page():
    contents = section("README.md", "Manual")
    assert [page for page in PAGES if f"(docs/{page})" not in contents] == ["README.md"]
