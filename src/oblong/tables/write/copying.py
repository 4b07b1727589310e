"""Copying a table with columns added or gaps filled, and no other cell changed."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import polars as pl

from oblong.core.errors import InputError, quote_names
from oblong.core.files import PathLike
from oblong.core.records import Array
from oblong.tables.read.cells import Cells
from oblong.tables.read.scan import Scan, find_complete
from oblong.tables.read.source import Source
from oblong.tables.read.spelling import LITERAL, Spelling, numbers_as_text, stack, unstack
from oblong.tables.read.transposed import turn
from oblong.tables.write.rows import OutputRows, check_new_names, spread_rows, with_columns
from oblong.tables.write.text import as_text_where_needed
from oblong.tables.write.writer import Writer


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
    writer = Writer(path, scan.source, numbers=scan.selection.numbers)
    filler = Filler(writer.labelled, scan.codes.names)
    parts = (part for changes in versions for part in _changed(scan, changes, filler))
    source = scan.source
    turns = (
        source.options.transpose and source.options.join is None and not source.headers[0].matrix
    )
    writer.write(_turned_back(list(parts), source) if turns else parts)


def _changed(scan: Scan, changes: Changes, filler: "Filler") -> Iterator[OutputRows]:
    source, selection, start = scan.source, scan.selection, 0
    names = source.columns_except([], unnamed=True)
    renamed = {}
    if source.headers[0].matrix:  # An earlier analysis has often left a column named cluster.
        renamed = {name: f"obs_{name}" for name in names if name in changes.add}
        names += [name for name in changes.fill if source.has(name) and name not in {*names}]
    check_new_names(changes.add, [renamed.get(name, name) for name in names])
    if computed := list(changes.fill.keys() - {*selection.numbers, *selection.labels}):
        raise InputError(f"Only whole columns can be filled in, not {quote_names(computed)}.")
    for chunk, (numbers, labels, copied) in source.chunks(
        selection.numbers, selection.labels, names
    ):
        cells, frame = scan.codes.respelled(chunk.read(numbers, labels)), chunk.verbatim(copied)
        kept, tally = find_complete(cells, selection)
        rows = slice(start, start := start + tally.n_rows)
        fills = {name: value[rows] for name, value in changes.fill.items()}
        added = [
            spread_rows(value[rows], kept, cells.n_rows, name)
            if value.ndim
            else pl.Series(name, np.full(cells.n_rows, value))
            for name, value in changes.add.items()
        ]
        frame = filler.filled(frame, cells, kept, fills, chunk.spelling, copied)
        yield OutputRows(frame.rename(renamed) if renamed else frame, chunk.spelling, added)


def _turned_back(parts: list[OutputRows], source: Source) -> list[OutputRows]:
    """A transposed table with only its gaps filled goes out the way that it came in."""
    if any(part.added for part in parts):
        return parts
    text = pl.concat([as_text_where_needed(part) for part in parts])
    corner = source.headers[0].names[0] if source.headers[0].row_names else None
    spelling = replace(parts[0].spelling, units={})
    return [OutputRows(turn(text, corner), spelling)]


class Filler:
    """Writes values into gaps, in the type and the spelling of the cells around them.

    In the columns of ``codes``, 250.0 is not the level 250.
    """

    def __init__(self, labelled: Mapping[str, Mapping[Any, str]], codes: Collection[str]) -> None:
        self.labelled, self.codes = labelled, codes
        self.cells_of: dict[str, dict[str, Any]] = defaultdict(dict)

    def filled(
        self,
        frame: pl.DataFrame,
        cells: Cells,
        kept: Array | None,
        fills: Mapping[str, Array],
        spelling: Spelling,
        positions: Mapping[str, int],
    ) -> pl.DataFrame:
        """``fills`` have a value for each of the ``kept`` rows (None for all) of the cells."""
        places = np.arange(cells.n_rows) if kept is None else kept
        columns: list[pl.Series] = []
        alike: dict[tuple[Any, ...], list[tuple[pl.Series, Array, Array]]] = defaultdict(list)
        for name, values in fills.items():
            is_given = np.not_equal(values, None) if values.dtype == object else ~np.isnan(values)  # type: ignore[call-overload]
            if name in self.labelled and values.dtype != object:
                is_given &= np.isin(values, list(self.labelled[name]))
            gaps = np.flatnonzero(cells.is_missing(name)[places] & is_given)
            column, rows, new = frame[name], places[gaps], values[gaps]
            if values.dtype == object:
                columns.append(self._with_labels(column, cells, rows, new, spelling))
            elif len(gaps):
                column = _wide_enough(column, new)
                has_zeros = column.dtype == pl.String and column.str.ends_with(".0").any()
                form = column.dtype, spelling.units.get(positions[name]), has_zeros
                alike[form].append((column, rows, new))
        # Columns of one kind are filled together, since there may be 50,000 of them.
        for (dtype, unit, has_zeros), group in alike.items():
            together = pl.DataFrame([column for column, _, _ in group])
            rows = np.concatenate([k * frame.height + entry[1] for k, entry in enumerate(group)])
            numbers = pl.Series(np.concatenate([entry[2] for entry in group]))
            if dtype == pl.String:
                numbers = numbers_as_text(numbers, spelling.decimal, unit)
            if has_zeros:  # A 7 among cells such as 7.0 would be read back as another code.
                numbers = numbers.str.replace(r"^-?\d+$", "${0}.0")
            stacked = stack(together).scatter(rows, numbers.cast(dtype))
            columns += unstack(stacked, together.columns).get_columns()
        return with_columns(frame, columns)

    def _with_labels(
        self, column: pl.Series, cells: Cells, rows: Array, new: Array, spelling: Spelling
    ) -> pl.Series:
        """A level is written as the table first wrote it."""
        labels = cells.labels[column.name].spelled(column.name in self.codes)
        known = self.cells_of[column.name]
        codes, firsts = np.unique(labels.codes, return_index=True)
        firsts = firsts[codes >= 0]
        for level, cell in zip(labels.names_at(firsts), column.gather(firsts), strict=True):
            known.setdefault(level, cell)
        if not len(rows):
            return column
        levels, positions = np.unique(new.astype(str), return_inverse=True)
        written = pl.concat(
            [_cell(known.get(level), level, column.dtype, spelling) for level in levels.tolist()]
        )
        places = np.arange(len(column))
        places[rows] = len(column) + positions
        return pl.concat([column, written]).gather(places)


def _cell(seen: Any, level: str, dtype: Any, spelling: Spelling) -> pl.Series:
    if seen is not None:
        return pl.Series([seen]).cast(dtype)
    if dtype == pl.Boolean:
        return pl.Series([level == "True"])
    if dtype in (pl.Date, pl.Datetime, pl.Time):
        return pl.Series([level]).str.strptime(dtype)
    return pl.Series([LITERAL + level if level in spelling.gaps else level]).cast(dtype)


def _wide_enough(column: pl.Series, values: Array) -> pl.Series:
    """A column of whole numbers or truth values keeps its type if the new values are such too."""
    if column.dtype.is_float() or column.dtype in (pl.String, pl.Decimal):
        return column
    if column.dtype != pl.Null:
        kept = pl.Series(values).cast(column.dtype, strict=False).cast(pl.Float64)
        if np.array_equal(kept.to_numpy(), values):
            return column
    return column.cast(pl.Float64)
