"""The soak's threads, which work in rounds, and the watch that is kept on them."""

import faulthandler
import logging
import os
import signal
import sys
import threading
import time
import traceback
from collections import Counter

from soak.work import KINDS, Caller, children

TICK = 0.05  # seconds


class Crowd(logging.Handler):
    """Anything that is logged, or raised where nobody can catch it, is a failure too."""

    def __init__(self, size, seed, models, patience):
        super().__init__(logging.WARNING)
        self.patience, self.failures = patience, []
        self.callers = [Caller(f"{seed} {number}", models) for number in range(size)]
        self.busy = {}  # by the number of each thread that has yet to end its round: what it is doing
        self.starts = [threading.Semaphore(0) for _ in range(size)]
        self.round_end, self.working, self.pieces = 0.0, 0, 0
        logging.getLogger().addHandler(self)
        threading.excepthook = sys.unraisablehook = lambda report: self.fail(report.exc_value)
        for number in range(size):
            threading.Thread(target=self.serve, args=[number], daemon=True).start()

    def emit(self, record):
        self.failures.append(self.format(record))

    def fail(self, error):
        self.failures.append("".join(traceback.format_exception(error)).rstrip())

    def serve(self, number):
        caller, kinds, weights = self.callers[number], list(KINDS), list(KINDS.values())
        while self.starts[number].acquire():
            owed = kinds[number :: self.working]  # so that every round has every kind, however slow the machine
            while not self.failures and (owed or time.monotonic() < self.round_end):
                work = owed.pop(0) if owed else caller.choices(kinds, weights)[0]
                self.busy[number] = work.__name__
                try:
                    caller.do(work)
                except BaseException as error:
                    self.fail(error)
                self.pieces += 1  # a sign of life, which need not be exact
            del self.busy[number]

    def work_until(self, end, on_tick, threads):
        """Returns once they have all stopped, or those that have not are stuck."""
        self.round_end, self.working, self.busy = end, threads, dict.fromkeys(range(threads), "nothing")
        for start in self.starts[:threads]:
            start.release()
        pieces, still = self.pieces, 0
        while self.busy:
            time.sleep(TICK)
            on_tick()
            # Ticks are counted, not seconds, so that time in which this process could not run is left out.
            pieces, still = self.pieces, still + 1 if self.pieces == pieces else 0
            if still * TICK > self.patience:
                self.give_up()
                return

    def give_up(self):
        stuck = ", ".join(sorted(self.busy.copy().values()))
        self.failures.append(f"lost task or hang: nothing has ended for {self.patience:g} s. Still waiting: {stuck}")
        faulthandler.dump_traceback()
        for child in children.copy():
            os.kill(child, signal.SIGABRT)  # on which it prints its own stacks
        time.sleep(0.5)

    def done(self):
        return sum((caller.done for caller in self.callers), Counter())

    def seen(self):
        return sum((caller.seen for caller in self.callers), Counter())
