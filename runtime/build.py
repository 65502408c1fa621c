"""Takes a model through every stage, or finds it in the cache."""

from __future__ import annotations

import os
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cache as once
from functools import partial
from typing import TYPE_CHECKING, Any, NamedTuple

from .compile import Model, Options, compile_graph, gpu_of, prepare_graph
from .cpu._executor import KeepingDenormals
from .cpu.model import CpuModel, plan_graph
from .formats.fingerprints import Fingerprint, noting_reads, require_same
from .graph.allowances import limit_packing
from .graph.guesses import Answers
from .graph.ir import Graph
from .graph.ports import input_specs, output_specs
from .late_imports import importing
from .load import Source, blaming, load_graph, normalised
from .memory._memory import return_free_memory
from .memory.limit import require_memory
from .variants import Relowering, Variants

if TYPE_CHECKING:
    from .cache.entry import Entry, Found
    from .passes.pick import Place


class Built(NamedTuple):
    model: Model
    notes: Any  # all else that a predictor needs of the graph. The cache stores them beside the plan
    files: list[Fingerprint]


def cache_entry(program: Source, params: Source | None, options: Options) -> Entry | None:
    """None if no cache is named, or the model is for a GPU."""
    folder = options.cache or os.environ.get("OARLOCK_CACHE")
    if not folder or gpu_of(options.device, options.fraction_of_gpu_memory) is not None:
        return None
    with importing():
        from .cache.entry import Entry
    settings = replace(options, device="cpu", fraction_of_gpu_memory=0.0, threads=0, cache=None)  # none changes a plan
    return Entry(folder, normalised(program), None if params is None else normalised(params), settings, options.threads)


def build(
    name: Source,
    local: tuple[Source, Source | None],
    options: Options,
    entry: Entry | None,
    same_as: Sequence[Fingerprint] | None = None,
) -> Built:
    """Finds the model in its entry, or else compiles it and fills that. The files must hold the `same_as` those did."""
    with KeepingDenormals():  # constants are folded and packed on this thread
        if entry and (found := entry.find()):
            if same_as is not None:
                require_same(same_as, found.files)
            return _from_cache(entry, found, options)
        with noting_reads() as files:
            graph = load_graph(*local, options.data_folder)
        if same_as is not None:
            require_same(same_as, files)
        with blaming(name):
            _prepare(graph, options)
        notes = input_specs(graph), output_specs(graph), graph.metadata, _pick(graph, options)
        model, found = _compile(graph, options, entry, notes, files, keep=bool(graph.lower_again))
    return_free_memory()
    if entry and found:
        return _from_cache(entry, found, options)
    if graph.lower_again:
        model = Variants(model, partial(_build_variant, Relowering(graph), options, None))
    return Built(model, notes, files)


def _from_cache(entry: Entry, found: Found, options: Options) -> Built:
    sources = found.sources
    if not sources:
        return Built(found.model, found.notes, found.files)
    relowering = once(lambda: Relowering(load_graph(*[source.data for source in sources])))

    def variant(answers: Answers) -> Model | None:
        other = entry.variant(sources, answers)
        return hit.model if (hit := other.find()) else _build_variant(relowering(), options, other, answers)

    return Built(Variants(found.model, variant), found.notes, found.files)


def _prepare(graph: Graph, options: Options) -> None:
    prepare_graph(graph, options)
    require_memory(limit_packing(graph), "packing the weights")


def _pick(graph: Graph, options: Options) -> dict[Place, int]:
    """Gives the number of steps of each place."""
    with importing():
        from .passes.pick import pick_kernels
    return dict(pick_kernels(graph, options.places))


def _compile(
    graph: Graph, options: Options, entry: Entry | None, *beside: Any, keep: bool = False
) -> tuple[Model, Found | None]:
    """Takes a prepared graph, and frees its nodes. An entry is filled with the plan, and what is `beside` it."""
    model: Model
    if entry:
        found = entry.fill(plan := plan_graph(graph), *beside, keep=keep)
        model = found.model if found else CpuModel(plan, threads=options.threads)
    else:
        model, found = compile_graph(graph, options.device, options.fraction_of_gpu_memory, options.threads), None
    graph.free_all()
    return model, found


def _build_variant(
    lower: Callable[[Answers], Graph | None], options: Options, entry: Entry | None, answers: Answers
) -> Model | None:
    if not (graph := lower(answers)):
        return None
    _prepare(graph, options)
    _pick(graph, options)
    return _compile(graph, options, entry)[0]
