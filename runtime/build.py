"""Takes a model through every stage, or finds it in the cache."""

from __future__ import annotations

import os
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cache as once
from functools import partial
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from .compile import Model, Options, compile_graph, conversions, gpu_of, prepare_graph, with_forms
from .cpu._executor import KeepingDenormals
from .cpu.model import CpuModel, plan_graph
from .errors import ModelError
from .formats.fingerprints import Fingerprint, noting_reads, require_same
from .graph.allowances import limit_packing
from .graph.guesses import Answers
from .graph.ir import LOOP, Call, Graph
from .graph.ports import InputSpecs, TensorSpec, input_specs, output_specs
from .late_imports import importing
from .load import Fetched, Source, blaming, load_again, load_graph, normalised
from .memory._memory import return_free_memory
from .memory.limit import require_memory
from .specialised import Specialised
from .variants import Relowering, Variants

if TYPE_CHECKING:
    from .cache.entry import Entry, Found
    from .passes.pick import Place


# For a Line: whether a run's time follows from its size, and with batching the axis along which each output is stacked.
Serving = tuple[bool, tuple[int | None, ...] | None]
# The inputs, the outputs, a graph's `metadata` and `about`, the number of steps in each place, and that.
Facts = tuple[InputSpecs, tuple[TensorSpec, ...], dict[str, str], dict[str, Any], dict["Place", int], Serving]


class Built(NamedTuple):
    model: Model
    facts: Facts
    files: list[Fingerprint]


def cache_entry(program: Fetched, weights: Fetched | None, options: Options) -> Entry | None:
    """None if no cache is named, or the model is for a GPU."""
    folder = options.cache or os.environ.get("OARLOCK_CACHE")
    if not folder or gpu_of(options.device, options.fraction_of_gpu_memory) is not None:
        return None
    with importing():
        from .cache.entry import Entry
    settings = replace(options, device="cpu", fraction_of_gpu_memory=0.0, threads=0, cache=None)  # none changes a plan
    settings = replace(settings, max_queued=None, when_full="block")
    return Entry(folder, normalised(program.local), weights and normalised(weights.local), settings, options.threads)


def build(
    name: Source,
    program: Fetched,
    weights: Fetched | None,
    options: Options,
    entry: Entry | None,
    same_as: Sequence[Fingerprint] | None = None,
) -> Built:
    """Finds the model in its entry, or else compiles it and fills that. Its files must hold what `same_as` did."""
    with KeepingDenormals():  # constants are folded and packed on this thread
        if entry and (found := entry.find()):
            if same_as is not None:
                require_same(same_as, found.files)
            return _from_cache(entry, found, program, options)
        with noting_reads() as files:
            graph = load_graph(program.local, weights and weights.local, options.data_folder)
        if same_as is not None:
            require_same(same_as, files)
        with blaming(name):
            _prepare(graph, options)
            serving = _is_steady(graph), _joined_axes(graph) if options.batching else None
        facts = input_specs(graph), output_specs(graph), graph.metadata, graph.about, _pick(graph, options), serving
        model, found = _compile(graph, options, entry, facts, files)
    return_free_memory()
    if entry and found:
        return _from_cache(entry, found, program, options)
    model = _with_variants(model, graph, options)
    return Built(_specialised(model, facts[0], graph.lower_for, program, options, files), facts, files)


def _prepare(graph: Graph, options: Options) -> None:
    prepare_graph(graph, options)
    require_memory(limit_packing(graph), "packing the weights")


def _joined_axes(graph: Graph) -> tuple[int | None, ...]:
    with importing():
        from .passes.independence import output_axes
    return output_axes(graph)


def _is_steady(graph: Graph) -> bool:
    is_open = (node.op is LOOP or getattr(node.op, "calls_python", False) for node in graph.main.walk())
    return not (graph.unranked_inputs or any(is_open))


def _pick(graph: Graph, options: Options) -> dict[Place, int]:
    if not options.places:
        return {}
    with importing():
        from .passes.pick import pick_kernels
    return dict(pick_kernels(graph, options.places))


