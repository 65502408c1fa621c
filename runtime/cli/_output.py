"""How the subcommands print."""

import json
from collections.abc import Iterable, Sequence
from typing import Any


def printable(text: object) -> str:
    """Names come from untrusted files, and must not be able to drive the terminal or break a line."""
    return "".join(letter if letter.isprintable() else ascii(letter)[1:-1] for letter in str(text))


def print_json(facts: dict[str, Any]) -> None:
    print(json.dumps(facts, indent=2))


def print_table(rows: Iterable[Sequence[object]], title: str = "") -> None:
    cells = [[printable(cell) for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells)]
    if title:
        print(f"\n{title}")
    for row in cells:
        print(("  " if title else "") + "  ".join(map(str.ljust, row, widths)).rstrip())
