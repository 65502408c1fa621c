"""adopt(), apart from its machinery, which a process that never calls it does not import."""

from .report import Library


def adopt() -> list[Library]:
    """Makes OpenBLAS, OpenCV, OpenMP and joblib share the pool's cores, for the rest of the process and in its forks.

    It covers the libraries that are loaded, and those that are imported later. Call it before OpenCV's first use. It
    imports none of them, and leaves alone any that it does not know.

    Returns what it has found so far, and what it did with each. Call it again for a later report.
    """
    from . import search

    return search.adopt()
