"""Cox's partial likelihood as a function of the slopes b, with η = Xb + offset.

With m the mean of x over an event's risk set and V its covariance there, both weighted by risk,

    U = Σ over events of w (x - m),    I = Σ over events of w V = X' diag(expected) X - Σ w m m'.

So a Newton step is one read of X for the means, and two Gram matrices. A row's score is
w δ (x - m) - Σ over its risk sets of r dΛ (x - m) (Lin and Wei, JASA, 1989).
"""

import operator
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from oblong.core.lazy import lazy
from oblong.core.linalg.gram import gram_products
from oblong.core.linalg.vector_products import shifted_products, transposed_product
from oblong.core.ranges import ranges_of
from oblong.core.records import Array
from oblong.core.risk_sets import PartialLikelihood, RiskSets
from oblong.core.rows.block import weighted
from oblong.core.rows.matrix import Matrix
from oblong.core.rows.passes import row_ranges
from oblong.core.threads import map_threads, stop_if_abandoned

_TILE_CELLS = 2**18  # Two megabytes: a tile stays in the last cache, and outweighs its calls.
_KERNEL_CELLS = 2**14  # Below this, a call to the Gram kernel costs more than NumPy's product.
_THREADED_CELLS = 2**18  # Less work than a millisecond is not worth handing to a thread.


def weighted_products(X: Array, weights: Array) -> Array:
    """X' diag(weights) X, for weights that are not negative."""
    if X.size < _KERNEL_CELLS:
        return X.T * weights @ X
    shift = np.zeros(X.shape[1] + 1)
    return gram_products(Matrix(X, len(X)), shift, None, weights, compiled=True)[1:-1, 1:-1]


@dataclass(frozen=True)
class CoxLikelihood:
    """``X`` is centred and row-major, and its rows and the ``offset`` are in the sets' order."""

    X: Array
    sets: RiskSets
    offset: Array | None = None

    def __call__(self, slopes: Array) -> "CoxExpansion":
        predictor, shift = np.empty(len(self.X)), np.zeros(len(slopes))

        def fill(rows: slice, X: Matrix) -> None:
            predictor[rows] = shifted_products(X, shift, [np.append(0.0, slopes)])[0]

        self.over_rows(fill)
        if self.offset is not None:
            predictor += self.offset
        return CoxExpansion(self, predictor, self.sets.evaluate(predictor))

    def over_rows(self, work: Callable[[slice, Matrix], Any]) -> list[Any]:
        X = Matrix(self.X, len(self.X))
        return self.together(
            [lambda rows=rows: work(rows, X.select(rows)) for rows in row_ranges(*self.X.shape)]
        )

    def together(self, tasks: Sequence[Callable[..., Any]]) -> list[Any]:
        """The results of some tasks, which run on threads if X is large."""
        if self.X.size < _THREADED_CELLS:
            return [task() for task in tasks]
        return list(map_threads(operator.call, tasks))


