"""The effects' columns D, held as codes: a dummy for each level, and any slopes of its own.

A vector of effects has the levels' constants in the order of their codes, and then each slope's
values for the levels of its category.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from oblong.core.linalg.tiles import row_major_tiles
from oblong.core.linalg.vectors import padded_zeros
from oblong.core.ranges import ranges_of
from oblong.core.records import Array
from oblong.core.rows.block import Block
from oblong.core.rows.matrix import Matrix, read_only
from oblong.linear.absorb import row_kernels
from oblong.linear.absorb.levels import EffectTerm, LevelCodes

ONES = read_only(np.empty(0))
TILE_CELLS = 2**15  # 256 kB, so that a tile stays in the cache while each term reads it.
_SCRATCH_ROWS = 256  # 16 kB for each register's width, which the first cache holds.


def empty_sums(*shape: int) -> Array:
    """Zeros that are written out: adding to a fresh page of ``np.zeros`` faults it twice."""
    return np.full(shape, 0.0)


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

    def take(self, rows: Array) -> "CodedRows":
        *values, weights = (
            each.take(rows) if len(each) else ONES for each in (*self.values, self.weights)
        )
        return CodedRows(self.codes.take(rows, axis=1), tuple(values), weights)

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
        for rows in ranges_of(max(TILE_CELLS // max(width, 1), 256), len(self)):
            part = self.select(rows)
            yield rows, part, np.zeros((len(part), width))

    def _for_kernels(self, terms: Sequence[EffectTerm]) -> row_kernels.Coded:
        slopes = [self.values[term.number] for term in terms if term.slope is not None]
        values = slopes[0][None] if len(slopes) == 1 else np.array(slopes).reshape(-1, len(self))
        table = np.array(
            [(t.category, t.offset, max(t.number - len(self.codes), -1)) for t in terms]
        )
        return read_only(self.codes), table, read_only(values), read_only(self.weights)

    def add_column_sums(
        self, terms: Sequence[EffectTerm], X: Matrix, y: Array, shift: Array, sums: Array
    ) -> None:
        """Add D'W([X, y] - shift), over all the terms, to sums that are padded to registers."""
        coded, y, shift = self._for_kernels(terms), read_only(y), read_only(shift)
        scratch = padded_zeros(_SCRATCH_ROWS, len(shift))
        for rows, tile in row_major_tiles(X):
            row_kernels.add_columns(tile, y, rows.start, coded, shift, scratch, sums)

    def without_effects(
        self, terms: Sequence[EffectTerm], X: Matrix, y: Array, effects: Array
    ) -> tuple[Array, Array]:
        """[X, y] less D times effects that are padded to registers."""
        coded, y, effects = self._for_kernels(terms), read_only(y), read_only(effects)
        scratch = padded_zeros(_SCRATCH_ROWS, effects.shape[1])
        new_X, new_y = np.empty((len(y), X.n_columns)), np.empty(len(y))
        for rows, tile in row_major_tiles(X):
            row_kernels.subtract_from_columns(
                tile, y, rows.start, coded, effects, scratch, new_X, new_y
            )
        return new_X, new_y
