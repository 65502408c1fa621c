"""What adopt() says of each library."""

from typing import NamedTuple


class Library(NamedTuple):
    """A library with threads of its own, and what `adopt` did with it."""

    name: str
    """Such as "OpenBLAS". A process may have several copies of one."""
    version: str
    """Empty if the library does not tell."""
    path: str
    adopted: bool
    detail: str
    """What was done, or why it was left alone."""