@dataclass(frozen=True)
class CoxExpansion:
    """The likelihood at one ``predictor``. Each derivative is computed when it is first read."""

    of: CoxLikelihood
    predictor: Array
    partial: PartialLikelihood

    @property
    def log_likelihood(self) -> float:
        return self.partial.log_likelihood

    @lazy
    def gradient(self) -> Array:
        residuals, shift = self.partial.residuals, np.zeros(self.of.X.shape[1])
        parts = self.of.over_rows(lambda rows, X: transposed_product(X, shift, residuals[rows]))
        return np.sum(parts, axis=0)[1:]

    @lazy
    def information(self) -> Array:
        def of_means() -> Array:
            return np.sum([self.mean_products(*tile, [1.0])[0] for tile in self.tiles()], axis=0)

        means, rows = self.of.together([of_means, lambda: self.row_products(None)])
        return rows - means

    def _exposures(self, factors: Array | None) -> Array:
        return self.partial.expected if factors is None else self.partial.exposures(factors)

    def row_products(self, factors: Array | None) -> Array:
        """The sum over events of w E[x x'], with each set's times any factor."""
        return weighted_products(self.of.X, np.maximum(self._exposures(factors), 0.0))

    def tiles(self) -> Iterator[tuple[slice, Array, Array]]:
        """Ranges of the sets, each with its `PartialLikelihood.means`."""
        X = self.of.X
        running = np.zeros(X.shape[1])
        for sets in ranges_of(max(_TILE_CELLS // max(X.shape[1], 1), 256), len(self.of.sets.times)):
            stop_if_abandoned()
            yield sets, *self.partial.means(X, sets, running)

    def mean_products(
        self, sets: slice, means: Array, gaps: Array, factors: Sequence[Array | float]
    ) -> Array:
        """The sum over a tile's events of w m m', with each set's times each of some factors."""
        _, _, c, squares = self.partial.sums[:, sets]
        weights = [self.of.sets.set_weights[sets] * factor for factor in factors]
        if (is_tied := c > 0).any():
            means = np.vstack([means + c[:, None] * gaps, gaps[is_tied]])
            weights = [np.append(each, (each * (squares - c * c))[is_tied]) for each in weights]
        return np.array([weighted_products(means, each) for each in weights])

    def _exposed_means(self, means: Array, gaps: Array, factors: Array | None = None) -> Array:
        """For each row, the sum over its risk sets of r dΛ m, with each set's times any factor."""
        sets, (totals, tied, c, squares) = self.of.sets, self.partial.sums[:, :, None]
        weights = weighted(sets.set_weights, factors)[:, None]
        sums = sets.while_at_risk(weights / totals * ((1 + c) * means + (c + squares) * gaps))
        if c.any():
            relief = weights / np.where(c > 0, tied, 1.0) * (c * means + squares * gaps)
            sums[sets.is_event] -= relief[sets.first[sets.is_event]]
        sums *= self.partial.risks[:, None]
        return sums

    def scores(self, factors: Array | None = None) -> tuple[Array, Array]:
        """Each row's score, and its sum of r dΛ (x - m), with each set's part times any factor."""
        X, sets = self.of.X, self.of.sets
        means, gaps = self.partial.means(X)
        exposed = self._exposures(factors)[:, None] * X - self._exposed_means(means, gaps, factors)
        events, scores = np.flatnonzero(sets.is_event), -exposed
        means += self.partial.sums[2, :, None] * gaps
        owners = sets.first[events]
        weights = sets.weights[events] * (1.0 if factors is None else factors[owners])
        scores[events] += weights[:, None] * (X[events] - means[owners])
        return scores, exposed

    @lazy
    def score_rows(self) -> tuple[Array, Array]:
        """Each row's score, and a root of the information that it holds.

        That is its distance from its risk sets' means, times the root of its expected events. By
        Jensen's inequality the products of these add up to a little less than I.
        """
        (scores, exposed), expected = self.scores(), self.partial.expected
        return scores, exposed / np.sqrt(np.where(expected > 0, expected, np.inf))[:, None]

    def penalty_gradient(self, root: Array) -> Array:
        """½ Σ over events of w E[(x - m) (x - m)' I⁻¹ (x - m)] (Heinze and Schemper, 2001)."""
        X, sets, partial = self.of.X, self.of.sets, self.partial
        whitened = X @ root
        squares = np.vecdot(whitened, whitened)
        means, gaps = partial.means(np.column_stack([X, squares]))
        crossed = np.vecdot(whitened, self._exposed_means(means[:, :-1], gaps[:, :-1]) @ root)
        owners = sets.event_sets
        c = partial.sums[0, owners] / partial.denominators - 1
        each = means[owners] + c[:, None] * gaps[owners]
        of_means = 2 * np.square(each[:, :-1] @ root).sum(axis=1) - each[:, -1]
        of_rows = partial.expected * squares - 2 * crossed
        return (of_rows @ X + (sets.tie_weights * of_means) @ each[:, :-1]) / 2
