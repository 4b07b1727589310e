"""A table that is parsed once and held, so that many fits and subsamples can read it."""

import tempfile
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from itertools import pairwise

import numpy as np

from oblong.core.errors import Caution
from oblong.core.records import Array
from oblong.core.rows.hashing import combine_ids
from oblong.core.rows.labels import Labels
from oblong.tables.read.cells import Cells
from oblong.tables.read.codes import levels_of
from oblong.tables.read.scan import Scan, Selection, Tally, find_complete
from oblong.tables.read.source import Source
from oblong.tables.read.whole import stack_cells

# Past this, each column goes on growing in a temporary file, which the system pages as it needs.
MOST_BYTES_IN_MEMORY = 2**29


def united(selections: Sequence[Selection]) -> Selection:
    """All their columns. A row must have those that any of them needs."""
    numbers = dict.fromkeys(name for each in selections for name in each.numbers)
    labels = dict.fromkeys(name for each in selections for name in each.labels)
    needed = {name for each in selections for name in {*each.numbers, *each.labels} - each.optional}
    optional = frozenset({*numbers, *labels} - needed)
    return replace(selections[0], numbers=list(numbers), labels=list(labels), optional=optional)


class _Column:
    """Consecutive pieces of a column, in memory and then on disk."""

    def __init__(self) -> None:
        self.pieces: list[Array] = []
        self.file: tempfile._TemporaryFileWrapper[bytes] | None = None

    def spill(self) -> None:
        self.file = self.file or tempfile.TemporaryFile(prefix="oblong-")  # type: ignore[assignment]  # noqa: SIM115
        assert self.file is not None
        while self.pieces:
            self.file.write(np.ascontiguousarray(self.pieces.pop(0), dtype=np.float64).data)

    def whole(self) -> Array:
        if self.file is None:
            pieces, self.pieces = self.pieces, []
            return pieces[0] if len(pieces) == 1 else np.concatenate(pieces)
        self.spill()
        with self.file as file:  # The mapping outlives it.
            file.flush()
            return np.asarray(np.memmap(file, np.float64, "r"))


def gathered(scan: Scan) -> Cells:
    """All of a scan's rows as one piece."""
    selection, n_bytes = scan.selection, 0
    numbers = {name: _Column() for name in selection.numbers}
    parts: list[Cells] = []
    for cells in scan.complete_cells("Reading"):
        n_bytes += cells.n_bytes
        for name, column in numbers.items():
            column.pieces.append(cells.numbers[name])
            if parts and n_bytes > MOST_BYTES_IN_MEMORY:
                column.spill()
        parts.append(replace(cells, numbers={}))
    if not parts:
        raise scan.no_rows()
    values = {name: column.whole() for name, column in numbers.items()}
    return replace(stack_cells(parts), numbers=values)


def group_rows(columns: Sequence[Labels]) -> Iterator[tuple[tuple[str, ...], Array]]:
    """The rows at each combination of some labels, in the order of a category's levels."""
    known = np.flatnonzero(~np.any([column.is_missing() for column in columns], axis=0))
    if not len(known):
        return
    from oblong.core.rows.key_index import KeyIndex  # It loads Numba.

    index, codes = KeyIndex.of(combine_ids([column.ids() for column in columns])[known])
    # NumPy sorts short integers by radix, in linear time.
    order = known[codes.astype(np.min_scalar_type(len(index.ids))).argsort(kind="stable")]
    spans = list(pairwise([0, *np.bincount(codes).cumsum().tolist()]))
    firsts = known[index.firsts]
    names = [column.names_at(firsts).to_list() for column in columns]
    ranks = [_ranks(*each, firsts) for each in zip(columns, names, strict=True)]
    for k in np.lexsort(ranks[::-1]).tolist():
        yield tuple(each[k] for each in names), order[slice(*spans[k])]


