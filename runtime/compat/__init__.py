"""Other products' Python interfaces, as thin shells over Predictor. docs/paddle.md is their manual."""
