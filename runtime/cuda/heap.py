"""Hands out ranges of addresses, lowest first. It never touches the memory, so it serves for a GPU's."""

from bisect import bisect_left

ALIGNMENT = 256


def aligned(size: int) -> int:
    return max(-(-size // ALIGNMENT), 1) * ALIGNMENT


class Heap:
    def __init__(self) -> None:
        self._free: list[tuple[int, int]] = []  # (start, stop), sorted and never adjacent

    def take(self, size: int) -> int | None:
        """The start of `size` free bytes, or None."""
        for index, (start, stop) in enumerate(self._free):
            if stop - start >= size:
                self._free[index : index + 1] = [(start + size, stop)] if stop - start > size else []
                return start
        return None

    def give(self, start: int, size: int) -> None:
        stop = start + size
        first = last = bisect_left(self._free, (start, stop))
        if first and self._free[first - 1][1] == start:
            first -= 1
            start = self._free[first][0]
        if last < len(self._free) and self._free[last][0] == stop:
            stop = self._free[last][1]
            last += 1
        self._free[first:last] = [(start, stop)]
