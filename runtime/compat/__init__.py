"""Other products' Python interfaces, as thin shells over Predictor. docs/paddle.md is their manual."""

from ._install import install

__all__ = ["install"]
