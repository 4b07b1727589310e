"""Where the table lies among the rows of a text file or a sheet: below titles, above notes."""

import re
from collections import Counter
from collections.abc import Collection, Sequence
from itertools import pairwise

import numpy as np
import polars as pl

from oblong.core.errors import Caution, InputError
from oblong.core.option_names import option
from oblong.core.records import Array
from oblong.tables.read.fields import is_blank
from oblong.tables.read.spelling import (
    MISSING_LABELS,
    is_gap,
    looks_numeric,
    parse_numbers,
    rough_number,
)

Fields = Sequence[str]
# "Source: ...", a footnote's mark, a comment, or a count such as "(12 rows)".
_PROSE = re.compile(r"\D:(\s|$)|^\s*([*†‡(`]|#\s)")


def usual_width(rows: Sequence[Fields]) -> tuple[int, int]:
    """The commonest number of fields, favouring later rows over titles, and how many have it."""
    end = len(rows)
    while end and rough_number(rows[end - 1][-1]) is None and len(rows[end - 1]) == 1:
        end -= 1
    if any(rough_number(cell) is not None for fields in rows[:end][-8:] for cell in fields):
        rows = rows[:end]  # The rest are notes.
    widths = Counter(map(len, rows))
    later = Counter(map(len, rows[len(rows) // 2 :]))
    width = max(later, key=lambda width: (later[width], widths[width], width), default=1)
    return width, widths[width]


def find_header(rows: Sequence[Fields], width: int) -> int:
    """The first row that is mostly filled, unless a fuller row of words comes below it."""

    def n_filled(fields: Fields) -> int:
        count = sum(bool(cell.strip()) for cell in fields[:width])
        if not is_blank(fields[width:]) and fields[0].startswith("#"):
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


def numbered_headings(width: int) -> list[str]:
    return [f"column_{k + 1}" for k in range(width)]


def flatten(rows: Sequence[Fields], width: int) -> pl.Series:
    """The cells of the rows that have ``width`` fields or more, row after row."""
    cells: list[str] = []
    for fields in rows:
        if len(fields) >= width:
            cells += fields[:width]
    return pl.Series(cells, dtype=pl.String).str.strip_chars()


def numeric_columns(cells: pl.Series, width: int) -> tuple[int, ...]:
    """The positions where most of the values are numbers."""
    is_number = looks_numeric(cells).reshape(-1, width)
    n_numbers = is_number.sum(axis=0)
    # Words are told from gaps only where that could turn the count, the cheaper way first.
    is_word = ~is_number
    for are_words in (_are_filled, _are_stray):
        is_word &= (n_numbers > 0) & (n_numbers <= is_word.sum(axis=0))
        if is_word.any():
            is_word[is_word] = are_words(cells[np.flatnonzero(is_word)])
    return tuple(np.flatnonzero(n_numbers > is_word.sum(axis=0)).tolist())


def _are_filled(cells: pl.Series) -> Array:
    return ~cells.is_in(["", *MISSING_LABELS]).to_numpy()


def _are_stray(cells: pl.Series) -> Array:
    return parse_numbers(cells, None)[1]


def check_headings(
    headings: Fields, body: Sequence[Fields], numeric: Sequence[int], place: str, number: int
) -> None:
    """Refuse a first row of data: one with a number wherever the rows below have one."""
    over = numeric if body else range(len(headings))
    named = [k for k in over if not is_gap(headings[k])]
    values = []
    for k in named:
        if (value := rough_number(headings[k])) is None:
            return
        values.append(value)
    if not values or _are_labels(values, [[fields[k] for fields in body] for k in named[:8]]):
        return
    raise InputError(
        f"{place} looks like a row of data, not column names. If the table has none, say "
        f"{option('header', 'none')}; if these are its names, {option('header')}"
        f"{'' if option('header').endswith('=') else ' '}{number}."
    )


def _are_labels(values: Sequence[float], columns: Sequence[Fields]) -> bool:
    """Years, wavelengths and hours run in order, and differ from the numbers below them."""
    steps = [after - before for before, after in pairwise(values)]
    if steps and not (min(steps) > 0 or max(steps) < 0):
        return False
    if (len(steps) > 1 and np.allclose(steps, steps[0], rtol=0.2)) or list(values) == [0, 1]:
        return True
    for value, cells in zip(values, columns, strict=False):
        below = [number for number in map(rough_number, cells) if number is not None]
        if not below or value % 1:
            return False
        low, high = min(below), max(below)
        is_far = not 2 * low - high <= value <= 2 * high - low
        is_year = _is_year(value) and not (_is_year(low) and _is_year(high))
        has_fractions = sum(number % 1 > 0 for number in below) > len(below) / 2
        if not (is_far or (steps and (is_year or has_fractions))):
            return False
    return True


def _is_year(value: float) -> bool:
    return 1800 <= value <= 2100


def count_notes(rows: Sequence[Fields], width: int, numeric: Collection[int]) -> int:
    """How many of the last rows are notes under the table, with the blank rows among them."""
    n_notes = 0
    for count, fields in enumerate(reversed(rows), start=1):
        is_apart = count < len(rows) and is_blank(rows[-count - 1])
        if is_blank(fields):
            n_notes = count if n_notes else 0
        elif not _could_be_note(fields, width, numeric):
            break
        elif is_apart or _is_note(fields, width, numeric):
            n_notes = count
    return n_notes


def _could_be_note(fields: Fields, width: int, numeric: Collection[int]) -> bool:
    filled = [k for k, cell in enumerate(fields) if not is_gap(cell)]
    if width < 2 or not filled or rough_number(fields[filled[0]]) is not None:
        return False
    if len(fields) != width or (0 in numeric and _PROSE.search(fields[0])):
        return True
    if any(rough_number(fields[k]) is not None for k in filled):
        return False
    return len(filled) == 1 or any(k in numeric for k in filled)


def _is_note(fields: Fields, width: int, numeric: Collection[int]) -> bool:
    """A row that is cut short, or has a name and nothing else, is not a note."""
    filled = [k for k, cell in enumerate(fields) if cell.strip()]
    is_misplaced = len(fields) != width or filled[0] in numeric
    is_sentence = len(fields[filled[0]].split()) > 1
    return bool(_PROSE.search(fields[filled[0]])) or (
        len(filled) == 1 and is_misplaced and is_sentence
    )


def quote_row(fields: Fields) -> str:
    return repr(", ".join(filter(None, map(str.strip, fields)))[:40])


def notes_skipped(name: str, rows: Sequence[Fields]) -> Caution:
    first = next(fields for fields in rows if not is_blank(fields))
    return Caution("note", f"{name}: skipped the text under the table, from {quote_row(first)}.")