@dataclass(frozen=True)
class HeldTable:
    """Some rows with their gaps. ``scan`` has read them, and any others."""

    cells: Cells
    scan: Scan
    _complete: dict[frozenset[str], tuple[Array | None, Tally]] = field(default_factory=dict)

    @property
    def whole(self) -> Tally:
        return self.scan.tally

    @classmethod
    def read(cls, source: Source, selection: Selection) -> "HeldTable":
        every = frozenset([*selection.numbers, *selection.labels])
        scan = Scan(source, replace(selection, optional=every, keys=(), counts_every_gap=True))
        scan.spills = False
        return cls(gathered(scan), scan)

    def select(self, rows: slice | Array) -> "HeldTable":
        return HeldTable(self.cells.select(rows), self.scan)

    def split(self, by: Sequence[str]) -> Iterator[tuple[tuple[str, ...], "HeldTable"]]:
        for levels, rows in group_rows([self.cells.labels[name] for name in by]):
            yield levels, self.select(rows)

    def gaps_among(self, selection: Selection) -> frozenset[str]:
        """The columns that decide which rows a selection keeps."""
        needed = {*selection.numbers, *selection.labels} - selection.optional
        return frozenset(needed & self.whole.gaps.keys())

    def complete(self, selection: Selection) -> tuple[Array | None, Tally]:
        """As ``find_complete``, and found once for all the fits that need the same columns."""
        if not (key := self.gaps_among(selection)) and key not in self._complete:
            self._complete[key] = None, Tally(self.cells.n_rows, remarks=self.whole.remarks)
        if key not in self._complete:
            names = [name for name in (*selection.numbers, *selection.labels) if name in key]
            numbers, labels = ([n for n in names if n in kind] for kind in _kinds(self.cells))
            deciding = Selection(numbers, labels)
            kept, tally = find_complete(_only(self.cells, deciding), deciding)
            spellings = Counter[tuple[str, str]]()
            for name, count in tally.gaps.items():
                found = {at: n for at, n in self.whole.spellings.items() if at[0] == name}
                if count != self.whole.gaps[name]:  # A subsample's gaps were not told apart.
                    found = {(name, " or ".join(text for _, text in found)): count}
                spellings.update(found)
            tally = replace(tally, spellings=spellings, remarks=self.whole.remarks)
            self._complete[key] = kept, tally
        return self._complete[key]

    def holds(self, selection: Selection) -> bool:
        numbers, labels = _kinds(self.cells)
        return numbers >= {*selection.numbers} and labels >= {*selection.labels}


def _ranks(column: Labels, names: list[str], firsts: Array) -> Array:
    if column.declared:
        return column.codes[firsts]
    try:
        return np.array(names, dtype=float)
    except ValueError:
        return np.array(names)


def _kinds(cells: Cells) -> tuple[set[str], set[str]]:
    return set(cells.numbers), set(cells.labels)


def _only(cells: Cells, selection: Selection) -> Cells:
    numbers = {name: cells.numbers[name] for name in selection.numbers}
    labels = {name: cells.labels[name] for name in selection.labels}
    return Cells(cells.n_rows, numbers, labels, cells.locate, rows=cells.rows)


class HeldScan(Scan):
    """One fit's view of a held table, whose rows already meet any condition."""

    in_memory, was_read = True, False

    def __init__(self, table: HeldTable, selection: Selection) -> None:
        vars(self).update(vars(table.scan), selection=selection)  # With what the readers found.
        self.table, (self._kept, self.tally) = table, table.complete(selection)
        self._cells: Cells | None = None

    def complete_cells(self, description: str) -> Iterator[Cells]:
        self.was_read = True
        if self._cells is None:
            cells = _only(self.table.cells, self.selection)
            self._cells = cells if self._kept is None else cells.select(self._kept)
        return iter([self._cells] if self._cells.n_rows else [])

    @property
    def cautions(self) -> list[Caution]:
        if self.selection.keys:
            levels = levels_of(next(self.complete_cells("")), self.selection.keys)
            self.tally = replace(self.tally, levels=levels)
        return super().cautions

    def glance(self) -> Cells:
        self.was_read = True
        return _only(self.table.cells, self.selection)

    def release(self) -> None:
        """Give up the copy of the complete rows until it is needed again."""
        self._cells = None
