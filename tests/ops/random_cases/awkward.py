"""Numbers that a hostile file would hold."""

import math

# Large enough to be refused outright, or small enough to be quick: none asks for gigabytes that it could get.
INTEGERS = [-(2**63), -(2**31), -9, -1, 0, 1, 2, 3, 9, 70, 2**31, 2**32 + 1, 2**62, 2**63 - 1]
FLOATS = [math.nan, math.inf, -math.inf, 1e30, -1e30, 3e9, -1.0, 0.0]
