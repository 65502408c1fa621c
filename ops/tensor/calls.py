"""The functions that `foreign` steps call. They are data, not closures, so that a plan with one can be stored."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from ..base._kernel import RANK_LIMIT


@dataclass(eq=False)
class Checked:
    """Gives a function's results the number and dtypes that were declared."""

    function: Callable[..., Any]
    inputs: int
    dtypes: list[np.dtype]

    def __call__(self, *arrays: np.ndarray) -> list[np.ndarray]:
        # Copies, since the function may keep or change what it is given, and the run's memory is reused.
        results = self.function(*(array.copy() for array in arrays[: self.inputs]))
        results = results if isinstance(results, tuple | list) else [results]
        if len(results) != len(self.dtypes):
            raise ValueError(f"the function gave {len(results)} result(s), but the op has {len(self.dtypes)}")
        results = [np.asarray(x).astype(dtype, casting="same_kind") for x, dtype in zip(results, self.dtypes)]
        if any(x.ndim > RANK_LIMIT for x in results):
            raise ValueError(f"a tensor is limited to rank {RANK_LIMIT}")
        return results

    def __str__(self) -> str:
        function = self.function.function if isinstance(self.function, Bound) else self.function
        return getattr(function, "__name__", type(function).__name__.lower())


@dataclass(eq=False)
class Bound:
    """A user's function, with its op's attributes. It gets None for each input that is not given."""

    function: Callable[..., Any]
    is_given: list[bool]
    attributes: dict[str, Any]

    def __call__(self, *arrays: np.ndarray) -> Any:
        remaining = iter(arrays)
        return self.function(*(next(remaining) if given else None for given in self.is_given), **self.attributes)


class Inverse:
    def __call__(self, matrices: np.ndarray) -> np.ndarray:
        return np.linalg.inv(matrices) if matrices.size else matrices  # numpy would visit each empty one


@dataclass(eq=False)
class Random:
    """Draws an array of the shape that it is given. Without a seed, a forked process does not repeat its parent."""

    method: str  # of numpy's generator
    keywords: dict[str, Any]
    dtype: np.dtype
    seed: int | None
    continues: bool = False  # the seed fixes the series of calls; or else each call starts from it
    is_legacy: bool = False  # it draws as RandomState does

    def _generator(self) -> Any:
        return np.random.RandomState(self.seed) if self.is_legacy else np.random.default_rng(self.seed)

    def __call__(self, shape: np.ndarray) -> np.ndarray:
        generator = vars(self).get("_series") or self._generator()
        if self.continues and self.seed is not None:
            generator = vars(self).setdefault("_series", generator)
        return np.asarray(getattr(generator, self.method)(size=shape.tolist(), **self.keywords), self.dtype)
