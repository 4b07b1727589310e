"""Picking and summing rows by seeded keys, so that no result depends on how rows are blocked."""

import sys
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from operator import add

import numpy as np

from oblong.core.linalg.buckets import checked_sums
from oblong.core.linalg.r_factor import typical_row
from oblong.core.linalg.tiles import is_plain_row_major, row_major_tiles
from oblong.core.records import Array
from oblong.core.rows.block import Block
from oblong.core.rows.matrix import Matrix
from oblong.core.rows.memory import MemoryRows
from oblong.core.rows.passes import Rows, row_ranges
from oblong.core.threads import map_threads
from oblong.tall import kernels

_COPY_CELLS = 2**17


@dataclass(frozen=True)
class CopiedRows:
    """Copied rows. ``columns`` is X transposed, and ``marks`` is whatever chose each row."""

    columns: Array
    y: Array
    numbers: Array
    marks: Array

    def take(self, positions: Array) -> "CopiedRows":
        return CopiedRows(*(field[..., positions] for field in vars(self).values()))

    def typical_row(self) -> Array:
        return typical_row(self.as_rows().block)

    def as_rows(self, weights: Array | None = None) -> MemoryRows:
        return MemoryRows(Block(Matrix(self.columns.T, len(self.y)), self.y, weights))


def draw_seed(rng: np.random.Generator) -> int:
    return int(rng.integers(2**63))


def block_keys(block: Block, seed: int) -> Array:
    return kernels.keys_of(np.arange(block.start, block.start + block.X.n_rows), seed)


def collect(
    rows: Rows, choose: Callable[[Block], tuple[Array, Array]], longest: int | None = None
) -> CopiedRows:
    """Copy the rows at the positions that ``choose`` gives for each block, with its marks."""
    parts = rows.reduce(partial(_copy_chosen, choose), add, "Choosing rows", longest=longest)
    if len(parts) == 1:
        return parts[0]
    fields = zip(*(vars(part).values() for part in parts), strict=True)
    return CopiedRows(*(np.concatenate(pieces, axis=-1) for pieces in fields))


def _copy_chosen(choose: Callable[[Block], tuple[Array, Array]], block: Block) -> list[CopiedRows]:
    positions, marks = choose(block)
    X = block.X
    is_single = isinstance(X.data, np.ndarray) and X.data.dtype == np.float32
    columns = np.empty((X.n_columns, len(positions)), np.float32 if is_single else np.float64)

    def copy(run: slice) -> None:
        chosen = X.select(positions[run])
        columns[:, run] = np.asarray(chosen.data if is_single else chosen.to_numpy()).T

    # Columns that lie apart cost a call each, so their runs are longer.
    longest = _COPY_CELLS // (X.n_columns if is_plain_row_major(X) else 32)
    list(map_threads(copy, row_ranges(len(positions), X.n_columns, longest)))
    return [CopiedRows(columns, block.y[positions], positions + block.start, marks)]


def random_share(rows: Rows, share: float, seed: int) -> CopiedRows:
    """Each row with probability ``share``, marked with its key."""
    choose = partial(keys_below, share, seed)
    # As one block, rows in memory are copied straight to their place.
    return collect(rows, choose, sys.maxsize if rows.in_memory else None)


def keys_below(share: float, seed: int, block: Block) -> tuple[Array, Array]:
    positions = np.flatnonzero(kernels.keys_below(share, block.start, block.X.n_rows, seed))
    return positions, kernels.keys_of(positions + block.start, seed)


def route(routing: kernels.Routing, block: Block) -> Array:
    """Each row's group."""
    groups = np.empty(block.X.n_rows, dtype=np.uint16)
    for rows, tile in row_major_tiles(block.X):
        checked_sums(
            kernels.route_rows(tile, block.start + rows.start, routing, groups[rows]), block
        )
    return groups
