"""Each treated row's effect: its outcome, less what a fit to the untreated rows predicts for it.

With Z = [D, X] the effects' columns and the covariates, an average Σ a τ of those is linear in the
outcomes. An untreated row has the weight -w z'λ in it, with λ = (Z₀'W₀Z₀)⁻ Z₁'a (Borusyak, Jaravel
and Spiess, 2024, "Revisiting event-study designs: robust and efficient estimation").
"""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import partial

import numpy as np

from oblong.core.linalg.products import linear_predictor
from oblong.core.linalg.tiles import row_major_tiles
from oblong.core.ranges import ranges_within
from oblong.core.records import Array
from oblong.core.rows.matrix import Matrix, read_only
from oblong.core.rows.shelf import Shelf
from oblong.core.threads import map_threads
from oblong.linear.absorb import row_kernels
from oblong.linear.absorb.coded_rows import ONES, TILE_CELLS, CodedRows, empty_sums, product
from oblong.linear.absorb.equations import inverse_of
from oblong.linear.absorb.levels import EffectTerm
from oblong.linear.absorb.projection import Projection
from oblong.linear.absorb.row_equations import RowEquations
from oblong.linear.solution import Solution
from oblong.staggered import kernels
from oblong.staggered.panel import Panel, PanelRows
from oblong.staggered.records import LeftOut

# A null vector of size 1 moves an identified row by the solver's tolerance, 1e-9, at most a
# thousand times magnified. It moves any other by less with a chance of about one in a million.
_UNMOVED = 1e-6
# Covariates may be collinear only to single precision, 2e-7, so their part in it is smaller.
_COVARIATES_SHARE = 0.01
_MOST_TABLE_CELLS = 2**23  # 64 MB.


@dataclass(frozen=True)
class Residuals:
    """The untreated rows of a block, or the treated ones, and what the fit leaves of each."""

    coded: CodedRows
    clusters: Array
    cells: Array
    counts: Array
    X: Matrix
    values: Array

    @property
    def weights(self) -> Array:
        return read_only(self.coded.weights)

    def add_by_column(
        self, rows: Array, offset: int, columns: Array, values: Array, table: Array
    ) -> None:
        """Add the weighted values to some rows of a table, each under its cell's column."""
        rows, cells, columns = map(read_only, (rows, self.cells, columns))
        kernels.add_by_column(rows, offset, cells, columns, product(self.weights, values), table)


@dataclass(frozen=True)
class Coefficients:
    """Of the effects and of the covariates, with a column for each of some vectors."""

    effects: Array
    slopes: Array


@dataclass(frozen=True)
class Imputation:
    """The fit to the untreated rows."""

    panel: Panel
    projection: Projection
    solution: Solution

    @property
    def equations(self) -> RowEquations:
        assert isinstance(self.projection.equations, RowEquations)
        return self.projection.equations

    def predictor(self, coded: CodedRows, X: Matrix, effects: Array, slopes: Array) -> Array:
        values = coded.times(self.equations.codes.terms, effects)
        return values + linear_predictor(X, slopes, 0.0) if slopes.any() else values

    def split(self) -> tuple[Shelf[Residuals], Shelf[Residuals], LeftOut]:
        """The untreated rows, the treated ones that can be imputed, and counts of the others."""
        panel, is_empty = self.panel, self.equations.weights == 0
        effects = self.projection.effects @ np.append(-self.solution.slopes, 1.0)
        untreated, treated = (Shelf[Residuals](panel.rows.on_disk) for _ in range(2))
        lost, n_other = np.zeros(len(is_empty)), 0
        divide = partial(self._divided, effects, self._null_vector())
        for off, on, unfixed in map_threads(divide, panel.rows):
            for shelf, part in ((untreated, off), (treated, on)):
                if part is not None:
                    shelf.add(part)
            if unfixed is not None:
                counts = (
                    unfixed.counts.copy() if len(unfixed.counts) else np.ones(len(unfixed.cells))
                )
                for codes in unfixed.coded.codes[[panel.unit, panel.period]]:
                    add_by(codes, counts * is_empty[codes], ONES, lost)
                    counts[is_empty[codes]] = 0.0
                n_other += int(counts.sum())
        units, periods = (lost[panel.levels.codes.spans[f]] for f in (panel.unit, panel.period))
        n_units, n_periods = int(np.count_nonzero(units)), int(np.count_nonzero(periods))
        left_out = LeftOut(n_units, int(units.sum()), n_periods, int(periods.sum()), n_other)
        return untreated, treated, left_out

    def _divided(
        self, effects: Array, null: tuple[Array, Array] | None, part: PanelRows
    ) -> list[Residuals | None]:
        """The untreated rows, the treated ones that the fit determines, and the other treated."""
        is_used = part.coded.weights > 0 if len(part.coded.weights) else True
        values = self.predictor(part.coded, part.X, effects, self.solution.slopes)
        np.subtract(part.y, values, out=values)
        is_on, is_fixed = part.is_on & is_used, np.ones(len(values), dtype=bool)
        if null is not None:
            is_fixed = np.abs(self.predictor(part.coded, part.X, *null)) <= _UNMOVED
        found: list[Residuals | None] = []
        for marked in (~part.is_on & is_used, is_on & is_fixed, is_on & ~is_fixed):
            if not len(rows := np.flatnonzero(marked)):
                found.append(None)
                continue
            coded = part.coded.take(rows)
            counts = part.counts.take(rows) if len(part.counts) else ONES
            X = part.X.select(rows) if part.X.n_columns else Matrix([], len(rows))
            cells = self.panel.cells_of(coded)
            found.append(
                Residuals(coded, part.clusters.take(rows), cells, counts, X, values.take(rows))
            )
        return found

    def _null_vector(self) -> tuple[Array, Array] | None:
        """Effects and slopes that give 0 on the untreated rows, and only on rows that those fix.

        None if they fix all: each category after the first then costs the rank just its constant.
        """
        equations, rng, codes = self.equations, np.random.default_rng(0), self.equations.codes
        if equations.rank > codes.n_values - len(codes.spans) and self.solution.relations is None:
            return None
        sizes = equations.raw_squares.copy()
        for term in codes.terms:
            weights = equations.weights[codes.spans[term.category]]
            sizes[term.span] *= inverse_of(weights, 0.0)
        start = rng.uniform(1, 2, len(sizes)) / np.sqrt(np.where(sizes > 0, sizes, 1.0))
        effects = equations.null_part(start)
        effects[np.flatnonzero(equations.weights[: codes.n_levels] == 0)] = np.nan
        slopes = np.zeros(len(self.solution.slopes))
        if (relations := self.solution.relations) is not None:
            norms = self.projection.norms[:-1][~self.solution.kept[1:]]
            sizes = np.where(norms > 0, norms / self.projection.r_factor.total_weight**0.5, 1.0)
            multiples = _COVARIATES_SHARE * rng.uniform(1, 2, len(sizes)) / sizes
            slopes = relations.vectors[1:] @ multiples
        return effects - self.projection.effects[:, :-1] @ slopes, slopes

    def sums_by(self, rows: Iterable[Residuals], columns: Array, width: int) -> Coefficients:
        """Z'W times indicators of some groups of cells. ``columns`` has each cell's, or -1."""
        terms, n_slopes = self.equations.codes.terms, len(self.solution.slopes)
        effects, slopes = empty_sums(terms[-1].span.stop, width), np.zeros((width + 1, n_slopes))
        for part in rows:
            for term in terms:
                codes, offset, values = part.coded.arguments(term)
                part.add_by_column(codes, offset, columns, values, effects)
            if n_slopes:
                _add_covariates(
                    part.X, read_only(columns.take(part.cells)), 1, part.weights, slopes
                )
        return Coefficients(effects, slopes[1:].T)

    def cluster_weights(
        self, rows: Iterable[Residuals], columns: Array, sums: Coefficients
    ) -> Array:
        """Each cluster's weight in the groups. If the clusters are absorbed, a view of the sums."""
        if (cluster := self.panel.cluster) is not None:
            return sums.effects[self.equations.codes.spans[cluster]]
        weights = np.zeros((self.panel.n_clusters, sums.effects.shape[1]))
        for part in rows:
            part.add_by_column(part.clusters, 0, columns, ONES, weights)
        return weights

    def solve(self, sums: Coefficients) -> Coefficients:
        """(Z₀'W₀Z₀)⁻ times the sums, whose ``effects`` are overwritten."""
        of_covariates, root = self.projection.effects[:, :-1], self.solution.root[1:]
        slopes = root @ (root.T @ (sums.slopes - of_covariates.T @ sums.effects))
        effects = self.equations.effects_of(sums.effects)
        if len(slopes):
            effects -= of_covariates @ slopes
        return Coefficients(effects, slopes)


