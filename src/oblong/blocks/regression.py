"""From a table with gaps and a response to a regression on its filled columns."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from oblong.blocks.class_heads import multinomial_head
from oblong.blocks.filling import complete_score_weights, fill, filled_columns, filling_scores
from oblong.blocks.heads import (
    Remainder,
    check_head_size,
    factor_head,
    free_directions,
    indicators,
    ridge_head,
)
from oblong.blocks.neighbours import choose_donors
from oblong.blocks.options import FactorOptions, HeadOptions
from oblong.blocks.patterns import Layout, standardise
from oblong.blocks.records import FactorHead, FactorRegression, GapFiller, Imputation
from oblong.blocks.sampling import Sampling
from oblong.blocks.screening import screen_size, screening_scores
from oblong.blocks.solver import check_gaussian_size, fit_factors, varying_columns, with_gaussian
from oblong.blocks.sources import find_sources
from oblong.blocks.tuned_heads import TunedHead
from oblong.core.errors import InputError
from oblong.core.linalg.scaling import fit_scaling
from oblong.core.options import as_generator
from oblong.core.records import Array
from oblong.core.threads import allowed_blas_threads, one_blas_thread

_LEAVE_ONE_OUT_BELOW = 15  # Folds of two rows would save little, and make the fit depend on order.


@dataclass(frozen=True)
class Fitted:
    """A regression, with its ridge's leave-one-out residuals for each filling and penalty."""

    result: FactorRegression
    left_out: Array | None


