"""Files small enough to be read whole, after which a fit costs what a frame's does."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np
import polars as pl

from oblong.core.rows.labels import Labels, WholeNumbers
from oblong.tables.read import cache
from oblong.tables.read.cells import Cells
from oblong.tables.read.scan import Scan, Selection
from oblong.tables.read.source import Source


def fits_in_memory(source: Source, selection: Selection) -> bool:
    """The cells are held twice while their chunks are joined, so they get half of the cache."""
    n_columns = len(selection.numbers) + len(selection.labels)
    return 0 < 16 * source.expected_rows * n_columns <= cache.CACHE_BYTES


class WholeScan(Scan):
    """Parses the chunks as any scan does, and holds their rows as one piece."""

    in_memory = True

    def __init__(self, source: Source, selection: Selection) -> None:
        super().__init__(source, selection)
        self._whole: list[Cells] | None = None

    def complete_cells(self, description: str) -> Iterator[Cells]:
        self.source.check_unchanged()
        if self._whole is None:
            self.spills = False
            parts = list(super().complete_cells(description))
            self._whole, self._cache = [stack_cells(parts)] if len(parts) > 1 else parts, None
        return iter(self._whole)


def stack_cells(parts: Sequence[Cells]) -> Cells:
    """Consecutive cells as one piece, whose rows can still be traced to their lines."""
    first, starts = parts[0], np.cumsum([0, *(part.n_rows for part in parts)])
    places = [replace(part, numbers={}, labels={}) for part in parts]

    def locate(row: int) -> str:
        k = starts.searchsorted(row, "right") - 1
        return places[k].where(row - starts[k])

    numbers = {name: np.concatenate([p.numbers[name] for p in parts]) for name in first.numbers}
    labels = {name: _stacked([part.labels[name] for part in parts]) for name in first.labels}
    return Cells(int(starts[-1]), numbers, labels, locate, joined=first.joined)


def _stacked(pieces: Sequence[Labels]) -> Labels:
    """One list of names, in a declared order only if every piece declares the same."""
    first = pieces[0]
    if len(pieces) == 1:
        return first
    whole = [piece.values for piece in pieces if isinstance(piece, WholeNumbers)]
    if len(whole) == len(pieces):
        return WholeNumbers(np.concatenate(whole))
    declared = all(piece.declared and piece.names.equals(first.names) for piece in pieces)
    as_written = [piece.spelled(True).names for piece in pieces]
    every = pl.concat(as_written)
    names = every.unique(maintain_order=True)
    places = every.cast(pl.Enum(names)).to_physical().to_numpy().astype(np.int32)
    codes, start, stop = np.empty(sum(len(piece.codes) for piece in pieces), np.int32), 0, 0
    for piece, own_names in zip(pieces, as_written, strict=True):
        own = np.append(places[start : (start := start + len(own_names))], np.int32(-1))
        codes[stop : (stop := stop + len(piece.codes))] = own.take(piece.codes)
    if all(piece.written is None for piece in pieces):
        return Labels(codes, names, declared)
    are_codes = any(piece.names is piece.written for piece in pieces)
    return Labels(codes, names, declared, names).spelled(are_codes)
