"""Ops that choose paths: through a CRF's tags, and through a beam search's candidates. Each gives int64 positions."""

from collections.abc import Iterator
from itertools import pairwise

import numpy as np

from ..base.errors import OperandError
from ..base.registry import Case, Folding, always, case, f32, on_float32, op
from ._decoding import Ancestors, BeamPaths, BeamStep, Viterbi
from .sequences import cut, sample_batches


@op(Viterbi, native=on_float32, folding=Folding.SEARCH)
def viterbi(x: np.ndarray, transitions: np.ndarray, offsets: np.ndarray) -> np.ndarray:
    """The tag of each row of scores [rows, tags] on its sequence's best path. Ties go to the lower tag.

    `transitions` has a row of scores for starting with each tag, one for ending with it, and then one from each tag.
    """
    (first, last), between, tags = transitions[:2], transitions[2:], []
    for rows in filter(len, cut(x, offsets)):
        best = [first + rows[0]]
        for row in rows[1:]:
            best.append((best[-1][:, None] + between).max(0) + row)
        path = [(best[-1] + last).argmax()]
        for scores in best[-2::-1]:
            path.append((scores + between[:, path[-1]]).argmax())
        tags += path[::-1]
    return np.array(tags, np.int64)


@viterbi.cases
def _tags() -> Iterator[Case]:
    for rows, offsets in sample_batches():
        for tags in (1, 4, 21):
            yield case(f32(rows, tags), f32(tags + 2, tags), offsets)
    yield case(np.zeros((3, 5), np.float32), np.zeros((7, 5), np.float32), np.array([0, 3]))


@op(BeamStep, native=on_float32, folding=Folding.SEARCH)
def beam_step(scores: np.ndarray, ended: np.ndarray, sources: np.ndarray, *, width: int) -> np.ndarray:
    """Keeps each source's `width` best of scores [prefixes, candidates], whose rows the offsets `sources` group.

    A prefix that has `ended` offers only its first candidate, and a source that would keep only those keeps nothing.
    Gives the offsets of each prefix's kept candidates, and then their flat positions, best first for each prefix.
    Of equal scores, the later prefix wins; within a prefix, the later candidate is the last one kept. NaN is the worst.
    """
    keys, kept = np.where(np.isnan(scores), -np.inf, scores), []
    for prefixes in cut(np.arange(len(scores)), sources):
        best: list[tuple[float, int, int]] = []
        for prefix in prefixes:
            for column, key in enumerate(keys[prefix, : 1 if ended.flat[prefix] else None]):
                if len(best) < width or (key, prefix) >= best[-1][:2]:
                    best = sorted([*best[: width - 1], (key, prefix, column)], key=lambda item: (-item[0], -item[1]))
        if not all(ended.flat[prefix] for _, prefix, _ in best):
            kept += sorted((item[1:] for item in best), key=lambda item: item[0])
    offsets = np.searchsorted([prefix for prefix, _ in kept], np.arange(len(scores) + 1))
    return np.array([*offsets, *(prefix * scores.shape[1] + column for prefix, column in kept)], np.int64)


@beam_step.cases
def _candidates() -> Iterator[Case]:
    for rows, offsets in sample_batches():
        for width, columns in [(1, 4), (3, 2), (5, 9), (2, 0)]:
            scores = f32(rows, columns, scale=2).round()
            yield case(np.where(scores < -2, np.float32("nan"), scores), f32(rows) > 0, offsets, width=width)


@op(BeamPaths, native=on_float32, weights=(4,), folding=Folding.SEARCH)
def beam_paths(
    scores: np.ndarray, ends: np.ndarray, sources: np.ndarray, prefixes: np.ndarray, steps: np.ndarray, *, width: int
) -> np.ndarray:
    """Follows each source's last candidates back to the first step. The candidates of all steps are laid end to end:
    `prefixes` groups them by the previous step's candidate that they follow, and `sources` those by (step, source).

    Gives the offsets of `width` paths for each source, best first, and then their candidates' positions. A candidate
    that `ends` is left out unless it is the last.
    """
    count = (len(sources) - 1) // steps.item()
    bounds, paths = prefixes[sources], []
    for source in range(count):
        spans = [range(*bounds[step * count + source :][:2]) for step in range(steps.item())]
        last = max((step for step, span in enumerate(spans) if span), default=0)
        for at in sorted(spans[last], key=lambda at: -scores[at]):
            path = [at]
            for step in range(last, 0, -1):
                at = bounds[(step - 1) * count] + np.searchsorted(prefixes, at, "right") - 1 - sources[step * count]
                path += [] if ends[at] else [at]
            paths.append(path[::-1])
        paths += [[]] * (width - len(spans[last]))
    return np.array([*np.cumsum([0, *map(len, paths)]), *(at for path in paths for at in path)], np.int64)


@beam_paths.cases
def _searches() -> Iterator[Case]:
    sources = np.cumsum([0, 1, 1, 1, 1, 2, 3, 3, 0])
    prefixes = np.cumsum([0, 1, 1, 2, 3, 0, 3, 0, 0, 0, 1, 0, 1])
    yield case(f32(12), np.arange(12) % 4 == 3, sources, prefixes, 4, width=3)
    yield case(f32(0), np.zeros(0, bool), np.array([0]), np.array([0]), 2, width=2)


@op(Ancestors, native=always)
def ancestors(parents: np.ndarray) -> np.ndarray:
    """For int64 [steps, sources, beams]: the beam that each of the last step's beams descends from, at every step."""
    y = np.broadcast_to(np.arange(parents.shape[2]), parents.shape).copy()
    for later, step in pairwise(reversed(range(len(y)))):
        y[step] = np.take_along_axis(parents[later], y[later], 1)
        if ((y[step] < 0) | (y[step] >= y.shape[2])).any():
            raise OperandError(f"a parent is outside [0, {y.shape[2]})")
    return y


@ancestors.cases
def _trees() -> Iterator[Case]:
    for shape in [(6, 2, 4), (1, 1, 3), (0, 2, 2)]:
        yield case(np.random.default_rng(0).integers(shape[2], size=shape))
