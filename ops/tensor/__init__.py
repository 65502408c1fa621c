"""Ops on tensors of any shape: elementwise work, movement, selection, reductions and normalisations."""