class Regressions:
    """Fits of one table to any responses. A filling sees none, so the next fit may reuse it."""

    def __init__(self, X: Array, labels: Sequence[str], sampling: Sampling) -> None:
        self.sampling = sampling
        self.X, self.labels, self.scaling = X, labels, fit_scaling(X)
        self.varying = varying_columns(X, self.scaling)
        self._key: object = None
        self._fillings: list[tuple[Imputation, Array]] = []

    @allowed_blas_threads()
    def fit(self, y: Array, options: FactorOptions, head: HeadOptions) -> Fitted:
        """Rows whose y is NaN inform the filling alone."""
        n_responses = int(np.count_nonzero(~np.isnan(y)))
        if n_responses < 2:
            raise InputError(f"y has {n_responses} sample(s) with a value. At least 2 are needed.")
        sampling = self.sampling.select(~np.isnan(y))
        row_weights = sampling.weights
        targets = indicators(y, head.n_classes)
        columns = self._screened(targets, row_weights, head)
        check_head_size(head.kind, n_responses, len(columns))
        if self._key != (key := (columns.tobytes(), options, head.fill)):
            self._key, self._fillings = None, []  # Free the old tables before making new ones.
            self._key, self._fillings = key, self._fill(columns, options, head.fill)
        kept = np.flatnonzero(np.isin(columns, head.unpenalized))
        weights = complete_score_weights(self._fillings[0][0].filler.factors)
        directions = free_directions(head.kind, self._fillings[0][1], targets, weights, kept)
        rng = partial(as_generator, options.random_state)
        chosen, fit, left_out = self._fit_head(y, directions, sampling, head, rng)
        n_screened_out, imputation = len(self.varying) - len(columns), self._fillings[chosen][0]
        result = FactorRegression(imputation, fit, n_responses, n_screened_out, columns[kept])
        return Fitted(result, left_out)

    def _fit_head(
        self,
        y: Array,
        directions: Array,
        sampling: Sampling,
        head: HeadOptions,
        rng: Callable[[], np.random.Generator],
    ) -> tuple[int, FactorHead, Array | None]:
        """The better filling's position, its head, and any left-out residuals."""
        tables, has_classes = [Z for _, Z in self._fillings], bool(head.n_classes)
        n_rows = len(sampling.weights)
        n_folds = n_rows if n_rows < _LEAVE_ONE_OUT_BELOW else head.n_folds

        def tuned(Z: Array) -> TunedHead:
            return TunedHead.of(Z, y, directions, sampling, head.n_classes, n_folds, rng())

        def remainder(Z: Array) -> Remainder:
            return Remainder.of(Z, y, directions, sampling.weights)

        if head.n_classes > 2:
            fits = [multinomial_head(tuned(Z), head.kind) for Z in tables]
            chosen = int(np.argmin([loss for _, loss in fits]))
            return chosen, fits[chosen][0], None
        if head.kind == "sparse":
            return 0, tuned(tables[0]).lasso(), None
        if head.kind == "ols":
            fit = tuned(tables[0]).logistic("ols", 1.0) if has_classes else None
            return 0, fit or remainder(tables[0]).head("ols"), None
        if head.kind == "factor" and not has_classes:
            return 0, factor_head(remainder(tables[0])), None
        folds: list[Array] = []
        if sampling.clusters is not None and sampling.n_independent > 1:
            folds = sampling.folds(y[~np.isnan(y)], n_folds, has_classes, rng())
        ridges = [ridge_head(remainder(Z), folds) for Z in tables]
        chosen = int(np.argmax([ridge.left_out_r_squared or 0.0 for ridge, _ in ridges]))
        fit = ridges[chosen][0]
        if has_classes:
            return chosen, tuned(tables[chosen]).logistic(head.kind, fit.penalty or 1.0), None
        return chosen, fit, np.hstack([residuals for _, residuals in ridges])

    def predictor(self, result: FactorRegression, rows: Array) -> Array:
        """That of the latest fit, in some rows of the table."""
        Z = next(Z for imputation, Z in self._fillings if imputation is result.imputation)
        return Z[rows] @ result.head.slopes + result.head.intercept

    def _screened(self, targets: Array, weights: Array, head: HeadOptions) -> Array:
        if head.screen is None:
            return self.varying
        is_kept = np.isin(self.varying, head.unpenalized)
        kept, others = self.varying[is_kept], self.varying[~is_kept]
        merit = np.zeros(self.X.shape[1])
        for y in targets.copy():
            if len(kept):  # The others are ranked by what they add.
                own = standardise(self.X, self.scaling, kept)[0]
                left = Remainder.of(own, y, np.eye(len(kept)), weights)
                y[~np.isnan(y)] = left.y / left.roots
            scores = screening_scores(
                self.X, y, self.scaling, weights, weighted=head.weighted_screen
            )
            merit = np.maximum(merit, scores)
        size = screen_size(head.screen, len(weights), len(others))
        return np.union1d(kept, others[np.argsort(-merit[others], kind="stable")[:size]])

    def _fill(
        self, columns: Array, options: FactorOptions, choice: str
    ) -> list[tuple[Imputation, Array]]:
        if choice == "gaussian":
            check_gaussian_size(len(columns))
        Z, layout = standardise(self.X, self.scaling, columns)
        imputation = fit_factors(Z, layout, self.scaling, columns, self.labels, options)
        fillers = _fillers(imputation, Z, layout, choice, as_generator(options.random_state))
        tables = [Z, *(Z.copy() for _ in fillers[1:])]
        for filler, table in zip(fillers, tables, strict=True):
            fill(filler, table, layout)
        return [
            (replace(imputation, filler=filler), table)
            for filler, table in zip(fillers, tables, strict=True)
        ]


def _fillers(
    imputation: Imputation, Z: Array, layout: Layout, choice: str, rng: np.random.Generator
) -> list[GapFiller]:
    plain = imputation.filler
    if choice == "factor":
        return [plain]
    if choice == "gaussian":
        return [with_gaussian(plain, Z, layout)]
    scores = filling_scores(plain.factors, Z, layout)
    near = replace(plain, donors=choose_donors(scores, layout, find_sources(layout), rng))
    return [plain, near] if choice == "auto" and near.donors else [near]


@one_blas_thread()
def predictor(result: FactorRegression, X: Array) -> Array:
    """The prediction, the log-odds of the second of two classes, or a score for each of more."""
    return filled_columns(result.imputation.filler, X) @ result.head.slopes + result.head.intercept
