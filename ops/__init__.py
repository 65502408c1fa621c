"""The primitives that a graph can compute. Private: only the runtime uses them.

Each `NAME.py` holds the ops' meaning in numpy and their awkward cases; `_NAME.pyx` holds their shape rules and kernels.
"""
