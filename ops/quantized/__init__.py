"""Ops on quantised tensors: unsigned bytes, each of which stands for (byte - zero) * scale."""
