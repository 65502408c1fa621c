"""The onnx package's own node tests. A case passes, or is refused at load for an op or a type that is not claimed."""

import re
import warnings
from functools import cache

import numpy as np
import onnx
from onnx import numpy_helper
from onnx.backend.test.case.node import collect_testcases
from onnx.reference import ReferenceEvaluator

from manual import PAGES
from oarlock.runtime import ModelError, Predictor
from oarlock.runtime.lower.discover import import_modules
from oarlock.runtime.lower.onnx.model import NEWEST_OPSET
from oarlock.runtime.lower.onnx.op import LOWERINGS

import_modules("oarlock.runtime.lower.onnx")  # a load imports only the families that it needs

PAGE = PAGES["onnx.md"].read_text()


def as_array(x):
    return numpy_helper.to_array(x) if isinstance(x, onnx.TensorProto) else np.asarray(x)


def tensors_in(values):
    """A sequence gives its length and then its tensors, and an empty optional gives -1."""
    lists = ([len(x), *x] if isinstance(x, list) else [-1 if x is None else x] for x in values)
    return [as_array(x) for items in lists for x in items]


def agree(case, outputs, expected):
    return all(np.allclose(a, as_array(b), case.rtol, case.atol, equal_nan=True) for a, b in zip(outputs, expected))


def outcome(case):
    ((inputs, expected),) = case.data_sets
    feeds = {port.name: x for port, x in zip(case.model.graph.input, inputs)}
    try:
        predictor = Predictor(case.model.SerializeToString())
    except ModelError as error:
        unclaimed = re.search("unsupported (ops|types): |uses opset", str(error))
        return "refused" if unclaimed else f"wrongly refused: {error}"
    feeds = {name: x if x is None or isinstance(x, list) else as_array(x) for name, x in feeds.items()}
    outputs, expected = tensors_in(predictor.run(feeds)), tensors_in(expected)
    if [(x.dtype, x.shape) for x in outputs] != [(x.dtype, x.shape) for x in map(as_array, expected)]:
        return "wrong types"
    if any(node.op_type.startswith(("Random", "Bernoulli")) for node in case.model.graph.node):
        return "random"
    if agree(case, outputs, expected):
        return "passed"
    # An op's expansion may be unable to reach the precision that the op's own case asks for.
    reference = "_expanded" in case.name and ReferenceEvaluator(case.model).run(None, feeds)
    if case.name.startswith("test_dft_inverse"):  # it expects numpy's float32 rounding error, where the answer is 0
        reference = ReferenceEvaluator(case.model).run(None, feeds | {"x": feeds["x"].astype(np.float64)})
    return "as the reference" if reference and agree(case, outputs, reference) else "wrong values"


@cache
def outcomes():
    found = {}
    with warnings.catch_warnings(), np.errstate(all="ignore"):
        warnings.simplefilter("ignore")
        for case in collect_testcases():
            found.setdefault(outcome(case), []).append(case.name)
    return found


def test_no_case_of_a_claimed_op_fails():
    assert {result: names for result, names in outcomes().items() if result.startswith("wrong")} == {}
    assert len(outcomes()["passed"]) > 1000


def test_the_documented_counts():
    """They hold for the release of onnx that the page names."""
    counts = {result: len(names) for result, names in outcomes().items()}
    rows = ["passed", "as the reference", "random", "refused"]
    documented = [int(n) for n in re.findall(r"^\| (\d+) \|", PAGE, re.MULTILINE)]
    assert f"{documented[0]} of the {sum(documented)} cases" in PAGE
    if f"onnx {onnx.__version__}" in PAGE:
        assert documented == [counts[row] for row in rows]


def op_table():
    families = {}
    for name, lowering in sorted(LOWERINGS.items()):
        families.setdefault(lowering.translate.__module__.rpartition(".")[2], []).append(f"`{name}`")
    return "".join(f"| {family} | {', '.join(names)} |\n" for family, names in sorted(families.items()))


def test_the_documented_ops_are_the_supported_ones():
    assert PAGE.partition("| Family | Ops |\n| --- | --- |\n")[2].partition("\n\n")[0].strip() == op_table().strip()
    assert f"up to {NEWEST_OPSET}" in PAGE


if __name__ == "__main__":
    print(op_table(), {result: len(names) for result, names in outcomes().items()})
