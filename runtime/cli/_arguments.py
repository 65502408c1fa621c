"""What the subcommands' arguments have in common."""

import argparse
from pathlib import Path


def add_json_argument(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--json", action="store_true", help="print one JSON object, for scripts")


def not_empty(text: str) -> str:
    """An unset variable in a script must not come to mean the current folder."""
    if not text:
        raise argparse.ArgumentTypeError("is empty")
    return text


def path(text: str) -> Path:
    return Path(not_empty(text))
