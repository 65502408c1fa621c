"""Predictor's interface, and what it does with each kind of input."""

import shutil
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from types import MappingProxyType

import numpy as np
import pytest

from builders.graphs import Builder
from cases import load_case
from oarlock.runtime import InputError, Predictor
from oarlock.threadpool import Future

LINE_READER = Path(__file__).parents[2] / "examples" / "line_reader"
IMAGE = load_case(LINE_READER / "case0.npz")[0]["image"]


@pytest.fixture(scope="module")
def reader():
    return Predictor(LINE_READER)


@pytest.fixture(scope="module")
def answer(reader):
    return reader.run({"image": IMAGE})[0]


@pytest.fixture
def echo(monkeypatch):
    """Makes a predictor that returns its inputs: vectors x0, x1... of these dtypes."""

    def make(*dtypes):
        b = Builder()
        graph = b.finish(*(b.feed(np.zeros(1, dtype), unknown=(0,)) for dtype in dtypes))
        monkeypatch.setattr("oarlock.runtime.build.load_graph", lambda *sources: graph)
        return Predictor("echo")

    return make


def test_inputs_and_outputs(reader):
    assert reader.inputs == [("image", np.float32, (None, 1, 32, None))]
    assert [(spec.dtype, spec.shape) for spec in reader.outputs] == [(np.float32, (None, None, 74))]
    reader.inputs.clear()
    assert reader.inputs[0].name == "image"


def test_explain(reader):
    lines = reader.explain().splitlines()
    assert any(" = conv(" in line and "# conv2d" in line for line in lines)
    assert " = softmax(" in lines[-1]
    assert not any("[GIL]" in line for line in lines)


def test_a_clone_outlives_its_original(answer):
    original = Predictor(LINE_READER)
    clone = original.clone()
    assert clone is not original and clone.inputs == original.inputs
    del original
    np.testing.assert_array_equal(clone.run([IMAGE])[0], answer)


def test_submit_copies_its_inputs(reader, answer):
    image, futures = IMAGE.copy(), []
    for _ in range(8):
        image[...] = IMAGE
        futures.append(reader.submit({"image": image}))
        image[...] = 0
    for future in futures:
        assert isinstance(future, Future)
        np.testing.assert_array_equal(future.result()[0], answer)


def test_submit_checks_inputs_at_once_and_shapes_as_it_runs(reader):
    with pytest.raises(InputError, match="'image'"):
        reader.submit([IMAGE[0]])
    assert isinstance(reader.submit([IMAGE[..., :0]]).exception(), InputError)


def test_threads_get_the_bits_of_a_lone_caller(reader):
    images = [IMAGE[: 1 + index % 2, :, :, : 30 + 7 * index] for index in range(15)]
    alone = [reader.run([image])[0] for image in images]
    with ThreadPoolExecutor(5) as threads:
        for got, want in zip(threads.map(reader.run, images * 3), alone * 3):
            np.testing.assert_array_equal(got[0], want)


def test_a_batch_of_none(reader):
    assert reader.run([IMAGE[:0]])[0].shape == (0, 32, 74)


def test_an_image_that_is_too_small(reader, answer):
    with pytest.raises(InputError, match=r"conv2d.*: the image is too small: a side of 0"):
        reader.run([IMAGE[..., :0]])
    np.testing.assert_array_equal(reader.run([IMAGE])[0], answer)


def test_a_folder_with_a_non_ascii_name(tmp_path, answer):
    folder = shutil.copytree(LINE_READER, tmp_path / "模型 è")
    for source in (folder, str(folder)):
        np.testing.assert_array_equal(Predictor(source).run([IMAGE])[0], answer)


