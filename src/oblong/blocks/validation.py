"""Choosing and judging regressions by rows that they did not see.

In a table wider than long, exact copies of a row count as one weighted row. A large table stops
after 1,000 held-out rows. From 400 responses on, the unscreened ridge uses its leave-one-out
residuals, corrected for the choice of penalty.
"""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from oblong.blocks.components import most_candidates
from oblong.blocks.heads import simplest_near_best
from oblong.blocks.options import FactorOptions, HeadOptions
from oblong.blocks.patterns import standardise
from oblong.blocks.records import FactorRegression
from oblong.blocks.regression import Fitted, Regressions, predictor
from oblong.blocks.sampling import Sampling
from oblong.blocks.screening import screen_size
from oblong.core.errors import Caution, InputError
from oblong.core.folds import split_folds, without_rows
from oblong.core.options import as_generator
from oblong.core.progress import progress
from oblong.core.records import Array
from oblong.core.rows.classes import class_sizes, rare_class_cautions
from oblong.penalized.held_out import HeldOut, likelihood_of, score_held_out, without_tuning_bias
from oblong.penalized.likelihoods import Likelihood
from oblong.penalized.proximal import ProximalSolver
from oblong.penalized.unpenalized import check_unpenalized

_Choice = tuple[FactorOptions, HeadOptions]
_SCREEN_MULTIPLES = (0.25, 0.5, 1, 2, 4, 8)  # Of n / ln n.
# With fewer rows or clusters, in all or in the second commonest class, held-out figures are noise.
_LEAST_ROWS, _LEAST_EVENTS = 10, 3
# From here on, the ridge's own leave-one-out residuals serve, and spare a refit for each fold.
_AMPLE_ROWS = 400
_TOL = 1e-4  # For the fits to the unpenalised columns alone.


def fit_validated(
    X: Array,
    y: Array,
    labels: Sequence[str],
    classes: Array | None,
    sampling: Sampling,
    options: FactorOptions,
    head: HeadOptions,
) -> FactorRegression:
    """The fit, with the error of the whole procedure on rows whose responses it did not see."""
    cautions = []
    if sampling.n_copies:
        message = (
            f"{sampling.n_copies:,} row(s) repeat another exactly. Each adds to that one's weight "
            "and is not counted, since a copy would give a held-out row's response away."
        )
        cautions.append(Caution("note", message))
    if not (counted := sampling.weights > 0).all():
        X, y, sampling = X[counted], y[counted], sampling.select(counted)
    answered = np.flatnonzero(~np.isnan(y))
    known, table, own = y[answered], Regressions(X, labels, sampling), sampling.select(answered)
    check_unpenalized(len(head.unpenalized), len(known))
    fitted = _fit_chosen(table, y, options, head)
    if classes is not None:
        cautions += rare_class_cautions(classes, known, own.clusters)
    imputation = fitted.result.imputation
    imputation = replace(imputation, cautions=(*imputation.cautions, *cautions))
    result = replace(fitted.result, imputation=imputation, classes=classes)
    n_events = np.inf if classes is None else np.sort(class_sizes(known, own.clusters))[-2]
    if own.n_independent < _LEAST_ROWS or n_events < _LEAST_EVENTS:
        return result
    rng = as_generator(options.random_state)
    is_plain = head.screen is None and options.n_factors != "cv" and own.clusters is None
    is_plain &= not head.unpenalized
    if fitted.left_out is not None and is_plain and len(known) >= _AMPLE_ROWS:
        held_out = _left_out(known, fitted.left_out, own.weights, head.n_folds, rng)
        return replace(result, held_out=held_out)
    folds, predictors = own.folds(known, head.n_folds, classes is not None, rng), []
    with progress("Holding rows out", len(folds)) as advance:
        for rows in (answered[fold] for fold in folds):
            others = y.copy()
            others[rows] = np.nan
            fit = _fit_chosen(table, others, options, head).result
            predictors.append(table.predictor(fit, rows))
            advance(1)
    tested, full = np.concatenate(folds), np.concatenate(predictors)
    likelihood = likelihood_of(known, own.weights, head.n_classes, None)
    score = partial(
        score_held_out,
        known[tested],
        folds=(),
        classes=classes,
        weights=own.weights[tested],
        clusters=own.select(tested).clusters,
        baseline=_unpenalized_predictor(likelihood, np.empty((len(known), 0)), folds),
    )
    result = replace(result, held_out=score(full))
    if result.unpenalized is None or not len(result.unpenalized):
        return result
    columns = standardise(X, table.scaling, result.unpenalized)[0][answered]
    alone = _unpenalized_predictor(likelihood, columns, folds).reshape(full.shape)
    is_beaten = score(full, baseline=alone).beats_baseline
    return replace(result, unpenalized_held_out=score(alone), beats_unpenalized=is_beaten)


def _unpenalized_predictor(likelihood: Likelihood, columns: Array, folds: list[Array]) -> Array:
    """For each fold in turn, from the other rows and these columns alone, with gaps at the mean."""
    parts = []
    for rows in folds:
        training = likelihood.weighted(without_rows(likelihood.weights, rows))
        fit = ProximalSolver(training, columns, _TOL).base_fit().free[0]
        parts.append(columns[rows] @ fit[:, 1:].T + fit[:, 0])
    return np.concatenate(parts)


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
        choices = [(meanwhile, replace(head, screen=screen)) for screen in screens]
        _, head = _best_choice(table, y, choices)
    if options.n_factors == "cv":
        counts = range(1, most_candidates(n_rows, n_columns) + 1)
        choices = [(replace(options, n_factors=count), head) for count in counts]
        options, _ = _best_choice(table, y, choices)
    return table.fit(y, options, head)


def _best_choice(table: Regressions, y: Array, choices: list[_Choice]) -> _Choice:
    """The choice that predicts best when every step is redone in each fold.

    A choice that some fold cannot fit, such as more factors than it has complete rows, is out. If
    all are, the first is returned, and the fit on all rows either works or says why not.
    """
    (options, head), answered = choices[0], np.flatnonzero(~np.isnan(y))
    folds = table.sampling.select(answered).folds(
        y[answered], head.n_folds, bool(head.n_classes), as_generator(options.random_state)
    )
    errors = np.zeros(len(choices))
    with progress("Cross-validating", len(folds) * len(choices)) as advance:
        for rows in (answered[fold] for fold in folds):
            others = np.delete(np.arange(len(y)), rows)
            training = Regressions(table.X[others], table.labels, table.sampling.select(others))
            weights = table.sampling.weights[rows]
            own = likelihood_of(y[rows], weights, head.n_classes, None)
            for k, choice in enumerate(choices):
                try:
                    fit = training.fit(y[others], *choice).result
                    found = predictor(fit, table.X[rows]).reshape(len(rows), -1)
                    errors[k] += weights @ own.losses(found)
                except InputError:
                    errors[k] = np.inf
                advance(1)
    return choices[errors.argmin()]
