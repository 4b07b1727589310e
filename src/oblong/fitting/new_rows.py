"""Streaming a table through a function of a fitted model's blocks."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from oblong.core.errors import warn_all
from oblong.core.progress import progress
from oblong.core.records import Array
from oblong.core.rows.block import Block
from oblong.core.rows.passes import row_ranges
from oblong.core.threads import map_threads
from oblong.tables.blocks import Recipe
from oblong.tables.read.cells import Cells, Chunk
from oblong.tables.read.scan import MOST_READERS, Selection, find_complete
from oblong.tables.read.source import Source, brief
from oblong.tables.read.spelling import Spelling

if TYPE_CHECKING:
    import polars as pl


@dataclass(frozen=True)
class ChunkResults:
    """Results for the ``kept`` rows (None for all) of a chunk, a block at a time.

    If columns were ``copied``, it has their ``positions``, and the ``cells`` that were read.
    """

    results: list[Any]
    kept: Array | None
    n_rows: int
    copied: "pl.DataFrame | None"
    spelling: Spelling
    positions: Mapping[str, int]
    cells: Cells | None
    share: float


@dataclass(frozen=True)
class NewRows:
    """A table's rows as a fitted model sees them."""

    source: Source
    recipe: Recipe
    selection: Selection

    def apply(
        self, function: Callable[[Block], Any], copy: Sequence[str] = ()
    ) -> Iterator[ChunkResults]:
        """Call the function on the usable rows of each chunk, and copy some columns beside it."""
        selection, width = self.selection, len(self.recipe.variables.labels)

        def each(item: tuple[Chunk, list[dict[str, int]]]) -> ChunkResults:
            chunk, (numbers, labels, copied) = item
            cells = chunk.read(numbers, labels)
            kept, _ = find_complete(cells, selection)
            complete = cells if kept is None else cells.select(kept)
            results = map_threads(
                lambda rows: function(self.recipe.block(complete.select(rows))),
                row_ranges(complete.n_rows, width) if complete.n_rows else [],
            )
            frame = chunk.verbatim(copied) if copied else None
            read = cells if copied else None  # Without a copy, all results may be held at once.
            return ChunkResults(
                list(results), kept, cells.n_rows, frame, chunk.spelling, copied, read, chunk.share
            )

        chunks = self.source.chunks(selection.numbers, selection.labels, copy)
        with progress("Predicting", len(self.source.tables)) as advance:
            for results in map_threads(each, chunks, most=MOST_READERS):
                advance(results.share)
                yield results

    def collect(self, function: Callable[[Block], Array], sample: Callable[[], Array]) -> Array:
        """One result for each row, NaN if it is unusable. ``sample`` shows a result's shape."""
        chunks = list(self.apply(function))
        warn_all(brief(self.source.remarks), stacklevel=5)
        results = [result for chunk in chunks for result in chunk.results]
        values = np.concatenate(results) if results else sample()[:0]
        if all(chunk.kept is None for chunk in chunks):
            return values
        dtype = float if values.dtype.kind in "fiub" else object
        full = np.full(
            (sum(chunk.n_rows for chunk in chunks), *values.shape[1:]), np.nan, dtype=dtype
        )
        start, places = 0, []
        for chunk in chunks:
            places.append(start + (np.arange(chunk.n_rows) if chunk.kept is None else chunk.kept))
            start += chunk.n_rows
        full[np.concatenate(places)] = values
        return full
