"""DFT and STFT in each of their forms. numpy gives the answers, since ONNX Runtime's are much less precise."""

from itertools import product

import numpy as np
import pytest

from builders.onnx_models import model, noise, peer
from oarlock.runtime import InputError, ModelError, Predictor


def load(node, x, opset=20, known=False, fed=(), **weights):
    dims = ", ".join(str(n) if known else f"d{axis}" for axis, n in enumerate(x.shape))
    kind = {"float16": "float16", "float32": "float", "float64": "double"}[x.dtype.name]
    made = model(f"({', '.join([f'{kind}[{dims}] x', *fed])}) => (y) {{ y = {node} }}", opset, **weights)
    return Predictor(made.SerializeToString())


def as_complex(x):
    return x.astype(np.float64) @ np.array([1, 1j])[: x.shape[-1]]


def as_parts(y, dtype=np.float32):
    return np.stack([y.real, y.imag] if np.iscomplexobj(y) else [y], -1).astype(dtype)


def assert_gives(predictor, feeds, expected, tolerance=1e-6):
    assert "[GIL]" not in predictor.explain()
    np.testing.assert_allclose(predictor.run(feeds)[0], expected, tolerance, tolerance, strict=True)


FORMS = [(0, 0, 1, np.fft.fft), (0, 0, 2, np.fft.fft), (1, 0, 1, np.fft.ifft), (1, 0, 2, np.fft.ifft)]
FORMS += [(0, 1, 1, lambda x, *rest: np.fft.rfft(x.real, *rest)), (1, 1, 2, np.fft.irfft)]


@pytest.mark.parametrize(("inverse", "onesided", "parts", "transform"), FORMS)
def test_each_axis_cut_and_padded(inverse, onesided, parts, transform):
    x, flags = noise(3, 10, 17, parts), f"inverse = {inverse}, onesided = {onesided}"
    for axis, length, known in product((0, 1, -2), (None, 7, 38), (False, True)):
        expected = as_parts(transform(as_complex(x), length, axis % x.ndim))
        n, weights = ("n", {"n": length}) if length else ('""', {})
        assert_gives(load(f"DFT<{flags}, axis = {axis}>(x, {n})", x, 17, known, **weights), {"x": x}, expected)
        assert_gives(load(f"DFT<{flags}>(x, {n}, axis)", x, 20, known, axis=axis, **weights), {"x": x}, expected)


@pytest.mark.parametrize(("opset", "axis"), [(17, 1), (19, 1), (20, 2)])
def test_the_default_axis(opset, axis):
    x = noise(2, 3, 4, 1)
    assert_gives(load("DFT(x)", x, opset), {"x": x}, as_parts(np.fft.fft(as_complex(x), axis=axis)))


@pytest.mark.parametrize(("inverse", "onesided", "parts", "transform"), FORMS)
def test_lengths_that_arrive_in_a_run_keep_a_double_s_precision(inverse, onesided, parts, transform):
    x = noise(3, 90, parts).astype(np.float64)
    predictor = load(f"DFT<inverse = {inverse}, onesided = {onesided}>(x, n)", x, fed=["int64 n"])
    for n in [*range(1, 132), 13 * 13, 17 * 17, 2 * 3 * 5 * 7 * 11, 65537]:
        assert_gives(predictor, {"x": x, "n": np.array(n)}, as_parts(transform(as_complex(x), n), x.dtype), 1e-12)


@pytest.mark.parametrize("shape", [(6, 1), (2, 1, 2, 1, 2, 1, 6, 2)])
def test_half_precision_at_the_least_and_the_greatest_rank(shape):
    x = noise(*shape).astype(np.float16)
    expected = as_parts(np.fft.fft(as_complex(x)), x.dtype)
    np.testing.assert_allclose(load("DFT(x)", x).run({"x": x})[0], expected, 1e-3, 1e-3, strict=True)


