"""Sequences and optionals, inside a model and at its ports."""

import numpy as np
import pytest

from builders.onnx_models import check, model, noise, peer, steps
from oarlock.runtime import InputError, ModelError, Predictor
from oarlock.runtime.compat.onnxruntime import InferenceSession

pytest.importorskip("onnxruntime", minversion="1.32")


def made(nodes, rows="N", outputs="y"):
    weights = {"zero": 0, "two": 2, "last": -1, "parts": [1, 0, 2], "yes": True}
    return model(f"(float[{rows}, 3] x, int64 n) => ({outputs}) {{ {nodes} }}", **weights)


def feed(n, rows=5):
    return {"x": noise(rows, 3), "n": np.array(n)}


@pytest.mark.parametrize("rows", ["N", 5, 70])
@pytest.mark.parametrize(
    "split", ["(x)", "<keepdims = 0>(x)", "(x, two)", "(x, n)", "<axis = -1>(x, parts)", "<axis = 1, keepdims = 0>(x)"]
)
def test_splits(split, rows):
    nodes = f"""s = SplitToSequence{split} count = SequenceLength(s) end = SequenceAt(s, last)
        y = ConcatFromSequence<axis = {int("parts" in split)}>(s)"""
    feeds = [feed(n, 70 if rows == 70 else 5) for n in (1, 3)]
    assert "[GIL]" not in check(made(nodes, rows, "y, count, end"), *feeds).explain()


@pytest.mark.parametrize("rows", ["N", 5])
@pytest.mark.parametrize(
    "edit", ["Insert(s, x, n)", "Insert(s, x, last)", "Insert(s, x)", "Erase(s, n)", "Erase(s, zero)", "Erase(s)"]
)
def test_edits(edit, rows):
    nodes = f"""s = SplitToSequence(x, two) t = Sequence{edit} y = ConcatFromSequence<axis = 0>(t)
        old = ConcatFromSequence<axis = 0>(s)"""
    predictor = check(made(nodes, rows, "y, old"), *map(feed, range(-3, 3)))
    for n in (-4, 4) if "n)" in edit else ():
        with pytest.raises(InputError, match="outside the sequence"):
            predictor.run(feed(n))


def test_a_sequence_that_is_known_at_load_takes_no_step():
    nodes = "a = Relu(x) b = Cast<to = 1>(n) s = SequenceConstruct(b, a) t = Identity(s) y = SequenceAt(t, last)"
    assert steps(check(made(nodes), feed(0))) == steps(check(made("y = Relu(x)"), feed(0)))


def test_a_loop_and_a_branch_grow_a_sequence():
    nodes = """e = SequenceEmpty() s = Loop(n, yes, e) <body = b (int64 i, bool c, seq(float) t) => (bool d, u) {
        d = Identity(c) f = Cast<to = 1>(i) v = Mul(x, f) early = Less(i, two)
        u = If(early) <then_branch = p () => (a) { a = SequenceInsert(t, v) },
                       else_branch = q () => (z) { z = SequenceInsert(t, v, zero) }> }>
        y = ConcatFromSequence<axis = 1, new_axis = 1>(s)"""
    predictor = check(made(nodes), feed(1), feed(5, 2))
    with pytest.raises(InputError):
        predictor.run(feed(0))


@pytest.mark.parametrize("rows", ["N", 5])
def test_maps(rows):
    nodes = """s = SplitToSequence(x, two) m = ReduceMax(x)
        t, u = SequenceMap(s, s, m) <body = b (float[?, 3] p, float[?, 3] q, float[1, 1] r) => (float[?, 3] v,
            int64[2] w) { a = Mul(p, q) v = Add(a, r) w = Shape(p) }>
        y = ConcatFromSequence<axis = 0>(t) z = ConcatFromSequence<axis = 0, new_axis = 1>(u)"""
    check(made(nodes, rows, "y, z"), feed(0))


MAYBE = """c = Less(zero, n) o = If(c) <then_branch = p () => (a) { a = Optional(x) },
    else_branch = q () => (z) { z = Optional<type = float[N, 3]>() }>"""


def test_an_optional_that_a_run_decides():
    nodes = f"""{MAYBE} has = OptionalHasElement(o) y = If(has) <
        then_branch = r () => (g) {{ g = OptionalGetElement(o) }}, else_branch = s () => (h) {{ h = Neg(x) }}>"""
    check(made(nodes, outputs="y, has"), feed(0), feed(1))
    with pytest.raises(InputError, match="the optional is empty"):
        check(made(f"{MAYBE} y = OptionalGetElement(o)"), feed(1)).run(feed(0))


@pytest.mark.parametrize(
    "use",
    [
        "g = OptionalGetElement(o) y = SequenceLength(g)",
        "g = OptionalGetElement(o) t = SequenceInsert(g, x) y = SequenceAt(t, zero)",
        """k = Less(n, two) y = If(k) <else_branch = u () => (h) { h = Neg(n) },
            then_branch = v () => (m) { g = OptionalGetElement(o) m = SequenceLength(g) }>""",
        """k = Less(n, two) t = If(k) <else_branch = u () => (h) { h = SequenceEmpty() },
            then_branch = v () => (m) { g = OptionalGetElement(o) m = SequenceInsert(g, x) }> y = SequenceLength(t)""",
    ],
)
def test_an_optional_sequence_that_never_holds_a_tensor(use):
    nodes = """c = Equal(n, zero) o = If(c) <else_branch = q () => (a) { s = SequenceEmpty() a = Optional(s) },
        then_branch = p () => (z) { z = Optional<type = seq(float[N, 3])>() }>"""
    predictor = check(made(f"{nodes} {use}"), feed(1), feed(2))
    with pytest.raises(InputError, match="the optional is empty"):
        predictor.run(feed(0))


