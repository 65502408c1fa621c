"""Paddle's ops. Each module adds one family of them to `op.LOWERINGS`."""
