"""From a recogniser's probabilities to text."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np


class Reading(NamedTuple):
    confidence: float  # first, so that max() picks the surest
    text: str


def decode(frames: np.ndarray, characters: Sequence[str]) -> Reading:
    """Takes each frame's best class, merges repeats and drops class 0, the blank. Class c is characters[c - 1]."""
    best = frames.argmax(axis=1)
    kept = np.flatnonzero((best != 0) & (np.diff(best, prepend=0) != 0))
    if not kept.size:
        return Reading(0.0, "")
    return Reading(float(frames[kept, best[kept]].mean()), "".join(characters[c - 1] for c in best[kept]).strip())
