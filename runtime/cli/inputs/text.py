"""Reads a text file of numbers. What could be read in two ways is refused, with its line."""

import csv
import io
import re
from collections.abc import Sequence
from contextlib import suppress
from decimal import Decimal, InvalidOperation
from math import prod
from pathlib import Path
from typing import NamedTuple

import numpy as np

from ...errors import InputError
from ...graph.feeds import shape_text
from ...graph.ports import TensorSpec

Row = tuple[int, list[str]]  # a line's number, and its cells
Columns = tuple[tuple[str, ...], ...]  # each one's names, from every line of the header; none without a header
_NUMBER = re.compile(r"[+-]?((\d+[.,]?\d*|[.,]\d+)(e[+-]?\d+)?|nan|inf|infinity)", re.IGNORECASE)
_MISSING = re.compile(r"n/?a|null|none", re.IGNORECASE)
_COMMENT = re.compile(r"#(?![A-Z/0]+[!?]|N/A)")  # but not a spreadsheet's error, such as #DIV/0!
_BLANK = re.compile(r"[\s,;]*")
_THOUSANDS = re.compile(r"[+-]?[1-9]\d{0,2},\d{3}")
_TYPESET = str.maketrans({"\N{MINUS SIGN}": "-", "\N{NO-BREAK SPACE}": " "})


class Table(NamedTuple):
    rows: list[Row]
    columns: Columns


def read_table(path: Path, names: Sequence[str] = (), texts: Sequence[str] = ()) -> Table:
    """`names` are those of the columns that are wanted, if they may be picked by name. `texts` are those of strings."""
    text = path.read_text("utf-8-sig", errors="replace")
    if "\0" in text:
        raise InputError("is not an .npy, an .npz, a known image or UTF-8 text (if it is UTF-16, save it as UTF-8)")
    if texts and (at := text.find("\N{REPLACEMENT CHARACTER}")) >= 0:  # it would pass as an unknown category
        line = text.count("\n", 0, at) + 1
        raise InputError(f"line {line} has a character that is not UTF-8: save the file as UTF-8")
    text = text if texts else text.translate(_TYPESET)
    table = _named_table(text, names, texts)
    if texts and not table:
        wanted, first = ", ".join(map(repr, names)), text.partition("\n")[0]
        raise InputError(f"the model takes strings, so the first line must name the columns {wanted}: {first!r:.80}")
    table = table or _table(text)
    if not table.rows:
        raise InputError("holds no rows" if texts else "holds no numbers")
    return table


def may_have_header(path: Path) -> bool:
    """Spares reading all of a file that starts with numbers."""
    with path.open(encoding="utf-8-sig", errors="replace") as file:
        return not re.match(r"[\s\[]*[-+.\d]", file.read(256))


def to_array(rows: list[Row], spec: TensorSpec, position: int | None = None) -> np.ndarray:
    """Of all the columns, or of the one at `position`. The others may then hold anything."""
    if spec.dtype.kind == "O":
        return np.array([cells[position or 0] for _, cells in rows], object).reshape(_shape(len(rows), 1, spec))
    _check_cells(rows, position)
    if position is None:
        _check_first_row(rows)
    else:
        rows = [(line, [cells[position]]) for line, cells in rows]
    _check_commas(rows)
    values = [_value(line, cell, spec.dtype) for line, cells in rows for cell in cells]
    array = np.array(values, spec.dtype if spec.dtype.kind in "biu" else np.float64)
    return array.reshape(_shape(len(rows), len(rows[0][1]), spec))


def _named_table(text: str, names: Sequence[str], texts: Sequence[str]) -> Table | None:
    """If the first line names the wanted columns, that settles the delimiter, and the others may hold anything."""
    if not names or any(map(_NUMBER.fullmatch, names)):
        return None
    lines, ragged = text.split("\n"), ""
    for delimiter in ",;\t":
        reader = csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True)
        with suppress(csv.Error):
            header = [cell.strip() for cell in next(reader, [])]
            folded = [cell.casefold() for cell in header]
            if len(header) < (1 if texts else 2) or not all(name.casefold() in folded for name in names):
                continue
            is_comment = (lambda _: None) if folded[0] in map(str.casefold, texts) else _COMMENT.match
            rows = [(reader.line_num, [cell.strip() for cell in cells]) for cells in reader]
            rows = [(n, cells) for n, cells in rows if any(cells) or (len(header) == 1 and '"' in lines[n - 1])]
            rows = [(line, cells) for line, cells in rows if not is_comment(cells[0])]
            if odd := next((row for row in rows if len(row[1]) != len(header)), None):
                ragged = f"line {odd[0]} has {len(odd[1])} cell(s), but the header has {len(header)}"
                continue
            if texts:
                kept = [name in map(str.casefold, texts) for name in folded]
                rows = [(n, [x if k else x.translate(_TYPESET) for x, k in zip(cells, kept)]) for n, cells in rows]
            first = dict(zip(folded, rows[0][1])) if rows else {}
            if texts or all(_NUMBER.fullmatch(first.get(name.casefold(), "")) for name in names):
                return Table(rows, tuple((name,) for name in header))
    if texts and ragged:
        raise InputError(ragged)
    return None


