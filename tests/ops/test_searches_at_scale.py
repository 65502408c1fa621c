"""Suppression and beam search on inputs so large that quadratic work would outlast the tests' timeout."""

import numpy as np
import pytest

from cases import EFFORT
from oarlock.ops.base.registry import case
from oarlock.ops.image.boxes import Suppression, suppress
from oarlock.ops.sequence.decoding import beam_paths, beam_step
from oarlock.runtime.cpu.model import CpuModel
from tests.ops.harness import case_graph, expected

pytestmark = pytest.mark.op("suppress", "beam_step", "beam_paths")

GARBAGE = np.float32([np.nan, np.inf, -np.inf, 3e38, -1e30, 0, 1e-42])


def run(op, given):
    graph, feeds = case_graph(op, given)
    return CpuModel(graph).run(feeds)[0]


# The reference takes seconds for each. Seeds 1 and 2 have degenerate boxes, inclusive sizes and decay between them.
@pytest.mark.parametrize("seed", range(6) if EFFORT > 1 else [1, 2])
def test_the_index_changes_no_answer(seed):
    """Thousands are kept, of many sizes, and some are flat, inverted or not finite."""
    random, count = np.random.default_rng(seed), 6000
    starts, sides = random.uniform(0, 3000, (count, 2)), np.exp(random.normal(2, 1.3, (count, 2)))
    sides *= random.choice([1, 0, -1], sides.shape, p=[0.96, 0.02, 0.02] if seed % 4 else [1, 0, 0])
    boxes = np.concatenate([starts, starts + sides], 1).round(seed % 2).astype(np.float32)
    degenerate = seed % 3 == 1
    spoiled = random.choice(boxes.size, 6 if degenerate else 40)  # there, a NaN suppresses much of the plane
    boxes.flat[spoiled] = random.choice(GARBAGE, len(spoiled))
    rules = Suppression(
        max_overlap=[0.5, 0.1, 0.02, 0.9, 1.0][seed % 5],
        shrink=0.9999 if seed == 3 else 1,
        inclusive=seed % 4 > 1,
        degenerate=degenerate,
        decay="linear" if seed % 3 == 2 else "none",
        min_decayed=-np.inf,
    )
    given = case(boxes[None], random.random((1, 1, count), np.float32), rules=rules)
    answer = expected(suppress, given)
    assert len(answer) > 4096 + 512  # where the index begins, and two runs more
    np.testing.assert_array_equal(run(suppress, given), answer)


@pytest.mark.parametrize("rules", [Suppression(), Suppression(decay="gaussian", min_decayed=0.2)], ids=str)
def test_a_million_boxes_that_lie_apart(rules):
    """Each of the last thousand is a copy of a better one."""
    random, count = np.random.default_rng(0), 1_000_000
    corners = np.stack(np.divmod(random.permutation(count), 1000), 1) * 2
    boxes = np.concatenate([corners, corners + 1], 1).astype(np.float32)
    boxes[-1000:] = boxes[:1000]
    found = run(suppress, case(boxes[None], np.ones((1, 1, count), np.float32), rules=rules))
    np.testing.assert_array_equal(found[:, 2], np.arange(count - 1000))


def test_vast_boxes_over_small_ones():
    """A vast one touches most of the small ones, and only the first of them is kept."""
    count = 500_000
    corners = np.stack(np.divmod(np.arange(count), 1000), 1) * 2
    vast = np.random.default_rng(0).uniform(0, 9, (count, 4)) + np.array([0, 0, 1000, 2000])
    boxes = np.concatenate([np.concatenate([corners, corners + 1], 1), vast]).astype(np.float32)
    boxes[count] = boxes[count + 1]
    order = np.r_[:250_000, count, 250_000:count, count + 1 : 2 * count]
    found = run(suppress, case(boxes[None, order], np.ones((1, 1, 2 * count), np.float32), rules=Suppression()))
    np.testing.assert_array_equal(found[:, 2], np.arange(count + 1))


def test_a_beam_of_a_million():
    """Rising scores are the worst order for insertion."""
    width = 1_000_000
    scores = np.arange(2 * width, dtype=np.float32)
    step = run(beam_step, case(scores.reshape(-1, 2), np.zeros(width, bool), np.array([0, width]), width=width))
    np.testing.assert_array_equal(step[width + 1 :], np.arange(width, 2 * width) ^ 1)
    given = case(scores[:width], np.zeros(width, bool), np.array([0, 1]), np.array([0, width]), 1, width=width)
    np.testing.assert_array_equal(run(beam_paths, given)[width + 1 :], np.arange(width)[::-1])
