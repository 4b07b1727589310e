"""Passes over the complete rows of a source, on threads or on Dask."""

import operator
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import accumulate, chain, compress
from typing import Any

import numpy as np
import polars as pl

from oblong.core.errors import Caution, InputError, quote_names
from oblong.core.option_names import option
from oblong.core.progress import progress
from oblong.core.records import Array
from oblong.core.rows.label_text import lookalikes
from oblong.core.rows.partitions import reduce_partitions
from oblong.core.rows.passes import Part, merge_all, row_ranges
from oblong.core.threads import map_columns, map_threads
from oblong.tables.read.cache import CellCache
from oblong.tables.read.cells import Cells, Chunk, InputTable
from oblong.tables.read.codes import (
    CodeColumns,
    levels_of,
    merge_levels,
    merge_written,
    written_levels,
)
from oblong.tables.read.source import Source, brief
from oblong.tables.read.sparse import SparseNumbers
from oblong.tables.read.spelling import LITERAL

# Polars spreads each chunk over the cores, so more readers would only hold more memory.
MOST_READERS = 4

Summarise = Callable[[Cells, int], Part]
Merge = Callable[[Part, Part], Part]
Cut = Callable[[int], list[slice]]  # From a number of rows to the ranges that are summarised.


@dataclass(frozen=True)
class Selection:
    """The columns to read. A row is dropped if it lacks any that is not ``optional``.

    ``where`` marks the rows that are wanted at all. The others do not count as dropped.
    ``keys`` are labels whose levels are checked for slips of spelling. With ``counts_every_gap``,
    the tally has those of the optional columns too.
    """

    numbers: Sequence[str]
    labels: Sequence[str]
    optional: frozenset[str] = frozenset()
    where: Callable[[Cells], Array] | None = None
    keys: Sequence[str] = ()
    counts_every_gap: bool = False


@dataclass(frozen=True)
class Tally:
    """Rows kept, rows dropped, and how many of the dropped each column was missing in.

    ``spellings`` counts those gaps by column and spelling. ``remarks`` are the readers'.
    ``levels`` has the text in each key.
    """

    n_rows: int = 0
    n_dropped: int = 0
    gaps: Counter[str] = field(default_factory=Counter)
    spellings: Counter[tuple[str, str]] = field(default_factory=Counter)
    remarks: tuple[Caution, ...] = ()
    levels: Mapping[str, pl.Series] = field(default_factory=dict)

    def __add__(self, other: "Tally") -> "Tally":
        return Tally(
            self.n_rows + other.n_rows,
            self.n_dropped + other.n_dropped,
            self.gaps + other.gaps,
            self.spellings + other.spellings,
            self.remarks + other.remarks,
            merge_levels(self.levels, other.levels),
        )

    def worst_columns(self, limit: int = 3) -> str:
        """The columns that cost the most rows, with how their gaps are spelled."""

        def cost(name: str, n_rows: int) -> str:
            found = [(text, n) for (key, text), n in self.spellings.most_common() if key == name]
            words = [repr(text[:20]) if text else "empty" for text, _ in found]
            if len(found) > 1:
                words = [f"{n:,} {word}" for word, (_, n) in zip(words, found, strict=True)]
            return f"{name!r} is missing in {n_rows:,} ({', '.join(words)})"

        costs = [cost(*pair) for pair in self.gaps.most_common(limit)]
        n_more = len(self.gaps) - limit
        return ", ".join(costs) + (f", and {n_more:,} more columns in fewer" if n_more > 0 else "")


def find_complete(cells: Cells, selection: Selection) -> tuple[Array | None, Tally]:
    """The positions of the rows to keep, or None for all. An infinite number is an error."""
    if selection.where is not None:
        picked = np.flatnonzero(selection.where(cells))  # A blank row meets no condition.
        kept, tally = find_complete(cells.select(picked), replace(selection, where=None))
        return (picked if kept is None else picked[kept]), tally
    dense = cells.numbers.dense if isinstance(cells.numbers, SparseNumbers) else cells.numbers
    suspects = list(compress(dense, list(map_columns(_is_suspect, dense.values(), cells.n_rows))))
    for name in suspects:
        if (infinite := np.isinf(cells.numbers[name])).any():
            raise InputError(
                f"{cells.where(int(infinite.argmax()), name)}: column {name!r} holds infinity. "
                "Replace the value or remove the row."
            )
    blank = np.zeros(cells.n_rows, dtype=bool) if cells.blank is None else cells.blank
    dropped, n_blank, gaps = blank.copy(), int(np.count_nonzero(blank)), Counter[str]()
    for name in chain(suspects, cells.labels):
        if (is_needed := name not in selection.optional) or selection.counts_every_gap:
            gaps[name] = int(np.count_nonzero(missing := cells.is_missing(name))) - n_blank
            if is_needed:
                dropped |= missing
    n_out = int(np.count_nonzero(dropped))
    tally = Tally(cells.n_rows - n_out, n_out - n_blank, +gaps)
    return (np.flatnonzero(~dropped) if n_out else None), tally


