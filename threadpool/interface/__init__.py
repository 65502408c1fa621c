"""The Python that is built on `_pool`: the two executors, combined futures, parallel_for and CPU affinity."""
