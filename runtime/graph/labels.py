"""Outputs that are strings or dicts. A plan computes only numbers, which are given their labels as they leave it."""

from typing import Any, NamedTuple

import numpy as np


class Labels(NamedTuple):
    names: np.ndarray  # of Python's strings or integers
    are_keys: bool  # of a dict for each row of the numbers; or else each number is the position of a name

    def applied(self, numbers: np.ndarray) -> Any:
        if self.are_keys:
            keys = self.names.tolist()
            return [dict(zip(keys, row)) for row in numbers.tolist()]
        return self.names[numbers.ravel()].reshape(numbers.shape)
