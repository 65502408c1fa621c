"""Plain threads, started and joined as Paddle's own tests do it."""

import threading


def run_threads(target, arguments):
    threads = [threading.Thread(target=target, args=(argument,)) for argument in arguments]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
