"""Rewrites a graph into one that gives the same answers faster. Constants fold as nodes are added, in ir.py."""

import numpy as np

from ..check import check
from ..ir import Graph
from . import combine, epilogues, layout
from .rewrite import Rewriter


def optimize(graph: Graph) -> None:
    check(graph)
    with np.errstate(all="ignore"):  # weights may hold anything
        for rules in (layout.RULES, epilogues.RULES, combine.RULES):
            Rewriter(graph, rules).run()
    check(graph)