def _table(text: str) -> Table:
    every = [(number, line.strip(" ")) for number, line in enumerate(text.split("\n"), 1)]
    lines = [(number, line) for number, line in every if not (_COMMENT.match(line) or _BLANK.fullmatch(line))]
    if lines and lines[0][1].startswith("["):
        lines = _innermost_lists(lines)
    start = next((index for index, (_, line) in enumerate(lines) if not _is_heading(line)), len(lines))
    headings = lines[:start]
    lines = [(number, re.sub(r"\s+#\s.*", "", line).rstrip(",; \t")) for number, line in lines[start:]]
    body = "\n".join(line for _, line in lines)
    tabbed = re.search(r"[^,\s] *\t", body)
    delimiter = ";" if ";" in body else "\t" if tabbed and "," in body else "," if "," in body else None
    rows = [(number, _cells(number, line, delimiter)) for number, line in lines]
    if not rows:
        return Table([], ())
    # numpy.savetxt writes its header as a comment.
    comments = [(number, line.lstrip("# ")) for number, line in every[: rows[0][0] - 1] if line.startswith("#")]
    width = len(rows[0][1])
    candidates = [headings, *([comment] for comment in reversed(comments))]
    return Table(rows, next(filter(None, (_columns(each, width, delimiter) for each in candidates)), ()))


def _columns(headings: list[tuple[int, str]], width: int, delimiter: str | None) -> Columns:
    """From the lines that have a name for each column, and so are no titles. Units may have a line of their own."""
    named = []
    for number, line in headings:
        line = line.rstrip(",; \t")
        own = next((mark for mark in (delimiter, "\t", ";", ",") if mark and mark in line), None)
        if own or width == 1 or not delimiter:
            cells = _cells(number, line if own else " ".join(line.split()), own or " ")
            if len(cells) != width and not own:  # in a table that is aligned with spaces, a name may have several words
                cells = re.split(r" {2,}", line)
            if len(cells) == width and not any(map(_NUMBER.fullmatch, cells)):
                named.append(cells)
    return tuple(zip(*named))


def _innermost_lists(lines: list[tuple[int, str]]) -> list[tuple[int, str]]:
    """As JSON, Python and numpy print arrays, where a row may wrap and many may share a line."""
    rows, pending = [], ""
    for number, line in lines:
        *closed, pending = f"{pending} {line}".replace("[", " ").split("]")
        rows += [(number, row) for row in closed]
    return [(number, row.strip(", \t")) for number, row in [*rows, (lines[-1][0], pending)] if row.strip(", \t")]


def _is_heading(line: str) -> bool:
    """It starts with a word, and no cell is a number. A title may have numbers after its first two words."""
    cells = [cell.strip("\"' ") for cell in re.split(r"[,;\t]", line)]
    parts = [*cells, *cells[0].split()[:2]]
    return cells[0][:1].isalpha() and not any(_NUMBER.fullmatch(part) or _MISSING.fullmatch(part) for part in parts)


def _cells(number: int, line: str, delimiter: str | None) -> list[str]:
    try:
        cells = next(csv.reader([line], delimiter=delimiter, skipinitialspace=True)) if delimiter else line.split()
    except csv.Error as error:
        raise InputError(f"line {number}: {error}") from None
    return [cell.strip("\"' \t") for cell in cells]


def _check_cells(rows: list[Row], position: int | None) -> None:
    first, width = rows[0][0], len(rows[0][1])
    for line, cells in rows:
        for column, cell in enumerate(cells, 1):
            if position in (None, column - 1) and not _NUMBER.fullmatch(cell):
                raise InputError(f"line {line}, column {column}: expected a number, got {cell!r:.40}")
        if len(cells) != width:
            raise InputError(f"line {line} has {len(cells)} number(s), but line {first} has {width}")


def _check_commas(rows: list[Row]) -> None:
    commas = [(line, cell) for line, cells in rows for cell in cells if "," in cell]
    points = any("." in cell for _, cells in rows for cell in cells)
    if commas and (points or all(_THOUSANDS.fullmatch(cell) for _, cell in commas)):
        line, cell = commas[0]
        raise InputError(f"line {line}: the comma in {cell!r:.40} is ambiguous: use decimal points and no grouping")


def _check_first_row(rows: list[Row]) -> None:
    """Unless it is told otherwise, pandas numbers the columns, and writes every float with a point or an exponent."""
    (line, first), *rest = rows
    is_numbering = len(first) > 1 and first == [str(column) for column in range(len(first))]
    if is_numbering and rest and not any(cell.lstrip("-").isdecimal() for _, cells in rest for cell in cells):
        raise InputError(f"line {line} may be column names: remove it (header=False), or if it is data write 0 as 0.0")


def _value(line: int, cell: str, dtype: np.dtype) -> float | int:
    cell = cell.replace(",", ".")
    if dtype.kind not in "biu":
        return float(cell)
    low, high = (0, 1) if dtype.kind == "b" else (np.iinfo(dtype).min, np.iinfo(dtype).max)
    try:
        exact = Decimal(cell)  # a float would round ids past 2**53
        if low <= exact <= high and exact == int(exact):
            return int(exact)
    except InvalidOperation:
        pass
    raise InputError(f"line {line}: expected a whole number that fits {dtype}, got {cell!r:.40}")


def _shape(rows: int, columns: int, spec: TensorSpec) -> list[int]:
    """The numbers fill the input in order. A line must be one number, all of them, or a whole number of last axes."""
    if spec.shape == (None, None) or not spec.has_rank:
        return [rows, columns]
    wanted = f"input {spec.name!r}, of shape {shape_text(spec.shape)}"
    sizes = list(spec.shape)
    if sizes.count(None) > 1 and sizes[0] is None:
        sizes[0] = 1
    if sizes.count(None) > 1:
        raise InputError(f"text cannot give the sizes of {wanted}: use an .npy file")
    known = prod(size for size in sizes if size is not None)
    shape = [rows * columns // max(known, 1) if size is None else size for size in sizes]
    widths = {prod(shape[axis:]) for axis in range(len(shape) + 1)}
    if prod(shape) != rows * columns or columns not in widths:
        raise InputError(f"{rows} line(s) of {columns} number(s) don't fit {wanted}")
    return shape
