"""A graph's ranks are fixed, but a few ops let a run decide one. A lowering then guesses, and adds a check.

A check that fails names the right answer, with which `variants.py` has the model lowered again.
"""

import re
from typing import Generic, TypeVar

Value = TypeVar("Value")  # ir.Value, whose module imports this one

# Each is a guess's number, in the order of lowering, and its answer; or None, to take the likely one unchecked.
Answers = tuple[tuple[int, int | None], ...]

_COMPLAINT = re.compile(r"its shape depends on this run \(guess ([0-9]+) should be ([0-9]+)\)\Z")


class Guesses(Generic[Value]):
    """The guesses that one graph's lowering has made, and the answers that it was told to take for them."""

    def __init__(self, answers: Answers) -> None:
        self.answers = dict(answers)
        self.count = 0
        self.checks: list[Value] = []  # in the main region, until an output depends on them
        self.is_one: dict[int, bool] = {}  # by an unknown size's name: what was last guessed of it


def complaint(number: int, answer: int) -> str:
    """The message of a check that fails."""
    return f"its shape depends on this run (guess {number} should be {answer})"


def correction(message: str) -> tuple[int, int] | None:
    """The number and the answer, if the message ends in a complaint."""
    found = _COMPLAINT.search(message)
    return (int(found[1]), int(found[2])) if found else None
