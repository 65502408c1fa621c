"""Keeps one runner of a race from disturbing the next."""

import time


def go_quiet() -> None:
    """Waits for this process's threads to stop spinning, which would take a core from the next runner."""
    for _ in range(100):
        used = time.process_time()
        time.sleep(0.02)
        if time.process_time() - used < 0.002:
            return
    raise RuntimeError("the runtime was still using the CPU two seconds after its turn")
