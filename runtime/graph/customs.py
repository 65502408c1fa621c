"""The functions that users have registered as ops. A stored plan names one, and finds it here in another process."""

from collections.abc import Callable
from functools import update_wrapper
from typing import Any


class Custom:
    """One registration. `terms` has all that a lowering may depend on, and so not the function's body."""

    def __init__(self, name: str, function: Callable[..., Any], terms: str) -> None:
        update_wrapper(self, function, updated=())
        self.name, self.function, self.terms = name, function, terms

    def __call__(self, /, *arrays: Any, **attributes: Any) -> Any:
        return self.function(*arrays, **attributes)


CUSTOMS: dict[str, Custom] = {}  # by the format and the op's name
