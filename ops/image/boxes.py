"""Box decoding and non-maximum suppression.

A box is (left, top, right, bottom). An `inclusive` one counts whole pixels, so its width is right - left + 1.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass, fields, replace
from itertools import pairwise

import numpy as np

from ..base.registry import Case, Folding, always, case, f32, on_float32, op
from ._boxes import DecodeBoxes, Suppress


@op(DecodeBoxes, native=on_float32)
def decode_boxes(
    deltas: np.ndarray,
    priors: np.ndarray,
    variances: np.ndarray,
    *,
    inclusive: bool = False,
    max_growth: float = math.inf,
) -> np.ndarray:
    """Moves and stretches priors. All have rank 3, and the last two broadcast to the first.

    deltas * variances is the centre's shift, as a fraction of each side, and then the logarithm of each side's growth.
    """
    extra, scaled = int(inclusive), deltas * variances
    sides = priors[..., 2:] - priors[..., :2] + extra
    centres = scaled[..., :2] * sides + (priors[..., :2] + sides / 2)
    reach = np.exp(np.minimum(scaled[..., 2:], max_growth)) * sides / 2
    return np.concatenate([centres - reach, centres + reach - extra], -1)


def sample_boxes(*shape: int) -> np.ndarray:
    corners = f32(*shape, 4, scale=3)
    return np.concatenate([corners[..., :2], corners[..., :2] + 2 * np.abs(corners[..., 2:])], -1)


@decode_boxes.cases
def _broadcast_priors() -> Iterator[Case]:
    for priors in [(1, 7), (3, 1), (3, 7)]:
        for variances in [priors, (1, 1)]:
            yield case(f32(3, 7, 4), sample_boxes(*priors), f32(*variances, 4, scale=0.2), inclusive=priors[0] == 3)
    yield case(f32(2, 1917, 4), sample_boxes(1, 1917), f32(1, 1, 4, scale=0.3), max_growth=0.2)


@dataclass(frozen=True)
class Suppression:
    """Which boxes survive. Each class of each image is taken alone, by falling score, the earlier of equals first."""

    min_score: float = -math.inf  # a candidate scores above this, so never NaN
    ignored_class: int | None = None
    candidates: int | None = None  # the most that a class considers
    per_class: int | None = None  # the most that it keeps
    per_image: int | None = None  # the best of all classes; among equals, the lower class
    max_overlap: float = 0.5  # intersection over union with a box that was kept
    shrink: float = 1.0  # below 1, each box kept multiplies max_overlap by this, while that is above 0.5
    inclusive: bool = False
    degenerate: bool = False  # boxes without area take part, and 0 / 0 is too much overlap; otherwise they are kept
    # Matrix NMS, "linear" or "gaussian": overlap lowers a score, which has to stay above min_decayed.
    decay: str = "none"
    sigma: float = 2.0
    min_decayed: float = 0.0
    order: str = "class"  # of an image's results: by "score", or by "class" and then score, or by class and "box"

    def __str__(self) -> str:
        changed = [(f.name, value) for f in fields(self) if (value := getattr(self, f.name)) != f.default]
        return f"({', '.join(f'{k} {v:.4g}' if isinstance(v, float) else f'{k} {v}' for k, v in changed)})"


def _areas(boxes: np.ndarray, inclusive: bool) -> np.ndarray:
    sides = boxes[..., 2:] - boxes[..., :2]
    return np.where((sides < 0).any(-1), np.float32(0), (sides + inclusive).prod(-1))


def _overlaps(box: np.ndarray, others: np.ndarray, inclusive: bool) -> np.ndarray:
    apart = ((others[:, :2] > box[2:]) | (others[:, 2:] < box[:2])).any(-1)
    low = np.where(others[:, :2] > box[:2], others[:, :2], box[:2])
    high = np.where(others[:, 2:] < box[2:], others[:, 2:], box[2:])
    shared = (high - low + inclusive).prod(-1)
    return np.where(apart, np.float32(0), shared / (_areas(box, inclusive) + _areas(others, inclusive) - shared))


def _greedy(boxes: np.ndarray, scores: np.ndarray, rules: Suppression) -> Iterator[tuple[int, float]]:
    rivals: list[int] = []
    limit = np.float32(rules.max_overlap)
    for rank, box in enumerate(boxes):
        if rules.degenerate or _areas(box, rules.inclusive) > 0:
            if not (_overlaps(box, boxes[rivals], rules.inclusive) <= limit).all():
                continue
            rivals.append(rank)
            if rules.shrink < 1 and limit > 0.5:
                limit *= np.float32(rules.shrink)
        yield rank, scores[rank]


def _decayed(boxes: np.ndarray, scores: np.ndarray, rules: Suppression) -> Iterator[tuple[int, float]]:
    worst = np.zeros_like(scores)
    for rank, box in enumerate(boxes):
        ratios, theirs = _overlaps(box, boxes[:rank], rules.inclusive), worst[:rank]
        worst[rank] = np.fmax.reduce(ratios, initial=0)
        linear = rules.decay == "linear"
        factors = (1 - ratios) / (1 - theirs) if linear else np.exp((theirs**2 - ratios**2) * rules.sigma)
        score = scores[rank] * np.fmin.reduce(factors, initial=1)
        if score > np.float32(rules.min_decayed):
            yield rank, score


def _survivors(boxes: np.ndarray, scores: np.ndarray, rules: Suppression) -> list[tuple[float, int, int]]:
    """Of one image, as (-score, class, box). The scores are [boxes, classes]."""
    found = []
    for label, column in enumerate(scores.T):
        if label != rules.ignored_class:
            order = np.argsort(-column, kind="stable")
            order = order[column[order] > np.float32(rules.min_score)][: rules.candidates]
            own = boxes[order, label] if boxes.ndim == 3 else boxes[order]
            kept = (_greedy if rules.decay == "none" else _decayed)(own, column[order], rules)
            found += [(-score, label, order[rank]) for rank, score in kept][: rules.per_class]
    last = {"score": 0, "class": 1, "box": 2}[rules.order]
    return sorted(sorted(found)[: rules.per_image], key=lambda row: row[1 : 1 + last])


@op(Suppress, native=always, folding=Folding.SEARCH)
def suppress(
    boxes: np.ndarray,
    scores: np.ndarray,
    offsets: np.ndarray | None = None,
    max_overlap: np.ndarray | None = None,
    *,
    rules: Suppression,
    classes_last: bool = False,
) -> np.ndarray:
    """A row of (image, class, box, score) for each survivor, image by image, in float64, which holds all four exactly.

    boxes: [images, boxes, 4], or [images, boxes, classes, 4] if each class has its own.
    scores: [images, classes, boxes], or with `classes_last` [images, boxes, classes].
    offsets: divide the boxes of a batch of 1, with classes last, among several images.
    max_overlap: a scalar that replaces that of the rules. The offsets are then empty.
    """
    if max_overlap is not None:
        offsets, rules = None, replace(rules, max_overlap=float(max_overlap))
    scores = scores if classes_last else scores.swapaxes(1, 2)
    if offsets is None:
        images = [(0, *pair) for pair in zip(boxes, scores)]
    else:
        images = [(start, boxes[0, start:stop], scores[0, start:stop]) for start, stop in pairwise(offsets)]
    rows = [
        (image, label, start + box, -negated)
        for image, (start, own_boxes, own_scores) in enumerate(images)
        for negated, label, box in _survivors(own_boxes, own_scores, rules)
    ]
    return np.array(rows, np.float64).reshape(-1, 4)


@suppress.cases
def _rules_ties_and_garbage() -> Iterator[Case]:
    boxes, scores = sample_boxes(2, 70), f32(2, 3, 70)
    spoiled = boxes.round()
    spoiled.flat[::13] = np.resize([np.nan, np.inf, -np.inf, 1e30, -9], spoiled.flat[::13].shape)
    tied = np.where(scores > 2, np.nan, np.where(scores < -2, -np.inf, scores.round())).astype(np.float32)
    for rules in [
        Suppression(),
        Suppression(min_score=0, per_class=5, max_overlap=0.1, order="score"),
        Suppression(ignored_class=1, candidates=30, per_image=17, max_overlap=0.8, shrink=0.9, degenerate=True),
        Suppression(min_score=-1, per_image=4, max_overlap=0.05, inclusive=True, degenerate=True, order="box"),
        Suppression(min_score=9),
        Suppression(per_image=0),
    ]:
        yield case(boxes, scores, rules=rules)
        yield case(spoiled, tied, rules=rules)
        yield case(boxes, scores, np.zeros(0, np.int64), np.array(0.25, np.float32), rules=rules)
        yield case(sample_boxes(1, 70, 3), f32(1, 70, 3), np.array([0, 9, 9, 70]), rules=rules, classes_last=True)
    for decay in ("linear", "gaussian"):
        rules = Suppression(min_score=0, decay=decay, min_decayed=0.2, order="score")
        yield case(boxes, scores, rules=rules)
        yield case(boxes, f32(2, 70, 3), rules=replace(rules, per_image=9, candidates=20), classes_last=True)
    yield case(sample_boxes(0, 5), f32(0, 2, 5), rules=Suppression())
    detector = Suppression(min_score=2, candidates=400, per_image=200, max_overlap=0.45)
    yield case(sample_boxes(1, 1917), f32(1, 1917, 21), rules=detector, classes_last=True)
