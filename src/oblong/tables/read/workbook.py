"""Sheets of Excel and OpenDocument workbooks, which an optional package reads whole."""

import re
import zipfile
from collections.abc import Sequence
from dataclasses import replace
from datetime import date
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from oblong.core.errors import Caution, InputError, quote_names
from oblong.core.option_names import option
from oblong.tables.read.cells import ReadOptions
from oblong.tables.read.foreign import import_extra
from oblong.tables.read.layout import (
    check_headings,
    count_notes,
    find_header,
    flatten,
    notes_skipped,
    numbered_headings,
    numeric_columns,
)
from oblong.tables.read.sample import tell_spelling
from oblong.tables.read.spelling import (
    MISSING_LABELS,
    SHEET_ERRORS,
    Spelling,
    numbers_as_text,
)
from oblong.tables.read.totals import columns_to_add, without_totals
from oblong.tables.read.typed import PolarsTable

WORKBOOKS = (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods")
_SAMPLE_ROWS = 500
# A time of day is stored as a moment on day zero, which differs between the two date systems.
_DAY_ZERO = (date(1899, 12, 31), date(1904, 1, 1))
_PADDING = r"0[-0\\]*0"


def open_workbook(name: str, path: Path, options: ReadOptions) -> PolarsTable:
    """A sheet as a table whose numbers and dates are the cells' own, never parsed from text."""
    fastexcel = import_extra("fastexcel", "excel", f"Reading {name}")
    try:
        book = fastexcel.read_excel(path)
        sheet = _choose_sheet(book, name, options.sheet)
        table = _read_sheet(sheet, name, path, options)
    except fastexcel.FastExcelError as error:
        raise InputError(f"{name} cannot be read: {str(error).splitlines()[0]}") from error
    others = [sheet_name for sheet_name in book.sheet_names if sheet_name != sheet.name]
    choice = f" Choose another with {option('sheet')}: {quote_names(others)}." if others else ""
    note = Caution("note", f"{name}: read the sheet {sheet.name!r}.{choice}")
    return replace(table, remarks=[note, *table.remarks])


class _Sheet:
    """``text`` has every cell as text from the sheet's first row on, with its numbers rounded."""

    def __init__(self, book: Any, name: str) -> None:
        self.book, self.name = book, name
        loaded = book.load_sheet(name, header_row=None, skip_rows=0, dtypes="string")
        self.is_visible = loaded.visible == "visible"
        self.columns = loaded.selected_columns
        batch, errors = loaded.to_arrow_with_errors()
        cells = pl.DataFrame(batch).get_columns() if self.columns else []
        # fastexcel gives null for an error cell, and reports it apart.
        found: dict[int, dict[int, str]] = {}
        for error in errors.errors if errors else ():
            shown = (
                sheet_error
                for kind, sheet_error in SHEET_ERRORS.items()
                if f"({kind})" in error.detail
            )
            row, column = error.offset_position
            found.setdefault(column, {})[row] = next(shown, "#VALUE!")
        for column, shown_in in found.items():
            cells[column].scatter(list(shown_in), list(shown_in.values()))
        self.text = pl.DataFrame(cells)

    def rows(self, start: int, stop: int) -> list[tuple[str, ...]]:
        return [tuple(cell or "" for cell in row) for row in self.text[start:stop].rows()]

    def holds_table(self) -> bool:
        rows, width = self.rows(0, _SAMPLE_ROWS), self.text.width
        return width > 1 and len(rows) > 2 and bool(numeric_columns(flatten(rows, width), width))

    def load(self, body: range, dtype: str | None) -> pl.DataFrame:
        """Some rows as one type, or with a type for each column that suits all its cells."""
        return self.book.load_sheet(
            self.name,
            header_row=None,
            skip_rows=body.start,
            n_rows=len(body),
            dtypes=dtype,
            schema_sample_rows=None,
        ).to_polars()


def _choose_sheet(book: Any, name: str, wanted: str | None) -> _Sheet:
    """The sheet that was asked for, or else the first visible one that has a table of numbers."""
    if wanted is not None:
        if wanted not in book.sheet_names:
            raise InputError(
                f"{name} has no sheet {wanted!r}, only {quote_names(book.sheet_names)}."
            )
        return _Sheet(book, wanted)
    first = None
    for sheet in (_Sheet(book, sheet_name) for sheet_name in book.sheet_names):
        if sheet.is_visible and sheet.holds_table():
            return sheet
        first = first or (sheet if sheet.is_visible else None)
    if first is None:
        raise InputError(f"{name} has no visible sheet. Name one with {option('sheet')}.")
    return first


def _read_sheet(sheet: _Sheet, name: str, path: Path, options: ReadOptions) -> PolarsTable:
    name, text = f"{name}, sheet {sheet.name!r}", sheet.text
    is_blank = np.ones(text.height, dtype=bool)
    for column in text:
        is_blank &= (column.str.strip_chars().fill_null("") == "").to_numpy()
    if is_blank.all():
        raise InputError(f"{name} is empty.")
    top, stop = int(is_blank.argmin()), text.height - int(is_blank[::-1].argmin())
    if options.header == "none":
        headings, start = numbered_headings(text.width), top
    else:
        if options.header == "auto":
            start = top + find_header(sheet.rows(top, top + _SAMPLE_ROWS), text.width) + 1
        elif (start := int(options.header)) > stop or is_blank[start - 1]:
            raise InputError(f"{name} has nothing in row {start:,}, its {option('header')}.")
        headings = [cell.removesuffix(" 00:00:00") for cell in sheet.rows(start - 1, start)[0]]
    sample = sheet.rows(start, min(stop, start + _SAMPLE_ROWS))
    cells = flatten(sample, text.width)
    numeric = numeric_columns(cells, text.width)
    if options.header == "auto":
        check_headings(headings, sample, numeric, f"{name}, row {start:,}", start)
    # Only what is not a plain number can be told for text at this point.
    written = cells.set(cells.cast(pl.Float64, strict=False).is_not_null(), "")
    spelling = tell_spelling(written, text.width, options.spelling, name)
    body, remarks = _without_margins(sheet, range(start, stop), numeric, spelling, name)
    columns = _typed_columns(sheet, body, spelling) if body else text.clear().get_columns()
    if body and path.suffix.lower() in (".xlsx", ".xlsm"):
        columns = _padded(columns, sheet, body, path)
    return replace(
        PolarsTable.of(name, pl.DataFrame(columns), spelling),
        headings=headings,
        rows=body,
        blank=is_blank[body.start : body.stop],
        remarks=remarks,
    )


def _without_margins(
    sheet: _Sheet, body: range, numeric: Sequence[int], spelling: Spelling, name: str
) -> tuple[range, list[Caution]]:
    """The rows that are left without the notes and the totals."""
    last, remarks = sheet.rows(max(body.start, body.stop - _SAMPLE_ROWS), body.stop), []
    if n_notes := count_notes(last, sheet.text.width, numeric):
        body, remarks = body[:-n_notes], [notes_skipped(name, last[-n_notes:])]
    if not numeric:
        return body, remarks
    columns = []
    for k in columns_to_add(numeric):
        cells = sheet.text.to_series(k)[body.start : body.stop]
        plain = cells.cast(pl.Float64, strict=False).to_numpy()
        written = spelling.parse(cells.to_frame(), {cells.name: k})[0][0]
        columns.append(np.where(np.isnan(plain), written, plain))
    body, skipped = without_totals(
        np.column_stack(columns), body, name, lambda k: sheet.rows(k, k + 1)[0]
    )
    return body, remarks + skipped


def _typed_columns(sheet: _Sheet, body: range, spelling: Spelling) -> list[pl.Series]:
    """Each column in the type of its cells. One that mixes types is text, with exact numbers."""
    text = sheet.text[body.start : body.stop]
    columns, mixed = [], []
    for k, (cells, typed) in enumerate(zip(text, sheet.load(body, None), strict=True)):
        lost = cells.filter(typed.is_null()).drop_nulls()
        if (
            typed.dtype == pl.String
            or not lost.is_in(["", *MISSING_LABELS]).all()
            or (len(lost) and not typed.dtype.is_temporal())
        ):
            typed = cells.str.strip_suffix(" 00:00:00")
            if cells.cast(pl.Float64, strict=False).is_not_null().any():
                mixed.append(k)
        columns.append(_narrowed(typed).alias(str(k)))
    if mixed:
        # Text such as "007" also reads as a float, but only a true number reads as a boolean.
        numbers, flags = sheet.load(body, "float"), sheet.load(body, "boolean")
        for k in mixed:
            is_number = flags.to_series(k).is_not_null() & ~columns[k].is_in(["true", "false"])
            exact = numbers_as_text(numbers.to_series(k), spelling.decimal)
            columns[k] = exact.zip_with(is_number.fill_null(False), columns[k]).alias(str(k))
    return columns


def _narrowed(column: pl.Series) -> pl.Series:
    """A sheet stores whole numbers as floats, and dates and times as moments."""
    if column.dtype == pl.Float64 and ((column % 1 == 0) & (column.abs() <= 2**53)).all():
        return column.cast(pl.Int64)
    if column.dtype == pl.Datetime:
        if column.dt.date().is_in(_DAY_ZERO).all():
            return column.dt.time()
        if (column == column.dt.truncate("1d")).all():
            return column.dt.date()
    return column


def _padded(columns: list[pl.Series], sheet: _Sheet, body: range, path: Path) -> list[pl.Series]:
    """Give whole numbers the leading zeros that a format such as 00000 shows."""
    with zipfile.ZipFile(path) as archive:
        styles = b"".join(
            archive.read(member) for member in archive.namelist() if member.endswith("styles.xml")
        )
    if not re.search(f'formatCode="{_PADDING}"'.encode(), styles):  # openpyxl is slow to open one.
        return columns
    openpyxl = import_extra("openpyxl", "excel", f"Reading {path}")
    with path.open("rb") as file:
        cells = openpyxl.load_workbook(file, read_only=True)[sheet.name]
        cells.reset_dimensions()
        rows = list(cells.iter_rows(body.start + 1, body[:_SAMPLE_ROWS].stop))
        for k, column in enumerate(columns):
            at = sheet.columns[k].absolute_index
            shown = (
                row[at].number_format for row in rows if at < len(row) and row[at].value is not None
            )
            pattern = next(shown, "").replace("\\", "")
            if column.dtype == pl.Int64 and re.fullmatch(_PADDING, pattern):
                digits = column.cast(pl.String).str.zfill(pattern.count("0"))
                groups = "".join(rf"(\d{{{len(part)}}})" for part in pattern.split("-"))
                joined = "-".join(f"${{{n + 1}}}" for n in range(pattern.count("-") + 1))
                columns[k] = digits.str.replace(f"^{groups}$", joined)
    return columns
