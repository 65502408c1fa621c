"""ONNX's TfIdfVectorizer, which counts the listed n-grams in rows of integer tokens."""

from itertools import pairwise

import numpy as np

from ...graph.ir import Value
from ..emit import Emitter, Size
from .op import COUNTS, OnnxOp, lowers

_LENGTHS = range(1, 64 + 1)  # each token of an n-gram costs nodes of its own
_ATTRS = "max_gram_length max_skip_count min_gram_length mode ngram_counts ngram_indexes pool_int64s weights"


def _place(e: Emitter, keys: np.ndarray, x: Value) -> Value:
    """Where each element is among the sorted keys, or else their number. A round settles one bit of every answer."""
    table, found = e.graph.constant(keys), e.full(e.shape(x), 0, np.int64)
    for bit in reversed(range((len(keys) - 1).bit_length())):
        further = e.binary("min", e.add(found, 1 << bit), len(keys) - 1)
        found = e.where(e.binary("less", x, e.gather(table, further, 0)), found, further)
    return e.where(e.binary("equal", x, e.gather(table, found, 0)), found, len(keys))


def _columns(e: Emitter, rows: Value, grams: np.ndarray, columns: np.ndarray, gaps: Size, spare: int) -> Value:
    """[rows, gaps, tokens]: the column of the n-gram that starts at each token, or `spare` where none does.

    The prefixes of each length are numbered, and a prefix's number and the next token's make the key of a longer one.
    """
    tokens, numbers = np.unique(grams, return_inverse=True)
    numbers, base, (count, length) = numbers.reshape(grams.shape), len(tokens) + 1, e.shape(rows)
    known = e.concat([_place(e, tokens, rows), e.full([count, 1], len(tokens), np.int64)], 1)
    strides = e.unsqueeze(e.add(e.count_up(gaps), 1), 1)
    prefixes, found = np.zeros(len(grams), np.int64), e.tensor(0, np.int64)
    for index in range(grams.shape[1]):
        keys, prefixes = np.unique(prefixes * base + numbers[:, index], return_inverse=True)
        at = e.binary("min", e.add(e.mul(strides, index), e.count_up(length)), length)
        found = _place(e, keys, e.add(e.gather(known, at, 1), e.mul(found, base)))
    table = np.full(len(grams) + 1, spare)
    table[prefixes] = columns
    return e.gather(e.graph.constant(table, np.int64), found, 0)


@lowers("TfIdfVectorizer", attrs=_ATTRS, since=9)
def _tf_idf(e: Emitter, op: OnnxOp) -> Value:
    x = e.indices(op.input(rank=range(1, 3)))
    rows, mode = e.unsqueeze(x, 0, 2 - x.rank), op.word("mode", "TF IDF TFIDF")
    shortest, longest = op.within("min_gram_length", _LENGTHS), op.within("max_gram_length", _LENGTHS)
    pool, columns = (np.array(op.listed(name, int), np.int64) for name in ("pool_int64s", "ngram_indexes"))
    bounds = [*op.listed("ngram_counts", int), len(pool)]
    spans = list(enumerate(pairwise(bounds), 1))
    if bounds[0] < 0 or any(stop < start or (stop - start) % n for n, (start, stop) in spans):
        raise op.refuse("ngram_counts")
    listed = sum((stop - start) // n for n, (start, stop) in spans)
    if not 0 < listed == len(columns) or not 0 <= columns.min() <= columns.max() < COUNTS.stop:
        raise op.refuse("ngram_indexes")
    (count, length), width, first = e.shape(rows), int(columns.max()) + 1, 0
    gaps = e.compute("min", op.within("max_skip_count", range(COUNTS.stop)) + 1, length)
    totals = e.full([e.product([count, width + 1])], 0, np.float32)
    for n, (start, stop) in spans[:longest]:
        grams = pool[start:stop].reshape(-1, n)
        if n >= shortest and len(grams):
            found = _columns(e, rows, grams, columns[first : first + len(grams)], gaps if n > 1 else 1, width)
            places = e.flatten(e.add(found, e.along(e.mul(e.count_up(count), width + 1), 0, 3)), 0, 3)
            totals = e.scatter(totals, places, e.full(e.shape(places), 1, np.float32), "add")
        first += len(grams)
    y = e.slice(e.reshape(totals, [count, width + 1]), 1, 0, width)
    y = e.binary("min", y, 1) if mode == "IDF" else y
    if mode != "TF" and (weights := op.listed("weights", float, [])):
        # The standard lists them by n-gram, and ONNX Runtime reads them by column.
        if len(weights) != listed or width > listed or [weights[column] for column in columns] != weights:
            raise op.error("weights must be one for each n-gram, and the same in the order of ngram_indexes")
        y = e.mul(y, np.array(weights[:width]))
    return e.squeeze(y, range(2 - x.rank))
