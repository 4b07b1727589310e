"""Finding the separator, the header and the spelling in the first lines of a text table."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import groupby

import polars as pl

from oblong.core.errors import InputError
from oblong.core.option_names import option
from oblong.tables.read.cells import ReadOptions
from oblong.tables.read.fields import Line, Splitter, find_cuts, is_blank
from oblong.tables.read.layout import (
    check_headings,
    find_header,
    flatten,
    numbered_headings,
    numeric_columns,
    usual_width,
)
from oblong.tables.read.sample import tell_spelling
from oblong.tables.read.spelling import (
    MISSING_LABELS,
    Spelling,
    rough_number,
    unguard_name,
)

# In order of preference: commas also turn up inside the numbers and text of the other kinds.
_SEPARATORS = "\t;|,"
_ONE_NUMBER = re.compile(r"[^\d,;|]{0,4}[\d. ]*,\d+[^\d,;|]{0,4}")  # With a decimal comma.
_RULE = re.compile(r"[-=+|: ]*[-=]{3}[-=+|: ]*\s*")


@dataclass(frozen=True)
class Dialect:
    """How a text table is laid out. ``common_missing`` are the spellings seen in its gaps.

    ``whole`` has the positions of the columns that start with a plain whole number, and
    ``truth_values`` of those that start with true or false. In a file that ``quotes_all`` its
    cells, quotes do not tell the text "NA" from a gap. ``line_length`` is the first lines' mean.
    """

    splitter: Splitter
    spelling: Spelling
    headings: list[str]
    n_lines_above: int
    common_missing: list[str]
    whole: frozenset[int]
    truth_values: frozenset[int]
    quotes_all: bool
    line_length: float

    @property
    def separator(self) -> str:
        return self.splitter.separator


def sniff(lines: Sequence[str], name: str, options: ReadOptions) -> tuple[Dialect, pl.Series]:
    """A table's dialect by its first lines, and the cells of their rows, one after another."""
    if isinstance(options.header, int):
        if not "".join(lines[options.header - 1 : options.header]).strip():
            raise InputError(
                f"{name} has nothing in line {options.header:,}, its {option('header')}."
            )
        lines = ["\n"] * (options.header - 1) + list(lines[options.header - 1 :])
    splitter, rows = _split(lines, name, options)
    width = usual_width([row.fields for row in rows])[0]
    if options.header == "none":
        rows = rows[next(k for k, row in enumerate(rows) if len(row.fields) == width) :]
        n_above, headings = (
            rows[0].number - "".join(rows[0].fields).count("\n") - 1,
            numbered_headings(width),
        )
    else:
        position = (
            find_header([row.fields for row in rows], width) if options.header == "auto" else 0
        )
        n_above, rows = rows[position].number, rows[position:]
        headings = _fit_headings(rows[0].fields, [row.fields for row in rows[1:]], width)
        header, rows = n_above, rows[1:]
        n_above += any(map(_RULE.fullmatch, lines[n_above : n_above + 1]))
    width = len(headings)
    body = [row.fields for row in rows if len(row.fields) >= width]
    cells = flatten(body, width)
    numeric = numeric_columns(cells, width)
    if options.header == "auto":
        check_headings(headings, body, numeric, f"{name}, line {header:,}", header)
    spelling = tell_spelling(cells, width, options.spelling, name, splitter.separator == ";")
    seen = cells.filter(cells.is_in(MISSING_LABELS)).unique().to_list()
    first = body[0] if body else []
    first_end = next((row.number for row in rows if not is_blank(row.fields)), n_above)
    dialect = Dialect(
        replace(splitter, width=width, numeric=numeric),
        spelling,
        list(map(unguard_name, headings)),
        n_above,
        [*seen, *options.missing],
        frozenset(k for k, cell in enumerate(first) if cell.isdecimal()),
        frozenset(k for k, cell in enumerate(first) if cell.lower() in ("true", "false")),
        _is_all_quoted("".join(lines[n_above:first_end]), splitter.separator),
        sum(map(len, lines)) / len(lines),
    )
    return dialect, cells


def _is_all_quoted(row: str, separator: str) -> bool:
    outside_quotes = "".join(row.split('"')[::2])
    return '"' in row and not outside_quotes.replace(separator, "").strip()


def _fit_headings(headings: list[str], body: Sequence[list[str]], width: int) -> list[str]:
    """One heading for each field of the rows below."""
    body = [fields for fields in body if len(fields) > 1]  # A note has one.
    if width == len(headings) + 1 and 10 * sum(len(row) == width for row in body) > 8 * len(body):
        # Either each row ends with a separator, or it starts with a name as R writes them.
        has_row_names = any(fields[-1].strip() for fields in body if len(fields) == width)
        headings = ["", *headings] if has_row_names else [*headings, ""]
    while len(headings) > width and not headings[-1].strip():
        headings = headings[:-1]
    return headings


