"""Writing tables of results: one row for each row of the input, atomically."""

import gzip
from collections.abc import Collection, Iterable, Sequence
from contextlib import nullcontext
from itertools import chain
from pathlib import Path
from typing import IO, Any

import numpy as np
import polars as pl

from oblong.core.errors import InputError, quote_names
from oblong.core.files import PathLike, atomic_write, check_output, scratch_folder
from oblong.core.records import Array
from oblong.tables.read.delimited import DelimitedTable
from oblong.tables.read.source import ARROW_SUFFIXES, PARQUET_SUFFIXES, Source
from oblong.tables.read.spelling import stack
from oblong.tables.read.typed import explaining

_TEXT_SUFFIXES = (".csv", ".tsv", ".txt")
_FORMULA = r"^\s*[=@]|^[\t\r]|^\s*[-+]+[^-+]"
_NUMBER = r"^\s*[-+][\d.,]+([eE][-+]?\d+)?\s*$"


def _suffix(path: PathLike) -> str:
    name = Path(path).name.lower()
    inner = Path(name.removesuffix(".gz")).suffix
    return inner if inner in _TEXT_SUFFIXES else Path(name).suffix


def check_table_output(path: PathLike, inputs: Iterable[PathLike]) -> None:
    check_output(path, inputs)
    if _suffix(path) not in (*_TEXT_SUFFIXES, *PARQUET_SUFFIXES, *ARROW_SUFFIXES):
        raise InputError(f"Cannot write {path}: end its name in .csv, .tsv, .parquet or .arrow.")


def _unstack(cells: pl.Series, names: Sequence[str]) -> pl.DataFrame:
    frame = cells.to_frame().unstack(step=len(cells) // len(names))
    frame.columns = list(names)
    return frame


def _with_columns(frame: pl.DataFrame, new: pl.DataFrame) -> pl.DataFrame:
    """As ``with_columns``, without planning a query over each of perhaps 50,000 columns."""
    replaced = set(new.columns)
    others = [name for name in frame.columns if name not in replaced]
    if not (others and replaced):
        return frame if others else new[frame.columns]
    return frame[others].hstack(new)[frame.columns]


def _as_plain_text(frame: pl.DataFrame) -> pl.DataFrame:
    """Put an apostrophe before any text that a spreadsheet would run as a formula."""
    names = [
        name for name, it in frame.schema.items() if it in (pl.String, pl.Categorical, pl.Enum)
    ]
    if not (names and frame.height):
        return frame
    cells = stack(frame[names].cast(pl.String))
    risky = cells.str.contains(_FORMULA).arg_true()
    risky = risky.filter(~cells.gather(risky).str.contains(_NUMBER))
    if risky.is_empty():
        return frame
    return _with_columns(frame, _unstack(cells.scatter(risky, "'" + cells.gather(risky)), names))


class Writer:
    """Writes in the format that the path's name asks for, keeping a text input's dialect."""

    def __init__(self, path: PathLike, source: Source, inputs: Sequence[PathLike] = ()) -> None:
        self.path, self.source, self.inputs = path, source, [*source.paths, *inputs]
        check_table_output(path, self.inputs)
        self.is_text = _suffix(path) in _TEXT_SUFFIXES
        first = source.tables[0]
        dialect = first.dialect if isinstance(first, DelimitedTable) else None
        self.separator = ";" if dialect and dialect.separator == ";" else ","
        if _suffix(path) == ".tsv":
            self.separator = "\t"
        self.decimal_comma = dialect is not None and dialect.decimal == ","

    def write(self, frames: Iterable[pl.DataFrame]) -> None:
        frames = iter(frames)
        if (first := next(frames, None)) is None:
            raise InputError(f"{self.source.name} has no rows of data.")
        with atomic_write(self.path, self.inputs) as file, explaining(f"Cannot write {self.path}"):
            if self.is_text:
                self._write_text(file, first.columns, chain([first], frames))
            else:
                self._write_typed(file, chain([first], frames))

    def _write_text(
        self, file: IO[bytes], names: list[str], frames: Iterable[pl.DataFrame]
    ) -> None:
        unnamed = self.source.headers[0].unnamed
        header = pl.Series([None if name in unnamed else name for name in names], dtype=pl.String)
        is_gzip = str(self.path).lower().endswith(".gz")
        stream: Any
        with gzip.open(file, "wb", compresslevel=3) if is_gzip else nullcontext(file) as stream:
            for frame in chain([_unstack(header, names)], frames):
                text = _as_plain_text(frame).write_csv(
                    include_header=False,
                    separator=self.separator,
                    decimal_comma=self.decimal_comma,
                    # Readers would skip an empty line, and so lose its row.
                    null_value='""' if frame.width == 1 else "",
                )
                stream.write(text.encode())

    def _write_typed(self, file: IO[bytes], frames: Iterable[pl.DataFrame]) -> None:
        """Polars cannot append to these formats, so the frames wait on disk for one last query."""
        with scratch_folder(self.path) as folder:
            parts = []
            for count, frame in enumerate(frames):
                frame.write_ipc(part := folder / str(count))
                parts.append(pl.scan_ipc(part, glob=False))
            table = pl.concat(parts, how="vertical_relaxed")
            (table.sink_parquet if _suffix(self.path) in PARQUET_SUFFIXES else table.sink_ipc)(file)


def spread_rows(values: Array, kept: Array | None, n_rows: int, name: str = "") -> pl.Series:
    """Values for the kept rows as a column of all rows, empty in the others."""
    column = pl.Series(
        name, values.tolist() if values.dtype == object else values, nan_to_null=True
    )
    if kept is None:
        return column
    positions = np.full(n_rows, len(kept))
    positions[kept] = np.arange(len(kept))
    return column.extend_constant(None, 1).gather(positions)


def check_new_names(new: Collection[str], copied: Sequence[str]) -> None:
    if taken := [name for name in copied if name in new]:
        raise InputError(
            f"The output would have two columns named {quote_names(taken)}. Rename one."
        )
