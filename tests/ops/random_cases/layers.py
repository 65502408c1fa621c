"""Convolutions, products, pooling and normalisation."""

import numpy as np

from oarlock.ops.base.registry import case
from oarlock.ops.image.resize import MAPPINGS
from oarlock.ops.image.window import Window
from oarlock.ops.linear.blocks import sample_blocks
from oarlock.ops.linear.epilogue import sample_epilogue

from .base import Draws, assume


class Layers(Draws):
    def image(self, channels):
        return self.noise(self.pick([1] * 6 + [2, 2, 3, 0]), self.between(1, 13), self.length(), channels)

    def window(self, x, size=None, unstrided=False, dilated=True):
        stride = (1, 1) if unstrided else self.pick([(1, 1), (2, 2), self.pair(1, 4)])
        dilation = self.pair(1, 3) if dilated and self.between(0, 2) == 0 else (1, 1)
        pads, same, ceil = (self.pair(0, 4), self.pair(0, 4)), self.between(0, 3) == 0, self.between(0, 3) == 0
        pads = self.pick([pads, pads, ((0, 0), (0, 0))])
        window = Window(
            size or self.pick([(1, 1), (3, 3), (5, 5), self.pair(1, 7)]), stride, pads, dilation, same, ceil
        )
        assume(min(window.places(axis, x.shape[1 + axis]) for axis in (0, 1)) > 0)
        return window

    def filter(self, size, depth, outputs):
        scale = 0.5 * (depth * size[0] * size[1]) ** -0.5
        return self.noise(*size, depth, outputs, scale=scale, dtype=self.pick(["float32"] * 3 + ["float16"]))

    def epilogue(self, outputs):
        return sample_epilogue(outputs, self.between(0, 4))

    def conv(self):
        kind = self.pick(["direct", "grouped", "planar", "depthwise", "depthwise", "winograd"] * 6 + ["deep", "staged"])
        groups, depth, each = {
            "direct": (1, self.length(), self.length()),
            "grouped": (self.between(2, 4), self.between(1, 9), self.length()),
            "planar": (1, self.between(1, 4), self.length()),
            "depthwise": (self.length(), 1, 1),
            "winograd": (1, *self.pair(16, 70)),
            "deep": (1, self.between(500, 1100), self.length()),  # more than one slab
            "staged": (1, *self.pair(120, 260)),  # Winograd, with more weights than the cache holds
        }[kind]
        x, outputs = self.image(groups * depth), groups * each
        if kind in ("winograd", "staged"):  # a small image would go to the direct kernel
            x = self.noise(self.between(1, 2), *self.pair(11, 27), depth)
        if kind == "deep":
            x = x[:1, :6, :8]
        size = self.pick([(3, 3), self.pair(1, 7)]) if kind in ("winograd", "staged") else None
        window = self.window(x, size, unstrided=bool(size))
        shape = (len(x), window.places(0, x.shape[1]), window.places(1, x.shape[2]), outputs)
        operands = [self.filter(window.size, depth, outputs), *[self.noise(*shape)] * self.flag()]
        attrs = {"window": window, "groups": groups, "epilogue": self.epilogue(outputs), "planar": kind == "planar"}
        return case(x.transpose(0, 3, 1, 2) if kind == "planar" else x, *operands, **attrs)

    def conv_transpose(self):
        groups, depth, size = self.pick([1, 1, 2, 5]), self.between(1, 19), self.pair(1, 4)
        x, outputs = self.image(groups * depth), groups * self.length()
        window, extra = Window(size, size), (0, 0)
        if self.between(0, 2):
            window = Window(size, self.pair(1, 3), (self.pair(0, 3), self.pair(0, 3)), self.pair(1, 2))
            extra = self.pair(0, 2)
        for axis in (0, 1):
            full = (x.shape[1 + axis] - 1) * window.stride[axis] + window.span(axis) + extra[axis]
            assume(full > sum(window.pads[axis]))
        w = self.filter(size, depth, outputs)
        return case(x, w, window=window, groups=groups, epilogue=self.epilogue(outputs), extra=extra)

    def dense(self):
        (*rows, inputs), outputs = [*self.shape()[:3], self.length()], self.length() * self.between(1, 3)
        if self.between(0, 7) == 0:  # more than one slab
            rows, inputs = [self.length()], self.between(1000, 9000)
        residual = [self.noise(*rows, outputs)] * self.flag()
        if self.between(0, 2) == 0:
            codes, blocks = sample_blocks(inputs, outputs, self.pick([8, 16, 24, 32, 256, inputs]), self.between(0, 59))
            attrs = {"blocks": blocks, "precision": self.pick(["int8", None]) if blocks.takes_bytes else None}
            return case(self.noise(*rows, inputs), codes, *residual, epilogue=self.epilogue(outputs), **attrs)
        w = self.filter((1, 1), inputs, outputs)[0, 0]
        return case(self.noise(*rows, inputs), w, *residual, epilogue=self.epilogue(outputs))

    def matmul(self):
        batch, transposed = [self.between(1, 3) for _ in range(self.between(0, 3))], self.flag()
        rows, depth, cols = (self.length() * self.pick([1] * 8 + [3, 3, 0]) for _ in range(3))
        if self.between(0, 9) == 0:  # more than one slab
            batch, depth = batch[:1], self.between(1000, 5000)
        shape, scale = (cols, depth) if transposed else (depth, cols), min(0.2, max(depth, 1) ** -0.5)
        b = self.noise(*self.narrowed(batch), *shape, scale=scale)
        return case(self.noise(*self.narrowed(batch), rows, depth), b, transpose_b=transposed)

    def pool(self):
        x, divisor = self.image(self.length()), self.pick(["inside", "padded", "window"])
        return case(x, window=self.window(x, dilated=False), kind=self.pick(["max", "mean"]), divisor=divisor)

    def adaptive_pool(self):
        return case(self.image(self.length()), size=self.pair(1, 9), kind=self.pick(["max", "mean"]))

    def resize(self):
        x, attrs = self.image(self.length()), {"mode": self.pick(["nearest", "linear"]), "mapping": self.pick(MAPPINGS)}
        if self.flag():
            return case(x, *self.pair(1, 30), **attrs)
        factor = tuple(self.pick([0.3, 0.5, 1.0, 1.7, 2.0, 3.0]) for _ in range(2))
        assume(min(x.shape[1] * factor[0], x.shape[2] * factor[1]) >= 1)
        return case(x, factor=factor, step=self.pick([None, (1 / factor[0], 1 / factor[1])]), **attrs)

    def softmax(self):
        shape = self.shape(1)
        return case(self.noise(*shape, scale=self.pick([1, 50])), axis=self.random.randrange(len(shape)))

    def layer_norm(self):
        shape = [*self.shape()[:3], self.length()]
        return case(self.noise(*shape), self.noise(shape[-1]), self.noise(shape[-1]), epsilon=1e-2)

    def rms_norm(self):
        shape = [*self.shape()[:3], self.length()]
        return case(self.noise(*shape), self.noise(shape[-1]), epsilon=1e-2)

    def rotate_halves(self):
        leading, half = [*self.pair(1, 3), self.length()], self.length()
        width = half * self.between(1, 2)
        return case(*(self.noise(*(self.pick([n, n, 1]) for n in leading), last) for last in (2 * half, width, width)))

    def extend_cache(self):
        leading, depth, room, count = self.pair(1, 3), self.length(), self.between(0, 150), self.between(0, 70)
        past, new = (self.noise(*leading, tokens, depth) for tokens in (room, count))
        return case(past, new, self.indices(room + 1, leading[0]).astype(np.int64), self.between(0, room + count + 9))

    def _attention_to_a_cache(self):
        (batch, shared), (group, queries), keys = self.pair(1, 3), self.pair(1, 5), self.between(100, 300)
        depth, heads, major = self.length(), shared * group, self.flag()
        q = self.noise(batch, queries, heads, depth).swapaxes(1, 1 + major)
        k, v = (self.noise(self.pick([batch, 1]), shared, keys, size) for size in (depth, self.length()))
        masks = [self._mask(batch, heads, queries, keys)] * self.flag()
        return case(q, k, v, *masks, scale=depth**-0.5, heads=heads, head_major=(major, True, True), group=group)

    def attention(self):
        if self.between(0, 3) == 0:
            return self._attention_to_a_cache()
        batch, heads = self.pair(1, 3)
        queries, keys, depth, width = (self.length() for _ in range(4))
        firsts, head_major = (*self.pair(0, 2), 0), (self.flag(), self.flag(), self.flag())
        q, k, v = (
            self.noise(self.pick([batch, batch, 1]), length, first + heads, size).swapaxes(1, 1 + major)
            for length, size, first, major in zip((queries, keys, keys), (depth, depth, width), firsts, head_major)
        )
        attrs = {"scale": depth**-0.5, "heads": heads, "firsts": firsts}
        if self.between(0, 3) == 0:
            live = self._live(batch, keys)
            x = self.noise(1, int(live.sum()), heads + 2, depth)
            return case(x, x, x, self._mask(batch, heads, keys, keys), live, **attrs)
        return case(q, k, v, *[self._mask(batch, heads, queries, keys)] * self.flag(), **attrs, head_major=head_major)

    def _mask(self, *shape):
        """Noise, or else one that hides the last keys."""
        shape = self.narrowed(shape)
        if not shape or self.flag():
            return self.noise(*shape)
        return np.float32(-1e4) * (np.arange(shape[-1]) > self.indices(shape[-1], *shape[:-1], 1))

    def _live(self, batch, length):
        return self.noise(batch, length) > self.pick([-9, -1, 0, 1])

    def live_rows(self):
        batch, length = self.between(1, 3), self.length()
        read = self.noise(self.pick([batch, 1]), length, self.between(1, 2)) > 1.5
        inputs = [self.noise(self.pick([batch, 1]), length, self.between(1, 3)) for _ in range(self.between(1, 2))]
        bounds = {"largest_score": self.pick([10.0, 1e4]), "largest_input": self.pick([2.5, 100.0])}
        return case(self._mask(batch, 2, length, length), read, *inputs, **bounds)

    def pack_rows(self):
        batch, length = self.between(1, 3), self.length()
        return case(self.anything(self.pick([batch, 1]), length, *self.shape()[:2]), self._live(batch, length))

    def unpack_rows(self):
        live = self._live(self.between(1, 3), self.length())
        return case(self.anything(1, int(live.sum()), *self.shape()[:2]), live)
