"""The ops that few models hold give ONNX Runtime's answers, on sizes left open."""

import numpy as np
import pytest
from onnx import helper

from builders.onnx_models import check, model, noise

pytest.importorskip("onnxruntime", minversion="1.32")

LABELS, TIES = np.array([[0, 3, -7], [2, 2, 1]]), np.rint(noise(9, 2, 2) / 2) + np.float32(0)
PLACES, STARTS = LABELS[None] % 12, np.array([3, 2])
SCORES = {"x": noise(2, 4, 3), "labels": LABELS, "weights": np.float32([1, 2, 3, 4])}
TOKENS = {"q": noise(2, 3, 16), "k": noise(2, 3, 8), "v": noise(2, 3, 6), "past": noise(2, 2, 4, 3)}
GATES = {"decay": -abs(noise(2, 3, 2)), "beta": noise(2, 3, 1)}
WARP = {"x": noise(2, 4, 5, 6), "w": noise(6, 2, 2, 3), "shifts": noise(2, 24, 3, 5), "b": noise(6)}
WARP_ATTRS = "group = 2, offset_group = 2, pads = [1, 0, 0, 3], strides = [2, 1], dilations = [1, 2]"
SINGULAR = np.float32([[[0, 1, 2], [0, 3, 4], [0, 5, 6]], [[0, 1, 0], [1, 0, 0], [0, 0, 2]]])
WORDS = np.random.default_rng(0).integers(-1, 3, (3, 40))
NGRAMS = """max_gram_length = 3, max_skip_count = 2, ngram_counts = [0, 2, 8], ngram_indexes = [0, 1, 2, 3, 4, 5, 6],
    pool_int64s = [2, -1,  0, 1, 1, 0, 2, 2,  0, 1, 2, 2, 9, 0], weights = [1.0, 2.0, 3.0, 4.0, 5.0, 6.0, 7.0]"""
CASES = [
    (f'y = TfIdfVectorizer<mode = "TFIDF", min_gram_length = 1, {NGRAMS}>', 18, {"x": WORDS}),
    (f'y = TfIdfVectorizer<mode = "IDF", min_gram_length = 2, {NGRAMS}>', 18, {"x": WORDS[0, :9]}),
    ("y = NegativeLogLikelihoodLoss<ignore_index = -7>", 13, SCORES),
    ('y, z = SoftmaxCrossEntropyLoss<ignore_index = -7, reduction = "none">', 13, SCORES),
    ("y, z = SoftmaxCrossEntropyLoss<ignore_index = -7>", 12, SCORES),
    ("y, i, j, n = Unique", 18, {"x": TIES}),
    ("y, i, j, n = Unique<axis = 0>", 18, {"x": TIES}),
    ("y, i, j, n = Unique<axis = -1, sorted = 0>", 18, {"x": TIES.T.astype(np.int64)}),
    ("y = Det", 18, {"x": noise(2, 3, 5, 5)}),
    ("y = Det", 18, {"x": SINGULAR}),
    ("y = BitCast<to = 6>", 26, {"x": noise(2, 3)}),
    ("y = BitCast<to = 13>", 26, {"x": noise(2, 3).astype(np.float64)}),
    ("y = BitCast<to = 1>", 26, {"x": noise(2, 3).view(np.uint32)}),
    ("y = BitCast<to = 4>", 26, {"x": noise(2, 3).astype(np.float16)}),
    ("y = BitCast<to = 5>", 26, {"x": np.uint16([1, 40000])}),
    ("y = CenterCropPad<axes = [2, 0]>", 18, {"x": noise(7, 2, 3), "sizes": np.array([6, 4])}),
    ("y = MaxUnpool<kernel_shape = [3], strides = [2], pads = [1, 0]>", 18, {"x": noise(1, 2, 3), "at": PLACES}),
    ('y = TensorScatter<mode = "circular">', 24, {"x": noise(2, 3, 4, 2), "new": noise(2, 3, 2, 2), "at": STARTS}),
    ("y = AffineGrid<align_corners = 1>", 20, {"x": noise(2, 2, 3), "sizes": np.array([2, 1, 3, 4])}),
    (f"y = DeformConv<{WARP_ATTRS}>", 22, WARP | {"mask": noise(2, 12, 3, 5)}),
    ('y, z = CausalConvWithState<activation = "silu">', 27, {"x": noise(2, 3, 2), "w": noise(3, 1, 4), "b": noise(3)}),
    ("y, z = LinearAttention<q_num_heads = 4, kv_num_heads = 2>", 27, TOKENS | GATES),
]


@pytest.mark.parametrize(("node", "opset", "feeds"), CASES, ids=[case[0][:40] for case in CASES])
def test_against_the_peer(node, opset, feeds):
    made = model(f"() => ({node.partition(' = ')[0]}) {{ {node}({', '.join(feeds)}) }}", opset)
    for name, x in feeds.items():
        dims = x.shape if name in ("w", "sizes") else [None] * x.ndim
        made.graph.input.append(helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(x.dtype), dims))
    check(made, feeds)
