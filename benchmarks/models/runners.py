"""A runner is a process that holds one runtime at one setting, and computes only when it is given a turn."""

import pickle
import subprocess
import sys
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, TypeVar

import numpy as np

import race_models
from loaders import Loader
from runner_process import Steps, Turn
from workloads import Request

T = TypeVar("T")
# Imported and not run, so that what it pickles has the same name on both sides.
SERVE = f"import sys; sys.path[0] = {str(Path(__file__).parent)!r}; import runner_process; runner_process.serve()"


def steps(request: Request) -> Steps:
    return [(call.model, race_models.feeds(call)) for call in request]


class Runner:
    """Every method waits for its answer, so only one runner is ever active. `sample` names the models, and warms up."""

    def __init__(self, setting: str, loader: Loader, sample: Request) -> None:
        self.setting, self.sample = setting, sample
        files = {call.model: race_models.files(call.model) for call in sample}
        self.process = subprocess.Popen([sys.executable, "-c", SERVE], stdin=subprocess.PIPE, stdout=subprocess.PIPE)
        self._ask("load", loader, files)

    def turn(self, requests: list[Request], callers: int = 1) -> Turn:
        return self._ask("turn", steps(self.sample), list(map(steps, requests)), callers)

    def beside(self, request: Request, times: int, pause: float, load: Request, callers: int) -> list[float]:
        return self._ask("beside", steps(request), times, pause, steps(load), callers)

    def answers(self) -> list[np.ndarray]:
        return self._ask("answers", steps(self.sample))

    def close(self) -> None:
        assert self.process.stdin and self.process.stdout
        with suppress(BrokenPipeError):
            self.process.stdin.close()
        self.process.stdout.close()
        self.process.wait()

    def _ask(self, method: str, *arguments: Any) -> Any:
        assert self.process.stdin and self.process.stdout
        try:
            # From protocol 5 on, an array is read straight into its own memory.
            pickle.dump((method, arguments), self.process.stdin, protocol=5)
            self.process.stdin.flush()
            return pickle.load(self.process.stdout)
        except (BrokenPipeError, EOFError):
            self.close()
            sys.exit(f"The runner for {self.sample[0]} ({self.setting}) ended with status {self.process.returncode}")


def interleave(entrants: Sequence[Callable[[int], T]], numbers: Iterable[int]) -> list[list[T]]:
    """Gives every entrant each numbered turn, rotating who goes first, and returns each one's results."""
    results: list[list[T]] = [[] for _ in entrants]
    for number in numbers:
        for index in np.roll(range(len(entrants)), -number):
            results[index].append(entrants[index](number))
    return results
