"""Finds PP-OCR's three models and its character list under a folder, and reads the list."""

import re
from pathlib import Path

ROLES = {"det": "text detector", "cls": "angle classifier", "rec": "recogniser"}


class SetupError(Exception):
    """The folder lacks something, or offers a choice. The message says which option settles it."""


def find_model(folder: Path, role: str) -> Path:
    """The model whose folder has the role as a word of its name, as ch_PP-OCRv4_det_infer has "det"."""
    models = {program.parent for pattern in ("*.pdmodel", "__model__") for program in folder.rglob(pattern)}
    named = [model for model in models if role in re.split("[^a-z]+", model.name.lower())]
    if not named:
        raise SetupError(
            f'no {ROLES[role]} under {folder}: expected a folder with "{role}" in its name '
            f"and a .pdmodel file inside. Unpack it there, or pass --{role}"
        )
    return only(named, ROLES[role], f"--{role}")


def find_characters(folder: Path) -> Path:
    named = [path for path in folder.rglob("*.txt") if re.search("dict|keys", path.name, re.IGNORECASE)]
    if not named:
        raise SetupError(
            f'no character list under {folder}: expected a .txt file with "keys" or "dict" in its name, '
            "such as ppocr_keys_v1.txt. Put it there, or pass --characters"
        )
    return only(named, "character list", "--characters")


def only(candidates: list[Path], what: str, option: str) -> Path:
    if len(candidates) > 1:
        listing = "".join(f"\n  {path}" for path in sorted(candidates))
        raise SetupError(f"more than one {what}; choose with {option}:{listing}")
    return candidates[0]


def read_characters(path: Path, classes: int) -> list[str]:
    """The character of each class after the blank. A list leaves out the space that most models add at the end."""
    try:
        lines = path.read_text(encoding="utf-8-sig").split("\n")
    except OSError as error:
        raise SetupError(f"{path}: {error.strerror}") from None
    except UnicodeDecodeError:
        raise SetupError(f"{path} is not UTF-8 text: save it as UTF-8") from None
    characters = []
    for number, line in enumerate(lines, 1):
        character = line.strip(" \t") or line[:1]
        if len(character) > 2:  # a flag or an accented letter may take two code points
            raise SetupError(f"{path}, line {number}: expected one character a line, got {line[:40]!r}")
        if character:
            characters.append(character)
    if len(characters) not in (classes - 2, classes - 1):
        raise SetupError(
            f"{path} lists {len(characters)} characters, but the recogniser has {classes - 2} and a space. "
            "Pass the list that it was trained with as --characters"
        )
    return [*characters, " "][: classes - 1]
