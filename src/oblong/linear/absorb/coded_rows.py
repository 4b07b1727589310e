"""The effects' columns D, held as codes: a dummy for each level, and any slopes of its own.

A vector of effects has the levels' constants in the order of their codes, and then each slope's
values for the levels of its category.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from oblong.core.linalg.tiles import row_major_tiles
from oblong.core.ranges import ranges_of
from oblong.core.records import Array
from oblong.core.rows.block import Block
from oblong.core.rows.matrix import Matrix, read_only
from oblong.linear.absorb import row_kernels
from oblong.linear.absorb.levels import EffectTerm, LevelCodes

ONES = read_only(np.empty(0))
_TILE_CELLS = 2**15  # 256 kB, so that a tile stays in the cache while each term reads it.


def product(*factors: Array) -> Array:
    """Of vectors among which an empty one stands for ones."""
    given = [factor for factor in factors if len(factor)]
    for other in given[1:]:
        given[0] = given[0] * other
    return read_only(given[0]) if given else ONES


@dataclass(frozen=True)
class CodedRows:
    """Some rows' ``codes`` in each category, ``values`` in each term, and ``weights``."""

    codes: Array
    values: tuple[Array, ...]
    weights: Array

    @classmethod
    def of(cls, level_codes: LevelCodes, block: Block) -> "CodedRows":
        """Rows that were removed get no weight."""
        codes = level_codes.of(block)
        weights = level_codes.without_singletons(block, codes).total_weights
        values = (
            ONES
            if term.slope is None
            else block.absorb[level_codes.order[term.category]].slopes[term.slope]
            for term in level_codes.terms
        )
        return cls(codes.astype(np.int32), tuple(values), ONES if weights is None else weights)

    def __len__(self) -> int:
        return self.codes.shape[1]

    def select(self, rows: slice) -> "CodedRows":
        values = tuple(column[rows] for column in self.values)
        return CodedRows(self.codes[:, rows], values, self.weights[rows])

    def with_values(self, term: EffectTerm, values: Array) -> "CodedRows":
        k = term.number
        return replace(self, values=(*self.values[:k], values, *self.values[k + 1 :]))

    def arguments(self, term: EffectTerm) -> tuple[Array, int, Array]:
        """What the kernels take to know a term."""
        codes, values = self.codes[term.category], self.values[term.number]
        return read_only(codes), term.offset, read_only(values)

    def times(self, terms: Sequence[EffectTerm], effects: Array) -> Array:
        """D times one vector."""
        out, effects = np.zeros(len(self)), read_only(np.ascontiguousarray(effects))
        for term in terms:
            row_kernels.add_effects(*self.arguments(term), effects, out)
        return out

    def subtract(self, terms: Sequence[EffectTerm], effects: Array, tile: Array) -> None:
        """Take D times some vectors from a tile."""
        for term in terms:
            row_kernels.subtract_effects(*self.arguments(term), read_only(effects), tile)

    def add_sums(self, terms: Sequence[EffectTerm], tile: Array, sums: Array) -> None:
        """Add D'W times a tile."""
        weights, tile = read_only(self.weights), read_only(tile)
        for term in terms:
            row_kernels.add_tile(*self.arguments(term), weights, tile, sums)

    def zero_tiles(self, width: int) -> Iterator[tuple[slice, "CodedRows", Array]]:
        for rows in ranges_of(max(_TILE_CELLS // max(width, 1), 256), len(self)):
            part = self.select(rows)
            yield rows, part, np.zeros((len(part), width))

    def add_column_sums(
        self, terms: Sequence[EffectTerm], X: Matrix, y: Array, shift: Array, sums: Array
    ) -> None:
        """Add D'W([X, y] - shift)."""
        for rows, part in _tiles(X):
            tile = np.empty((len(part), len(shift)))
            row_kernels.fill_tile(part, read_only(y[rows]), read_only(shift), tile)
            self.select(rows).add_sums(terms, tile, sums)


def _tiles(X: Matrix) -> Iterator[tuple[slice, Array]]:
    """Short ones, even of an array that the kernels could read whole."""
    for outer, whole in row_major_tiles(X):
        for rows in ranges_of(max(_TILE_CELLS // (X.n_columns + 1), 256), len(whole)):
            part = whole[rows]
            yield slice(outer.start + rows.start, outer.start + rows.start + len(part)), part
