"""Excel, Stata, SPSS and SAS files, which optional packages read whole."""

from importlib import import_module
from pathlib import Path
from typing import Any

import polars as pl

from oblong.core.errors import InputError, quote_names
from oblong.tables.read.cells import InputTable, ReadOptions
from oblong.tables.read.delimited import open_delimited
from oblong.tables.read.typed import PolarsTable

WORKBOOKS = (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods")
STATS_READERS = {
    ".dta": "read_dta",
    ".sav": "read_sav",
    ".zsav": "read_sav",
    ".por": "read_por",
    ".sas7bdat": "read_sas7bdat",
    ".xpt": "read_xport",
}


def import_extra(module: str, extra: str, purpose: str) -> Any:
    try:
        return import_module(module)
    except ImportError as error:
        raise InputError(f"{purpose} needs an extra: pip install 'oblong[{extra}]'.") from error


def open_workbook(name: str, path: Path, options: ReadOptions) -> InputTable:
    """A sheet as text, so that its titles, gaps and stray cells are treated as a CSV file's are."""
    fastexcel = import_extra("fastexcel", "excel", f"Reading {name}")
    try:
        book = fastexcel.read_excel(path)
        sheet = book.sheet_names[0] if options.sheet is None else options.sheet
        if sheet not in book.sheet_names:
            raise InputError(
                f"{name} has no sheet {sheet!r}, only {quote_names(book.sheet_names)}."
            )
        text, numbers = (
            book.load_sheet(sheet, header_row=None, dtypes=dtype).to_polars()
            for dtype in ("string", "float")
        )
    except fastexcel.FastExcelError as error:
        raise InputError(f"{name} cannot be read: {str(error).splitlines()[0]}") from error
    # The text form of a number is rounded, so take every number from the other reading.
    exact = [
        number.cast(pl.String).zip_with(
            (cell.cast(pl.Float64, strict=False) != number).fill_null(False), cell
        )
        for cell, number in zip(text, numbers, strict=True)
    ]
    content = pl.DataFrame(exact).write_csv(include_header=False).encode()
    return open_delimited(
        name, content, ReadOptions("utf-8", options.decimal or ".", options.missing)
    )


def open_stats_file(name: str, path: Path, options: ReadOptions) -> InputTable:
    pyreadstat = import_extra("pyreadstat", "stats-files", f"Reading {name}")
    read = getattr(pyreadstat, STATS_READERS[path.suffix.lower()])
    try:
        frame, _ = read(str(path), output_format="polars")
    except (pyreadstat.ReadstatError, pyreadstat.PyreadstatError, UnicodeError) as error:
        raise InputError(f"{name} cannot be read: {error}") from error
    return PolarsTable.of(name, frame, options.missing)
