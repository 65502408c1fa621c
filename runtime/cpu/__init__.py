"""The CPU's back end: it plans a graph's steps, runs them on the pool, and profiles them."""
