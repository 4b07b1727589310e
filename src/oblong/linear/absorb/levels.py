"""The levels of the absorbed categories, and the rows that are alone in theirs.

Such singletons add nothing to the slopes, and keeping them understates clustered errors (Correia,
2015, "Singletons, cluster-robust standard errors and fixed effects").
"""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, partial

import numpy as np

from oblong.core.errors import InputError
from oblong.core.linalg.buckets import KeySums, bucket_sums
from oblong.core.records import Array
from oblong.core.rows.block import Block
from oblong.core.rows.key_index import KeyIndex
from oblong.core.rows.keys import Keys, stack_keys
from oblong.core.rows.matrix import Matrix
from oblong.core.rows.passes import Rows, block_length
from oblong.core.rows.pieces import Pieces, merge_each
from oblong.core.threads import map_threads
from oblong.linear.absorb import kernels

# Below 2^26.5, the sums of codes that find singletons are exact in floating point.
MAX_LEVELS = 90_000_000
_MAX_PENDING_LEVELS = 2**19  # Levels that may wait to be combined: 12 MB of ids, labels and counts.
_LONG_BLOCK, _LONGEST_BLOCK = 2**19, 2**22  # Each category's codes then take 4 and 32 MB.
_ROWS_PER_LEVEL = 4  # With so many, a sum for every level costs a block less than finding its own.


@dataclass(frozen=True)
class EffectTerm:
    """A category's constants, or one ``slope``, at ``span`` in a vector of effects.

    A level's place there is its code plus ``offset``. ``number`` is the term's own among all.
    """

    number: int
    category: int
    span: slice
    offset: int = 0
    slope: str | None = None


@dataclass(frozen=True)
class LevelCodes:
    """Numbers the levels of all categories in one sequence, the largest category first.

    Category f is ``block.absorb[order[f]]``, and has the codes from ``edges[f]`` to the next edge.
    ``is_used`` marks the levels that have rows left, and is None if no row was removed.
    ``slopes`` has the category and the name of each absorbed slope.
    """

    order: tuple[int, ...]
    indexes: tuple[KeyIndex, ...]
    edges: Array
    is_used: Array | None = None
    slopes: tuple[tuple[int, str], ...] = ()
    _last: list[tuple[tuple[Keys, ...], Array]] = field(default_factory=list, repr=False)

    @cached_property
    def terms(self) -> list[EffectTerm]:
        terms = [EffectTerm(f, f, span) for f, span in enumerate(self.spans)]
        for f, name in self.slopes:
            levels, start = terms[f].span, terms[-1].span.stop
            span = slice(start, start + levels.stop - levels.start)
            terms.append(EffectTerm(len(terms), f, span, start - levels.start, name))
        return terms

    @property
    def n_values(self) -> int:
        """The length of a vector of effects."""
        return self.terms[-1].span.stop

    @property
    def n_levels(self) -> int:
        return int(self.edges[-1])

    @property
    def spans(self) -> list[slice]:
        return list(map(slice, self.edges[:-1].tolist(), self.edges[1:].tolist()))

    def of(self, block: Block) -> Array:
        """Each row's levels, of shape (n_categories, n_rows). Do not write to them."""
        for keys, codes in self._last[:]:  # A short table is one block, which every pass brings.
            if keys is block.absorb:
                return codes
        codes = np.empty((len(self.order), block.X.n_rows), dtype=np.int64)
        for f, index in enumerate(self.indexes):
            if not index.find(block.absorb[self.order[f]].ids, codes[f], int(self.edges[f])):
                raise InputError("The table changed while it was being fitted: it has new levels.")
        longest = max((held.shape[1] for _, held in self._last[:]), default=0)
        if block.start == 0 and longest <= block.X.n_rows <= block_length(1):
            self._last[:] = [(block.absorb, codes)]
        return codes

    def __getstate__(self) -> dict[str, object]:
        return vars(self) | {"_last": []}

    def without_singletons(self, block: Block, codes: Array) -> Block:
        """The block with a weight of zero for the rows that were removed."""
        if self.is_used is None:
            return block
        kept = np.asarray(self.is_used.take(codes).all(axis=0), dtype=np.float64)
        return replace(block, weights=kept if block.weights is None else kept * block.weights)

    def places(self, codes: Array) -> tuple[Array, Array]:
        """Some levels, category by category, that include these codes, and their positions."""
        if self.n_levels * _ROWS_PER_LEVEL <= codes.shape[1]:
            return np.arange(self.n_levels), codes
        index, places = KeyIndex.of(codes.ravel(), self.n_levels)
        return index.ids, places.reshape(codes.shape)

    def totals(self, *summed: Pieces[KeySums]) -> Array:
        """Sums by code as one array, with a row for every level."""
        totals = np.zeros((self.n_levels, summed[0].pieces[0].sums.shape[1]))
        for piece in (piece for each in summed for piece in each.pieces):
            piece.add_to(totals, piece.ids)
        return totals