SAME_IMAGE = {
    "list": lambda x: [x],
    "tuple": lambda x: (x,),
    "bare": lambda x: x,
    "mapping": lambda x: MappingProxyType({"image": x}),
    "nested lists": lambda x: [x.tolist()],
    "fortran": lambda x: [np.asfortranarray(x)],
    "strided": lambda x: [x.repeat(2, 3)[..., ::2]],
    "reversed": lambda x: [x[::-1].copy()[::-1]],
    "read-only": lambda x: [np.frombuffer(x.tobytes(), x.dtype).reshape(x.shape)],
    "unaligned": lambda x: [np.frombuffer(b"." + x.tobytes(), x.dtype, offset=1).reshape(x.shape)],
    "big-endian": lambda x: [x.astype(">f4")],
    "float64": lambda x: [np.asfortranarray(x, np.float64)],
}


@pytest.mark.parametrize("form", SAME_IMAGE)
def test_forms_that_just_work(reader, answer, form):
    np.testing.assert_array_equal(reader.run(SAME_IMAGE[form](IMAGE))[0], answer, strict=True)


@pytest.mark.parametrize(
    ("feeds", "message"),
    [
        ({"img": IMAGE}, "unknown input 'img', missing input 'image'; the model takes 'image'"),
        ({"image": IMAGE, "mask": IMAGE}, "unknown input 'mask'; the model takes 'image'"),
        ({}, "missing input 'image'"),
        ([IMAGE, IMAGE], "expected 1 input(s), 'image'; got a list of 2"),
        ("line.png", "expected a dict or a list of the inputs 'image'; got str"),
        ([IMAGE[0]], "input 'image': expected rank 4, shape [?, 1, 32, ?]; got rank 3, shape [1, 32, 128]"),
        ([IMAGE[:, :, :31]], "input 'image': expected shape [?, 1, 32, ?], got [2, 1, 31, 128]"),
        ([IMAGE.astype(np.uint8)], "input 'image': expected float32, got uint8 (if it is an image, scale it"),
        ([IMAGE.astype(np.int64)], "input 'image': expected float32, got int64"),
        ([IMAGE > 0], "input 'image': expected float32, got bool"),
        ([IMAGE + 0j], "input 'image': expected float32, got complex"),
        ([None], "input 'image': expected float32, got object"),
        ([[[1.0], [1.0, 2.0]]], "input 'image': expected an array of float32"),
    ],
)
def test_inputs_that_are_refused(reader, feeds, message):
    with pytest.raises(InputError) as raised:
        reader.run(feeds)
    assert message in str(raised.value)


@pytest.mark.parametrize(
    ("given", "taken"),
    [("int32", "int64"), ("int64", "int32"), ("uint64", "int64"), ("int64", "uint8"), ("float16", "float32")],
)
def test_another_width_is_converted(echo, given, taken):
    values = [0, 1, 200]
    np.testing.assert_array_equal(echo(taken).run([np.array(values, given)])[0], np.array(values, taken), strict=True)


@pytest.mark.parametrize(
    ("value", "taken"), [(2**31, "int32"), (-1, "uint8"), (np.uint64(2**63), "int64"), (1e300, "float32")]
)
def test_values_that_dont_fit_are_refused(echo, value, taken):
    with pytest.raises(InputError, match=f"input 'x0': expected {taken}, got .* values that don't fit it"):
        echo(taken).run([np.array([value])])


def test_infinity_and_tiny_values_are_narrowed(echo):
    (got,) = echo("float32").run([np.array([-np.inf, np.nan, 1e-300])])
    np.testing.assert_array_equal(got, [-np.inf, np.nan, 0])


def test_floats_are_not_truncated(echo):
    with pytest.raises(InputError, match="input 'x0': expected int64, got float64"):
        echo("int64").run([np.array([1.5])])


def test_names_bind_in_any_order(echo):
    outputs = echo("int64", "bool").run({"x1": [True], "x0": [4, 5]})
    assert [output.tolist() for output in outputs] == [[4, 5], [True]]


def test_an_axis_that_is_too_long(monkeypatch):
    b = Builder()
    graph = b.finish(b.input(1, 1, unknown=(0, 1)))
    monkeypatch.setattr("oarlock.runtime.build.load_graph", lambda *sources: graph)
    with pytest.raises(InputError, match=r"an input is too large: .* got \[0, 2147483648\]"):
        Predictor("echo").run([np.zeros((0, 2**31), np.float32)])