def _is_suspect(column: Array) -> bool:
    return not np.isfinite(column).all()


def _read_complete(
    selection: Selection, codes: CodeColumns, item: tuple[Chunk, Sequence[Mapping[str, int]]]
) -> tuple[Cells, Cells, Tally, float]:
    """A chunk's rows with their gaps, and its complete ones."""
    chunk, positions = item
    cells = every = codes.respelled(chunk.read(*positions))
    kept, tally = find_complete(cells, selection)
    if tally.gaps:
        columns = {name: k for group in positions for name, k in group.items()}
        if selection.where is not None:  # Gaps in the other rows are not counted.
            cells = replace(cells, blank=~selection.where(cells))
        tally = replace(tally, spellings=_spellings(chunk, cells, tally, columns))
    cells = cells if kept is None else cells.select(kept)
    return every, cells, replace(tally, levels=levels_of(cells, selection.keys)), chunk.share


def _spellings(
    chunk: Chunk, cells: Cells, tally: Tally, positions: Mapping[str, int]
) -> Counter[tuple[str, str]]:
    """Only columns whose gaps could be spelled in several ways are read again, as text."""
    known = dict(cells.label_gaps)
    if cells.gap is not None:
        unclear = cells.labels if chunk.spelling.gaps else ()
        known |= {name: cells.gap for name in tally.gaps if name not in unclear}
    counts = Counter({(name, known[name]): n for name, n in tally.gaps.items() if name in known})
    if unknown := {name: positions[name] for name in tally.gaps if name not in known}:
        for column in chunk.verbatim(unknown):
            is_gap = cells.is_missing(column.name)
            is_gap = is_gap if cells.blank is None else is_gap & ~cells.blank
            words = column.gather(np.flatnonzero(is_gap)).cast(pl.String).to_list()
            for word, count in Counter(words).items():
                counts[column.name, (word or "").strip(f" {LITERAL}")] += count
    return counts


class Scan:
    """Reads chunks on the thread pool. ``tally`` is known once a pass has finished.

    Files are parsed once, unless ``spills`` is turned off and their cells do not fit in memory.
    ``is_last_pass`` may turn it off for one pass, from a look at the first cells.
    """

    in_memory = False  # Whether all the rows are held as one piece, whatever their source.

    def __init__(self, source: Source, selection: Selection) -> None:
        self.source, self.selection, self.tally = source, selection, Tally()
        self.spills = bool(source.paths)
        self.is_last_pass: Callable[[Cells], bool] | None = None
        self.codes = CodeColumns(source)
        self._cache: CellCache | None = None
        self._first: Cells | None = None

    def reduce(
        self,
        summarise: Summarise[Part],
        merge: Merge[Part],
        description: str,
        longest: int | None = None,
    ) -> Part:
        """Merge ``summarise(cells, number of their first row)`` over all complete rows.

        ``longest`` is the most rows at once, if not what suits the columns that are read.
        """
        cut = partial(row_ranges, n_columns=len(self.selection.numbers), longest=longest)
        result = self.try_reduce(summarise, merge, description, cut)
        if result is None:
            raise self.no_rows()
        return result

    @property
    def cautions(self) -> list[Caution]:
        """What the readers skipped, and what the gaps cost, once a pass has been made."""
        tally, cautions = self.tally, brief(self.tally.remarks)
        cautions += self.codes.cautions
        for name, levels in tally.levels.items():
            cautions += lookalikes(name, list(set(levels.to_list())))
        units = self.source.tables[0].spelling.units
        positions = self.source.headers[0].positions(self.selection.numbers) if units else {}
        if percent := [name for name, k in positions.items() if "%" in units.get(k, "")]:
            message = f"Percentages were read as fractions, 5% as 0.05, in {quote_names(percent)}."
            cautions.append(Caution("note", message))
        if not tally.n_dropped:
            return cautions
        costs = f"dropped for missing values: {tally.worst_columns(8)}."
        if any(name in self.selection.labels and text == "NA" for name, text in tally.spellings):
            costs += f" If NA is a real level, say {option('not_missing', 'NA')}."
        if tally.n_dropped > tally.n_rows:
            return [*cautions, Caution("data", f"Most rows were {costs}")]
        return [*cautions, Caution("note", f"Rows {costs}")]

    def glance(self) -> Cells:
        """The first chunk of rows, with its gaps."""
        if self._first is not None:
            return self._first
        chunk, positions = next(self.source.chunks(self.selection.numbers, self.selection.labels))
        return chunk.read(*positions)

    def no_rows(self) -> InputError:
        if not self.tally.n_dropped:
            which = "of data" if self.selection.where is None else "that meet the condition"
            return InputError(f"{self.source.name} has no rows {which}.")
        return InputError(
            f"{self.source.name}: each of the {self.tally.n_dropped:,} rows has a missing value "
            f"({self.tally.worst_columns()}). Leave such columns out with {option('drop')}."
        )

    def try_reduce(
        self, summarise: Summarise[Part], merge: Merge[Part], description: str, cut: Cut
    ) -> Part | None:
        return _reduce_cells(summarise, merge, cut, self.complete_cells(description), 0)

    def complete_cells(self, description: str) -> Iterator[Cells]:
        self.source.check_unchanged()
        with progress(description, 1) as advance:
            for cells, share in self._cache or self._parse():
                advance(share)
                yield cells

    def _is_worth_spilling(self, first: Cells) -> bool:
        return self.spills and not (self.is_last_pass and self.is_last_pass(first))

    def _parse(self) -> Iterator[tuple[Cells, float]]:
        chunks = self.source.chunks(self.selection.numbers, self.selection.labels)
        read = partial(_read_complete, self.selection, self.codes)
        total, cache = Tally(), CellCache(self._is_worth_spilling)
        for every, cells, tally, share in map_threads(read, chunks, most=MOST_READERS):
            if self._first is None and tally.n_dropped and not total.n_rows:
                self._first = every
            del every
            total += tally
            if cells.n_rows:
                cache.add(cells, share := share / len(self.source.tables))
                yield cells, share
        self.tally = replace(total, remarks=self.source.remarks)
        self._cache = cache if cache.is_whole else None


