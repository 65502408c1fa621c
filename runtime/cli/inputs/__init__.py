"""Reads a model's inputs from users' files, for `run` and `bench`."""
