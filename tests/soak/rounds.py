"""The soak from start to end: its rounds, its verdict and its summary."""

import pickle
import sys
import time

import numpy as np
from rich import box
from rich.console import Console
from rich.progress import BarColumn, Progress, TaskProgressColumn
from rich.table import Table

from oarlock.runtime.recipe import KEPT
from oarlock.threadpool import adopt
from soak.catalogue import load_models
from soak.crowd import Crowd
from soak.faults import FAULTS
from soak.growth import GAUGES, MB, RSS, after_warm_up, growth, read_gauges

FEWEST_ROUNDS, MOST_ROUNDS, SHORTEST_ROUND = 9, 30, 10  # the last in seconds
REST = 3.2  # seconds, after which spare threads have retired, and the next run frees the idle arenas


class Soak:
    def __init__(self, options):
        adopt()
        self.options, self.seconds = options, 60 * options.minutes
        self.rounds = int(np.clip(self.seconds / SHORTEST_ROUND, FEWEST_ROUNDS, MOST_ROUNDS))
        self.rests = self.seconds >= FEWEST_ROUNDS * SHORTEST_ROUND
        self.models = load_models(with_ppocr=not options.no_ppocr)
        self.crowd = Crowd(options.threads, options.seed, self.models, options.patience)
        self.times, self.calls, self.readings = [], [], []
        if options.inject:
            FAULTS[options.inject]()

    def run(self):
        """Returns the failures. The first ends the soak."""
        rng = np.random.default_rng(self.options.seed)
        start, share = time.monotonic(), self.seconds / self.rounds
        with progress_bar() as bar:
            task = bar.add_task("Soaking", total=self.seconds)

            def show_progress():
                bar.update(task, completed=time.monotonic() - start, refresh=True)

            for number in range(1, self.rounds + 1):
                for model in self.models:
                    model.draw_cases(rng)
                if number == 1:  # Python cannot finish, in a child, an import that another thread had begun at the fork
                    self.crowd.work_until(0, show_progress, threads=1)
                end = max(start + share * number - self.rests * REST, time.monotonic() + share / 2)
                if not self.crowd.failures:
                    self.crowd.work_until(end, show_progress, self.options.threads)
                if self.crowd.failures:
                    return self.crowd.failures
                self.measure(time.monotonic() - start)
                news = f"Round {number} of {self.rounds}: {self.calls[-1]:,} calls, {self.readings[-1][RSS]:.0f} MB"
                bar.update(task, description=news)
                if self.rests and bar.disable:
                    print(news, file=sys.stderr)
        return self.crowd.failures + [
            f"not flat: {gauge.name} grew by {rise:,.1f}, and {gauge.allowed:,} is allowed"
            for gauge, rise in self.growths().items()
            if rise > gauge.allowed
        ]

    def measure(self, elapsed):
        for model in self.models:
            model.drop_cases()
        for model in self.models[:KEPT]:  # so that the same unpickled models are kept each time
            model.recorded[0].run(pickle.loads(model.pickled))
        if self.rests:
            time.sleep(REST)
            self.models[0].recorded[0].run()
        self.times.append(elapsed)
        self.calls.append(self.crowd.seen()["model calls"])
        self.readings.append(read_gauges())

    def growths(self):
        judged = [gauge for gauge in GAUGES if self.rests or not gauge.needs_rest]
        return {gauge: growth(self.calls, [reading[gauge] for reading in self.readings]) for gauge in judged}

    def print_summary(self):
        console = Console(width=120, highlight=False)
        print(f"{len(self.models)} models, {self.options.threads} threads, seed {self.options.seed}")
        console.print(table(["Work", "Times"], [(name, f"{n:,}") for name, n in self.crowd.done().most_common()]))
        console.print(table(["Within that", "Times"], [(name, f"{n:,}") for name, n in self.crowd.seen().items()]))
        rows = [
            [f"{elapsed / 60:.1f}", f"{calls:,}", *map(figure, reading.values())]
            for elapsed, calls, reading in zip(self.times, self.calls, self.readings)
        ]
        if len(rows) == self.rounds:
            growths, steady = self.growths(), after_warm_up(self.calls)
            calls = steady[-1] - steady[0]
            rows.append([f"Growth in the last {len(steady)}", f"{calls:,}", *(figure(growths.get(g)) for g in GAUGES)])
            rows.append(["Allowed", "", *(figure(g.allowed if g in growths else None) for g in GAUGES)])
            limits = [f"{g.allowed * MB / calls:.3g}" if g in growths and "MB" in g.name else "" for g in GAUGES]
            rows.append(["which is, in bytes a call", "", *limits])
        console.print(table(["Minutes", "Model calls", *(gauge.name for gauge in GAUGES)], rows))


def progress_bar():
    """With no clock, thread or history of speeds: rich's samples and caches would show in the gauges."""
    columns = "{task.description}", BarColumn(), TaskProgressColumn()
    options = {"auto_refresh": False, "speed_estimate_period": 0, "transient": True, "disable": not sys.stderr.isatty()}
    return Progress(*columns, console=Console(stderr=True), redirect_stdout=False, redirect_stderr=False, **options)


def figure(value):
    return "not judged" if value is None else f"{value:,.2f}".removesuffix(".00")


def table(headings, rows):
    made = Table(*headings, box=box.SIMPLE_HEAD)
    for column in made.columns[1:]:
        column.justify = "right"
    for row in rows:
        made.add_row(*row)
    return made