def _reduce_cells(
    summarise: Summarise[Part], merge: Merge[Part], cut: Cut, chunks: Iterable[Cells], start: int
) -> Part | None:
    def blocks() -> Iterator[tuple[Cells, int]]:
        first = start
        for cells in chunks:
            for rows in cut(cells.n_rows):
                yield cells.select(rows), first + rows.start
            first += cells.n_rows

    def summaries() -> Iterator[Part | None]:
        yield None
        yield from map_threads(lambda block: summarise(*block), blocks())

    return merge_all(summaries(), lambda a, b: b if a is None else merge(a, b))  # type: ignore[arg-type]


class DaskScan(Scan):
    """Has Dask's workers read the parts of the source. They keep what they parse from files."""

    def __init__(self, source: Source, selection: Selection) -> None:
        from dask.delayed import delayed

        super().__init__(source, selection)
        self._starts: list[int] = []
        if source.partitions is not None:
            self._tables = list(source.partitions)
        else:
            for header in source.headers:
                header.positions([*selection.numbers, *selection.labels])
            parts = (part for table in source.tables for part in table.split())
            self._tables = [delayed(part, traverse=False) for part in parts]
        self._parts = self._parsed()

    def _parsed(self) -> list[Any]:
        from dask.base import persist
        from dask.delayed import delayed

        parse = delayed(partial(_parse_part, self.selection, self.codes.names), name="parse")
        parts = list(map(parse, self._tables))
        return list(persist(*parts)) if self.source.paths else parts

    def _count(self) -> None:
        """Rows can be numbered only once the earlier parts are counted."""
        counts = reduce_partitions(_count_part, operator.add, zip(self._parts)) or []
        unsettled = {name for _, met in counts for name in met} - self.codes.twice.keys()
        for name in unsettled:
            leaf = partial(written_levels, name)
            self.codes.settle(name, reduce_partitions(leaf, merge_written, zip(self._tables)))
        if unsettled & self.codes.names:
            self._parts = self._parsed()
            return self._count()
        self.tally = sum((tally for tally, _ in counts), Tally(remarks=(*self.source.notes,)))
        self._starts = list(accumulate((tally.n_rows for tally, _ in counts), initial=0))
        return None

    def try_reduce(
        self, summarise: Summarise[Part], merge: Merge[Part], description: str, cut: Cut
    ) -> Part | None:
        self.source.check_unchanged()
        if not self._starts:
            self._count()
        leaf = partial(_reduce_part, summarise, merge, cut)
        return reduce_partitions(leaf, merge, zip(self._parts, self._starts, strict=False))


# A part's cells, their tally, and the columns in which it met text such as 7.0.
_Parsed = tuple[list[Cells], Tally, list[str]]


def _parse_part(selection: Selection, codes: frozenset[str], table: InputTable) -> _Parsed:
    scan = Scan(Source([table]), selection)
    scan.codes = CodeColumns(scan.source, given=codes)
    return list(scan.complete_cells("")), scan.tally, list(scan.codes.twice)


def _count_part(parsed: _Parsed) -> list[tuple[Tally, list[str]]]:
    return [parsed[1:]]


def _reduce_part(
    summarise: Summarise[Part], merge: Merge[Part], cut: Cut, parsed: _Parsed, start: int
) -> Part | None:
    return _reduce_cells(summarise, merge, cut, parsed[0], start)