def _split(lines: Sequence[str], name: str, options: ReadOptions) -> tuple[Splitter, list[Line]]:
    """The way of splitting that gives the most rows of one width, and those rows."""
    kept = ["\n" if line[:1] in "#-=+|: " and _is_remark(line) else line for line in lines]
    if isinstance(options.header, int):
        kept[options.header - 1] = lines[options.header - 1]
    text = "".join(kept)
    marks = options.separator or [mark for mark in _SEPARATORS if mark in text] or ","
    tables = _likely_tables(marks, kept, text)
    separator = _best_mark(tables, name)
    splitter, rows = Splitter(separator), tables[separator]
    if all(is_blank(row.fields) for row in rows):
        raise InputError(f"{name} is empty.")
    if separator == " " or not (options.separator or _score(rows) == len(rows)):
        spaced, words = _split_spaces(lines, kept, options)
        sample = [cell for row in words[-8:] for cell in row.fields]
        is_table = any(rough_number(cell) is not None for cell in sample) and not any(
            cell.startswith(separator) or cell.endswith(separator) for cell in sample
        )
        if separator == " " or (is_table and _score(words) > _score(rows)):
            return spaced, words
    return splitter, rows


def _likely_tables(marks: Sequence[str], lines: Sequence[str], text: str) -> dict[str, list[Line]]:
    """The rows by each mark, unless it is in fewer lines than another cuts evenly."""
    if len(marks) == 1:
        return {marks[0]: _rows(Splitter(marks[0]), text)}
    n_lines = {mark: sum(mark in line for line in lines) for mark in marks}
    tables: dict[str, list[Line]] = {}
    for mark in sorted(marks, key=n_lines.__getitem__, reverse=True):
        if all(_score(rows) <= n_lines[mark] for rows in tables.values()):
            tables[mark] = _rows(Splitter(mark), text)
    return {mark: tables[mark] for mark in marks if mark in tables}


def _best_mark(tables: Mapping[str, list[Line]], name: str) -> str:
    """If several marks cut every row evenly, the one that leaves fewest of the others in text."""
    scores = {mark: _score(rows) for mark, rows in tables.items()}
    tied = [mark for mark, score in scores.items() if score == max(scores.values())]
    if len(tied) == 1 or not scores[tied[0]] or tied[0] == "\t":  # No cell holds a bare tab.
        return tied[0]
    left = {
        mark: sum(
            cell.count(other)
            for row in tables[mark]
            for cell in row.fields
            for other in tied
            if other in cell and not _ONE_NUMBER.fullmatch(cell)
        )
        for mark in tied
    }
    best, second, *_ = sorted(tied, key=left.__getitem__)
    if left[best] == left[second]:
        raise InputError(
            f"{name}: either {best!r} or {second!r} could part the cells. Say which with "
            f"{option('separator')}."
        )
    return best


def _split_spaces(
    lines: Sequence[str], kept: Sequence[str], options: ReadOptions
) -> tuple[Splitter, list[Line]]:
    kept = list(kept)
    first = next((k for k, line in enumerate(lines) if line.strip()[:1] not in "#"), 0)
    if first and lines[first - 1].startswith("# ") and options.header != "none":
        is_data = all(rough_number(word) is not None for word in lines[first].split())
        if is_data or options.header == first:  # NumPy writes its header as a comment.
            kept[first - 1] = " " + lines[first - 1][1:]
    text = "".join(kept)
    # The table is the longest run of lines with no empty one among them.
    runs = groupby(range(len(lines)), lambda k: bool(lines[k].strip()))
    run = max(([k for k in ks if kept[k].strip()] for _, ks in runs), key=len)
    if options.header == "auto":
        run = run[_count_titles([kept[k] for k in run]) :]
        text = "\n" * run[0] + "".join(kept[run[0] :]) if run else text
    if cuts := _aligned_cuts([kept[k].rstrip() for k in run]):
        splitter = Splitter(" ", cuts)
        return splitter, [row for row in _rows(splitter, text) if row.number > run[0]]
    rows = _rows(Splitter(" "), text)
    if rows and options.header == "auto":  # A title has any number of words.
        width = usual_width([row.fields for row in rows])[0]
        rows = rows[
            next(k for k, row in enumerate(rows) if len(row.fields) in (width - 1, width)) :
        ]
    return Splitter(" "), rows


def _count_titles(lines: Sequence[str]) -> int:
    """The lines above the header, which is the last one before the numbers start."""
    counts = [sum(rough_number(word) is not None for word in line.split()) for line in lines[:50]]
    n_wordy = next((k for k, count in enumerate(counts) if 2 * count > counts[len(counts) // 2]), 0)
    return max(0, n_wordy - 1)


def _aligned_cuts(table: Sequence[str]) -> tuple[int, ...]:
    """Where to cut aligned lines, if their number of words does not settle their cells."""
    counts, text = [len(line.split()) for line in table], "".join(table)
    if len(table) < 3 or '"' in text or "\t" in text or "  " not in text:
        return ()
    is_even = len(set(counts[1:])) == 1 and counts[0] <= counts[1]
    if is_even and (counts[0] == counts[1] or table[0].startswith(" ")):
        return ()
    cuts = find_cuts(table)
    return cuts if 2 * len(cuts) >= min(counts) else ()


def _rows(splitter: Splitter, text: str) -> list[Line]:
    return [row for row in splitter.split(text) if row.fields]


def _score(rows: Sequence[Line]) -> int:
    width, count = usual_width([row.fields for row in rows])
    return count if width > 1 else 0


def _is_remark(line: str) -> bool:
    """A comment, or a rule drawn under the header."""
    if not line.startswith("#"):
        return bool(_RULE.fullmatch(line))
    return not any(mark in line for mark in _SEPARATORS) and not line.startswith("#N")
