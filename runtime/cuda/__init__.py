"""Runs a graph on a CUDA GPU. Imported only when one is asked for, since all but heap.py need CuPy."""
