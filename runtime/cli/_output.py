"""How the subcommands print."""

import json
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any


class Fatal(OSError):
    """Ends the command, since it is no fault of one input's."""


def printable(text: object) -> str:
    """Names come from untrusted files, and must not be able to drive the terminal or break a line."""
    return "".join(letter if letter.isprintable() else ascii(letter)[1:-1] for letter in str(text))


def describe(error: BaseException, named: object = None) -> str:
    """`named` is a file that the line starts with already."""
    if isinstance(error, OSError) and error.strerror:
        is_news = error.filename and str(error.filename) != str(named)
        return f"{error.filename}: {error.strerror}" if is_news else error.strerror
    return str(error) or type(error).__name__


def print_error(command: str, message: str) -> None:
    print(f"{command}: {printable(' '.join(message.splitlines()))}", file=sys.stderr)


@contextmanager
def progress(title: str, total: int | None = None) -> Iterator[Callable[[], object]]:
    """A bar on stderr, if that is a terminal. Yields what moves it on by one."""
    if not sys.stderr.isatty():
        yield lambda: None
        return
    from rich.console import Console
    from rich.progress import Progress

    console = Console(stderr=True, soft_wrap=True)
    with Progress(console=console, transient=True, refresh_per_second=4, redirect_stdout=sys.stdout.isatty()) as bar:
        task = bar.add_task(title, total=total)
        yield lambda: bar.advance(task)


def print_json(facts: dict[str, Any]) -> None:
    print(json.dumps(facts, indent=2))


def print_table(rows: Iterable[Sequence[object]], title: str = "") -> None:
    cells = [[printable(cell) for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells)]
    if title:
        print(f"\n{title}")
    for row in cells:
        print(("  " if title else "") + "  ".join(map(str.ljust, row, widths)).rstrip())