class ClusterSums:
    """Each cluster's Z'We, for residuals e of the untreated rows, ready to be multiplied by λ.

    The clusters' own category adds nothing, since e is orthogonal to each of its levels.
    """

    def __init__(self, fit: Imputation, rows: Shelf[Residuals]) -> None:
        self.rows, n_clusters = rows, fit.panel.n_clusters
        self.of_covariates = np.zeros((n_clusters, len(fit.solution.slopes)))
        self.tables: list[tuple[EffectTerm, Array]] = []
        self.too_large: list[EffectTerm] = []
        for term in (t for t in fit.equations.codes.terms if t.category != fit.panel.cluster):
            if n_clusters * (width := term.span.stop - term.span.start) <= _MOST_TABLE_CELLS:
                self.tables.append((term, empty_sums(n_clusters, width)))
            else:
                self.too_large.append(term)
        for part in rows:
            weighted, clusters = product(part.weights, part.values), read_only(part.clusters)
            _add_covariates(part.X, clusters, 0, weighted, self.of_covariates)
            for term, table in self.tables:
                codes, offset, values = part.coded.arguments(term)
                first = offset - term.span.start
                row_kernels.add_pairs(clusters, 0, codes, first, product(weighted, values), table)

    def subtract_from(
        self, scores: Array, found: Coefficients, scales: Array | float = 1.0
    ) -> None:
        """Take the products with λ from the scores, each column times its scale."""
        pairs = [(table, found.effects[term.span] * scales) for term, table in self.tables]
        pairs += [(self.of_covariates, found.slopes * scales)] * bool(len(found.slopes))
        for rows in ranges_within(TILE_CELLS, len(scores), scores.shape[1], 256):
            for table, vectors in pairs:
                scores[rows] -= table[rows] @ vectors
        for term in self.too_large:
            vectors = read_only(found.effects[term.span] * -scales)
            for part in self.rows:
                codes, offset, values = part.coded.arguments(term)
                factors = product(part.weights, part.values, values)
                clusters = read_only(part.clusters)
                kernels.add_to_clusters(
                    clusters, codes, offset - term.span.start, factors, vectors, scores
                )


def add_by(groups: Array, values: Array, others: Array, sums: Array) -> None:
    """Add each row's product of two factors, which may be empty for ones, to its group's sum."""
    row_kernels.add_values(read_only(groups), 0, read_only(values), read_only(others), sums)


def _add_covariates(X: Matrix, groups: Array, offset: int, factors: Array, sums: Array) -> None:
    for rows, tile in row_major_tiles(X) if X.n_columns else ():
        row_kernels.add_tile(groups[rows], offset, ONES, factors[rows], tile, sums)
