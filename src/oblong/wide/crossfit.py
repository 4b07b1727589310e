"""The default: many kinds of model, weighted by how they predict rows that they never saw.

Each candidate c is fitted without each fold k, giving f_ck. Its predictions of the folds choose the
weights ω (stacking: Wolpert, 1992; Breiman, 1996), and the result is Σ_c ω_c mean_k f_ck.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from itertools import product

import numpy as np

from oblong.core.folds import without_rows
from oblong.core.progress import progress
from oblong.core.records import Array
from oblong.core.threads import map_threads
from oblong.penalized.likelihoods import Likelihood
from oblong.penalized.sparse_columns import AnyColumns
from oblong.wide.candidates import AnyCandidates, Average
from oblong.wide.library import library_for
from oblong.wide.sample import single_responses
from oblong.wide.screening import leading_columns
from oblong.wide.shape_search import find_shapes
from oblong.wide.shapes import Shapes, with_shapes
from oblong.wide.tails import transformed_columns
from oblong.wide.weights import Stack, stack_candidates

# The size of the second library, which sets its cost. The first has every column.
_COLUMNS_BESIDE_SHAPES, _USUAL_SHAPES = 128, 16
_FEW_CELLS = 50_000  # Below this, threads only fight for the GIL.


@dataclass(frozen=True)
class FoldFit:
    """Candidates from one fold, and their predictors of its rows, each (n_models, n_rows, K).

    If they use only some ``columns`` of Z, their own are those and then any ``shapes``.
    """

    candidates: list[AnyCandidates]
    predictors: list[Array]
    columns: Array | None = None
    shapes: Shapes | None = None


FoldFitter = Callable[[int], FoldFit]


@dataclass(frozen=True)
class Crossfit:
    """Standardised columns, a response and its folds.

    The candidates are fitted under the ``likelihood``'s weights, and judged under ``row_weights``,
    which also hold the inverse propensities.
    """

    Z: AnyColumns
    likelihood: Likelihood
    row_weights: Array
    folds: Sequence[Array]
    free: Array

    def average(
        self, *, clusters: Array | None, curved: Sequence[int], transform_tails: bool
    ) -> Average:
        """Each fold searches for shapes in the ``curved`` ones of the `single_responses`."""
        fitters = {"": self._all_columns()}
        tails = None
        if transform_tails:
            residuals = [_residuals(self._without(rows)) for rows in [*self.folds, np.arange(0)]]
            tails = transformed_columns(
                np.asarray(self.Z), self.likelihood.weights, residuals, _COLUMNS_BESIDE_SHAPES
            )
        if curved or tails:
            fitters[", with shapes"] = self._with_shapes(clusters, curved, tails)
        return self._stacked(fitters)[0]

    def shortlisted(self, count: int) -> tuple[Average, Average]:
        """The average of all the columns, and one of its ``count`` leading ones and the free.

        Each fold's list comes from its own candidates and weights, so no row helps to choose the
        columns that predict it. The final list is refitted on all rows.
        """
        full, by_fold, fold_stacks = self._stacked({"": self._all_columns()})
        others = np.delete(np.arange(self.Z.shape[1]), self.free)

        def fit_list(slopes: Array, rows: Array) -> FoldFit:
            likelihood = self._without(rows)
            sizes = np.linalg.norm(slopes, axis=0)
            if np.count_nonzero(sizes[others]) < count:  # Covariances then fill the list.
                sizes += 1e-9 * np.linalg.norm(_residuals(likelihood).T @ self.Z, axis=0)
            columns = np.union1d(self.free, others[leading_columns(sizes[others], count)])
            return self._fit_table(self.Z[:, columns], columns, len(columns), likelihood, rows)

        def fit_fold(k: int) -> FoldFit:
            slopes = self._combined([by_fold[k]], fold_stacks[k].weights)[0]
            return fit_list(slopes, self.folds[k])

        final = fit_list(full.slopes, np.arange(0))
        return full, replace(self._stacked({"": fit_fold}, final)[0], columns=final.columns)

    def _without(self, rows: Array) -> Likelihood:
        return self.likelihood.weighted(without_rows(self.likelihood.weights, rows))

    def _all_columns(self) -> FoldFitter:
        library = library_for(self.Z, self.Z.shape[1], self.likelihood, self.free)

        def fit_fold(k: int) -> FoldFit:
            fits = library.fit(self._without(self.folds[k]))
            return FoldFit(fits, [fit.predictors(self.Z, self.folds[k]) for fit in fits])

        return fit_fold

    def _with_shapes(
        self, clusters: Array | None, curved: Sequence[int], tails: list[Shapes] | None
    ) -> FoldFitter:
        """The library again, on the leading columns and on shapes that the other folds suggest."""
        Z, free, responses = np.asarray(self.Z), self.free, single_responses(self.likelihood)

        def fit_fold(k: int) -> FoldFit:
            likelihood, parts = self._without(self.folds[k]), [tails[k]] if tails else []
            sizes = np.linalg.norm(_residuals(likelihood).T @ Z, axis=0)
            columns = np.union1d(free, leading_columns(sizes, _COLUMNS_BESIDE_SHAPES))
            # The library must be the same in every fold, whatever the search finds there.
            width = min(Z.shape[1], _COLUMNS_BESIDE_SHAPES) + sum(map(len, parts)) + _USUAL_SHAPES
            for y, loss in (responses[j] for j in curved):
                search = find_shapes(Z, y, likelihood.weights, loss, free, clusters, gated=False)
                columns, parts = np.union1d(columns, search.columns), [*parts, search.shapes]
            shapes = Shapes.stacked(parts)
            table = with_shapes(Z, columns, shapes)
            fit = self._fit_table(table, columns, width, likelihood, self.folds[k])
            return replace(fit, shapes=shapes)

        return fit_fold

    def _fit_table(
        self, table: AnyColumns, columns: Array, width: int, likelihood: Likelihood, rows: Array
    ) -> FoldFit:
        fits = library_for(table, width, likelihood, columns.searchsorted(self.free)).fit(
            likelihood
        )
        return FoldFit(fits, [fit.predictors(table, rows) for fit in fits], columns)

    def _stacked(
        self, fitters: dict[str, FoldFitter], final: FoldFit | None = None
    ) -> tuple[Average, list[list[FoldFit]], list[Stack]]:
        """The average, and each fold's fits and stack. ``fitters`` are keyed by a label's suffix.

        The weights apply to the ``final`` candidates if there are any, and else to every fold's.
        """
        folds, likelihood = self.folds, self.likelihood
        jobs, fitted = list(product(fitters.values(), range(len(folds)))), []
        most = 1 if np.prod(self.Z.shape) < _FEW_CELLS else None
        with progress("Fitting candidates", len(jobs)) as advance:
            for fit in map_threads(lambda job: job[0](job[1]), jobs, most=most):
                fitted.append(fit)
                advance(1)
        by_fold = [fitted[k :: len(folds)] for k in range(len(folds))]
        kinds = [
            candidates.kind + suffix
            for suffix, fit in zip(fitters, by_fold[0], strict=True)
            for candidates, predictors in zip(fit.candidates, fit.predictors, strict=True)
            for _ in predictors
        ]
        predictors = np.empty((len(kinds), len(self.Z), likelihood.n_predictors))
        for rows, fits in zip(folds, by_fold, strict=True):
            predictors[:, rows] = np.concatenate([part for fit in fits for part in fit.predictors])
        judge = likelihood.weighted(_tempered(likelihood.weights, self.row_weights))
        selects = ~np.isin(kinds, [kinds[0], "ridge"])
        stack, fold_stacks = stack_candidates(predictors, judge, folds, selects)
        tuned, fair = stack.predictor(predictors), np.empty(predictors.shape[1:])
        for rows, own in zip(folds, fold_stacks, strict=True):
            fair[rows] = own.predictor(predictors[:, rows])
        slopes, intercepts, shapes = self._combined(
            [[final]] if final else by_fold, stack.coefficients
        )
        average = Average(
            slopes,
            intercepts + stack.intercepts,
            stack.weights,
            kinds,
            2 * likelihood.weighted(self.row_weights).value(tuned),
            tuned,
            fair,
            predictors[0].copy(),
            shapes,
            all(candidates.converged for fit in fitted for candidates in fit.candidates),
        )
        return average, by_fold, fold_stacks

    def _combined(
        self, by_fold: Sequence[Sequence[FoldFit]], weights: Array
    ) -> tuple[Array, Array, Shapes | None]:
        """The mean over the folds of the weighted candidates: slopes, intercepts and shapes."""
        n_predictors, shapes = self.likelihood.n_predictors, []
        slopes, intercepts = np.zeros((n_predictors, self.Z.shape[1])), np.zeros(n_predictors)
        for fits in by_fold:
            left = weights / len(by_fold)
            for fit in fits:
                own = slopes
                if fit.columns is not None:
                    own = np.zeros((n_predictors, len(fit.columns) + len(fit.shapes or ())))
                for candidates, predictors in zip(fit.candidates, fit.predictors, strict=True):
                    shares, left = np.split(left, [len(predictors)])
                    intercepts += candidates.add_to(own, shares) if shares.any() else 0.0
                if fit.columns is not None:
                    slopes[:, fit.columns] += own[:, : len(fit.columns)]
                    if fit.shapes:
                        curves = own[:, len(fit.columns) :].T
                        curves = curves[:, 0] if n_predictors == 1 else curves
                        shapes.append(replace(fit.shapes, slopes=curves))
        return slopes, intercepts, (Shapes.stacked(shapes).merged() or None) if shapes else None


def _tempered(weights: Array, row_weights: Array) -> Array:
    """The full inverse propensities would let a row or two choose the candidates' weights."""
    return np.sqrt(weights * row_weights)


def _residuals(likelihood: Likelihood) -> Array:
    """Those of a fit without columns, times the weights."""
    residuals = likelihood.residuals(np.zeros((len(likelihood.y), likelihood.n_predictors)))
    return likelihood.weights[:, None] * (residuals - likelihood.weights @ residuals)
