"""What only a whole column of labels shows: whether 7.0 is 7, and which levels look alike.

Programs write whole numbers as 7.0 once a column has a gap, so two files may spell one firm in two
ways. A single file or frame that has both 250 and 250.0 means two things by them.
"""

import threading
from collections.abc import Mapping, Sequence
from dataclasses import replace

import polars as pl

from oblong.core.errors import Caution, quote_names
from oblong.core.rows.label_text import spelled_twice
from oblong.core.rows.labels import WholeNumbers
from oblong.tables.read.cells import Cells, InputTable
from oblong.tables.read.source import Source

_MOST_PIECES = 32  # Removing the repeats after every chunk would cost levels × chunks.


class CodeColumns:
    """Finds the columns whose labels stay as written. Only text such as 7.0 prompts a look.

    ``twice`` has, for each column looked at, the labels that spell one number. A part of a table
    cannot tell for itself, and is ``given`` the columns.
    """

    def __init__(self, source: Source, given: frozenset[str] | None = None) -> None:
        self.source, self.given = source, given
        self.twice: dict[str, list[str]] = {}
        self._lock = threading.Lock()

    @property
    def names(self) -> frozenset[str]:
        return self.given or frozenset(name for name, labels in self.twice.items() if labels)

    @property
    def cautions(self) -> list[Caution]:
        # In a text file the cause may also be two exports pasted together.
        is_text = self.source.tables[0].spelling.is_text
        return [
            Caution(
                "data" if is_text else "note",
                f"Levels of {name} that spell one number were kept apart, as codes: "
                f"{quote_names(labels)}.",
            )
            for name, labels in self.twice.items()
            if labels
        ]

    def respelled(self, cells: Cells) -> Cells:
        unclear = [name for name, labels in cells.labels.items() if labels.written is not None]
        if not unclear:
            return cells
        with self._lock:
            for name in (name for name in unclear if name not in self.twice):
                is_told = self.given is not None
                self.settle(name, None if is_told else written_levels(name, *self.source.tables))
            codes = self.names
        labels = {name: cells.labels[name].spelled(name in codes) for name in unclear}
        return replace(cells, labels={**cells.labels, **labels})

    def settle(self, name: str, written: pl.Series | None) -> None:
        """Decide on a column, given its labels in all of the source."""
        twice = [] if written is None else spelled_twice(written)
        if twice and len(files := self.source.files) > 1:
            within = (spelled_twice(written_levels(name, file)) for file in files)
            twice = next(filter(None, within), [])
        self.twice[name] = twice


def written_levels(name: str, *tables: InputTable) -> pl.Series:
    found = pl.Series(dtype=pl.String)
    for chunk, (labels,) in Source(tables).chunks([name]):
        found = merge_written(found, chunk.read({}, labels).labels[name].spelled(True).used_names())
    return found


def merge_written(first: pl.Series, second: pl.Series) -> pl.Series:
    return pl.concat([first, second]).unique()


def levels_of(cells: Cells, keys: Sequence[str]) -> dict[str, pl.Series]:
    """The text in some columns of labels."""
    labels = {name: cells.labels[name] for name in keys}
    return {
        name: column.used_names()
        for name, column in labels.items()
        if not isinstance(column, WholeNumbers)
    }


def merge_levels(
    first: Mapping[str, pl.Series], second: Mapping[str, pl.Series]
) -> dict[str, pl.Series]:
    merged = {**first, **second}
    for name in first.keys() & second.keys():
        merged[name] = both = pl.concat([first[name], second[name]], rechunk=False)
        if both.n_chunks() > _MOST_PIECES:
            merged[name] = both.unique().rechunk()
    return merged
