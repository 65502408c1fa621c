"""Reads the manual's pages, each of which is known by its file's name."""

import re
from pathlib import Path

ROOT = Path(__file__).parents[1]
FRONT = [ROOT / name for name in ("README.md", "CONTRIBUTING.md", "CHANGELOG.md")]  # these are not in the site
PAGES = {path.name: path for path in [*FRONT, *sorted(ROOT.glob("docs/**/*.md"))]}


def section(page, title):
    """From a second-level heading to the next."""
    return re.search(rf"^## {title}\n(.*?)(?=^## |\Z)", PAGES[page].read_text(), re.DOTALL | re.MULTILINE)[1]


def examples(page, language):
    """The page's blocks of code. `language` is a regular expression."""
    blocks = re.findall(rf"^```(?:{language})\n(.*?)^```", PAGES[page].read_text(), re.DOTALL | re.MULTILINE)
    assert blocks, f"{page} has no example in {language}"
    return blocks
