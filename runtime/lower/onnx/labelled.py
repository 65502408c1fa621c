"""The strings and dicts that classifiers give, while a model is lowered."""

from collections.abc import Sequence

import numpy as np

from ...graph.ir import Value
from ...graph.labels import Labels


class Labelled(Value):
    """Numbers that stand for strings or dicts. It never enters a graph, and only the ops that ask for it get it."""

    __slots__ = ("labels", "numbers")

    def __init__(self, numbers: Value, names: Sequence[str | int], are_keys: bool = False) -> None:
        super().__init__(np.dtype(object), numbers.dims)
        self.numbers, self.labels = numbers, Labels(np.array(names, object), are_keys)

    def with_numbers(self, numbers: Value) -> "Labelled":
        """The same strings, for numbers that were picked from its own."""
        result = Labelled(numbers, ())
        result.labels = self.labels
        return result
