"""What is left of a Gram matrix without one group's rows, once the effects are fitted again.

Let Z be columns less their effects, and D the dummies that cross the groups, less those nested in
them. With A = Z'WZ, B = D'WZ and C = D'WD, each summed over group g alone where it is subscripted,
what is left is A - A_g - B_g'(C - C_g)⁻ B_g, since B is zero. One pass gives those sums for every
group. Where D has too many columns, the effects are instead solved for once without each group.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial
from operator import add

import numpy as np

from oblong.core.linalg.tiles import design_tiles, row_major_tiles
from oblong.core.linalg.vectors import padded_zeros
from oblong.core.ranges import ranges_of
from oblong.core.records import Array
from oblong.core.rows.alongside import Alongside
from oblong.core.rows.block import Block
from oblong.core.rows.key_index import KeyIndex
from oblong.core.rows.matrix import Matrix, read_only
from oblong.core.rows.passes import block_length
from oblong.core.rows.variables import Key
from oblong.linear.covariance.kernels import add_outer_products, subtract_explained
from oblong.linear.covariance.leverage import loses_digits
from oblong.linear.grouping import GroupOf, group_ids, row_numbers
from oblong.linear.scores import Combinations, CrossedLevels, Scores

MAX_CELLS = 2**24  # 128 MB of sums by group in one pass.
MAX_CROSSED_LEVELS = 2000  # A dense matrix of them is then 32 MB.
# A share of the whole Gram matrix that counts as nothing left. It is far above the ridge, which
# gives singular but consistent equations a solution.
SINGULAR, RIDGE = 1e-7, 1e-11
# Solving for the effects takes about as long as this many multiplications, and as many for each
# cell of the table. They only choose between two routes to one answer.
_SOLVE_WORK, _WORK_PER_CELL = 10**8, 500
_ROWS_AT_ONCE = 32
_ROWS_PER_GROUP = 32  # In a block, so that its sums by group cost less to merge than to make.


@dataclass(frozen=True)
class GroupSums:
    """A_g, B_g and C_g for each group. The last two end with those of all the other rows."""

    grams: Array
    by_level: Array | None = None
    level_grams: Array | None = None
    level_weights: Array | None = None

    def left_out(self, products: Array) -> Array:
        if self.by_level is None or self.level_grams is None or self.level_weights is None:
            return products - self.grams
        left, width = (
            np.ascontiguousarray(products - self.grams),
            len(self.level_weights) + len(products),
        )
        total, work = self.level_grams.sum(axis=0), padded_zeros(width + 2, width)
        ridge = RIDGE * self.level_weights
        subtract_explained(total, ridge, self.level_grams, self.by_level, work, left)
        return left


@dataclass(frozen=True)
class Groups:
    """The levels of a ``key``, or single rows if it is None. Effects may be ``held`` as fitted."""

    scores: Scores
    key: Key | None
    held: bool = False

    @property
    def _keys(self) -> tuple[Key, ...]:
        return () if self.key is None else (self.key,)

    @property
    def are_crossed(self) -> bool:
        effects = self.scores.effects
        return not (self.held or effects is None or effects.are_nested(self._keys))

    @property
    def crossed_levels(self) -> CrossedLevels | None:
        """None unless effects cross the groups, and are few enough for dense equations."""
        if (effects := self.scores.effects) is None or not self.are_crossed:
            return None
        levels = effects.crossed_levels(self._keys)
        return levels if levels and levels.n_crossed <= MAX_CROSSED_LEVELS else None

    @property
    def solve_work(self) -> int:
        return _SOLVE_WORK + _WORK_PER_CELL * self.scores.n_rows * len(self.scores.solution.shift)

    @property
    def work(self) -> int:
        """The multiplications that fitting the effects without one group takes."""
        if (levels := self.crossed_levels) is None:
            return self.solve_work * self.are_crossed
        return min(levels.n_crossed**3, self.solve_work)

    def _group_of(self, columns: Combinations) -> GroupOf:
        if self.key is None:
            return row_numbers
        return partial(group_ids, columns.rows.variables.roles, self.key)

    def left_out(self, columns: Combinations, ids: Array) -> Iterator[Array]:
        """The Gram matrix of the columns without each of these groups, some groups at a time."""
        if self.work == self.solve_work:
            yield np.array([self._refitted(columns, each) for each in ids])
            return
        levels, width = self.crossed_levels, len(columns.multipliers)
        size = width + (levels.n_crossed if levels else 0)
        for part in ranges_of(max(MAX_CELLS // size**2, 1), len(ids)):
            yield self.sums(columns, ids[part]).left_out(columns.products)

    def _refitted(self, columns: Combinations, group: int) -> Array:
        assert self.scores.effects is not None
        others = columns.rows.map(partial(_without, self._group_of(columns), group))
        upper = self.scores.effects.partial_out(others).shifted_to(columns.shift)
        return (root := upper @ columns.multipliers).T @ root

    def sums(self, columns: Combinations, ids: Array) -> GroupSums:
        """One pass."""
        place = partial(_positions, self._group_of(columns), KeyIndex.of(ids)[0])
        shift, multipliers = columns.shift, columns.multipliers
        whiten = loses_digits(self.scores.solution)
        grams = partial(_lower_grams, place, len(ids), shift, multipliers, whiten)
        to_grams = partial(
            _combined, np.eye(len(multipliers.T) + 1)[:, 1:] if whiten else multipliers
        )
        longest = max(block_length(len(shift)), _ROWS_PER_GROUP * len(ids))
        if (levels := self.crossed_levels) is None:
            found = columns.rows.reduce(grams, add, "Summing by cluster", longest=longest)
            return GroupSums(to_grams(found))
        rows = Alongside(columns.rows, grams, add)
        summed = levels.sums(rows, place, len(ids), shift, longest)
        assert rows.found is not None
        by_level, level_grams, weights = summed
        combined = (by_level @ multipliers).reshape(len(level_grams), len(weights), -1)
        return GroupSums(to_grams(rows.found), combined, level_grams, weights)


def _without(group_of: GroupOf, group: int, block: Block) -> Block:
    kept = 1.0 * (group_of(block) != group)
    return replace(block, weights=kept if block.weights is None else kept * block.weights)


def _positions(group_of: GroupOf, index: KeyIndex, block: Block) -> Array:
    positions = np.empty(block.X.n_rows, dtype=np.int64)
    index.find(group_of(block), positions)
    return positions


def _lower_grams(
    place: GroupOf, n_groups: int, shift: Array, multipliers: Array, whiten: bool, block: Block
) -> Array:
    """Of [1, X] and the last combination, which holds y; or of every one, if ``whiten``."""
    positions, weights, X, y = place(block), read_only(block.weights_or_ones), block.X, block.y
    if whiten:
        values = np.vstack([tile @ multipliers for _, tile in design_tiles(X, shift, y)])
        X, y = Matrix(values[:, :-1], len(y)), values[:, -1].copy()
        shift, multipliers = np.zeros(values.shape[1]), np.eye(values.shape[1] + 1)[:, 1:]
    width, last = len(multipliers), multipliers[:, -1].copy()
    scratch, y, shift = padded_zeros(_ROWS_AT_ONCE, width), read_only(y), read_only(shift)
    sums = padded_zeros(n_groups * width, width).reshape(n_groups, width, -1)
    for rows, tile in row_major_tiles(X):
        add_outer_products(
            tile, y[rows], shift, last, positions[rows], weights[rows], scratch, sums
        )
    return sums[:, :, :width]


def _combined(multipliers: Array, lower: Array) -> Array:
    """The Gram matrices of the combinations, from the lower triangles of `_lower_grams`."""
    width, applied = len(multipliers), multipliers.copy()
    applied[:, -1] = np.arange(width) == width - 1
    grams = np.where(np.tri(width, dtype=bool), lower, lower.mT)
    for _ in range(2):  # One long product for each side, and not a small one for each group.
        grams = (grams.reshape(-1, width) @ applied).reshape(len(lower), -1, len(applied.T)).mT
    return grams


def confined_to(scores: Scores, key: Key | None, ids: Array) -> Array | None:
    """The directions that only one of these groups determines, once the effects are allowed for.

    Without that group, the columns are collinear with the effects along them.
    """
    groups = Groups(scores, key)
    if not len(ids) or not groups.are_crossed:
        return None
    return confined_in(np.concatenate(list(groups.left_out(scores.whitened, ids))))


def confined_in(left: Array) -> Array | None:
    """The same, from what is left of the whitened Gram matrix without each of them."""
    values, vectors = np.linalg.eigh(left[:, :-1, :-1])
    found = vectors.mT[values < SINGULAR].T
    return found if found.size else None
