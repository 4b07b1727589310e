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
from oblong.blocks.screening import screen_size
from oblong.blocks.tuned_heads import enough_folds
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
    X: Array, y: Array, labels: Sequence[str], options: FactorOptions, head: HeadOptions
) -> FactorRegression:
    """The fit, with the error of the whole procedure on rows whose responses it did not see."""
    answered = np.flatnonzero(~np.isnan(y))
    known, table = y[answered], Regressions(X, labels)
    check_unpenalized(len(head.unpenalized), len(known))
    fitted = _fit_chosen(table, y, options, head)
    n_events = min(known.sum(), (1 - known).sum()) if head.two_classes else np.inf
    if len(known) < _LEAST_ROWS or n_events < _LEAST_EVENTS:
        return fitted.result
    rng = as_generator(options.random_state)
    is_plain = head.screen is None and options.n_factors != "cv"
    if fitted.left_out is not None and is_plain and len(known) >= _AMPLE_ROWS:
        return replace(fitted.result, held_out=_left_out(known, fitted.left_out, head.n_folds, rng))
    folds, predictors, means = enough_folds(known, head.n_folds, head.two_classes, rng), [], []
    with progress("Holding rows out", len(folds)) as advance:
        for rows in (answered[fold] for fold in folds):
            others = y.copy()
            others[rows] = np.nan
            predictors.append(
                table.predictor(_fit_chosen(table, others, options, head).result, rows)
            )
            means.append(np.full(len(rows), np.nanmean(others)))
            advance(1)
    baseline = np.concatenate(means)
    held_out = score_held_out(
        known[np.concatenate(folds)],
        np.concatenate(predictors),
        (),
        two_classes=head.two_classes,
        baseline=logit(baseline) if head.two_classes else baseline,
    )
    return replace(fitted.result, held_out=held_out)


def _left_out(y: Array, residuals: Array, n_folds: int, rng: np.random.Generator) -> HeldOut:
    """Each row left out of the ridge, at the penalty and filling that the other folds choose."""
    folds = [rows for _, rows in split_folds(len(y), n_folds, rng)]
    errors, own = [np.square(residuals[rows]).sum(axis=0) for rows in folds], np.empty(len(y))
    total = np.sum(errors, axis=0)
    for rows, in_fold in zip(folds, errors, strict=True):
        own[rows] = residuals[rows, simplest_near_best(total - in_fold)]
    fair = without_tuning_bias(residuals[:, simplest_near_best(total)], own)
    return score_held_out(y, y - fair, folds)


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
    folds = enough_folds(
        y[answered], head.n_folds, head.two_classes, as_generator(options.random_state)
    )
    errors, loss = np.zeros(len(choices)), LOGISTIC if head.two_classes else SQUARED
    with progress("Cross-validating", len(folds) * len(choices)) as advance:
        for rows in (answered[fold] for fold in folds):
            training = Regressions(np.delete(table.X, rows, axis=0), table.labels)
            for k, choice in enumerate(choices):
                try:
                    fit = training.fit(np.delete(y, rows), *choice).result
                    errors[k] += loss.values(y[rows], predictor(fit, table.X[rows])).sum()
                except InputError:
                    errors[k] = np.inf
                advance(1)
    return choices[errors.argmin()]