@dataclass(frozen=True)
class Levels:
    """``names`` and ``labels`` follow the order of ``codes``. ``counts`` are the rows left.

    ``singletons`` holds the codes of each removed row, and ``owners`` the level that it was alone
    in, in the order of their removal. Rows are ``scattered`` unless most levels of the largest
    category lie within one block.
    """

    codes: LevelCodes
    names: tuple[str, ...]
    labels: tuple[Keys, ...]
    counts: Array
    singletons: Array
    owners: Array
    scattered: bool

    @cached_property
    def sizes(self) -> list[int]:
        """How many levels of each category have rows left."""
        return [int(np.count_nonzero(self.counts[span])) for span in self.codes.spans]

    @property
    def n_rows(self) -> int:
        return int(self.counts[self.codes.spans[0]].sum())

    @property
    def block_length(self) -> int | None:
        """Scattered rows shrink little when summed, unless a block has several for each level."""
        n_levels = self.codes.n_levels
        wanted = max(min(8 * n_levels, _LONG_BLOCK), min(2 * n_levels, _LONGEST_BLOCK))
        wanted = min(wanted, self.n_rows // 2)
        return wanted if self.scattered and wanted > block_length(1) else None


@dataclass(frozen=True)
class _LevelCounts:
    """The distinct levels of one category, with the count of rows in each.

    ``n_visits`` counts each level once for every block that has it.
    """

    labels: Keys
    counts: Array
    n_visits: int

    def __len__(self) -> int:
        return len(self.counts)


def find_levels(rows: Rows, *, drop_singletons: bool = True) -> Levels:
    """One pass, and a second if there are singletons. Rows of weight zero count for nothing."""
    found = rows.reduce(_block_levels, merge_each, "Finding levels")
    is_merged = len(found[0].pieces) == 1  # Then little is left to do.
    indexed = list(map_threads(_indexed, found, most=1 if is_merged else None))
    del found
    order = tuple(np.argsort([-len(seen) for seen, _ in indexed], kind="stable").tolist())
    seen, indexes = zip(*(indexed[f] for f in order), strict=True)
    _check_count(sum(map(len, seen)))
    slopes = tuple((f, name) for f, category in enumerate(seen) for name in category.labels.slopes)
    codes = LevelCodes(order, indexes, np.cumsum([0, *map(len, seen)]), slopes=slopes)
    counts = np.concatenate([category.counts for category in seen])
    if not counts.any():
        raise InputError("Every weight is zero, so no row is left to fit.")
    singletons, owners = np.empty((0, len(order)), dtype=np.int64), np.empty(0, dtype=np.int64)
    if drop_singletons and (counts == 1).any():
        singletons, owners = _remove_singletons(rows, codes, counts)
        codes = replace(codes, is_used=counts > 0)
    names = rows.variables.roles.key_names("absorb")
    if not counts.any():
        raise InputError(
            f"No row is left to fit: each is alone in its level of {' or '.join(names)}, or is "
            "once such rows are dropped. Absorb categories that have several rows in a level."
        )
    labels = tuple(category.labels for category in seen)
    scattered = seen[0].n_visits > 2 * len(seen[0])
    return Levels(
        codes, tuple(names[f] for f in order), labels, counts, singletons, owners, scattered
    )


def _check_count(n_levels: int) -> None:
    if n_levels > MAX_LEVELS:
        raise InputError(f"The absorbed categories have more than {MAX_LEVELS:,} levels.")


def _row_counts(block: Block) -> Array | None:
    if block.weights is None:
        return block.frequencies
    return (block.weights > 0) * (1.0 if block.frequencies is None else block.frequencies)


def _distinct(keys: Keys, counts: Array | None, n_visits: int = 0) -> _LevelCounts:
    index, positions = KeyIndex.of(keys.ids)
    _check_count(len(index.ids))
    totals = np.bincount(positions, counts).astype(np.float64)
    return _LevelCounts(keys.select(index.firsts), totals, n_visits or len(totals))


def _block_levels(block: Block) -> list[Pieces[_LevelCounts]]:
    counts = _row_counts(block)
    return [
        Pieces((_distinct(keys, counts),), _combine, _MAX_PENDING_LEVELS) for keys in block.absorb
    ]


def _combine(pieces: Sequence[_LevelCounts]) -> _LevelCounts:
    keys = stack_keys([piece.labels for piece in pieces])
    counts = np.concatenate([piece.counts for piece in pieces])
    return _distinct(keys, counts, sum(piece.n_visits for piece in pieces))


def _indexed(pieces: Pieces[_LevelCounts]) -> tuple[_LevelCounts, KeyIndex]:
    seen = pieces.combined()
    return seen, KeyIndex.of(seen.labels.ids)[0]


def _block_code_sums(level_codes: LevelCodes, block: Block) -> Pieces[KeySums]:
    codes, counts, n_rows = level_codes.of(block), _row_counts(block), block.X.n_rows
    as_numbers = Block(Matrix(codes[:-1].T, n_rows), codes[-1].astype(np.float64))
    factors = np.ones(n_rows) if counts is None else counts
    met, places = level_codes.places(codes)
    sums = bucket_sums(as_numbers, places, factors, np.zeros(len(codes)), len(met), checked=False)
    return KeySums(met, sums).in_pieces(2 * level_codes.n_levels)


def _remove_singletons(rows: Rows, codes: LevelCodes, counts: Array) -> tuple[Array, Array]:
    """Follow chains of any length without another look at the rows. ``counts`` is updated."""
    summed = rows.reduce(partial(_block_code_sums, codes), Pieces.merge, "Finding singletons")
    code_sums, alone = codes.totals(summed)[:, 1:].copy(), np.flatnonzero(counts == 1)
    queue = np.empty(codes.n_levels, dtype=np.int64)
    queue[: len(alone)] = alone
    owners = queue[: kernels.peel_singletons(counts, code_sums, queue, len(alone))].copy()
    return code_sums[owners].astype(np.int64), owners