def test_a_loop_carries_an_optional():
    nodes = """e = Optional<type = float[N, 3]>()
        o, seen = Loop(n, yes, e) <body = b (int64 i, bool c, optional(float[N, 3]) t) => (bool d, u, bool has) {
            d = Identity(c) has = OptionalHasElement(t) f = Cast<to = 1>(i) v = Mul(x, f) u = Optional(v) }>
        y = OptionalGetElement(o)"""
    check(made(nodes, outputs="y, seen"), feed(1), feed(3))


@pytest.mark.parametrize(
    ("nodes", "message"),
    [
        ("s = SequenceConstruct(x) y = Relu(s)", "must be a tensor, got sequence"),
        ("y = SequenceLength(x)", "must be a sequence"),
        ("s = SequenceConstruct(x) y = SequenceAt(s, two)", "no position 2 in a sequence of 1"),
        ("a = Cast<to = 1>(n) s = SequenceConstruct(x, a) y = SequenceAt(s, n)", "tensors of one rank"),
        ("s = SplitToSequence(x, zero) y = SequenceLength(s)", "must not be empty"),
    ],
)
def test_refusals(nodes, message):
    with pytest.raises(ModelError, match=message):
        Predictor(made(nodes).SerializeToString())


PORTS = model("""(seq(float[N, 3]) s, optional(float[2]) o, float[1, 3] x)
    => (seq(float[M, 3]) t, int64 count, optional(float[2]) p, bool has) {
    t = SequenceInsert(s, x) count = SequenceLength(s) p = Identity(o) has = OptionalHasElement(o) }
""").SerializeToString()


@pytest.mark.parametrize("optional", [{"o": None}, {"o": noise(2)}])
def test_ports_are_lists_and_none(optional):
    feeds = {"s": [noise(2, 3), noise(0, 3), noise(4, 3)], "x": noise(1, 3), **optional}
    ours, theirs = InferenceSession(PORTS), peer(PORTS)
    np.testing.assert_equal(ours.run(None, feeds), theirs.run(None, feeds))
    np.testing.assert_equal(Predictor(PORTS).submit(feeds).result(30), theirs.run(None, feeds))
    for ports in ("get_inputs", "get_outputs"):
        assert [x.type for x in getattr(ours, ports)()] == [x.type for x in getattr(theirs, ports)()]


def test_what_may_be_fed():
    predictor, x = Predictor(PORTS), noise(1, 3)
    np.testing.assert_equal(predictor.run({"s": [], "x": x}), [[x], 0, None, False])
    for bad, message in ((x, "a list of arrays"), (None, "a list of arrays"), ([x.T], "expected shape")):
        with pytest.raises(InputError, match=message):
            predictor.run({"s": bad, "x": x})
    with pytest.raises(RuntimeError, match="'t' holds a sequence or an optional"):
        InferenceSession(PORTS).run_with_ort_values(None, {})


@pytest.mark.parametrize("rows", ["N", 0])
def test_empty_tensors(rows):
    nodes = """none = SplitToSequence(x) count = SequenceLength(none) s = SplitToSequence<axis = 1>(x, parts)
        t = SequenceMap(s) <body = b (float[?, ?] p) => (float[?, ?] v) { v = Neg(p) }>
        u = SequenceInsert(t, x, n) w = SequenceErase(u) o = Optional(w) g = OptionalGetElement(o)
        y = ConcatFromSequence<axis = 1>(g) one = SequenceAt(g, n)"""
    check(made(nodes, rows, "y, one, count"), feed(0, 0), feed(1, 0))


def test_a_branch_may_give_a_sequence_or_none():
    text = """(float[N, 3] x, bool c) => (optional(seq(float[1, 3])) y) { y = If(c) <
        then_branch = p () => (a) { s = SplitToSequence(x) a = Optional(s) },
        else_branch = q () => (z) { z = Optional<type = seq(float[1, 3])>() }> }"""
    data = model(text).SerializeToString()
    for c in (True, False):
        feeds = {"x": noise(2, 3), "c": np.array(c)}
        np.testing.assert_equal(Predictor(data).run(feeds), peer(data).run(None, feeds))


def test_a_sequence_that_outgrows_a_list_at_load():
    nodes = "a = SequenceConstruct(x)  b = SequenceInsert(a, z, at)  c = SequenceInsert(b, z)  d = SequenceErase(c, at)"
    made = model(f"(float[2] x, float[2] z) => (y) {{ {nodes}  y = ConcatFromSequence<axis = 0>(d) }}", at=3)
    made.graph.node[0].input.extend(["x"] * 255)
    feed = {"x": np.float32([1, 2]), "z": np.float32([3, 4])}
    assert Predictor(made.SerializeToString()).run(feed)[0].tolist() == [1, 2] * 256 + [3, 4]
