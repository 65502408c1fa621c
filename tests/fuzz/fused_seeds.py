"""Seeds for the ops that ONNX Runtime's optimiser writes."""

import numpy as np

from fuzz.sketch import by_position
from fuzz.written_seeds import _noise, _sketch

_FED = {
    **{"x": _noise(2, 3, 4), "image": _noise(1, 2, 3, 3), "rows": _noise(3, 4), "q": np.ones((2, 3, 4), np.uint8)},
    **{"ids": np.int32([[1, 1, 0], [1, 0, 0]]), "last": np.int32([4, 3]), "longest": np.array(5, np.int32)},
    **{"past": _noise(2, 2, 2, 1, 2), "cache": _noise(2, 2, 2, 2), "scores": _noise(1, 1, 3, 5)},
    "wide": _noise(2, 3, 8),
}
_STORED = {
    **{"w": _noise(4, 12), "b": _noise(12), "g": _noise(4), "table": _noise(3, 4), "filters": _noise(2, 2, 1, 1)},
    **{"cos": _noise(6, 1), "s": np.float32(0.1), "z": np.uint8(3), "qw": np.ones((4, 12), np.uint8)},
    **{"qg": np.ones(4, np.uint8), "qtable": np.ones((3, 4), np.uint8)},
}
_FORMS = [
    ("FusedConv image filters - image", {"activation": "Clip", "activation_params": [0.0, 6.0]}),
    ("FusedGemm rows w b", {"activation": "LeakyRelu", "activation_alpha": 0.1}),
    ("FusedMatMul x x", {"alpha": 0.5, "transB": 1, "transBatchA": 1, "transBatchB": 1}),
    ("BiasGelu x g", {}),
    ("FastGelu x g", {}),
    ("Gelu x", {}),
    ("QuickGelu x", {"alpha": 1.0}),
    ("SkipLayerNormalization x x g g g", {"epsilon": 1e-5}),
    ("SkipSimplifiedLayerNormalization x rows g g", {}),
    ("EmbedLayerNormalization ids ids table table table g g ids ids", {"mask_index_type": 1}),
    ("QEmbedLayerNormalization ids ids qtable qtable qtable qg qg ids s s s s s z z z z z", {}),
    ("Attention x w b last past", {"num_heads": 2, "unidirectional": 1}),
    ("Attention x w b ids", {"num_heads": 2, "qkv_hidden_sizes": [2, 2, 8], "scale": 0.5}),
    ("QAttention q qw b s s last z z", {"num_heads": 2, "mask_filter_value": -9.0}),
    ("MultiHeadAttention x x x b last scores cache cache", {"num_heads": 2}),
    ("RotaryEmbedding x ids cos cos", {"interleaved": 1, "num_heads": 1, "rotary_embedding_dim": 2}),
    (
        "GroupQueryAttention wide x x cache cache last longest cos cos - scores",
        {"num_heads": 4, "kv_num_heads": 2, "do_rotary": 1, "local_window_size": 2},
    ),
]


def fused_seeds():
    for text, attrs in _FORMS:
        kind, *names = (word.strip("-") for word in text.split())
        node = {"type": f"com.microsoft.{kind}", "inputs": by_position(names), "outputs": by_position(["y"])}
        tensors = {name: x for name, x in (_FED | _STORED).items() if name in names}
        sketch = _sketch(node | {"attrs": dict(attrs)}, form="onnx", stored=" ".join(_STORED), **tensors)
        if names[0] in ("x", "wide"):
            sketch["graph"]["variables"][names[0]]["dims"][:2] = [-1, -1]
        yield sketch
