"""What the pattern of levels implies: the effects' rank, their nesting, and rows' leverage.

Two categories' dummies have the rank (levels) - (connected groups of levels), by Abowd, Creecy and
Kramarz (2002). A row's leverage is w / Σw in its level of the largest category, plus w d'S⁺d, with
S the Schur complement and d the row's other dummies less their means in that level.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from itertools import combinations
from typing import Any

import numpy as np

from oblong.core.linalg.vectors import WIDTH
from oblong.core.records import Array
from oblong.core.rows.block import Block
from oblong.core.rows.key_index import KeyIndex
from oblong.core.rows.passes import Rows
from oblong.core.rows.pieces import Pieces, merge_each
from oblong.core.threads import map_threads
from oblong.linear.absorb.cross_table import join_groups, list_pairs
from oblong.linear.absorb.equations import ZERO_EIGENVALUE, LevelEquations
from oblong.linear.absorb.levels import LevelCodes, Levels
from oblong.linear.absorb.row_equations import RowEquations

# Limits on the levels outside the largest category, for work on their dense matrix. Decomposing it
# takes about 10 n³ operations: 10⁹ for the rank, which every fit needs, and 10¹¹ for leverage.
_MAX_RANK_LEVELS, _MAX_RANK_WORK = 500, 2**26
MAX_LEVERAGE_LEVELS = 2000
_TILE_CELLS = 2**20  # 8 MB.
_GLANCE = 2048  # The rows that are tried first for a level in two clusters. It sets only the time.


@dataclass(frozen=True)
class Linkage:
    """A category and the larger one, its ``anchor``, with which it forms most separate groups.

    Within a group, a constant can move between their effects. ``groups`` labels each level's.
    """

    category: int
    anchor: int
    groups: Array
    n_groups: int


@dataclass(frozen=True)
class Pattern:
    """What follows from the pairs of levels that rows connect. It is found when first needed."""

    equations: LevelEquations

    @cached_property
    def links(self) -> list[Linkage]:
        return _find_links(self.equations)

    @cached_property
    def _counts(self) -> tuple[int, int]:
        if isinstance(self.equations, RowEquations):
            return self.equations.rank, 0
        return _count_effects(self.equations, self.links)

    @property
    def rank(self) -> int:
        """That of the dummies."""
        return self._counts[0]

    @property
    def n_unfixed(self) -> int:
        """The redundancies among them that no link shows."""
        return self._counts[1]


def _find_links(equations: LevelEquations) -> list[Linkage]:
    """One for each category but the largest."""

    def link(pair: tuple[int, int]) -> Linkage:
        second = equations.spans[pair[1]]
        groups = np.arange(len(equations.weights))
        join_groups(equations.tables[pair[0]], second, groups)
        is_root = groups[second] == np.arange(second.start, second.stop)
        return Linkage(
            pair[1], pair[0], groups, int((is_root & (equations.weights[second] > 0)).sum())
        )

    best: dict[int, Linkage] = {}
    for other in map_threads(link, combinations(range(len(equations.spans)), 2)):
        if other.category not in best or other.n_groups > best[other.category].n_groups:
            best[other.category] = other
    return [best[f] for f in sorted(best)]


def _count_effects(equations: LevelEquations, links: Sequence[Linkage]) -> tuple[int, int]:
    """The rank of the dummies, and how many redundancies among them no link shows.

    Those need three categories, and are looked for only where that is cheap.
    """
    weights, low = equations.weights, equations.low
    by_links = int(np.count_nonzero(weights)) - sum(link.n_groups for link in links)
    n_later = len(weights) - low
    is_cheap = n_later <= _MAX_RANK_LEVELS and n_later * equations.n_pairs <= _MAX_RANK_WORK
    if len(links) < 2 or not is_cheap:
        return by_links, 0
    values = np.linalg.eigvalsh(_scaled_complement(equations)[0])
    rank = int(np.count_nonzero(weights[:low]) + np.count_nonzero(values > ZERO_EIGENVALUE))
    return rank, by_links - rank


def _scaled_complement(equations: LevelEquations) -> tuple[Array, Array]:
    """The dense Schur complement, with each level scaled to a weight of 1, and the scales."""
    weights = equations.weights[equations.low :]
    scales, size = np.where(weights > 0, weights, np.inf) ** -0.5, len(weights)
    columns = np.eye(size, -(-size // WIDTH) * WIDTH) * scales[:, None]
    return equations.complement_times(columns)[:, :size] * scales[:, None], scales


@dataclass(frozen=True)
class AbsorbedLeverage:
    """Each row's leverage on the dummies, for one of its repeats if it has a frequency."""

    codes: LevelCodes
    equations: LevelEquations

    @cached_property
    def _root(self) -> Array:
        matrix, scales = _scaled_complement(self.equations)
        values, vectors = np.linalg.eigh(matrix)
        kept = values > ZERO_EIGENVALUE
        return vectors[:, kept] / np.sqrt(values[kept]) * scales[:, None]

    @cached_property
    def _pairs(self) -> Any:
        from scipy.sparse import csr_array

        (rows, columns, values), low = list_pairs(self.equations.tables[0]), self.equations.low
        return csr_array((values, (rows, columns - low)), (low, self.codes.n_levels - low))

    def __call__(self, block: Block) -> Array:
        codes = self.codes.of(block)
        leverage = self.equations.inverses[codes[0]]
        if len(codes) > 1:
            leverage += self._beyond_first(codes)
        return leverage if block.weights is None else leverage * block.weights

    def _beyond_first(self, codes: Array) -> Array:
        pairs, low, root = self._pairs, self.equations.low, self._root
        squares, order = np.empty(codes.shape[1]), np.argsort(codes[0], kind="stable")
        for rows in np.array_split(order, 1 + len(order) * len(root) // _TILE_CELLS):
            levels, places = np.unique(codes[0, rows], return_inverse=True)
            means = pairs[levels] @ root * self.equations.inverses[levels, None]
            left = root[codes[1:, rows] - low].sum(axis=0) - means[places]
            squares[rows] = np.einsum("ij,ij->i", left, left)
        return squares


def find_leverage(codes: LevelCodes, equations: LevelEquations) -> Callable[[Block], Array] | None:
    """None if the categories after the largest have too many levels."""
    if isinstance(equations, RowEquations):
        return equations.leverage()
    is_small = codes.n_levels - equations.low <= MAX_LEVERAGE_LEVELS
    return AbsorbedLeverage(codes, equations) if is_small else None


def find_nested(rows: Rows, levels: Levels) -> list[bool]:
    """For each category, whether one kind of the rows' clusters holds each level whole.

    It takes a pass only if the keys' names and the counts of levels leave that open.
    """
    roles, sizes = rows.variables.roles, levels.sizes
    absorbed = [roles.absorb[f] for f in levels.codes.order]
    groupings = roles.clusters
    nested = [any(set(grouping) <= set(key) for grouping in groupings) for key in absorbed]
    undecided = [
        (f, g)
        for f in range(len(absorbed))
        for g, grouping in enumerate(groupings)
        if not nested[f]
        and (grouping not in absorbed or sizes[absorbed.index(grouping)] <= sizes[f])
    ]
    if undecided:
        summarise = partial(_block_nesting, levels.codes, undecided)
        found = rows.reduce(summarise, merge_each, "Comparing levels with clusters")
        for (f, _), pieces in zip(undecided, found, strict=True):
            nested[f] |= pieces.combined().holds
    return nested


@dataclass(frozen=True)
class _Nesting:
    """The cluster of each level; both are empty once a level is seen in two."""

    levels: Array
    clusters: Array
    holds: bool = True

    def __len__(self) -> int:
        return len(self.levels)


_BROKEN = _Nesting(np.empty(0, dtype=np.int64), np.empty(0, dtype=np.int64), holds=False)


def _nesting(levels: Array, clusters: Array) -> _Nesting:
    index, places = KeyIndex.of(levels)
    firsts = clusters[index.firsts]
    return _Nesting(index.ids, firsts) if (firsts[places] == clusters).all() else _BROKEN


def _combine_nesting(pieces: Sequence[_Nesting]) -> _Nesting:
    if not all(piece.holds for piece in pieces):
        return _BROKEN
    levels = np.concatenate([piece.levels for piece in pieces])
    return _nesting(levels, np.concatenate([piece.clusters for piece in pieces]))


def _block_nesting(
    level_codes: LevelCodes, undecided: Sequence[tuple[int, int]], block: Block
) -> list[Pieces[_Nesting]]:
    if block.X.n_rows > 4 * _GLANCE:
        first = _block_nesting(level_codes, undecided, block.select(slice(0, _GLANCE)))
        if not any(each.combined().holds for each in first):
            return first
    codes, groupings = level_codes.of(block), block.clusters
    weights = level_codes.without_singletons(block, codes).total_weights
    used = slice(None) if weights is None or weights.all() else np.flatnonzero(weights)
    found = (_nesting(codes[f][used], groupings[g].ids[used]) for f, g in undecided)
    return [Pieces((nesting,), _combine_nesting, 2 * level_codes.n_levels) for nesting in found]
