"""Sequences of different lengths, packed along axis 0."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

import numpy as np


class LoDTensor:
    """An array whose rows are grouped into sequences. `np.asarray` gives the rows.

    `lod` lists levels of offsets, outermost first: `[[0, 2, 5]]` is a sequence of two rows and one of three. The last
    level counts rows, and each other level counts the sequences of the next. Equal neighbours are an empty sequence.

    An input takes exactly its `lod_level` levels, and offsets that don't fit are an InputError. They may be left out if
    the model only hands them on to an output. An input whose `lod_level` is 0 ignores them.
    """

    __module__ = "oarlock.runtime"

    def __init__(self, data: Any, lod: Iterable[Iterable[int]] = ()) -> None:
        self._data = np.asarray(data)
        self.lod: list[Any] = [np.asarray(level).tolist() for level in lod]

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        return np.array(self._data, dtype) if copy else np.asarray(self._data, dtype)

    @property
    def shape(self) -> tuple[int, ...]:
        return self._data.shape

    @property
    def dtype(self) -> np.dtype:
        return self._data.dtype

    def __repr__(self) -> str:
        return f"LoDTensor({self._data!r}, lod={self.lod})"


def checked_offsets(lod: list[Any], shape: tuple[int, ...]) -> list[np.ndarray]:
    """Each level as an int64 array. Raises ValueError if the levels don't fit each other and the rows."""
    if lod and not shape:
        raise ValueError("a scalar cannot have LoD")
    levels, count, counted = [], shape[0] if shape else 0, "rows"
    for index in reversed(range(len(lod))):
        offsets = np.asarray(lod[index])
        if offsets.ndim != 1 or not offsets.size or offsets.dtype.kind not in "iu":
            raise ValueError(f"LoD is a list of lists of integer offsets, such as [[0, {count}]]; got {lod!r:.80}")
        listed = offsets.tolist()  # usually short, and then numpy's comparisons would cost more than the run
        if listed[0] != 0 or listed[-1] != count or listed != sorted(listed):
            hint = " (these look like lengths)" if offsets.sum() == count else ""
            raise ValueError(
                f"LoD level {index} must be offsets that rise from 0 to {count}, the number of {counted}; "
                f"got {lod[index]!r:.80}{hint}"
            )
        levels.append(offsets.astype(np.int64, order="C"))
        count, counted = len(offsets) - 1, f"sequences in level {index}"
    return levels[::-1]
