"""Runs a model whose lowering has guessed (guesses.py), compiling it again for the runs that a guess does not fit."""

from collections.abc import Callable

import numpy as np

from .compile import Model, Options, compile_graph, prepare_graph
from .cpu._executor import RunControl
from .errors import InputError, ModelError
from .graph.allowances import limit_packing
from .graph.guesses import Answers, correction
from .graph.ir import OFFSETS, Graph, Value
from .memory.limit import require_memory

_MOST_KEPT = 8  # each packs the weights for itself


def with_variants(model: Model, graph: Graph, options: Options) -> Model:
    """`model` was compiled from the graph."""
    return Variants(model, graph, graph.lower_again, options) if graph.lower_again else model


class Variants:
    """It takes no lock. Threads that race may compile a variant twice, or start from the wrong one, and no worse."""

    def __init__(self, first: Model, graph: Graph, lower: Callable[[Answers], Graph], options: Options) -> None:
        self.lines = first.lines
        self._first, self._lower, self._options = first, lower, options
        self._input_names, self._output_names = graph.input_names, graph.output_names
        self._others: dict[Answers, Model | None] = {}  # None where the later ops cannot take such a rank
        self._start: Answers = ()
        self._last: Answers = ()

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
        if answers == self._last and all(answer is not None for _, answer in answers):
            self._start = answers
        self._last = answers
        return outputs

    def _variant(self, answers: Answers) -> Model | None:
        kept = self._others
        if not answers or answers in kept:
            return kept.get(answers, self._first)
        try:
            model = self._compile(self._lower(answers))
        except ModelError:
            model = None
        self._others = dict([*self._others.items(), (answers, model)][-_MOST_KEPT:])
        return model

    def _compile(self, graph: Graph) -> Model | None:
        if graph.input_names != self._input_names:  # it would need LoD
            return None
        _fit_levels(graph, self._output_names)
        options = self._options
        prepare_graph(graph, options)
        require_memory(limit_packing(graph), "packing the weights")
        model = compile_graph(graph, options.device, options.fraction_of_gpu_memory, options.threads)
        graph.free_all()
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
