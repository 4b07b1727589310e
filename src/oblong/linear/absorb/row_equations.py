"""The normal equations D'WD e = D'Wa of effects with slopes, solved from the rows' codes.

Within each level, Gram and Schmidt's process makes the constant and the slopes orthogonal, and
finds the slopes that the level has too few rows for. Each category's block of D'WD is then
diagonal. The largest, D₁, is eliminated exactly, which leaves the others, D₂, with the Schur
complement (Golub and Van Loan, Matrix Computations, sections 3.2 and 5.2)

    S = D₂'WD₂ - C'(D₁'WD₁)⁻C,    C = D₁'WD₂.

A small S is formed and decomposed. A large one is applied through the rows, by conjugate gradients.
Either way the later effects are the solution with the least weighted sum of squares.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property, partial, reduce
from itertools import combinations
from operator import iadd

import numpy as np

from oblong.core.linalg.vectors import padded_zeros
from oblong.core.ranges import ranges_of, ranges_within
from oblong.core.records import Array
from oblong.core.rows.block import Block
from oblong.core.rows.matrix import Matrix, read_only
from oblong.core.rows.shelf import Shelf
from oblong.core.threads import map_threads
from oblong.linear.absorb import row_kernels
from oblong.linear.absorb.coded_rows import TILE_CELLS, CodedRows, empty_sums, product
from oblong.linear.absorb.equations import ZERO_EIGENVALUE, LevelEquations, inverse_of
from oblong.linear.absorb.levels import EffectTerm, LevelCodes

Columns = tuple[Matrix, Array]  # X and y.

# A slope is left out of a level if the earlier terms leave less than this share of its norm. A
# cubic in ten calendar years keeps 2e-9, and rounding, magnified by the steps before, leaves 1e-13.
_NO_VARIATION = 1e-11
# S is formed if that costs less than some fifty steps of conjugate gradients, at about a hundred
# operations a row each, or less than a second. Its decomposition takes 10 n³ operations.
_MOST_DENSE_EFFECTS, _DENSE_WORK_PER_ROW, _DENSE_WORK = 1500, 5000, 2**32
_CROSS_CELLS = 2**23  # 64 MB of C at a time.
_MOST_TASKS, _TASK_CELLS = 4, 2**20  # Each further task has sums of its own, up to 8 MB in all.
# Random vectors whose parts in the null space of S span it, if it has fewer dimensions.
_PROBES = (8, 64)
# Such parts have norms near 1. The solver leaves its tolerance over the least eigenvalue of S.
_PROBE_NORM = 1e-3


@dataclass(frozen=True)
class _Step:
    """In each level, ``term`` gave up a multiple of the earlier term ``pivot``."""

    term: EffectTerm
    pivot: EffectTerm
    multiples: Array

    def apply(self, rows: CodedRows) -> CodedRows:
        codes, offset, pivots = rows.arguments(self.pivot)
        values = rows.values[self.term.number].copy()
        start = self.pivot.span.start
        row_kernels.add_effects(codes, offset - start, pivots, read_only(-self.multiples), values)
        return rows.with_values(self.term, values)


class RowEquations(LevelEquations):
    """``rows`` hold the orthogonal terms, and ``weights`` their sums of squares, or 0 if none."""

    def __init__(self, codes: LevelCodes, rows: Shelf[CodedRows]) -> None:
        self.codes, self.rows = codes, rows
        self.steps: list[_Step] = []
        super().__init__(np.zeros(codes.n_values), (), codes.spans, is_thin=True)
        self.raw_squares, self.n_rows = np.zeros(codes.n_values), 0
        for term in codes.terms:
            self._orthogonalise(term)
        self.first_terms = [term for term in codes.terms if term.category == 0]
        self.later_terms = [term for term in codes.terms if term.category > 0]
        self.first, self.later = _places(self.first_terms), _places(self.later_terms)
        self.inverses = inverse_of(self.weights[self.first], 0.0)[:, None]
        self.later_inverses = inverse_of(self.weights[self.later], 0.0)[:, None]

    def _orthogonalise(self, pivot: EffectTerm) -> None:
        """Measure a term, and take it out of the later ones of its category."""
        own = [term for term in self.codes.terms[pivot.number :] if term.category == pivot.category]
        products, self.n_rows = np.zeros(len(self.weights)), 0
        for rows in self.rows:
            self.n_rows += len(rows)
            weighted = product(rows.weights, rows.values[pivot.number])
            for term in own:
                row_kernels.add_values(*rows.arguments(term), weighted, products)
        squares = products[pivot.span]
        self.raw_squares[pivot.span] += squares
        squares[squares <= _NO_VARIATION**2 * self.raw_squares[pivot.span]] = 0.0
        self.weights[pivot.span] = squares
        steps = [
            _Step(term, pivot, products[term.span] * inverse_of(squares, 0.0)) for term in own[1:]
        ]
        for step in steps:
            self.raw_squares[step.term.span] += step.multiples**2 * squares
        if steps:
            self.steps += steps
            self.rows = self.rows.map(partial(_after, steps))

    def as_given(self, effects: Array) -> Array:
        """From effects of the orthogonal terms to those of the given ones, in place."""
        for step in reversed(self.steps):
            effects[step.pivot.span] -= step.multiples[:, None] * effects[step.term.span]
        return effects

    def as_orthogonal(self, sums: Array) -> Array:
        """From sums over the given terms to those over the orthogonal ones, in place."""
        for step in self.steps:
            sums[step.term.span] -= step.multiples[:, None] * sums[step.pivot.span]
        return sums

    def column_sums(self, rows: Shelf[CodedRows], columns: Shelf[Columns], shift: Array) -> Array:
        """D'W([X, y] - shift). While the sums are small, each of a few tasks has its own."""
        n_tasks = min(_MOST_TASKS, len(rows), 1 + _TASK_CELLS // (len(self.weights) * len(shift)))

        def task(first: int) -> Array:
            sums = padded_zeros(len(self.weights), len(shift))
            for k in range(first, len(rows), n_tasks):
                rows[k].add_column_sums(self.codes.terms, *columns[k], shift, sums)
            return sums

        return np.ascontiguousarray(
            reduce(iadd, map_threads(task, range(n_tasks)))[:, : len(shift)]
        )

    def solve(
        self, totals: Array, shift: Array, squares: Array, sizes: Array, start: Array | None
    ) -> tuple[Array, Array]:
        """``totals`` are sums over the orthogonal terms, and are already about ``shift``."""
        explained = self._solve_in_place(totals, squares, sizes)
        effects = self.as_given(totals)
        effects[: self.low] += shift
        return effects, explained

    def effects_of(self, sums: Array) -> Array:
        """(D'WD)⁻ times some sums over the given terms, which are overwritten."""
        sums = self.as_orthogonal(sums)
        squares = np.zeros(sums.shape[1])
        if not self.is_dense:  # Only the iteration needs them, to know when to stop.
            squares = np.einsum("i,ij,ij->j", inverse_of(self.weights, 0.0), sums, sums)
        self._solve_in_place(sums, 2 * squares, squares)
        return self.as_given(sums)

    def null_part(self, effects: Array) -> Array:
        """What the rows leave open of a vector: D times it is zero where they have weight."""
        orthogonal = effects.copy()
        for step in self.steps:
            orthogonal[step.pivot.span] += step.multiples * orthogonal[step.term.span]
        sums = np.zeros(len(effects))
        for rows in self.rows:
            weighted = product(rows.weights, rows.times(self.codes.terms, orthogonal))
            for term in self.codes.terms:
                row_kernels.add_values(*rows.arguments(term), weighted, sums)
        squares = np.array([self.weights @ orthogonal**2])
        self._solve_in_place(found := sums[:, None], len(self.codes.spans) * squares, squares)
        return effects - self.as_given(found)[:, 0]

    def _solve_in_place(self, sums: Array, squares: Array, sizes: Array) -> Array:
        """Turn the sums into effects, and give the products that those explain."""
        explained, target = np.zeros((sums.shape[1],) * 2), sums[self.later].copy()
        for places, rows in self._first_ranges(sums.shape[1]):
            means = sums[places] * self.inverses[rows]
            explained += means.T @ sums[places]
            sums[places] = means
            if self._cross is not None:
                target -= self._cross[rows].T @ means
        if self.later_terms:
            if self._cross is None:
                target += self._product(self.first_terms, self.later_terms, sums)[self.later]
            later, residuals = self._solve_later(target, squares - explained.diagonal(), sizes)
            explained += target.T @ later + later.T @ residuals
            sums[self.later] = later
            self._take_from_first(sums)
        return (explained + explained.T) / 2

    def _first_ranges(self, width: int) -> Iterator[tuple[slice, slice]]:
        """Places of the first category's effects and their rows of C, as many as stay in cache."""
        for k, term in enumerate(self.first_terms):
            for levels in ranges_within(
                TILE_CELLS, self.low, max(width, len(self.later_inverses)), 256
            ):
                places, rows = (
                    slice(levels.start + start, levels.stop + start)
                    for start in (term.span.start, k * self.low)
                )
                yield places, rows

    def _take_from_first(self, effects: Array) -> None:
        """From the first category's effects, take those that it has in D₂ times the later ones."""
        if self._cross is None:
            sums = self._product(self.later_terms, self.first_terms, effects)
        later = effects[self.later]
        for places, rows in self._first_ranges(effects.shape[1]):
            taken = -sums[places] if self._cross is None else self._cross[rows] @ later
            effects[places] -= taken * self.inverses[rows]

    def _solve_later(self, target: Array, left: Array, sizes: Array) -> tuple[Array, Array]:
        if (root := self.inverse_root) is not None:
            return root @ (root.T @ target), np.zeros_like(target)
        later, residuals = padded_zeros(*target.shape), padded_zeros(*target.shape)
        width = target.shape[1]
        residuals[:, :width], padding = target, (0, later.shape[1] - width)
        self._iterate(later, residuals, np.pad(left, padding), np.pad(sizes, padding))
        return later[:, :width], residuals[:, :width]

    def _product(
        self, sources: Sequence[EffectTerm], targets: Sequence[EffectTerm], vectors: Array
    ) -> Array:
        """Minus a block of D'WD times some vectors."""
        sums = np.zeros(vectors.shape)
        for rows in self.rows:
            for _, part, tile in rows.zero_tiles(vectors.shape[1]):
                part.subtract(sources, vectors, tile)
                part.add_sums(targets, tile, sums)
        return sums

    def _residualised_on_first(self, later: Array) -> Array:
        """Effects that give what the first category leaves of D₂ times some vectors."""
        effects = np.zeros((len(self.weights), later.shape[1]))
        effects[self.later] = later
        if self.later_terms:
            self._take_from_first(effects)
        return effects

    def _residuals(self, later: Array, sums: Array | None = None) -> Array:
        """Minus S times some vectors."""
        return self._product(
            self.codes.terms, self.later_terms, self._residualised_on_first(later)
        )[self.later]

    def _preconditioned(self, residuals: Array) -> Array:
        return residuals * self.later_inverses

    @property
    def is_dense(self) -> bool:
        n_first, n_later = len(self.inverses), len(self.later_inverses)
        most_work = _DENSE_WORK + _DENSE_WORK_PER_ROW * self.n_rows
        return n_later <= _MOST_DENSE_EFFECTS and n_first * n_later**2 <= most_work

    @cached_property
    def _cross(self) -> Array | None:
        """C, if it is small enough to keep."""
        is_small = len(self.inverses) * len(self.later_inverses) <= _CROSS_CELLS
        is_wanted = is_small and self.is_dense and self.later_terms
        return self._cross_of(slice(0, self.low)) if is_wanted else None

    def _cross_of(self, levels: slice) -> Array:
        """The rows of C for some levels, term after term."""
        n_levels, n_later = levels.stop - levels.start, len(self.later_inverses)
        cross = empty_sums(len(self.first_terms), n_levels, n_later)
        for rows in self.rows:
            for term, table in zip(self.first_terms, cross, strict=True):
                for other, column in self._later_offsets:
                    _add_pairs(rows, term, -levels.start, other, column, table)
        return cross.reshape(-1, n_later)

    def _crosses(self) -> Iterator[tuple[Array, Array]]:
        """Each part of C, and the inverse weights of its rows."""
        if self._cross is not None:
            yield self._cross, self.inverses
            return
        by_term = self.inverses.reshape(len(self.first_terms), -1)
        for levels in ranges_of(_CROSS_CELLS // len(by_term) // len(self.later_inverses), self.low):
            yield self._cross_of(levels), by_term[:, levels].reshape(-1, 1)

    @cached_property
    def _later_offsets(self) -> list[tuple[EffectTerm, int]]:
        """Each later term, and what turns its codes into positions among the later effects."""
        found, start = [], 0
        for term in self.later_terms:
            found.append((term, start + term.offset - term.span.start))
            start += term.span.stop - term.span.start
        return found

    @cached_property
    def inverse_root(self) -> Array | None:
        """R with RR' = S⁺, with a column for each dimension of S; None if S is too large."""
        if not self.is_dense:
            return None
        matrix = np.zeros((len(self.later_inverses),) * 2)
        for (term, row), (other, column) in combinations(self._later_offsets, 2):
            for rows in self.rows if term.category != other.category else ():
                _add_pairs(rows, term, row, other, column, matrix)
        matrix += matrix.T + np.diag(self.weights[self.later])
        for cross, inverses in self._crosses() if self.later_terms else ():
            for rows_of_c in ranges_within(TILE_CELLS, len(cross), len(matrix), 1024):
                scaled = cross[rows_of_c] * np.sqrt(inverses[rows_of_c])
                matrix -= scaled.T @ scaled
        scales = np.sqrt(self.later_inverses)
        values, vectors = np.linalg.eigh(matrix * scales * scales.T)
        kept = values > ZERO_EIGENVALUE
        return vectors[:, kept] / np.sqrt(values[kept]) * scales

    @cached_property
    def rank(self) -> int:
        """That of D. It is too high only if a large S lacks more dimensions than are probed."""
        if self.inverse_root is not None:
            return int(np.count_nonzero(self.inverses)) + self.inverse_root.shape[1]
        rng, weights = np.random.default_rng(0), self.weights[self.later, None]
        for n_probes in _PROBES:
            probes = rng.normal(size=(len(weights), n_probes)) * np.sqrt(self.later_inverses)
            squares = np.full(n_probes, float(len(weights)))
            found, _ = self._solve_later(-self._residuals(probes), squares, squares)
            null_parts = (probes - found) * np.sqrt(weights)
            if (n_redundant := int(np.linalg.matrix_rank(null_parts, _PROBE_NORM))) < n_probes:
                break
        return int(np.count_nonzero(self.weights)) - n_redundant

    def effect_squares(self, effects: Array) -> Array:
        return self.raw_squares[self.low :] @ np.square(effects[self.low :])

    def forget_tables(self) -> None:
        vars(self).pop("_cross", None)

    def leverage(self) -> "RowLeverage | None":
        if (root := self.inverse_root) is None:
            return None
        inverses = inverse_of(self.weights, 0.0)
        return RowLeverage(self.codes, self.steps, inverses, self._residualised_on_first(root))


@dataclass(frozen=True)
class RowLeverage:
    """Each row's leverage on D. D times ``whitened`` is an orthonormal basis of D₂ beside D₁."""

    codes: LevelCodes
    steps: Sequence[_Step]
    inverses: Array
    whitened: Array

    def __call__(self, block: Block) -> Array:
        rows, terms = _after(self.steps, CodedRows.of(self.codes, block)), self.codes.terms
        squares = CodedRows(rows.codes, tuple(map(np.square, rows.values)), rows.weights)
        leverage = squares.times([term for term in terms if term.category == 0], self.inverses)
        for within, part, tile in rows.zero_tiles(self.whitened.shape[1]):
            part.subtract(terms, self.whitened, tile)
            leverage[within] += np.vecdot(tile, tile)
        return leverage if block.weights is None else leverage * block.weights


def _after(steps: Sequence[_Step], rows: CodedRows) -> CodedRows:
    for step in steps:
        rows = step.apply(rows)
    return rows


def _places(terms: Sequence[EffectTerm]) -> slice | Array:
    if len(terms) < 2:
        return terms[0].span if terms else slice(0, 0)
    return np.concatenate([np.arange(term.span.start, term.span.stop) for term in terms])


def _add_pairs(
    rows: CodedRows, term: EffectTerm, row: int, other: EffectTerm, column: int, table: Array
) -> None:
    (codes, _, values), (other_codes, _, others) = rows.arguments(term), rows.arguments(other)
    factors = product(rows.weights, values, others)
    row_kernels.add_pairs(codes, row, other_codes, column, factors, table)