def test_a_signal_that_is_not_finite_spoils_no_other():
    x = noise(3, 19, 1)
    x[1, 4] = np.nan
    assert_gives(load("DFT(x)", x), {"x": x[::2]}, load("DFT(x)", x).run({"x": x})[0][::2], 0)


@pytest.mark.parametrize("length", [20, 34])
def test_the_real_bins_of_a_real_signal_have_no_imaginary_part(length):
    x = noise(9, length, 1)
    assert not load("DFT(x)", x).run({"x": x})[0][:, [0, length // 2], 1].any()


@pytest.mark.parametrize(("parts", "onesided"), [((), 1), ((1,), 1), ((1,), 0), ((2,), 0)])
@pytest.mark.parametrize(("rest", "length"), [(", w", 20), (", w, n", 20), (', "", n', 20), ("", 101)])
def test_frames(rest, length, parts, onesided):
    x, given = noise(2, 101, *parts), {"step": np.array(7), "w": noise(20), "n": np.array(20, np.int32)}
    given = {name: value for name, value in given.items() if name in f"step{rest}".split(", ")}
    signals = as_complex(x) if parts else x.astype(np.float64)
    frames = np.lib.stride_tricks.sliding_window_view(signals, length, 1)[:, ::7] * given.get("w", 1)
    expected = as_parts(np.fft.fft(frames)[..., : length // 2 + 1 if onesided else length])
    node, ports = f"STFT<onesided = {onesided}>(x, step{rest})", {"step": "int64", "w": "float[W]", "n": "int32"}
    for known in (False, True):
        assert_gives(load(node, x, 17, known, **given), {"x": x}, expected)
    assert_gives(load(node, x, 17, fed=[f"{ports[name]} {name}" for name in given]), {"x": x, **given}, expected)


def test_a_spectrogram_is_onnx_runtime_s():
    made = model("(float[B, N] x) => (y) { y = STFT(x, step, w) }", 17, step=16, w=np.hanning(64).astype(np.float32))
    data, feeds = made.SerializeToString(), {"x": noise(2, 1000)}
    assert_gives(Predictor(data), feeds, peer(data).run(None, feeds)[0], 1e-4)


@pytest.mark.parametrize("samples", [0, 3, 19])
def test_a_signal_shorter_than_a_frame_has_none(samples):
    x = noise(2, samples, 1)
    assert load("STFT(x, step, w)", x, step=5, w=noise(20)).run({"x": x})[0].shape == (2, 0, 11, 2)


@pytest.mark.parametrize(
    ("node", "n", "message"),
    [
        ("DFT(x, n)", 0, "length must be from 1 to 2.24, got 0"),
        ("DFT(x, n)", 2**24 + 1, "length must be from 1 to 2.24"),
        ("DFT(x, n)", -1, "a size must be from 0"),
        ("STFT(x, n, w)", 0, "step between frames must be from 1"),
        ("STFT(x, n, w)", 2**63 - 1, "step between frames must be from 1"),
        ("STFT(x, n, w, n)", 5, "the window must have .* a frame's length"),
    ],
)
def test_bad_sizes_are_refused_at_load_or_in_a_run(node, n, message):
    x, w = noise(1, 8, 1), noise(4)
    with pytest.raises(ModelError, match=f"FT 'y'.*{message}"):
        load(node, x, known=True, n=n, w=w)
    with pytest.raises(InputError, match=f"FT 'y'.*{message}"):
        load(node, x, fed=["int64 n"], w=w).run({"x": x, "n": np.array(n)})


@pytest.mark.parametrize(
    ("parts", "axis", "message"),
    [(3, 1, "last axis must hold"), (2, -1, "cannot be the last"), (2, 3, "no axis 3"), (2, [0, 1], "be one number")],
)
def test_bad_axes_are_refused(parts, axis, message):
    with pytest.raises(ModelError, match=message):
        load('DFT(x, "", axis)', noise(1, 8, parts), known=True, axis=axis)
