"""From a model's files to its format's own structures. It knows nothing of our graph."""
