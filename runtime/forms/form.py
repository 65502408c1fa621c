"""What every form does, and the conversion of a whole run's inputs and outputs."""

from collections.abc import Callable, Sequence
from itertools import islice
from typing import Any

import numpy as np

from .vocabulary import Coder, Vocabulary

Shape = tuple[int | None, ...]


class Form:
    """How one input or output is passed to a plan, or taken from it."""

    holds: str  # as messages say it
    dtype: np.dtype = np.dtype(object)  # as users see it
    array_count = 1  # in the plan

    def shape(self, planned: Shape) -> Shape:
        """As users see it, given that of its first array in the plan."""
        return planned

    def packed(self, value: Any, coder: Coder) -> list[np.ndarray]:
        """The plan's arrays for an input, which has been checked."""
        raise NotImplementedError

    def unpacked(self, arrays: Sequence[np.ndarray], coder: Coder) -> Any:
        """The output that the plan's arrays stand for."""
        raise NotImplementedError


class ConvertingModel:
    """Runs a plan on values as users see them. A port's form is None if it is a plain array."""

    def __init__(
        self,
        run: Callable[[list[np.ndarray], Any], list[np.ndarray]],
        lines: list[str],
        inputs: Sequence[Form | None],
        outputs: Sequence[Form | None],
        vocabulary: Vocabulary,
    ) -> None:
        self._run, self.lines, self._inputs, self._outputs, self._vocabulary = run, lines, inputs, outputs, vocabulary

    def run(self, inputs: list[Any], control: Any = None) -> list[Any]:
        coder = Coder(self._vocabulary)
        results = iter(self._run(packed(self._inputs, inputs, coder), control))
        return [
            form.unpacked(list(islice(results, form.array_count)), coder) if form else next(results)
            for form in self._outputs
        ]


def packed(forms: Sequence[Form | None], inputs: Sequence[Any], coder: Coder) -> list[np.ndarray]:
    return [array for form, x in zip(forms, inputs) for array in (form.packed(x, coder) if form else [x])]
