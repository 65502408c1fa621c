"""Elementwise ops, reductions, movement and selection."""

import numpy as np

from oarlock.ops.base.registry import case
from oarlock.ops.tensor.elementwise import BINARY, ELEMENTARY, FUNCTIONS, Function
from oarlock.ops.tensor.foreign import wrap
from oarlock.ops.tensor.forest import sample_forest
from oarlock.ops.tensor.reductions import REDUCERS

from .base import MOVABLE, NUMBERS, Draws


class Tensors(Draws):
    def unary(self):
        function = Function(self.pick(list(FUNCTIONS)), *map(float, self.noise(2)))
        return case(self.noise(*self.shape(), scale=self.pick([0.01, 1, 20])), function=function)

    def elementary(self):
        x = self.noise(*self.shape(), scale=self.pick([0.3, 3]), dtype=self.pick(["float32", "float64"]))
        return case(x, kind=self.pick(list(ELEMENTARY)))

    def binary(self):
        shape, kind = self.shape(), self.pick(list(BINARY))
        dtypes = NUMBERS + ["bool"] * (kind in ("add", "mul", "max", "min", "equal", "less", "and", "or", "xor"))
        if kind in ("atan2", "and", "or", "xor", "shift_left", "shift_right"):
            dtypes = [dtype for dtype in dtypes if ("float" in dtype) == (kind == "atan2")]
        dtype = self.pick(dtypes)
        a, b = (self.noise(*self.narrowed(shape), dtype=dtype) for _ in range(2))
        return case(a, np.where(b == 0, -1, b).astype(dtype) if "div" in kind or "mod" in kind else b, kind=kind)

    def where(self):
        shape, dtype = self.shape(), self.pick(MOVABLE)
        a, b = (self.noise(*self.narrowed(shape), dtype=dtype) for _ in range(2))
        return case(np.asarray(self.noise(*self.narrowed(shape)) > 0), a, b)

    def multiply_add(self):
        shape = self.shape()
        return case(*(self.noise(*self.narrowed(shape)) for _ in range(3)))

    def cast(self):
        return case(np.asarray(abs(self.anything(*self.shape()))), dtype=np.dtype(self.pick(MOVABLE)))

    def reinterpret(self):
        source, target = self.pick([("float32", "int32"), ("float64", "int64"), ("int8", "uint8"), ("bool", "int8")])
        return case(np.asarray(self.noise(*self.shape(), dtype=source)), dtype=np.dtype(target))

    def terms(self, shape, kind):
        """Whose sum or product hardly depends on the order of its roundings."""
        dtype = self.pick([*NUMBERS, "float32", "bool"])
        if "float" not in dtype:
            return self.noise(*shape, dtype=dtype)
        return np.asarray(self.noise(*shape, scale=0.01 if kind == "prod" else 0.1) + (kind == "prod"), dtype)

    def reduce(self):
        shape, kind = self.shape(), self.pick(list(REDUCERS))
        return case(self.terms(shape, kind), axes=tuple(sorted(self.pair(0, len(shape)))), kind=kind)

    def scan(self):
        shape, kind = self.shape(1), self.pick(["sum", "prod", "max", "min"])
        attrs = {"reverse": self.flag(), "exclusive": kind in ("sum", "prod") and self.flag()}
        return case(self.terms(shape, kind), axis=self.random.randrange(len(shape)), kind=kind, **attrs)

    def size(self):
        shape = self.shape(1)
        return case(self.anything(*shape), axis=self.random.randrange(len(shape)))

    def reshape(self):
        shape = self.shape(1, empty=False)
        sizes = self.random.sample(shape, len(shape))
        if self.flag():
            sizes[self.random.randrange(len(sizes)) :] = [-1]
        return case(self.anything(*shape), *sizes)

    def transpose(self):
        shape = self.shape()
        return case(self.anything(*shape), order=tuple(self.random.sample(range(len(shape)), len(shape))))

    def slice(self):
        shape = self.shape(1)
        axis = self.random.randrange(len(shape))
        bounds = (self.pick([-(2**63), 2**63 - 1, *self.pair(-shape[axis] - 2, shape[axis] + 2)]) for _ in range(2))
        return case(self.anything(*shape), *bounds, axis=axis, step=self.pick([1, 1, 1, -1, 2, -3, 2**31 - 1]))

    def concat(self):
        shape, dtype = self.shape(1), self.pick(MOVABLE)
        axis = self.random.randrange(len(shape))
        lengths = [self.between(0, 9) for _ in range(self.between(1, 4))]
        return case(*(self.noise(*shape[:axis], n, *shape[axis + 1 :], dtype=dtype) for n in lengths), axis=axis)

    def expand(self):
        shape = self.shape()
        return case(self.anything(*self.narrowed(shape)), *shape)

    def gather(self):
        shape = self.shape(1, empty=False)
        axis = self.random.randrange(len(shape))
        indices = self.values.integers(shape[axis], size=[self.between(0, 4) for _ in range(self.between(0, 2))])
        return case(self.anything(*shape), np.asarray(indices), axis=axis)

    def count_up(self):
        return case(self.length() - 1)

    def top_k(self):
        shape = self.shape(1, empty=False)
        axis, x = self.random.randrange(len(shape)), self.tied(*shape, dtype=self.pick([*NUMBERS, "bool"]))
        if x.dtype.kind == "f":
            x[x > 5] = np.nan
        return case(x, self.pick([1, shape[axis], self.between(0, shape[axis])]), axis=axis, largest=self.flag())

    def gather_along(self):
        shape = self.shape(1, empty=False)
        axis, wanted = self.random.randrange(len(shape)), [self.between(1, size) for size in shape]
        wanted[axis] = self.between(0, 9)
        return case(self.anything(*shape), self.indices(shape[axis], *wanted), axis=axis)

    def nonzero(self):
        return case(np.asarray(self.noise(*self.shape()) > self.pick([-9, 0, 2, 9])))

    def scatter(self):
        (rows, *row), count, dtype = self.shape(1, empty=False), self.between(0, 9), self.pick([*NUMBERS, "bool"])
        x, updates = self.noise(rows, *row, dtype=dtype), self.noise(count, *row, dtype=dtype)
        return case(x, self.indices(rows, count), updates, kind=self.pick(["assign", "add", "mul", "max", "min"]))

    def take_ranges(self):
        x = self.anything(*self.shape(1))
        starts, stops = np.sort(self.indices(len(x) + 1, 2, self.between(0, 4)), 0)
        return case(x, starts, stops - starts)

    def put(self):
        x = self.anything(*self.shape(1))
        rows = self.noise(self.between(0, 4), *x.shape[1:], dtype=x.dtype.name)
        return case(x, self.pick([len(x), self.between(0, len(x) + 3)]), rows)

    def require(self):
        return case(self.anything(*self.shape()), np.ones(self.shape(), bool), complaint="never")

    def unwrap(self):
        arrays = [self.anything(*self.shape()) for _ in range(self.between(1, 3))]
        index = self.random.randrange(len(arrays))
        dims = tuple(self.pick([size, -1]) for size in arrays[index].shape)
        return case(wrap(arrays), index=index, dtype=arrays[index].dtype, dims=dims)

    def forest_scores(self):
        features, dtype = self.between(1, 9), self.pick(["float32", "float64"])
        forest = sample_forest(self.values, self.between(0, 12), features, self.between(1, 5), dtype)
        x = self.noise(self.pick([0, 1, 3, 8, 13, 70]), features, dtype=dtype).round()
        return case(x, forest=forest, kind=self.pick(["sum", "min", "max"]))
