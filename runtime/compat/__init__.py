"""Other products' Python interfaces, as thin shells over Predictor. See docs/guide/moving-over.md."""

from ._install import install

__all__ = ["install"]
