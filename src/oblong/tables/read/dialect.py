"""Finding the separator, the header and the decimal mark in the first lines of a text table."""

import csv
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise

import numpy as np
import polars as pl

from oblong.core.errors import InputError
from oblong.core.option_names import option
from oblong.tables.read.cells import ReadOptions
from oblong.tables.read.spelling import (
    MISSING_LABELS,
    could_be_thousands,
    count_decimals,
    parse_numbers,
)

# In order of preference: commas also turn up inside the numbers and text of the other kinds.
_SEPARATORS = "\t;|,"
MAX_LINE_BYTES = 2**26
_DECIMAL_SAMPLE = 20_000


@dataclass(frozen=True)
class Dialect:
    """How a text table is laid out. ``common_missing`` are the spellings seen in its gaps.

    ``whole`` has the positions of the columns that start with a plain whole number.
    """

    separator: str
    decimal: str | None
    headings: list[str]
    n_lines_above: int
    common_missing: list[str]
    whole: frozenset[int]


def records(lines: Iterable[str], separator: str) -> Iterator[tuple[int, list[str]]]:
    """Each record that is not an empty line, after the number of lines read so far."""
    csv.field_size_limit(max(csv.field_size_limit(), MAX_LINE_BYTES))
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True)
    for fields in reader:
        if len(fields) > 1 or (fields and (fields[0].strip() or not fields[0])):
            yield reader.line_num, fields


def sniff(lines: Sequence[str], name: str, options: ReadOptions) -> Dialect:
    """Work out a table's dialect from its first lines."""
    separator, rows = _split(lines, name)
    width = _usual_width(rows)[0]
    position = _find_header([fields for _, fields in rows], width)
    n_lines_above, headings = rows[position]
    body = [fields for _, fields in rows[position + 1 :]]
    if body and all(len(fields) == len(headings) + 1 for fields in body):
        # Either each row ends with a separator, or it starts with a name as R writes them.
        has_row_names = any(fields[-1].strip() for fields in body)
        headings = ["", *headings] if has_row_names else [*headings, ""]
    while len(headings) > width and not headings[-1].strip():
        headings = headings[:-1]
    _check_headings(headings, name)
    cells = pl.Series([cell for fields in body for cell in fields], dtype=pl.String)
    decimal = options.decimal or _decimal_mark(cells.head(_DECIMAL_SAMPLE), separator, name)
    seen = cells.filter(cells.is_in(MISSING_LABELS)).unique().to_list()
    whole = frozenset(k for fields in body[:1] for k, it in enumerate(fields) if it.isdecimal())
    return Dialect(separator, decimal, headings, n_lines_above, [*seen, *options.missing], whole)


def _split(lines: Sequence[str], name: str) -> tuple[str, list[tuple[int, list[str]]]]:
    """The separator that gives the most rows of one width, and those rows."""
    lines = ["\n" if line.startswith("#") and _is_comment(line) else line for line in lines]
    present = [mark for mark in _SEPARATORS if any(mark in line for line in lines)] or [","]
    tables = {mark: list(records(lines, mark)) for mark in present}

    def score(mark: str) -> int:
        width, count = _usual_width(tables[mark])
        return count if width > 1 else 0

    separator = max(present, key=score)
    if not any(cell.strip() for _, fields in tables[separator] for cell in fields):
        raise InputError(f"{name} is empty.")
    return separator, tables[separator]


def _is_comment(line: str) -> bool:
    return not any(mark in line for mark in _SEPARATORS) and not line.startswith("#N")


def _usual_width(rows: Sequence[tuple[int, list[str]]]) -> tuple[int, int]:
    """The commonest number of fields, favouring later rows over titles, and how many have it."""
    widths = Counter(len(fields) for _, fields in rows)
    later = Counter(len(fields) for _, fields in rows[len(rows) // 2 :])
    width = max(later, key=lambda width: (later[width], widths[width], width), default=1)
    return width, widths[width]


def _find_header(rows: Sequence[list[str]], width: int) -> int:
    """The first row that is mostly filled, unless a fuller row of words comes below it."""

    def n_filled(fields: list[str]) -> int:
        count = sum(bool(cell.strip()) for cell in fields[:width])
        if any(cell.strip() for cell in fields[width:]) and fields[0].startswith("#"):
            return 0
        # The heading over row names is often left empty.
        return count + (count > 0 and not fields[0].strip())

    if n_filled(rows[0]) == width:
        return 0
    filled = [n_filled(fields) for fields in rows]
    fullest = filled.index(max(filled))
    first = next((k for k, count in enumerate(filled) if 2 * count > filled[fullest]), 0)
    if first == fullest:
        return first
    words = pl.Series([cell for cell in rows[fullest] if cell.strip()], dtype=pl.String)
    return fullest if parse_numbers(words, None)[1].all() else first


def _check_headings(headings: Sequence[str], name: str) -> None:
    """Refuse a first row of data. Years, wavelengths and 0, 1, 2 run in order, and may stay."""
    cells = pl.Series([cell for cell in headings if cell.strip()], dtype=pl.String)
    values, stray = parse_numbers(cells, None)
    steps = [after - before for before, after in pairwise(values.tolist())]
    evenly_spaced = bool(steps) and steps[0] != 0 and np.allclose(steps, steps[0], rtol=0.2)
    if not stray.any() and not (evenly_spaced and (len(steps) > 1 or list(cells) == ["0", "1"])):
        raise InputError(f"{name} starts with a row of numbers. Add a row of column names.")


def _decimal_mark(cells: pl.Series, separator: str, name: str) -> str | None:
    cells = cells.str.strip_chars()
    commas, points = count_decimals(cells, ","), count_decimals(cells, ".")
    if commas or points:
        return "," if commas > points else "."
    if separator == ";" and len(unclear := cells.filter(could_be_thousands(cells, "."))):
        raise InputError(
            f"{name}: the point in {unclear[0]!r} could mark decimals or thousands. "
            f"Give the decimal mark with {option('decimal')}."
        )
    return None
