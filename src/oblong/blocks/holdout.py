"""The error of a whole filling, on cells that were hidden from every step of it."""

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from oblong.blocks.filling import filled_table
from oblong.blocks.options import FactorOptions
from oblong.blocks.records import HoldoutError, Imputation
from oblong.blocks.solver import fit_imputation
from oblong.blocks.trials import cells_to_hide
from oblong.core.errors import Caution
from oblong.core.options import as_generator
from oblong.core.records import Array


def fit_with_holdout(
    X: Array, labels: Sequence[str], options: FactorOptions, share: float | None
) -> Imputation:
    """Fit; then give any share of the rows the gaps of others, refit and score the hidden cells."""
    imputation = fit_imputation(X, labels, options)
    if share is None:
        return imputation
    filler, source = imputation.filler, imputation.gaps.source
    rng = as_generator(options.random_state).spawn(1)[0]  # Not the cells that a blend hides.
    rows, hidden = cells_to_hide(np.isnan(X)[:, filler.columns], rng)
    count = math.ceil(share * len(rows))
    rows, hidden = rows[:count], hidden[:count]
    if not len(rows):
        message = "No holdout error is given: no row can lose a cell and keep another."
        return replace(imputation, cautions=(*imputation.cautions, Caution("data", message)))
    cells = np.ix_(rows, filler.columns)
    masked, truth = X.copy(), X[cells]
    masked[cells] = np.where(hidden, np.nan, truth)
    trial = fit_imputation(masked, labels, options).filler
    hidden &= ~trial.scaling.constant[filler.columns]

    def squared_errors(guess: Array) -> Array:
        errors = np.where(hidden, guess[..., filler.columns] - truth, 0.0)
        return np.bincount(source, ((errors / filler.scaling.scale[filler.columns]) ** 2).sum(0))

    holdout = HoldoutError(
        np.bincount(source, hidden.sum(axis=0)).astype(np.int64),
        squared_errors(filled_table(trial, masked[rows])),
        squared_errors(trial.scaling.mean),
    )
    return replace(imputation, holdout=holdout)
