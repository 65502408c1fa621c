"""What a recipe builds a random Paddle program with. Runs under Paddle 1.8.5 (Python 3.7) and 2.6.2."""

import random

import numpy as np
import paddle

OLD = paddle.__version__.startswith("1.")
if OLD:
    from paddle import fluid as base
else:
    from paddle import base

    paddle.enable_static()

CASES = 3  # the last has a batch of 0
RECIPES = {}
PREDICATES = ("equal", "not_equal", "less", "greater", "logical", "reduce_all", "reduce_any", "is_empty", "isfinite")


def recipe(function=None, *, only=None):
    """Registers `function(m)`, which returns the variables to fetch. `only` limits it to Paddle 1 or 2."""

    def register(function):
        if only in (None, 1 if OLD else 2):
            RECIPES[function.__name__.rstrip("_")] = function
        return function

    return register(function) if function else register


class Model(random.Random):
    """A program under construction, and its source of chance. A size is an int, or a tuple with one for each case."""

    def __init__(self, seed):
        super().__init__(seed)
        self.numpy = np.random.RandomState(self.getrandbits(32))
        self.block = base.default_main_program().global_block()
        self.feeds = {}  # for each name and case: an array, or (array, LoD offsets)
        self.weights = {}
        self.rewrite = None  # maps the initialised program to the one to export

    def flip(self, chance=0.5):
        return self.random() < chance

    def ints(self, count, low, high):
        return [self.randint(low, high) for _ in range(count)]

    def size(self, low=1, high=5):
        return tuple(self.ints(CASES, low, high)) if self.flip() else self.randint(low, high)

    def batch(self):
        return (*self.ints(CASES - 1, 1, 3), 0) if self.flip(0.7) else self.randint(1, 3)

    def shape(self, least_rank=1, most_rank=4, low=1):
        return [self.size(low, low + 3) for _ in range(self.randint(least_rank, most_rank))]

    def axis(self, rank):
        return self.randrange(-rank, rank)

    def values(self, shape, dtype="float32", low=-4, high=4):
        """In [low, high). Floats are multiples of 1/64 of that range, so that there are ties and files stay small."""
        if dtype == "bool":
            return np.asarray(self.numpy.random_sample(shape) < 0.5)
        if dtype.startswith("float"):
            return np.asarray(low + (high - low) * self.numpy.randint(0, 64, shape) / 64, dtype)
        return np.asarray(self.numpy.randint(low, high, shape), dtype)

    def feed(self, shape, dtype="float32", low=-4, high=4, make=None):
        """An input. `make(shape)`, if given, makes each case's array."""
        shapes = [[n[case] if isinstance(n, tuple) else n for n in shape] for case in range(CASES)]
        arrays = [np.asarray(make(each), dtype) if make else self.values(each, dtype, low, high) for each in shapes]
        return self.feed_cases([-1 if isinstance(n, tuple) else n for n in shape], dtype, arrays)

    def feed_cases(self, dims, dtype, cases, lod_level=0):
        name = f"x{len(self.feeds)}"
        self.feeds[name] = cases
        return self.block.create_var(name=name, shape=dims, dtype=dtype, lod_level=lod_level, is_data=True)

    def distinct(self, shape, dtype="float32"):
        """An input without ties."""
        return self.feed(shape, dtype, make=lambda each: self.numpy.permutation(int(np.prod(each))).reshape(each) - 5)

    def constant(self, array, dtype=None):
        array, name = np.asarray(array, dtype), f"w{len(self.weights)}"
        self.weights[name] = array
        return self.block.create_var(name=name, shape=array.shape, dtype=array.dtype.name, persistable=True)

    def weight(self, *shape, low=-1, high=1):
        return self.constant(self.values(shape, "float32", low, high))

    def tensor(self, values, dtype="int32"):
        """The same numbers in every case, as a weight or as an input."""
        array = np.asarray(values, dtype)
        return self.constant(array) if self.flip() else self.feed(list(array.shape), dtype, make=lambda _: array)

    def op(self, kind, inputs, outputs="Out", **attrs):
        """Appends an op, and returns its output or outputs: slots, as `Y`, `Out*3` or `MeanOut=Mean` (in place).

        The input `Stored` is for an output alone.
        """
        inputs = inputs if isinstance(inputs, dict) else {"X": inputs}
        slots = {}
        for slot in outputs.split():
            name, _, count = slot.partition("*")
            name, _, source = name.partition("=")
            fresh = (self.block.create_var(dtype="float32") for _ in range(int(count or 1)))
            slots[name] = [inputs[source]] if source else list(fresh)
        given = {slot: value for slot, value in inputs.items() if value is not None and slot != "Stored"}
        self.block.append_op(type=kind, inputs=given, outputs=slots, attrs=attrs)
        if attrs.get("out_dtype") == 0 or kind.startswith(PREDICATES):  # 1.x does not infer that these give bool
            slots["Out"][0].desc.set_dtype(base.core.VarDesc.VarType.BOOL)
        made = [variable for variables in slots.values() for variable in variables]
        return made if len(made) > 1 or "*" in outputs else made[0]
