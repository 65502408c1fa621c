"""The choices that every family draws from."""

import numpy as np

NUMBERS = ["float32", "float32", "int64", "int32", "int16", "int8", "uint8", "float64"]
MOVABLE = [*NUMBERS, "bool", "float16"]


class Unfit(Exception):
    """What was drawn is not a valid case, so another is drawn."""


def assume(condition):
    if not condition:
        raise Unfit


class Draws:
    def __init__(self, random):
        self.random, self.pick, self.between = random, random.choice, random.randint
        self.values = np.random.default_rng(random.getrandbits(32))

    def noise(self, *shape, scale=1.0, dtype="float32"):
        values = np.asarray(self.values.standard_normal(shape) * scale)
        return values.astype(dtype) if "float" in dtype else np.asarray(values * 50).astype(int).astype(dtype)

    def anything(self, *shape):
        return self.noise(*shape, dtype=self.pick(MOVABLE))

    def flag(self):
        return self.pick([False, True])

    def pair(self, low, high):
        return self.between(low, high), self.between(low, high)

    def length(self):
        """Often one, and often beside a multiple of a vector's lanes."""
        return self.pick([1, self.between(1, 9), self.between(1, 70), self.pick([8, 16, 32, 48]) + self.between(-1, 1)])

    def shape(self, least_rank=0, empty=True):
        shape = [self.pick([1, 2, 3, 5]) for _ in range(self.between(least_rank, 5))]
        for axis in self.random.sample(range(len(shape)), min(len(shape), 2)):
            shape[axis] = 0 if empty and self.between(0, 24) == 0 else self.length()
        return shape

    def narrowed(self, shape):
        return [self.pick([size, size, 1]) for size in shape][self.pick([0, self.between(0, len(shape))]) :]

    def offsets(self, sequences=None, longest=9):
        count = self.pick([0, 1, 1, 3, 5, self.length()]) if sequences is None else sequences
        return np.cumsum([0, *self.values.integers(longest + 1, size=count)], dtype=np.int64)

    def indices(self, length, *shape):
        return self.values.integers(length, size=shape)

    def tied(self, *shape, dtype="float32"):
        """With many equal values."""
        return np.asarray(np.rint(self.noise(*shape, scale=3))).astype(int).astype(dtype)
