"""Passes over the complete rows of a source, on threads or on Dask."""

import operator
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from itertools import accumulate, chain

import numpy as np

from oblong.core.errors import InputError
from oblong.core.option_names import option
from oblong.core.progress import progress
from oblong.core.records import Array
from oblong.core.rows.partitions import reduce_partitions
from oblong.core.rows.passes import Part, merge_all, row_ranges
from oblong.core.threads import map_threads
from oblong.tables.read.cells import Cells, Chunk, InputTable
from oblong.tables.read.source import Source

# Rows that fit in this much are kept, so that later passes need not parse them again.
CACHE_BYTES = 2**27
# Polars spreads each chunk over the cores, so more readers would only hold more memory.
MOST_READERS = 4

Summarise = Callable[[Cells, int], Part]
Merge = Callable[[Part, Part], Part]
Cut = Callable[[int], list[slice]]  # From a number of rows to the ranges that are summarised.


@dataclass(frozen=True)
class Selection:
    """The columns to read. A row is dropped if it lacks any that is not ``optional``."""

    numbers: Sequence[str]
    labels: Sequence[str]
    optional: frozenset[str] = frozenset()


@dataclass(frozen=True)
class Tally:
    """Rows kept, rows dropped, and how many of the dropped each column was missing in."""

    n_rows: int = 0
    n_dropped: int = 0
    gaps: Counter[str] = field(default_factory=Counter)

    def __add__(self, other: "Tally") -> "Tally":
        return Tally(
            self.n_rows + other.n_rows, self.n_dropped + other.n_dropped, self.gaps + other.gaps
        )

    def worst_columns(self) -> str:
        return ", ".join(f"{name!r} is missing in {n:,}" for name, n in self.gaps.most_common(3))


def find_complete(cells: Cells, selection: Selection) -> tuple[Array | None, Tally]:
    """The positions of the rows to keep, or None for all. An infinite number is an error."""
    with np.errstate(over="ignore", invalid="ignore"):
        suspects = [name for name, it in cells.numbers.items() if not np.isfinite(it.sum())]
    for name in suspects:
        if (infinite := np.isinf(cells.numbers[name])).any():
            raise InputError(
                f"{cells.where(int(infinite.argmax()))}: column {name!r} holds infinity. "
                "Replace the value or remove the row."
            )
    blank = np.zeros(cells.n_rows, dtype=bool) if cells.blank is None else cells.blank
    dropped, n_blank, gaps = blank.copy(), int(np.count_nonzero(blank)), Counter[str]()
    for name in chain(suspects, cells.labels):
        if name not in selection.optional:
            dropped |= (missing := cells.is_missing(name))
            gaps[name] = int(np.count_nonzero(missing)) - n_blank
    n_out = int(np.count_nonzero(dropped))
    tally = Tally(cells.n_rows - n_out, n_out - n_blank, gaps)
    return (np.flatnonzero(~dropped) if n_out else None), tally


def _read_complete(
    selection: Selection, item: tuple[Chunk, Sequence[Mapping[str, int]]]
) -> tuple[Cells, Tally, float]:
    chunk, positions = item
    cells = chunk.read(*positions)
    kept, tally = find_complete(cells, selection)
    return (cells if kept is None else cells.select(kept)), tally, chunk.share


