"""Paddle 3's PIR programs. An op is lowered as the 2.x op of the same meaning, wherever there is one."""
