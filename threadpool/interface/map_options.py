"""The options that both pools' map() take, checked as the standard library checks them."""

import time


def check_map_options(timeout: float | None, buffersize: int | None) -> float | None:
    """Returns the time.monotonic() at which the timeout falls."""
    if buffersize is not None:
        if not isinstance(buffersize, int):
            raise TypeError("buffersize must be an integer or None")
        if buffersize < 1:
            raise ValueError("buffersize must be None or > 0")
    return None if timeout is None else time.monotonic() + timeout