class Scan:
    """Reads chunks on the thread pool. ``tally`` is known once a pass has finished."""

    def __init__(self, source: Source, selection: Selection) -> None:
        self.source, self.selection, self.tally = source, selection, Tally()
        self._cache: list[tuple[Cells, Tally, float]] = []

    def reduce(
        self,
        summarise: Summarise[Part],
        merge: Merge[Part],
        description: str,
        width: int | None = None,
        longest: int | None = None,
    ) -> Part:
        """Merge ``summarise(cells, number of their first row)`` over all complete rows.

        ``width`` is the number of columns that the cells will expand to. It sets their length,
        unless ``longest`` does.
        """
        cut = partial(row_ranges, n_columns=width or len(self.selection.numbers), longest=longest)
        result = self.try_reduce(summarise, merge, description, cut)
        if result is None:
            raise self._no_rows()
        return result

    def _no_rows(self) -> InputError:
        if not self.tally.n_dropped:
            return InputError(f"{self.source.name} has no rows of data.")
        return InputError(
            f"{self.source.name}: each of the {self.tally.n_dropped:,} rows has a missing value "
            f"({self.tally.worst_columns()}). Leave such columns out with {option('drop')}."
        )

    def try_reduce(
        self,
        summarise: Summarise[Part],
        merge: Merge[Part],
        description: str,
        cut: Cut,
        start: int = 0,
    ) -> Part | None:
        def blocks() -> Iterator[tuple[Cells, int]]:
            first = start
            for cells in self.complete_cells(description):
                for rows in cut(cells.n_rows):
                    yield cells.select(rows), first + rows.start
                first += cells.n_rows

        def summaries() -> Iterator[Part | None]:
            yield None
            yield from map_threads(lambda block: summarise(*block), blocks())

        return merge_all(summaries(), lambda a, b: b if a is None else merge(a, b))  # type: ignore[arg-type]

    def complete_cells(self, description: str) -> Iterator[Cells]:
        chunks = self.source.chunks(self.selection.numbers, self.selection.labels)
        read = partial(_read_complete, self.selection)
        items = self._cache or map_threads(read, chunks, most=MOST_READERS)
        row_bytes = 8 * len(self.selection.numbers) + 4 * len(self.selection.labels)
        total, kept, done, fits = Tally(), [], 0.0, True
        with progress(description, len(self.source.tables)) as advance:
            for count, (cells, tally, share) in enumerate(items):
                total, done = total + tally, done + share / len(self.source.tables)
                kept.append((cells, tally, share))
                # Give up as soon as the rows so far point to a total well past the limit.
                fits &= total.n_rows * row_bytes <= CACHE_BYTES * min(1, 2 * done)
                if not fits and (count or done < 1):  # A lone chunk is in memory anyway.
                    kept.clear()
                advance(share)
                if cells.n_rows:
                    yield cells
        self.tally, self._cache = total, kept


class DaskScan(Scan):
    """Has Dask's workers read the parts of the source."""

    def __init__(self, source: Source, selection: Selection) -> None:
        from dask.delayed import delayed

        super().__init__(source, selection)
        self._starts: list[int] = []
        if source.partitions is None:
            for header in source.headers:
                header.positions([*selection.numbers, *selection.labels])
            parts = (part for table in source.tables for part in table.split())
            self._parts = [delayed(part, traverse=False) for part in parts]
        else:
            self._parts = list(source.partitions)

    def try_reduce(
        self,
        summarise: Summarise[Part],
        merge: Merge[Part],
        description: str,
        cut: Cut,
        start: int = 0,
    ) -> Part | None:
        if not self._starts:  # Rows can be numbered only once the earlier parts are counted.
            count = partial(_count_part, self.selection)
            tallies = reduce_partitions(count, operator.add, zip(self._parts)) or []
            self.tally = sum(tallies, Tally())
            self._starts = list(accumulate((tally.n_rows for tally in tallies), initial=start))
        leaf = partial(_reduce_part, self.selection, summarise, merge, cut)
        return reduce_partitions(leaf, merge, zip(self._parts, self._starts, strict=False))


def _count_part(selection: Selection, table: InputTable) -> list[Tally]:
    chunks = Source([table]).chunks(selection.numbers, selection.labels)
    return [sum((_read_complete(selection, item)[1] for item in chunks), Tally())]


def _reduce_part(
    selection: Selection,
    summarise: Summarise[Part],
    merge: Merge[Part],
    cut: Cut,
    table: InputTable,
    start: int,
) -> Part | None:
    return Scan(Source([table]), selection).try_reduce(summarise, merge, "", cut, start)
