"""Seeds for ONNX's sequences and optionals, and for the operands that most files hold but a run may compute."""

import re

import numpy as np

from builders.onnx_models import model
from fuzz.readers import read_onnx
from fuzz.written_seeds import _noise, _sketch

_FED = {
    **{"x": _noise(5, 3), "n": np.array(1), "signal": _noise(2, 6, 3, 1), "patches": _noise(1, 8, 3)},
    **{"image": _noise(1, 4, 5, 5), "filters": _noise(4, 2, 2, 3), "taps": _noise(4, 1, 3, 3)},
    **{"steps": _noise(3, 2, 2), "lstm": _noise(1, 8, 2), "gru": _noise(2, 6, 2), "peepholes": _noise(1, 6)},
    **{"boxes": _noise(1, 5, 4), "scores": _noise(1, 2, 5), "limit": np.float32(0.3), "block": np.array([2, 2])},
}
_STORED = {"two": np.array(2), "parts": np.array([1, 0, 2]), "yes": np.array(True), "sides": np.array([2, 4])}
_JOINED = "y = ConcatFromSequence<axis = 0>(t)"
_GRAPHS = [
    "s = SplitToSequence(x, n)  y = SequenceAt(s, n)",
    "s = SplitToSequence<axis = 1, keepdims = 0>(x)  y = SequenceLength(s)",
    "s = SplitToSequence<axis = 1>(x, parts)  y = ConcatFromSequence<axis = -1>(s)",
    "s = SequenceConstruct(x, x)  y = ConcatFromSequence<axis = 1, new_axis = 1>(s)",
    f"s = SplitToSequence(x, two)  t = SequenceInsert(s, x, n)  {_JOINED}",
    f"s = SplitToSequence(x, two)  t = SequenceErase(s, n)  {_JOINED}",
    f"s = SplitToSequence(x, two)  t = SequenceMap(s, limit) <body = b (u, v) => (r) {{ r = Mul(u, v) }}>  {_JOINED}",
    f"""s = SequenceEmpty<dtype = 1>()  t = Loop(n, yes, s)
        <body = b (i, c, u) => (d, v) {{ d = Identity(c)  v = SequenceInsert(u, x) }}>  {_JOINED}""",
    f"""c = Less(n, two)  s = SplitToSequence(x)  t = If(c) <then_branch = b () => (u) {{ u = SequenceErase(s) }},
        else_branch = e () => (v) {{ v = SequenceInsert(s, x) }}>  {_JOINED}""",
    f"s = SplitToSequence(x)  o = Optional(s)  t = OptionalGetElement(o)  {_JOINED}",
    """o = Optional(x)  t = Loop(n, yes, o) <body = b (i, c, u) => (d, v) {
        d = OptionalHasElement(u)  g = OptionalGetElement(u)  v = Optional(g) }>  y = OptionalGetElement(t)""",
    "y = Conv<group = 2, pads = [1, 0, 1, 1]>(image, filters)",
    "y = Conv<group = 4, kernel_shape = [3, 3]>(image, taps)",
    "y = ConvTranspose<group = 2, strides = [2, 3]>(image, filters)",
    'y = LSTM<activations = ["Softsign", "ScaledTanh", "Affine"]>(steps, lstm, lstm, "", "", "", "", peepholes)',
    'y = GRU<direction = "bidirectional">(steps, gru, gru)',
    "y = NonMaxSuppression(boxes, scores, n, limit, limit)",
    'y = DFT<onesided = 1>(signal, "", n)',
    "y = Col2Im(patches, sides, block)",
    "t = BitCast<to = 12>(x)  y = BitCast<to = 6>(t)",
]


def dynamic_seeds():
    for text in _GRAPHS:
        ports = ", ".join(f"float[1] {name}" for name in _FED | _STORED)  # only so that the reader finds them
        graph = read_onnx(model(f"({ports}) => (y) {{ {text} }}").SerializeToString())["graph"]
        tensors = {name: x for name, x in (_FED | _STORED).items() if name in re.findall(r"\w+", text)}
        sketch = _sketch(*graph["ops"], form="onnx", stored=" ".join(_STORED), **tensors) | {"version": 26}
        for name in tensors.keys() & {"x", "signal", "image", "steps"}:
            sketch["graph"]["variables"][name]["dims"][0] = -1
        yield sketch
