"""Resident memory does not grow with the shapes seen, nor stay at its peak."""

import json

import pytest

pytestmark = pytest.mark.timeout(300)

PROBES = "tests/end_to_end/probes.py"


def test_rss_is_flat_over_a_thousand_shapes(ppocr, run_script):
    first, *later = json.loads(run_script(PROBES, "rss_over_shapes", ppocr["cls"]).stdout)
    assert max(later) - first < 8  # MB: under 10 kB for each new shape


def test_rss_comes_back_down_after_a_huge_input(ppocr, run_script):
    rss = json.loads(run_script(PROBES, "rss_around_huge_input", ppocr["det"]).stdout)
    assert rss["after"] - rss["before"] < 40  # MB; the first convolution's output alone is 164
