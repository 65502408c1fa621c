"""Runs a model whose lowering has guessed a rank, compiling it again for the runs that a guess does not fit.

graph/guesses.py says how a run finds that out. Each compilation is a variant, named by the answers that it was given.
"""

from collections.abc import Callable

import numpy as np

from .compile import Model
from .cpu._executor import KeepingDenormals, RunControl
from .errors import InputError, ModelError
from .graph.guesses import Answers, correction
from .graph.ir import OFFSETS, Graph, Value

MOST_KEPT = 8  # each packs the weights for itself


class Relowering:
    """Gives a model's graph for other answers, or None if that cannot stand in for the first."""

    def __init__(self, first: Graph) -> None:
        assert first.lower_again
        self._lower, self._input_names, self._output_names = first.lower_again, first.input_names, first.output_names

    def __call__(self, answers: Answers) -> Graph | None:
        graph = self._lower(answers)
        if graph.input_names != self._input_names:  # it would need LoD
            return None
        _fit_levels(graph, self._output_names)
        return graph


def as_last_run(model: Model, graph: Graph) -> Graph:
    """Given a model's graph as it loads, gives the one whose guesses fit the model's last run."""
    if isinstance(model, Variants) and model.last_answers and graph.lower_again:
        return graph.lower_again(model.last_answers)
    return graph


class Variants:
    """It takes no lock. Threads that race may compile a variant twice, or start from the wrong one, and no worse."""

    def __init__(self, first: Model, build: Callable[[Answers], Model | None]) -> None:
        self.lines = first.lines
        self._first, self._build = first, build
        self._others: dict[Answers, Model | None] = {}  # None where the later ops cannot take such a rank
        self._start: Answers = ()  # the variant that a run tries first
        self.last_answers: Answers = ()

    def run(self, inputs: list[np.ndarray], control: RunControl | None = None) -> list[np.ndarray]:
        answers, tried = self._start, set()
        while True:
            if (model := self._variant(answers)) is None:
                if answers[-1][1] is None:
                    raise InputError("these inputs give a variable a rank that the model's later ops cannot take")
                answers = (*answers[:-1], (answers[-1][0], None))
                continue
            tried.add(answers)
            try:
                outputs = model.run(inputs, control)
                break
            except InputError as error:
                if not (right := correction(str(error))):
                    raise
                answers = (*(earlier for earlier in answers if earlier[0] < right[0]), right)
                if answers in tried:
                    raise InputError(f"{error}, and changes from one turn of a loop to the next") from None
        # A wrong start costs part of a run, so one odd input does not move it.
        if answers == self.last_answers and all(answer is not None for _, answer in answers):
            self._start = answers
        self.last_answers = answers
        return outputs

    def _variant(self, answers: Answers) -> Model | None:
        kept = self._others
        if not answers or answers in kept:
            return kept.get(answers, self._first)
        try:
            with KeepingDenormals():
                model = self._build(answers)
        except ModelError:
            model = None
        self._others = dict([*self._others.items(), (answers, model)][-MOST_KEPT:])
        return model


def _fit_levels(graph: Graph, names: list[str]) -> None:
    """Gives each output as many LoD levels as it has among `names`, by which a run's results are read."""
    made = list(zip(graph.output_names, graph.main.results))[::-1]
    results: list[Value] = []
    for name in names:
        while name is not OFFSETS and made[-1][0] is OFFSETS:
            made.pop()
        is_made = made and (made[-1][0] is OFFSETS) == (name is OFFSETS)
        results.append(made.pop()[1] if is_made else graph.constant([], np.int64))
    graph.output_names, graph.main.results = names, results
