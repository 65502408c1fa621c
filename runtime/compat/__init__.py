"""Other products' Python interfaces, as thin shells over Predictor. See docs/paddle.md and docs/onnxruntime.md."""

from ._install import install

__all__ = ["install"]
