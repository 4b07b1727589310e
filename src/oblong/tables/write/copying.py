"""Copying a table with columns added or gaps filled, and no other cell changed."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass

import numpy as np
import polars as pl

from oblong.core.errors import InputError, quote_names
from oblong.core.files import PathLike
from oblong.core.records import Array
from oblong.core.rows.labels import encode_labels
from oblong.tables.read.cells import Cells
from oblong.tables.read.scan import Scan, find_complete
from oblong.tables.write.writer import Writer, _with_columns, check_new_names, spread_rows


@dataclass(frozen=True)
class Changes:
    """New columns, and values for the gaps in old ones, with one value for each complete row.

    A fill is numbers, or an object array of labels. NaN or None leaves a gap as it is. A new
    column may also be a single value, which every row gets.
    """

    add: Mapping[str, Array]
    fill: Mapping[str, Array]


def copy_rows(path: PathLike, scan: Scan, versions: Iterable[Changes]) -> None:
    """Write the scanned table once for each set of changes, one below the other."""
    writer = Writer(path, scan.source)
    writer.write(frame for changes in versions for frame in _changed(writer, scan, changes))


def _changed(writer: Writer, scan: Scan, changes: Changes) -> Iterator[pl.DataFrame]:
    source, selection, start = scan.source, scan.selection, 0
    names = source.columns_except([], unnamed=True)
    check_new_names(changes.add, names)
    if computed := list(changes.fill.keys() - {*selection.numbers, *selection.labels}):
        raise InputError(f"Only whole columns can be filled in, not {quote_names(computed)}.")
    for chunk, (numbers, labels, copied) in source.chunks(
        selection.numbers, selection.labels, names
    ):
        cells, frame = chunk.read(numbers, labels), chunk.verbatim(copied)
        kept, tally = find_complete(cells, selection)
        rows = slice(start, start := start + tally.n_rows)
        fills = {name: it[rows] for name, it in changes.fill.items()}
        frame = _filled(frame, cells, kept, fills, writer.decimal_comma)
        yield frame.hstack(
            [
                spread_rows(it[rows], kept, cells.n_rows, name)
                if it.ndim
                else pl.Series(name, np.full(cells.n_rows, it))
                for name, it in changes.add.items()
            ]
        )


def _filled(
    frame: pl.DataFrame, cells: Cells, kept: Array | None, fills: Mapping[str, Array], comma: bool
) -> pl.DataFrame:
    places = np.arange(cells.n_rows) if kept is None else kept
    columns = {}
    for name, values in fills.items():
        is_given = np.not_equal(values, None) if values.dtype == object else ~np.isnan(values)
        gaps = np.flatnonzero(cells.is_missing(name)[places] & is_given)
        if not len(gaps):
            continue
        column = frame[name]
        if values.dtype == object:
            known = dict(zip(encode_labels(column).text(), column, strict=True))
            new = pl.Series([known.get(it, it) for it in values[gaps]]).cast(column.dtype)
        else:
            new = pl.Series(values[gaps])
            if column.dtype == pl.String:
                new = new.cast(pl.String).str.strip_suffix(".0")
                new = new.str.replace(".", ",", literal=True) if comma else new
            elif not column.dtype.is_float() and (values[gaps] % 1).any():
                column = column.cast(pl.Float64)
        columns[name] = column.clone().scatter(places[gaps], new.cast(column.dtype))
    return _with_columns(frame, pl.DataFrame(columns))
