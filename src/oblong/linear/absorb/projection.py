"""Taking the effects out of every column, from one pass over the rows.

With D the dummies and A = [X, y], the effects are E = (D'WD)⁻ D'WA, and the products that they
leave are A'WA - (D'WA)'E. One pass sums A'WA, D'WA and D'WD, so D is never formed.
"""

import operator
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from oblong.core.errors import InputError
from oblong.core.linalg.buckets import KeySums, bucket_sums
from oblong.core.linalg.r_factor import (
    Gram,
    RFactor,
    block_gram,
    check_width,
    factorise,
    invert_triangle,
)
from oblong.core.linalg.tiles import row_major_tiles
from oblong.core.linalg.vectors import WIDTH, padded_zeros
from oblong.core.records import Array
from oblong.core.rows.alongside import merge_pairs
from oblong.core.rows.block import Block
from oblong.core.rows.matrix import Matrix, read_only
from oblong.core.rows.passes import Rows, block_length
from oblong.core.rows.pieces import Pieces, merge_each
from oblong.core.rows.shelf import Shelf
from oblong.core.threads import one_blas_thread
from oblong.linear.absorb import kernels
from oblong.linear.absorb.coded_rows import CodedRows
from oblong.linear.absorb.cross_table import CrossTable, check_pairs, disjoint_tables, in_pieces
from oblong.linear.absorb.equations import TOLERANCE, LevelEquations
from oblong.linear.absorb.levels import LevelCodes, Levels
from oblong.linear.absorb.row_equations import Columns, RowEquations
from oblong.linear.solution import ROUNDING

MAX_LEVEL_CELLS = 2**30  # Levels times columns: 8 GB for each of the sums and the effects.
# Products found by subtraction lose about log10 of this factor in digits.
_MAX_CANCELLATION = 1e6
# If the effects leave less of a column's sum of squares, it is demeaned and solved for again.
_MIN_REMAINING_SHARE = 1e-4
_NOISE_SHARE = 1e-14  # Subtraction cannot tell a smaller share from zero.
_REFINEMENT_SCALE = 1e-3  # A demeaned column is then solved to the last digit of the original.
_MAX_ROUNDS = 5  # Only to end a refinement that has failed: each gains several digits.
_SMALLEST_SQUARES = 1e-200  # The solver's tolerances underflow not far below this.
_COPIED_CELLS = 2**21  # A demeaned block of 16 MB.
_WAITING_SUMS = 2**20  # 8 MB of sums by level may wait to be combined.


@dataclass(frozen=True)
class Projection:
    """[X, y] regressed on the absorbed categories.

    ``effects`` has a row for each level and a column for each of [X, y], and ``r_factor`` factors
    what they leave. ``norms`` are the columns' own, about zero, and ``centred_norms`` about their
    means. ``sizes`` are the norms whose rounding the columns now carry, for the rank decision.
    """

    levels: Levels
    equations: LevelEquations
    effects: Array
    r_factor: RFactor
    norms: Array
    centred_norms: Array
    sizes: Array
    means: Array

    def select(self, columns: list[int], r_factor: RFactor) -> "Projection":
        by_column = self.norms[columns], self.centred_norms[columns], self.sizes[columns]
        effects = self.effects.take(columns, axis=1)
        return Projection(
            self.levels, self.equations, effects, r_factor, *by_column, self.means[columns]
        )


