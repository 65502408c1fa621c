"""What the passes offer, named apart from them so that a model from the cache need not import them."""

DEFAULT_PASSES = ("recognition", "layout", "epilogues", "merge", "attention", "combine")
PRECISIONS = ("float32", "float16", "int16", "int8")
