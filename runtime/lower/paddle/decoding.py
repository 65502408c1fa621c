"""Paddle's ops that turn scores into sequences of labels: CRFs, CTC and beam search."""

import numpy as np

from ....ops.sequence.decoding import ancestors, beam_paths, beam_step, viterbi
from ....ops.sequence.sequences import neighbours, pool_sequences
from ...graph.ir import Value
from ..arrays import TensorArray
from ..emit import END, Emitter
from ..offsets import even_offsets, keep_rows, lengths_of, offsets_of, pad, pad_to, unpad
from ..values import Ragged
from .op import PaddleOp, lowers


@lowers("crf_decoding", output="ViterbiPath")
def _crf(e: Emitter, op: PaddleOp) -> Value | Ragged:
    """With labels, 1 where the path agrees with them and 0 elsewhere."""
    x, labels, lengths = op.input("Emission", least_rank=2), op.optional("Label"), op.optional("Length")
    rows, offsets = unpad(e, x, lengths) if lengths else (x, op.offsets("Emission"))
    tags = e.graph.add(viterbi, rows, op.input("Transition"), offsets)
    if labels:
        labels = unpad(e, op.input("Label", least_rank=2), lengths)[0] if lengths else labels
        tags = e.cast(e.binary("equal", tags, e.reshape(e.indices(labels), e.shape(tags))), np.int64)
    return pad_to(e, tags, offsets, 0, e.size(x, 1)) if lengths else Ragged(e.unsqueeze(tags, 1), op.lod("Emission"))


@lowers("viterbi_decode", output="Path")
def _viterbi(e: Emitter, op: PaddleOp) -> dict[str, Value]:
    rows, offsets = unpad(e, op.input("Input", rank=3), op.input("Length"))
    between = op.input("Transition", rank=2)
    count = e.size(between, 1)
    has_ends = op.flag("include_bos_eos_tag", True)  # the last tag starts a sequence, and the one before it ends one
    ends = e.slice(between, 0, -1, -3, -1) if has_ends else e.full([2, count], 0, rows.dtype)
    transitions = e.concat([ends, between], 0)
    tags = e.graph.add(viterbi, rows, transitions, offsets)

    def score(table_rows: Value | int) -> Value:
        return e.gather(e.flatten(transitions, 0, 2), e.add(tags, e.mul(table_rows, count)), 0)

    # The row of `transitions` that leads to each tag: the one for starting, or else the previous tag's.
    previous = e.squeeze(e.graph.add(neighbours, e.add(tags, 2), offsets, e.pack([0]), start=-1, count=1), [1])
    steps = e.add(e.squeeze(e.gather_along(rows, e.unsqueeze(tags, 1), 1), [1]), score(previous))
    total = e.graph.add(pool_sequences, steps, offsets, kind="sum")
    total = e.add(total, e.graph.add(pool_sequences, score(1), offsets, kind="last"))
    return {"Path": pad(e, tags, offsets, 0), "Scores": total}


@lowers("ctc_align", output="Output")
def _ctc_align(e: Emitter, op: PaddleOp) -> dict[str, Value | Ragged]:
    lengths = op.optional("InputLength")
    x = op.input("Input", least_rank=2 if lengths else 1)
    blank, fill = op.integer("blank", 0), op.integer("padding_value", 0)
    rows, offsets = unpad(e, x, lengths) if lengths else (x, op.offsets("Input"))
    ids = e.reshape(rows, [e.size(rows, 0)])
    keep = e.binary("not_equal", ids, blank)
    if op.flag("merge_repeated", True):
        previous = e.graph.add(neighbours, ids, offsets, e.full([1], -1, ids.dtype), start=-1, count=1)
        keep = e.where(keep, e.binary("not_equal", ids, e.squeeze(previous, [1])), False)
    ids, offsets = keep_rows(e, ids, offsets, keep)
    if lengths:
        counts = e.cast(e.unsqueeze(lengths_of(e, offsets), 1), x.dtype)
        return {"Output": pad_to(e, ids, offsets, fill, e.size(x, 1)), "OutputLength": counts}
    # Where nothing is left of any sequence, Paddle gives one row of -1 that its LoD doesn't count.
    least = e.compute("min", e.compute("sub", e.size(offsets, 0), 1), 1)
    ids = e.slice(e.concat([ids, e.full([1], -1, ids.dtype)], 0), 0, 0, e.compute("max", e.size(ids, 0), least))
    return {"Output": Ragged(e.unsqueeze(ids, 1), (offsets,))}


