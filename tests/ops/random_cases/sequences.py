"""Ops on sequences, recurrent layers and decoding."""

from math import inf

import numpy as np

from oarlock.ops.base.registry import case
from oarlock.ops.sequence.recurrent import GATES, SIGMOID, TANH, Cell, Projection

from .base import MOVABLE, Draws


class Sequences(Draws):
    def row(self):
        return [*[self.between(1, 3)] * self.flag(), self.length()] * self.pick([0, 1, 1, 1])

    def checked_offsets(self):
        offsets = self.offsets()
        return case(offsets, int(offsets[-1]))

    def pool_sequences(self):
        offsets, kind = self.offsets(), self.pick(["sum", "mean", "sqrt", "max", "first", "last"])
        return case(self.noise(offsets[-1], *self.row()), offsets, kind=kind, empty=self.pick([0.0, -2.5]))

    def softmax_sequences(self):
        offsets = self.offsets(longest=self.length())
        return case(self.noise(offsets[-1], *[1] * self.between(0, 2), scale=self.pick([1, 50])), offsets)

    def repeat_sequences(self):
        offsets = self.offsets()
        times = self.offsets(len(offsets) - 1, 3)
        if self.flag():
            return case(self.anything(len(offsets) - 1, *self.row()), offsets[:0], times)
        return case(self.anything(offsets[-1], *self.row()), offsets, times)

    def repeat_offsets(self):
        return case(*self.repeat_sequences().inputs[1:])

    def padded(self, padding_rows):
        offsets, row, dtype = self.offsets(), self.row(), self.pick(MOVABLE)
        return self.noise(offsets[-1], *row, dtype=dtype), offsets, self.noise(padding_rows, *row, dtype=dtype)

    def neighbours(self):
        start, count = self.between(-6, 3), self.between(1, 7)
        return case(*self.padded(self.pick([1, max(-start, 0) + max(start + count - 1, 0)])), start=start, count=count)

    def pad_sequences(self):
        return case(*self.padded(1), length=self.pick([-1, self.between(9, 20)]))

    def fourier(self):
        length, dtype = self.length(), self.pick(["float32", "float32", "float64"])
        x = self.noise(self.between(0, 3), self.between(0, 3 * length), self.between(1, 2), dtype=dtype)
        window = [self.noise(length, dtype=dtype)] * self.flag()
        return case(x, self.between(0, 9), length, self.length(), *window, inverse=self.flag(), onesided=self.flag())

    def cell(self, kind, peepholes, projection):
        options = {name: self.flag() for name in ("reverse", "update_keeps", "linear_before_reset", "coupled")}
        options |= {name: self.pick([inf, inf, 0.7]) for name in ("clip", "memory_clip")}
        options |= {name: self.pick([SIGMOID, TANH]) for name in ("candidate", "output")}
        return Cell(kind, peepholes=peepholes, projection=projection, **options)

    def recurrent(self, rows, sequences, count, may_project):
        kind, directions = self.pick(list(GATES)), self.between(1, 2)
        state = size = self.between(180, 230) if count < 9 and self.between(0, 5) == 0 else self.length()
        projection, gates = None, len(GATES[kind]) * size
        if may_project and kind == "lstm" and directions == 1 and self.flag():
            state = self.length()
            projection = Projection(self.noise(size, state, scale=size**-0.5), TANH, self.pick([inf, 0.2]))
        peepholes = kind == "lstm" and self.flag()
        cells = tuple(self.cell(kind, peepholes, projection) for _ in range(directions))
        w = self.noise(directions, state, gates, scale=0.5 * state**-0.5)
        bias = self.noise(directions, gates + 3 * size * peepholes, scale=0.3 if peepholes else 1)
        initial = [self.noise(directions, count, n) for n in (state, size)][: self.between(0, 1 + (kind == "lstm"))]
        return case(self.noise(*rows, directions * gates), w, bias, sequences, *initial, cells=cells)

    def recur_packed(self):
        offsets = self.offsets(longest=5)
        layer = self.recurrent([offsets[-1]], offsets, len(offsets) - 1, True)
        return case(*layer.inputs, **layer.attrs, with_memory=layer.attrs["cells"][0].kind == "lstm" and self.flag())

    def recur_padded(self):
        steps, count = self.between(0, 5), self.pick([0, 1, 3, self.length()])
        return self.recurrent([steps, count], self.indices(steps + 1, count * self.flag()), count, False)

    def viterbi(self):
        offsets, tags, values = self.offsets(), self.length(), self.pick([self.noise, self.tied])
        return case(values(offsets[-1], tags), values(tags + 2, tags), offsets)

    def beam_step(self):
        sources = self.offsets(longest=4)
        scores = self.tied(sources[-1], self.between(0, 9))
        scores[scores > 5] = np.nan
        return case(scores, self.noise(len(scores)) > 0.5, sources, width=self.between(1, 6))

    def beam_paths(self):
        steps, width = self.pair(1, 5)
        alive, sources, prefixes = [1] * self.between(0, 3), [0], [0]
        for _ in range(steps):
            sources += alive
            for source, count in enumerate(alive):
                parents = self.indices(max(count, 1), self.between(0, width) if count else 0)
                prefixes += np.bincount(parents, minlength=count).tolist()
                alive[source] = len(parents)
        scores = self.tied(sum(prefixes))
        return case(scores, self.noise(len(scores)) > 0.5, np.cumsum(sources), np.cumsum(prefixes), steps, width=width)

    def ancestors(self):
        beams = self.between(1, 6)
        return case(self.indices(beams, *self.pair(0, 6), beams))
