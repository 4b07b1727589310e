"""Choosing and judging regressions by rows that they did not see."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from scipy.special import logit

from oblong.blocks.components import most_candidates
from oblong.blocks.heads import simplest_near_best
from oblong.blocks.options import FactorOptions, HeadOptions
from oblong.blocks.records import FactorRegression
from oblong.blocks.regression import Fitted, Regressions, predictor
from oblong.blocks.sampling import Sampling
from oblong.blocks.screening import screen_size
from oblong.core.errors import InputError
from oblong.core.folds import split_folds
from oblong.core.losses import LOGISTIC, SQUARED
from oblong.core.options import as_generator
from oblong.core.progress import progress
from oblong.core.records import Array
from oblong.penalized.held_out import HeldOut, score_held_out, without_tuning_bias
from oblong.penalized.unpenalized import check_unpenalized

_Choice = tuple[FactorOptions, HeadOptions]
_SCREEN_MULTIPLES = (0.25, 0.5, 1, 2, 4, 8)
# With fewer responses, or fewer of either class, held-out figures would be noise.
_LEAST_ROWS, _LEAST_EVENTS = 10, 3
# From here on, the ridge's own leave-one-out residuals serve, and spare a refit for each fold.
_AMPLE_ROWS = 400


def fit_validated(
    X: Array,
    y: Array,
    labels: Sequence[str],
    sampling: Sampling,
    options: FactorOptions,
    head: HeadOptions,
) -> FactorRegression:
    """The fit, with the error of the whole procedure on rows whose responses it did not see."""
    if not (counted := sampling.weights > 0).all():
        X, y, sampling = X[counted], y[counted], sampling.select(counted)
    answered = np.flatnonzero(~np.isnan(y))
    known, table, own = y[answered], Regressions(X, labels, sampling), sampling.select(answered)
    check_unpenalized(len(head.unpenalized), len(known))
    fitted = _fit_chosen(table, y, options, head)
    n_events = min(known.sum(), (1 - known).sum()) if head.two_classes else np.inf
    if own.n_independent < _LEAST_ROWS or n_events < _LEAST_EVENTS:
        return fitted.result
    rng = as_generator(options.random_state)
    is_plain = head.screen is None and options.n_factors != "cv" and own.clusters is None
    if fitted.left_out is not None and is_plain and len(known) >= _AMPLE_ROWS:
        held_out = _left_out(known, fitted.left_out, own.weights, head.n_folds, rng)
        return replace(fitted.result, held_out=held_out)
    folds, predictors, means = own.folds(known, head.n_folds, head.two_classes, rng), [], []
    with progress("Holding rows out", len(folds)) as advance:
        for rows in (answered[fold] for fold in folds):
            others = y.copy()
            others[rows] = np.nan
            predictors.append(
                table.predictor(_fit_chosen(table, others, options, head).result, rows)
            )
            means.append(np.full(len(rows), _mean(others, sampling.weights)))
            advance(1)
    baseline, tested = np.concatenate(means), np.concatenate(folds)
    held_out = score_held_out(
        known[tested],
        np.concatenate(predictors),
        (),
        two_classes=head.two_classes,
        weights=own.weights[tested],
        clusters=own.select(tested).clusters,
        baseline=logit(baseline) if head.two_classes else baseline,
    )
    return replace(fitted.result, held_out=held_out)


def _mean(y: Array, weights: Array) -> float:
    return float(np.average(y[~np.isnan(y)], weights=weights[~np.isnan(y)]))


def _left_out(
    y: Array, residuals: Array, weights: Array, n_folds: int, rng: np.random.Generator
) -> HeldOut:
    """Each row left out of the ridge, at the penalty and filling that the other folds choose."""
    folds = [rows for _, rows in split_folds(len(y), n_folds, rng)]
    errors, own = [np.square(residuals[rows]).sum(axis=0) for rows in folds], np.empty(len(y))
    total = np.sum(errors, axis=0)
    for rows, in_fold in zip(folds, errors, strict=True):
        own[rows] = residuals[rows, simplest_near_best(total - in_fold)]
    fair = without_tuning_bias(residuals[:, simplest_near_best(total)], own)
    return score_held_out(y, y - fair / np.sqrt(weights), folds, weights=weights)


def _fit_chosen(table: Regressions, y: Array, options: FactorOptions, head: HeadOptions) -> Fitted:
    """Fit once the options that say "cv" are settled: the screen, then the number of factors."""
    n_rows, n_columns = table.X.shape
    if head.screen == "cv":
        usual = screen_size("auto", max(int(np.count_nonzero(~np.isnan(y))), 2), n_columns)
        sizes = sorted({max(1, round(usual * multiple)) for multiple in _SCREEN_MULTIPLES})
        meanwhile = replace(options, n_factors="auto") if options.n_factors == "cv" else options
        screens = [*(size for size in sizes if size < n_columns), None]
        head = _best_choice(
            table, y, [(meanwhile, replace(head, screen=screen)) for screen in screens]
        )[1]
    if options.n_factors == "cv":
        counts = range(1, most_candidates(n_rows, n_columns) + 1)
        options = _best_choice(
            table, y, [(replace(options, n_factors=count), head) for count in counts]
        )[0]
    return table.fit(y, options, head)


def _best_choice(table: Regressions, y: Array, choices: list[_Choice]) -> _Choice:
    """The choice that predicts best when every step is redone in each fold.

    A choice that some fold cannot fit, such as more factors than it has complete rows, is out. If
    all are, the first is returned, and the fit on all rows either works or says why not.
    """
    (options, head), answered = choices[0], np.flatnonzero(~np.isnan(y))
    folds = table.sampling.select(answered).folds(
        y[answered], head.n_folds, head.two_classes, as_generator(options.random_state)
    )
    errors, loss = np.zeros(len(choices)), LOGISTIC if head.two_classes else SQUARED
    with progress("Cross-validating", len(folds) * len(choices)) as advance:
        for rows in (answered[fold] for fold in folds):
            others = np.delete(np.arange(len(y)), rows)
            training = Regressions(table.X[others], table.labels, table.sampling.select(others))
            for k, choice in enumerate(choices):
                try:
                    fit = training.fit(y[others], *choice).result
                    losses = loss.values(y[rows], predictor(fit, table.X[rows]))
                    errors[k] += table.sampling.weights[rows] @ losses
                except InputError:
                    errors[k] = np.inf
                advance(1)
    return choices[errors.argmin()]
