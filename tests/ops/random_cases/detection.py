"""Ops on boxes, and those that read an image at places which are data."""

from math import inf

import numpy as np

from oarlock.ops.base.registry import case
from oarlock.ops.image.boxes import Suppression

from .base import Draws


class Detection(Draws):
    def boxes(self, *shape):
        corners = self.noise(*shape, 2, scale=3)
        return np.concatenate([corners, corners + 1 + abs(self.noise(*shape, 2, scale=5))], -1)

    def decode_boxes(self):
        shape = self.between(0, 3), self.length() * self.pick([1, 9])
        priors, variances = ([self.pick([size, 1]) for size in shape] for _ in range(2))
        operands = self.noise(*shape, 4), self.boxes(*priors), self.noise(*variances, 4, scale=0.2)
        return case(*operands, inclusive=self.flag(), max_growth=self.pick([inf, 0.1]))

    def suppress(self):
        rules = Suppression(
            min_score=self.pick([-inf, 0, 1]),
            ignored_class=self.pick([None, 0, 1]),
            **{name: self.pick([None, self.between(0, 20)]) for name in ("candidates", "per_class", "per_image")},
            max_overlap=self.pick([0, 0.3, 0.8]),
            shrink=self.pick([1, 0.9]),
            inclusive=self.flag(),
            degenerate=self.flag(),
            decay=self.pick(["none", "none", "linear", "gaussian"]),
            min_decayed=self.pick([0, 0.2]),
            order=self.pick(["class", "score", "box"]),
        )
        images, rows, classes = self.between(0, 2), self.length(), self.between(1, 4)
        offsets = [self.offsets(images, 30)] * (self.between(0, 3) == 0)
        if offsets:
            images, rows = 1, offsets[0][-1]
        boxes, classes_last = self.boxes(images, rows, *[classes] * self.flag()), bool(offsets) or self.flag()
        values = self.tied if rules.decay == "none" and self.flag() else self.noise
        scores = values(images, classes, rows).swapaxes(1, 1 + classes_last)
        return case(boxes, scores, *offsets, rules=rules, classes_last=classes_last)

    def sample(self):
        batch, groups = self.pair(1, 3)
        lengths = [self.between(1, 7) for _ in range(self.between(1, 3))]
        units, where = self.pick(["pixels", "corners", "edges"]), [batch, *self.pair(0, 12)[: self.between(0, 2)]]
        points = self.noise(*where, groups, len(lengths), scale=3 if units == "pixels" else 0.8)
        operands = self.noise(batch, *lengths, groups * self.length()), points
        weights = [self.noise(*where, groups)] * self.flag()
        mode, padding = self.pick(["nearest", "linear", "cubic"]), self.pick(["zeros", "border", "reflection"])
        return case(*operands, *weights, units=units, mode=mode, padding=padding, halves_away=self.flag())

    def regions(self, channels):
        x = self.noise(self.between(1, 3), *self.pair(1, 12), channels)
        return x, self.indices(len(x), self.between(0, 12))

    def roi_align(self):
        x, images = self.regions(self.length())
        attrs = {"bins": self.pair(1, 5), "scale": self.pick([0.25, 1.0, 3.0]), "samples": self.between(0, 3)}
        return case(x, images, self.boxes(len(images)), centred=self.flag(), **attrs)

    def pool_bins(self):
        bins, by_position = self.pair(1, 4), self.flag()
        x, images = self.regions(self.length() * (bins[0] * bins[1] if by_position else 1))
        rows, cols = (np.sort(self.noise(len(images), count, 2, scale=5) + 4) for count in bins)
        return case(x, images, rows, cols, kind=self.pick(["max", "mean"]), by_position=by_position)
