"""Writing tables of results: one row for each row of the input, atomically."""

import gzip
from collections.abc import Collection, Iterable, Mapping, Sequence
from contextlib import nullcontext
from dataclasses import replace
from functools import cached_property
from itertools import chain
from pathlib import Path
from typing import IO, Any

import polars as pl

from oblong.core.errors import InputError
from oblong.core.files import PathLike, atomic_write, check_output
from oblong.tables.read.arrow import ARROW_SUFFIXES, PARQUET_SUFFIXES
from oblong.tables.read.cells import Annotations
from oblong.tables.read.identifiers import find_labelled
from oblong.tables.read.source import Source
from oblong.tables.read.spelling import codes_among, looks_numeric
from oblong.tables.read.typed import explaining
from oblong.tables.write.rows import OutputRows, changed, with_columns
from oblong.tables.write.stats_files import (
    STATS_WRITERS,
    as_dates,
    check_cells,
    check_names,
    is_own_format,
    plain_name,
    write_stats_file,
)
from oblong.tables.write.text import as_text, write_text
from oblong.tables.write.typed import staging, write_arrow

_TEXT_SUFFIXES = (".csv", ".tsv", ".txt")


def _suffix(path: PathLike) -> str:
    name = Path(path).name.lower()
    inner = Path(name.removesuffix(".gz")).suffix
    return inner if inner in _TEXT_SUFFIXES else Path(name).suffix


def check_table_output(path: PathLike, inputs: Iterable[PathLike]) -> None:
    check_output(path, inputs)
    if _suffix(path) not in (*_TEXT_SUFFIXES, *PARQUET_SUFFIXES, *ARROW_SUFFIXES, *STATS_WRITERS):
        raise InputError(
            f"Cannot write {path}: end its name in .csv, .tsv, .parquet, .arrow, .dta or .sav."
        )


class Writer:
    """Writes in the format that the path's name asks for, keeping a text input's dialect.

    ``numbers`` are the columns that a fit read as such, and which are therefore no codes.
    """

    def __init__(
        self,
        path: PathLike,
        source: Source,
        inputs: Sequence[PathLike] = (),
        numbers: Collection[str] = (),
    ) -> None:
        self.numbers = frozenset(numbers)
        self.path, self.source, self.inputs = path, source, [*source.paths, *inputs]
        check_table_output(path, self.inputs)
        self.suffix, self.spelling = _suffix(path), source.tables[0].spelling

    @cached_property
    def labelled(self) -> Mapping[str, Mapping[Any, str]]:
        """The columns of codes that can be written as their labels."""
        return find_labelled(self.source)

    @cached_property
    def _index_names(self) -> list[str]:
        """What PyArrow calls an index with no name."""
        names = self.source.headers[0].row_names
        return [name for name in names if name.startswith("__index_level_")]

    def check_copy(self, names: Sequence[str]) -> None:
        """Refuse columns that the format cannot hold, before any time is spent on a fit."""
        is_stats = self.suffix in STATS_WRITERS
        if not (is_stats or (self.suffix in _TEXT_SUFFIXES and not self.spelling.is_text)):
            return
        if is_stats:
            check_names([name for name in names if name not in self._index_names], self.suffix)
        for chunk, (columns,) in self.source.chunks(names) if names else ():
            frame = chunk.verbatim(columns)
            for column in (column for column in frame if not column.dtype.is_numeric()):
                as_text(column.clear())
            if not is_stats:
                break
            check_cells(frame, self.suffix, self.source.annotations)

    def write(self, parts: Iterable[OutputRows]) -> None:
        parts = map(self._respelled, parts)
        if (first := next(parts, None)) is None:
            raise InputError(f"{self.source.name} has no rows of data.")
        parts = chain([first], parts)
        with atomic_write(self.path, self.inputs) as file, explaining(f"Cannot write {self.path}"):
            if self.suffix in _TEXT_SUFFIXES:
                self._write_text(file, parts, bool(first.added))
            else:
                self._write_typed(file, parts)

    def _respelled(self, part: OutputRows) -> OutputRows:
        """Rows with the first table's decimal mark, and the labels and dates behind numbers."""
        frame = part.copied
        if (part.spelling.decimal == ",") != (self.spelling.decimal == ","):
            frame = changed(frame, part.spelled, _with_marks_swapped)
        copied = set(frame.columns)
        # Labels stand in for codes where the format cannot hold both. Stata labels only numbers.
        shown = [
            frame[name].replace_strict(
                dict(labels), default=None, return_dtype=pl.Enum(labels.values())
            )
            for name, labels in (self.labelled.items() if self.suffix != ".sav" else ())
            if name in copied and (self.suffix != ".dta" or frame[name].dtype == pl.String)
        ]
        shown += [
            as_dates(frame[name], form)
            for name, form in self.source.annotations.formats.items()
            if name in copied and frame[name].dtype.is_numeric()
            if not is_own_format(form, self.suffix)
        ]
        frame, added = with_columns(frame, shown), part.added
        if self.suffix in STATS_WRITERS:
            added = [column.alias(plain_name(column.name, self.suffix)) for column in added]
            own = copied.intersection(self._index_names)
            frame = frame.rename({name: plain_name(name, self.suffix) for name in own})
        return replace(part, copied=frame, added=added)

    def _write_text(self, file: IO[bytes], parts: Iterable[OutputRows], has_new: bool) -> None:
        header, given = self.source.headers[0], self.source.separator
        separator = given if given == ";" or (self.suffix == ".txt" and given in "\t|") else ","
        unnamed = {*header.unnamed, *self._index_names}
        has_header = has_new or self.source.options.header != "none"
        is_gzip = str(self.path).lower().endswith(".gz")
        stream: Any
        with gzip.open(file, "wb", compresslevel=3) if is_gzip else nullcontext(file) as stream:
            write_text(
                stream,
                parts,
                "\t" if self.suffix == ".tsv" else separator,
                self.spelling.decimal,
                unnamed if has_header else None,
            )

    def _find_codes(self, names: list[str]) -> set[str]:
        """Those that spell a number twice within one file. Separate files may differ in style."""
        names = [name for name in names if name not in self.numbers and self.source.has(name)]
        codes: set[str] = set()
        for file in self.source.files if names else ():
            parts = (chunk.verbatim(columns) for chunk, (columns,) in Source([file]).chunks(names))
            codes |= codes_among(parts, file.spelling.decimal)
        return codes

    def _write_typed(self, file: IO[bytes], parts: Iterable[OutputRows]) -> None:
        header = self.source.headers[0]
        about: Annotations = replace(self.source.annotations, row_names=frozenset(header.row_names))
        with staging(Path(file.name), parts, self.spelling, self._find_codes) as rows:
            if self.suffix in STATS_WRITERS:
                write_stats_file(file, self.suffix, rows, about)
            else:
                units = {header.names[k]: unit for k, unit in self.spelling.units.items()}
                write_arrow(file, self.suffix, rows, about, units)


def _with_marks_swapped(cells: pl.Series) -> pl.Series:
    swapped = cells.str.replace_many([".", ","], [",", "."])
    # A date such as 31.01.2024 has two marks with fewer than three digits between them.
    is_number = pl.Series(looks_numeric(swapped) | looks_numeric(cells))
    return swapped.zip_with(
        is_number & ~cells.str.contains(r"[.,]\d{0,2}[.,]").fill_null(False), cells
    )
