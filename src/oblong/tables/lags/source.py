"""A source with its shifted columns added, which every later step then reads like any other."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any, cast

import numpy as np
import polars as pl

from oblong.core.errors import InputError
from oblong.core.rows.calendar import Calendar
from oblong.core.rows.variables import Key
from oblong.tables.lags.names import shifts_among
from oblong.tables.read.cells import Cells, Chunk, InputTable
from oblong.tables.read.scan import Selection
from oblong.tables.read.source import Header, Source

if TYPE_CHECKING:
    from oblong.tables.lags.history import History


def with_lags(
    source: Source, panel: tuple[Key, ...], selection: Selection, calendar: Calendar | None = None
) -> tuple[Source, Calendar | None]:
    """The source, with any shifted columns that are selected, and the calendar that they follow."""
    shifts = shifts_among(source, [*selection.numbers, *selection.labels]) if panel else {}
    if not shifts:
        return source, None
    from oblong.tables.lags.history import read_history  # It loads Numba.

    if (history := read_history(source, panel, shifts, selection, calendar)) is None:
        names = " and ".join(":".join(key) for key in panel)
        raise InputError(f"{source.name} has no row with a value of {names}, which lags need.")
    tables = [cast(InputTable, _ShiftedTable(table, history)) for table in source.tables]
    partitions = None if source.partitions is None else _on_dask(source.partitions, history)
    return replace(source, tables=tables, partitions=partitions), history.calendar


def _on_dask(tables: Sequence[Any], history: "History") -> list[Any]:
    """The history is one task, so that it travels to each worker once."""
    from dask.delayed import delayed

    shared = delayed(history, traverse=False)
    return [delayed(_ShiftedTable)(delayed(table, traverse=False), shared) for table in tables]


@dataclass(frozen=True)
class _ShiftedTable:
    """The shifted columns follow the table's own."""

    table: InputTable
    history: "History"

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or name == "table":
            raise AttributeError(name)
        return getattr(self.table, name)

    @property
    def headings(self) -> Sequence[str]:
        return [*self.table.headings, *self.history.shifts]

    @cached_property
    def key_positions(self) -> dict[str, int]:
        return Header(self.table).positions(self.history.key_columns)

    def own(self, columns: Mapping[str, int]) -> dict[str, int]:
        return {name: k for name, k in columns.items() if name not in self.history.shifts}

    def other_types(self, columns: Mapping[str, int]) -> Collection[str]:
        return self.table.other_types(self.own(columns))

    def chunks(self, positions: Collection[int], *, small: bool = False) -> Iterator[Any]:
        own = {k for k in positions if k < len(self.table.headings)}
        for chunk in self.table.chunks({*own, *self.key_positions.values()}, small=small):
            yield _ShiftedChunk(chunk, self)

    def split(self) -> Sequence[Any]:
        return _on_dask(self.table.split(), self.history)


@dataclass(frozen=True)
class _ShiftedChunk:
    chunk: Chunk
    table: _ShiftedTable

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or name == "chunk":
            raise AttributeError(name)
        return getattr(self.chunk, name)

    def read(self, numbers: Mapping[str, int], labels: Mapping[str, int]) -> Cells:
        table, history = self.table, self.table.history
        cells = self.chunk.read(table.own(numbers), table.own(labels) | table.key_positions)
        wanted = ([name for name in names if name in history.shifts] for names in (numbers, labels))
        new_numbers, new_labels = history.look_up(cells, *wanted)
        history.release()
        every_label = {**cells.labels, **new_labels}
        has_gaps = any(np.isnan(column.sum()) for column in cells.numbers.values())
        return replace(
            cells,
            numbers={**cells.numbers, **new_numbers},
            labels={name: every_label[name] for name in labels},
            gap=cells.gap if has_gaps else "",
        )

    def kinds(self, columns: Mapping[str, int]) -> dict[str, bool]:
        history = self.table.history
        shifted = {
            name: history.shifts[name].column in history.numbers
            for name in columns.keys() & history.shifts.keys()
        }
        own = self.table.own(columns)
        return shifted | (self.chunk.kinds(own) if own else {})

    def verbatim(self, columns: Mapping[str, int]) -> pl.DataFrame:
        """A shifted column is in no file, so it has no spelling."""
        own = self.table.own(columns)
        frame = self.chunk.verbatim(own or self.table.key_positions)
        blanks = [
            pl.Series(name, [], pl.String).extend_constant(None, frame.height)
            for name in columns.keys() - own.keys()
        ]
        found = {column.name: column for column in [*frame, *blanks]}
        return pl.DataFrame([found[name] for name in columns])
