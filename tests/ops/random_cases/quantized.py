"""Ops on quantised tensors."""

import numpy as np

from oarlock.ops.base.registry import case
from oarlock.ops.quantized.grids import sample_grid
from oarlock.ops.quantized.products import sample_case

from .layers import Layers


class Quantized(Layers):
    def bytes(self, *shape):
        return np.asarray(self.values.integers(256, size=shape, dtype=np.uint8))

    def grid(self):
        return sample_grid(self.pick([0.5, 0.013, 3.0, -0.25]), self.between(0, 255))

    def quantize(self):
        return case(self.noise(*self.shape(), scale=self.pick([1, 100])), *self.grid())

    def dequantize(self):
        return case(self.bytes(*self.shape()), *self.grid())

    def find_grid(self):
        return case(self.noise(*self.shape()))

    def look_up(self):
        x, table = (each.view(self.pick(["u1", "i1"])) for each in (self.bytes(*self.shape()), self.bytes(256)))
        return case(x, table)

    def binary_bytes(self):
        shape, kind = self.shape(), self.pick(["add", "mul"])
        first, second = ((self.between(1, 9) / 16, self.between(0, 255)) for _ in range(2))
        attrs = {"first": first, "second": second, "zero": self.between(0, 255), "floor": self.pick([0.0, -1e4])}
        return case(self.bytes(*self.narrowed(shape)), self.bytes(*self.narrowed(shape)), kind=kind, **attrs)

    def integer_dense(self):
        *rows, depth = self.shape(1, empty=False)
        outputs = self.length()
        return sample_case(self.bytes(*rows, depth), (depth, outputs), (*rows, outputs), self.between(0, 59))

    def integer_conv(self):
        groups, depth, each = self.pick([1, 1, 2, 3]), self.pick([self.length(), 4 * self.between(1, 9)]), self.length()
        if self.between(0, 2) == 0:
            groups, depth, each = self.length(), 1, 1
        x, planar = self.bytes(*self.image(groups * depth).shape), groups == 1 and depth <= 4 and self.flag()
        window = self.window(x)
        y_shape = len(x), window.places(0, x.shape[1]), window.places(1, x.shape[2]), groups * each
        x, attrs = x.transpose(0, 3, 1, 2) if planar else x, {"window": window, "groups": groups, "planar": planar}
        return sample_case(x, (*window.size, depth, groups * each), y_shape, self.between(0, 59), **attrs)
