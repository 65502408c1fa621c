"""How a window slides over the two spatial axes of an NHWC image."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

Pair = tuple[int, int]


class Window(NamedTuple):
    """How a filter or a pool slides over an image."""

    size: Pair
    stride: Pair = (1, 1)
    pads: tuple[Pair, Pair] = ((0, 0), (0, 0))  # (top, bottom), (left, right)
    dilation: Pair = (1, 1)
    same: bool = False  # ignore pads and ceil; pad so that ceil(length / stride) windows fit, any odd pixel at the end
    ceil: bool = False  # count a last window that overhangs the padding
    clip: bool = False  # an image that is short of one window by less than a stride still gets one, which overhangs

    def span(self, axis: int) -> int:
        return (self.size[axis] - 1) * self.dilation[axis] + 1

    def padding(self, axis: int, length: int) -> Pair:
        if not self.same:
            return self.pads[axis]
        total = max((-(-length // self.stride[axis]) - 1) * self.stride[axis] + self.span(axis) - length, 0)
        return total // 2, total - total // 2

    def places(self, axis: int, length: int) -> int:
        slack = length + sum(self.padding(axis, length)) - self.span(axis)
        slack += (self.stride[axis] - 1) * (self.ceil and not self.same)
        return 1 if self.clip and -self.stride[axis] < slack < 0 else slack // self.stride[axis] + 1

    def taps(self, x: np.ndarray, fill: float, overhang: float | None = None) -> Iterator[tuple[Pair, np.ndarray]]:
        """For each position in the window, the pixel there in every window: `fill` in padding, `overhang` beyond it."""
        rows, cols = (self.places(axis, x.shape[1 + axis]) for axis in (0, 1))
        x = np.pad(x, [(0, 0), self.padding(0, x.shape[1]), self.padding(1, x.shape[2]), (0, 0)], constant_values=fill)
        beyond = [(0, 0), (0, 2 * self.stride[0]), (0, 2 * self.stride[1]), (0, 0)]
        x = np.pad(x, beyond, constant_values=fill if overhang is None else overhang)
        for i, j in np.ndindex(*self.size):
            strided = x[:, i * self.dilation[0] :: self.stride[0], j * self.dilation[1] :: self.stride[1]]
            yield (i, j), strided[:, :rows, :cols]

    def __str__(self) -> str:
        parts = ["{}x{}".format(*self.size)]
        if self.stride != (1, 1):
            parts.append("stride {}x{}".format(*self.stride))
        if self.dilation != (1, 1):
            parts.append("dilation {}x{}".format(*self.dilation))
        if self.same or self.pads != ((0, 0), (0, 0)):
            parts.append("pad same" if self.same else "pad {},{},{},{}".format(*self.pads[0], *self.pads[1]))
        return f"({', '.join(parts + ['ceil'] * self.ceil)})"


def centred(size: int, stride: Pair = (1, 1), dilation: int = 1) -> Window:
    pad = size // 2 * dilation
    return Window((size, size), stride, ((pad, pad), (pad, pad)), (dilation, dilation))