@lowers("beam_search", output="selected_ids")
def _beam_search(e: Emitter, op: PaddleOp) -> dict[str, Value | Ragged]:
    scores, end, level = op.input("scores", least_rank=1), op.integer("end_id"), op.integer("level")
    sources = op.offsets("scores", level)
    for offsets in op.lod("scores")[level:][1:]:
        sources = e.gather(offsets, sources, 0)
    prefixes, columns = e.size(scores, 0), e.product(e.shape(scores)[1:])
    scores = e.reshape(scores, [prefixes, columns])
    so_far = e.reshape(op.input("pre_scores"), [prefixes, 1])
    ended = e.binary("equal", e.reshape(op.input("pre_ids"), [prefixes, 1]), end)
    if not op.flag("is_accumulated", True):
        scores = e.add(so_far, e.unary("log", scores))
    scores = e.where(ended, so_far, scores)
    given = op.optional("ids")
    ids = e.where(ended, end, e.reshape(given, [prefixes, columns]) if given else e.count_up(columns))
    flags = e.reshape(ended, [prefixes])
    step = e.graph.add(beam_step, e.cast(scores, np.float32), flags, sources, width=op.integer("beam_size"))
    offsets, kept = _split(e, step, e.compute("add", prefixes, 1))
    column = e.reshape(kept, [-1, 1])
    ids, scores = (e.gather(e.reshape(table, [-1]), column, 0) for table in (ids, scores))
    return {
        "selected_ids": Ragged(ids, (sources, offsets)),
        "selected_scores": Ragged(scores, (sources, offsets)),
        "parent_idx": e.cast(e.div(kept, e.compute("max", columns, 1)), np.int32),
    }


@lowers("beam_search_decode", output="SentenceIds")
def _beam_search_decode(e: Emitter, op: PaddleOp) -> dict[str, Ragged]:
    array, width = op.held("Ids", TensorArray), op.integer("beam_size")
    ids, scores = (e.reshape(part.concat(e, 0), [-1]) for part in (array, op.held("Scores", TensorArray)))
    if len(array.heaps) != 3:
        raise op.error(f"the ids must have 2 LoD levels, got {len(array.heaps) - 1}")
    sources, prefixes = (offsets_of(e, array.sequence_lengths(e, level)) for level in (0, 1))
    ends, steps = e.binary("equal", ids, op.integer("end_id")), array.length(e)
    paths = e.graph.add(beam_paths, e.cast(scores, np.float32), ends, sources, prefixes, steps, width=width)
    count = e.compute("div", e.compute("sub", e.size(sources, 0), 1), e.compute("max", steps, 1))
    offsets, kept = _split(e, paths, e.compute("add", e.product([count, width]), 1))
    lod = even_offsets(e, count, width), offsets
    return {slot: Ragged(e.gather(x, kept, 0), lod) for slot, x in (("SentenceIds", ids), ("SentenceScores", scores))}


def _split(e: Emitter, x: Value, at: Value | int) -> tuple[Value, Value]:
    return e.slice(x, 0, 0, at), e.slice(x, 0, at, END)


@lowers("gather_tree")
def _gather_tree(e: Emitter, op: PaddleOp) -> Value:
    ids = op.input("Ids")
    return e.gather_along(ids, e.graph.add(ancestors, e.reshape(e.indices(op.input("Parents")), e.shape(ids))), 2)
