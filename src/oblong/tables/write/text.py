"""Writing delimited text that a spreadsheet shows as it is, and that reads back the same."""

import re
from collections.abc import Collection, Iterable
from typing import IO

import numpy as np
import polars as pl

from oblong.core.errors import InputError
from oblong.tables.read.spelling import (
    FORMULA,
    LITERAL,
    MISSING_LABELS,
    looks_numeric,
    unstack,
)
from oblong.tables.write.rows import OutputRows, changed, names_of, with_columns

_MARKED = re.compile(f'"?{LITERAL}({"|".join(map(re.escape, MISSING_LABELS[::-1]))})"?')
# Digits in threes between spaces are a number. In other groups they are a telephone number.
_SPACED_DIGITS = r"\d\s+(\d{1,2}|\d{4,})(\D|$)"


def write_text(
    file: IO[bytes],
    parts: Iterable[OutputRows],
    separator: str,
    decimal: str | None,
    unnamed: Collection[str] | None,
) -> None:
    """``unnamed`` columns get an empty heading. If it is None, there is no header at all."""
    for count, part in enumerate(parts):
        frame = as_text_where_needed(part)
        pieces = [frame]
        if not count and unnamed is not None:
            names = [None if name in unnamed else name for name in frame.columns]
            pieces.insert(0, unstack(pl.Series(names, dtype=pl.String), frame.columns))
        for piece in pieces:
            text = changed(piece, names_of(piece, pl.String), _guarded).write_csv(
                include_header=False,
                separator=separator,
                decimal_comma=decimal == ",",
                # Readers would skip an empty line, and so lose its row.
                null_value='""' if frame.width == 1 else "",
            )
            file.write((_MARKED.sub(r'"\1"', text) if LITERAL in text else text).encode())


def as_text_where_needed(part: OutputRows) -> pl.DataFrame:
    """The rows as numbers, truth values and text. Real text that looks like a gap is marked."""
    frame, spelled = part.joined(), set(part.spelled)
    others = [
        column
        for column in frame
        if not (column.dtype.is_numeric() or column.dtype in (pl.Boolean, pl.String))
    ]
    frame = with_columns(frame, [*map(as_text, others), *_whole_columns(part.copied)])
    return changed(
        frame, [name for name in names_of(frame, pl.String) if name not in spelled], _marked
    )


def _whole_columns(frame: pl.DataFrame) -> list[pl.Series]:
    """SPSS, and pandas where there are gaps, store ids as floats. They go out without a ".0"."""
    names = names_of(frame, pl.Float64, pl.Float32)
    values = frame[names].to_numpy() if names else np.empty((0, 0))
    is_whole = (np.isnan(values) | (values == np.rint(values)) & (abs(values) <= 2**53)).all(axis=0)
    return [frame[names[k]].cast(pl.Int64, strict=False) for k in np.flatnonzero(is_whole)]


def as_text(column: pl.Series) -> pl.Series:
    dtype = column.dtype
    if isinstance(dtype, pl.Datetime):
        return column.dt.to_string("%Y-%m-%d %H:%M:%S%.f" + ("%:z" if dtype.time_zone else ""))
    if dtype == pl.Time:
        return column.dt.to_string("%H:%M:%S%.f")
    if dtype == pl.Duration:  # Hours, minutes and seconds, as a spreadsheet shows them.
        size = pl.col(column.name).abs()
        hours = size.dt.total_hours()
        rest = (size - pl.duration(hours=hours)).dt.total_nanoseconds().cast(pl.Time)
        sign = (
            pl.when(pl.col(column.name).to_physical() < 0).then(pl.lit("-")).otherwise(pl.lit(""))
        )
        text = sign + hours.cast(pl.String) + rest.dt.to_string(":%M:%S%.f")
        return column.to_frame().select(text.alias(column.name)).to_series()
    if dtype.is_nested() or dtype == pl.Binary or isinstance(dtype, pl.BaseExtension):
        raise InputError(
            f"Column {column.name!r} holds {dtype} values, which only Parquet and Arrow can keep."
        )
    return column.cast(pl.String)


def _marked(cells: pl.Series) -> pl.Series:
    places = cells.is_in(MISSING_LABELS).arg_true()
    return cells.clone().scatter(places, LITERAL + cells.gather(places)) if len(places) else cells


def _guarded(cells: pl.Series) -> pl.Series:
    """Put an apostrophe before any text that a spreadsheet would run as a formula."""
    risky = cells.str.contains(f"^{FORMULA}").arg_true()
    found = cells.gather(risky).str.strip_chars(" ")
    is_number = pl.Series(looks_numeric(found)) | found.str.contains(r"^[-+][\d,]+[eE][-+]?\d+$")
    risky = risky.filter(~is_number | found.str.contains(_SPACED_DIGITS))
    return cells.clone().scatter(risky, "'" + cells.gather(risky)) if len(risky) else cells
