"""Reads Paddle's program and weight files, of every version."""