def without_effects(rows: Rows, levels: Levels, effects: Array) -> Rows:
    """The rows less D times a column of effects for each of [X, y]. Singletons get no weight."""
    codes, longest = levels.codes, min(levels.block_length or 0, _COPIED_CELLS // effects.shape[1])
    longest = max(longest, block_length(len(rows.labels)))
    if not codes.slopes:
        return rows.map(partial(demeaned, codes, effects), longest=longest)
    return rows.map(partial(_detrended, codes, _padded(effects)), longest=longest)


def _padded(effects: Array) -> Array:
    """With rows padded to whole registers. The first columns of such an array are not copied."""
    width = -(-effects.shape[1] // WIDTH) * WIDTH
    if effects.strides == (8 * width, 8):
        return np.lib.stride_tricks.as_strided(effects, (len(effects), width))
    padded = padded_zeros(*effects.shape)
    padded[:, : effects.shape[1]] = effects
    return padded


def demeaned(level_codes: LevelCodes, effects: Array, block: Block) -> Block:
    codes, (y, effects) = level_codes.of(block), map(read_only, (block.y, effects))
    X, new_y = np.empty((block.X.n_rows, block.X.n_columns)), np.empty(len(y))
    for rows, tile in row_major_tiles(block.X):
        kernels.subtract_effects(tile, y, codes, rows.start, effects, X, new_y)
    block = level_codes.without_singletons(block, codes)
    return replace(block, X=Matrix(X, len(X), block.X.names), y=new_y)


def _detrended(level_codes: LevelCodes, effects: Array, block: Block) -> Block:
    coded = CodedRows.of(level_codes, block)
    X, y = coded.without_effects(level_codes.terms, block.X, block.y, effects)
    block = level_codes.without_singletons(block, coded.codes)
    return replace(block, X=Matrix(X, len(X), block.X.names), y=y)


@dataclass(frozen=True)
class _LevelSums:
    gram: Gram
    by_level: list[Pieces[KeySums]]
    pairs: list[Pieces[CrossTable]]

    def __post_init__(self) -> None:
        check_pairs(self.pairs)

    def merge(self, other: "_LevelSums") -> "_LevelSums":
        return _LevelSums(
            self.gram.merge(other.gram),
            merge_each(self.by_level, other.by_level),
            merge_each(self.pairs, other.pairs),
        )


def _block_sums(level_codes: LevelCodes, with_pairs: bool, block: Block) -> _LevelSums:
    codes, n_levels = level_codes.of(block), level_codes.n_levels
    kept = level_codes.without_singletons(block, codes)
    gram = replace(block_gram(kept, compiled=True), weighted=block.weights is not None)
    weights = kept.weights_or_ones
    (levels, places), shift = level_codes.places(codes), np.zeros(block.X.n_columns + 1)
    sums, by_level, pairs = bucket_sums(block, places, weights, shift, len(levels)), [], []
    edges = levels.searchsorted(level_codes.edges).tolist()  # Sorted by category is enough.
    for f, span in enumerate(level_codes.spans):
        own, size = slice(edges[f], edges[f + 1]), span.stop - span.start
        met = levels[own].copy()  # A view would keep the other categories' sums alive.
        by_level.append(
            KeySums(met, sums[own].copy()).in_pieces(2 * size + _WAITING_SUMS // len(shift))
        )
        if with_pairs and span.stop < n_levels:
            rows, later = places[f] - own.start if f else places[f], slice(span.stop, n_levels)
            pairs.append(in_pieces(CrossTable.of(met, rows, codes[f + 1 :], weights, later), size))
    return _LevelSums(gram, by_level, pairs)


def project(
    rows: Rows,
    levels: Levels,
    previous: Projection | None = None,
    tolerance: float = TOLERANCE,
    *,
    by_rows: bool = False,
) -> Projection:
    """One pass, and more only if the effects explain nearly all of a column.

    ``previous``, a projection of the same levels and columns under other weights or another
    response, gives a start. Rows and whole levels may have a weight of zero. A looser ``tolerance``
    suits the early steps of a fit that iterates. With slopes, or ``by_rows``, the equations are
    ``RowEquations``.
    """
    check_width(n_columns := len(rows.labels))
    codes = levels.codes
    if codes.n_values * (n_columns + 2) > MAX_LEVEL_CELLS:
        raise InputError(
            f"{codes.n_values:,} absorbed levels for each of {n_columns + 2:,} columns are past "
            f"the limit of {MAX_LEVEL_CELLS:,} sums. Use fewer columns, or absorb fewer categories."
        )
    with one_blas_thread():
        summed = _from_rows if by_rows or codes.slopes else _from_tables
        return _project(rows, levels, previous, tolerance, summed)


def _project(
    rows: Rows,
    levels: Levels,
    previous: Projection | None,
    tolerance: float,
    summed: Callable[[Rows, Levels, Any], tuple[Gram, Array, LevelEquations]],
) -> Projection:
    codes = levels.codes
    total, sums, equations = summed(rows, levels, None)
    if sums[:, -len(total.shift) :][:, _raw_squares(total) < _SMALLEST_SQUARES].any():
        raise InputError("The values are too small to square. Rescale the columns.")
    equations.is_thin |= previous is not None and previous.equations.is_thin
    equations.tolerance = tolerance if len(codes.order) > 1 else TOLERANCE
    start = None if previous is None else previous.effects
    effects, within, squares = _solved(equations, total, sums, start)
    del sums
    sizes = np.sqrt(_raw_squares(total) + equations.effect_squares(effects))
    for _ in range(_MAX_ROUNDS):
        remaining = np.maximum(within.diagonal(), _NOISE_SHARE * squares)
        is_converged = remaining >= _MIN_REMAINING_SHARE * squares
        is_converged |= remaining <= (ROUNDING * sizes) ** 2
        r_factor = _accurate_factor(total, within, squares)
        if r_factor or (is_converged.all() and equations.tolerance <= TOLERANCE):
            break
        equations.tolerance = TOLERANCE
        gram, sums, _ = summed(without_effects(rows, levels, effects), levels, equations)
        corrections, within, squares = _solved(
            equations, gram, sums, None, _REFINEMENT_SCALE * sizes
        )
        effects = effects + corrections
    else:
        raise InputError("The absorbed effects did not converge, so there is no result.")
    if codes.slopes:  # Later passes then share one array with the record.
        effects = _padded(effects)[:, : effects.shape[1]]
    if r_factor is None:
        left = without_effects(rows, levels, effects)
        r_factor = replace(factorise(left), weighted=total.weighted)
    if len(codes.order) > 1:  # An exact combination of columns keeps the iteration's error.
        sizes += 30 * TOLERANCE / ROUNDING * np.sqrt(remaining)
    products = total.products
    centred = np.maximum(products.diagonal() - products[0] * (products[0] / products[0, 0]), 0.0)
    norms = np.sqrt(_raw_squares(total)), np.sqrt(centred[1:])
    means = total.shift + products[0, 1:] / products[0, 0]
    return Projection(levels, equations, effects, r_factor, *norms, sizes, means)


def _from_tables(
    rows: Rows, levels: Levels, known: LevelEquations | None
) -> tuple[Gram, Array, LevelEquations]:
    """The Gram matrix, each level's weight and sums of [X, y], and the equations."""
    codes = levels.codes
    summed = rows.reduce(
        partial(_block_sums, codes, known is None),
        _LevelSums.merge,
        "Summing by level",
        longest=levels.block_length,
    )
    gram, pairs, totals = _finite(summed.gram), summed.pairs, codes.totals(*summed.by_level)
    del summed
    tables = [disjoint_tables(pairs.pop(0), span) for span in codes.spans[: len(pairs)]]
    return gram, totals, known or LevelEquations(totals[:, 0].copy(), tables, codes.spans)


def _from_rows(
    rows: Rows, levels: Levels, known: RowEquations | None
) -> tuple[Gram, Array, LevelEquations]:
    """The same, with sums over the orthogonal terms and no weights."""
    coded, columns = Shelf[CodedRows](not rows.in_memory), Shelf[Columns](not rows.in_memory)
    summarise = partial(_shelve_block, levels.codes, coded, columns)
    gram, tickets = rows.reduce(
        summarise, partial(merge_pairs, Gram.merge, operator.add), "Summing by level"
    )
    coded.tickets, columns.tickets = map(list, zip(*tickets, strict=True))
    shift = _finite(gram).shift
    if known is not None:
        sums = known.column_sums(coded, columns, shift)
        return gram, known.as_orthogonal(sums), known
    equations = RowEquations(levels.codes, coded)
    return gram, equations.column_sums(equations.rows, columns, shift), equations


def _shelve_block(
    level_codes: LevelCodes, coded: Shelf[CodedRows], columns: Shelf[Columns], block: Block
) -> tuple[Gram, list[tuple[Any, Any]]]:
    rows = CodedRows.of(level_codes, block)
    kept = level_codes.without_singletons(block, rows.codes)
    gram = replace(block_gram(kept, compiled=True), weighted=block.weights is not None)
    # A view of a frame's columns would take all of their rows to the disk.
    X = Matrix(block.X.to_numpy(), len(rows)) if columns.on_disk else block.X
    return gram, [(coded.put(rows), columns.put((X, block.y)))]


def _finite(gram: Gram) -> Gram:
    if not np.isfinite(gram.products).all():
        raise InputError("The values are too large to square. Rescale the columns.")
    return gram


def _raw_squares(gram: Gram) -> Array:
    """Each column's sum of squares about zero, within a factor of two or so."""
    return gram.products.diagonal()[1:] + gram.shift * (gram.shift * gram.products[0, 0])


def _solved(
    equations: LevelEquations,
    gram: Gram,
    sums: Array,
    start: Array | None,
    least: Array | float = 0.0,
) -> tuple[Array, Array, Array]:
    """The effects, the products of what they leave, and the squares that cancelled in those.

    The columns carry the rounding of their own norms, and at ``least`` that of these.
    """
    products, shift = gram.products[1:, 1:], gram.shift
    squares, raw_squares = products.diagonal(), _raw_squares(gram)
    effects, explained = equations.solve(
        sums, shift, squares, np.maximum(raw_squares, least**2), start
    )
    return effects, products - explained, np.sqrt(squares) * np.sqrt(raw_squares)


def _accurate_factor(total: Gram, within: Array, squares: Array) -> RFactor | None:
    """The factor of the products that are left, unless too many digits cancelled."""
    if (within.diagonal() * _MAX_CANCELLATION <= squares).any():
        return None
    products = np.zeros_like(total.products)
    products[0, 0], products[1:, 1:] = total.products[0, 0], within
    r_factor = replace(total, products=products, shift=np.zeros_like(total.shift)).cholesky()
    if r_factor is None:
        return None
    inverse = invert_triangle(r_factor.factor[1:, 1:] / np.sqrt(squares))
    return r_factor if np.square(inverse).sum(axis=1).max() <= _MAX_CANCELLATION else None