def _compile(
    graph: Graph, options: Options, entry: Entry | None, facts: Facts | None = None, files: Sequence[Fingerprint] = ()
) -> tuple[Model, Found | None]:
    """Takes a prepared graph, and frees its nodes. Only the one that a model loads as has `facts`."""
    model: Model
    if entry:
        notes = {"conversions": conversions(graph), "guesses": bool(graph.lower_again), "facts": facts}
        is_lowered_again = bool(facts and (graph.lower_again or graph.lower_for))
        found = entry.fill(plan := plan_graph(graph, frees_weights=True), notes, files, keep=is_lowered_again)
        model = found.model if found else CpuModel(plan, threads=options.threads)
    else:
        model, found = compile_graph(graph, options.device, options.fraction_of_gpu_memory, options.threads, True), None
    graph.free_all()
    return with_forms(model, conversions(graph)), found


def _build_variant(graph: Graph, options: Options, entry: Entry | None = None) -> Model:
    _prepare(graph, options)
    _pick(graph, options)
    return _compile(graph, options, entry)[0]


def _with_variants(model: Model, graph: Graph, options: Options) -> Model:
    if not graph.lower_again:
        return model
    lower = Relowering(graph)
    return Variants(model, lambda answers: _build_variant(other, options) if (other := lower(answers)) else None)


def _specialised(
    model: Model,
    inputs: InputSpecs,
    lower_for: Callable[[Call], Graph] | None,
    program: Fetched,
    options: Options,
    files: Sequence[Fingerprint],
) -> Model:
    if not _depends_on_calls(inputs):
        return model
    lower = lower_for or partial(load_again, program.lasting, options.data_folder, tuple(files))

    def for_call(call: Call) -> Model:
        graph = lower(call)
        return _with_variants(_build_variant(graph, options), graph, options)

    return Specialised(model, inputs, for_call)


def _depends_on_calls(inputs: InputSpecs) -> bool:
    return bool(inputs.overridable) or not all(spec.has_rank for spec in inputs)


def _from_cache(entry: Entry, found: Found, program: Fetched, options: Options) -> Built:
    facts: Facts = found.notes["facts"]
    others = _Others(entry, found.sources, options)
    model = others.with_variants(_converting(found), (), found.notes["guesses"])
    if found.sources and _depends_on_calls(facts[0]):
        return Built(Specialised(model, facts[0], others.for_call), facts, found.files)
    return Built(_specialised(model, facts[0], None, program, options, found.files), facts, found.files)


def _converting(found: Found) -> Model:
    return with_forms(found.model, found.notes["conversions"])


class _Others:
    """A cached model's other compilations. Each has an entry, and is made from the bytes that the first one kept."""

    def __init__(self, entry: Entry, sources: Sequence[np.ndarray], options: Options) -> None:
        self._entry, self._sources, self._options = entry, sources, options

    def _lower(self, call: Call) -> Graph:
        program, *weights = [source.data for source in self._sources]
        try:
            return load_graph(program, weights[0] if weights else None, None, call)
        except ModelError as error:  # the same words as from a model that was kept parsed
            raise ModelError(str(error).removeprefix("the program in memory: ")) from None

    def for_call(self, call: Call) -> Model:
        entry = self._entry.variant(self._sources, (call, ()))
        if found := entry.find():
            return self.with_variants(_converting(found), call, found.notes["guesses"])
        graph = self._lower(call)
        return self.with_variants(_build_variant(graph, self._options, entry), call, bool(graph.lower_again))

    def with_variants(self, model: Model, call: Call, guesses: bool) -> Model:
        relowering = once(lambda: Relowering(self._lower(call)))

        def variant(answers: Answers) -> Model | None:
            entry = self._entry.variant(self._sources, (call, answers))
            if found := entry.find():
                return _converting(found)
            return _build_variant(graph, self._options, entry) if (graph := relowering()(answers)) else None

        return Variants(model, variant) if guesses else model
