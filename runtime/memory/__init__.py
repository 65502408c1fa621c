"""The memory of loads and runs: the machine's limit, arenas, and the queue that admits large runs."""
