"""The command that writes the manual's table of models, on a file that the other tests have fetched."""

import re

import numpy as np

from known_models import KNOWN
from known_to_run import distance
from manual import section


def test_it_rewrites_only_the_marked_part(ppocr, run_script, tmp_path):
    page = tmp_path / "onnx.md"
    page.write_text("Before\n<!-- known: begin -->\nstale\n<!-- known: end -->\nAfter\n")
    options = ["--models", "PP-OCR cls", "--rounds", "1", "--page", page]
    table = run_script("benchmarks/models/known_to_run.py", *options).stdout
    assert re.search(r"^\| PP-OCR cls \| PyPI: .* \| Yes: .* \| 0 \| [\d.]+x \|$", table, re.MULTILINE)
    assert page.read_text("utf-8") == f"Before\n<!-- known: begin -->\n\n{table}<!-- known: end -->\nAfter\n"


def test_the_manual_has_a_row_for_each_model():
    assert re.findall(r"^\| (.*?) \| .* \| Yes: ", section("onnx.md", "Known to run"), re.MULTILINE) == list(KNOWN)


def test_no_wrong_answer_is_near():
    right = np.float32([3, 4])
    assert distance([right, right * 2], [right, right]) == 1
    for wrong in ([right, right * np.nan], [right, right[None]], [right, right.astype(float)], [right]):
        assert not distance(wrong, [right, right]) < 1
