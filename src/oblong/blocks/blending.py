"""The default filling: the blend of several that best restores cells hidden for the purpose.

With G the fillings' guesses at hidden cells z, the weights minimise |z - Gw|² over w ≥ 0, as in
Breiman's (1996) stacked regressions. `studies.ablation` varies the constants.
"""

from collections.abc import Sequence
from dataclasses import replace
from itertools import product
from operator import itemgetter
from typing import Any

import numpy as np

from oblong.blocks.filling import factor_filling, filling_scores
from oblong.blocks.neighbours import nearest_filling
from oblong.blocks.options import FactorOptions
from oblong.blocks.patterns import Layout
from oblong.blocks.records import Blend, NearestRows, RowRidge, VariationalFactors
from oblong.blocks.ridge_search import RidgeFit, search_ridge
from oblong.blocks.trials import Trial, make_trials, sample_rows
from oblong.blocks.variational import fit_variational
from oblong.core.options import as_generator
from oblong.core.records import Array
from oblong.core.threads import one_blas_thread

# The ridge solves systems as large as the table's shorter side.
_LARGEST_RIDGE = 3000
# The blend is chosen on 8 MB of rows, within these counts. More cost time and steady its weights.
_SAMPLE_CELLS, _LEAST_SAMPLE, _MOST_SAMPLE = 2**20, 2500, 20_000
# Trials hold several copies of a table, so a very wide one lends them only some of its columns.
_WIDE_CELLS = 2**22
_TRIAL_ROUNDS = 4
# EM's last digits change no fill that a blend could notice, so it stops this much sooner.
_SLACK = 10
_FINAL_ROUNDS = 2
# The share of the error that the factors, the ridge and the neighbours must each remove to be kept.
_PRICES = np.array([0.005, 0.01, 0.01])
# Weights shrink to nothing as the squared t statistic of their merit falls to this.
_CHANCE_MERIT = 5.0


@one_blas_thread()
def fit_blend(
    Z: Array, layout: Layout, n_factors: int | None, options: FactorOptions
) -> tuple[Blend, VariationalFactors, int, bool]:
    """The blend for zero-filled Z; then the factors, their rounds and whether they settled."""
    rng, n_columns = as_generator(options.random_state), Z.shape[1]
    bounds = np.array([Z.min(axis=0), Z.max(axis=0)])
    size = max(np.clip(_SAMPLE_CELLS // n_columns, _LEAST_SAMPLE, _MOST_SAMPLE), 3 * n_columns)
    sample = sample_rows(layout.missing, size, rng)
    most = max(_WIDE_CELLS // len(Z), 10 * len(Z))
    columns = slice(None) if n_columns <= most else np.sort(rng.choice(n_columns, most, False))
    part, gaps = (
        np.ascontiguousarray(matrix[sample][:, columns]) for matrix in (Z, layout.missing)
    )
    blend, start = _search(part, gaps, n_factors, bounds[:, columns], rng)
    blend = replace(blend, bounds=bounds)
    del part, gaps
    if n_columns > most:
        start = None

    factors, n_iter, settled = fit_variational(
        Z,
        layout,
        n_factors,
        max_iter=options.max_iter,
        tol=options.tol * _SLACK,
        rng=rng,
        start=start,
    )
    fit = None if blend.ridge is None else RidgeFit(Z, layout, blend.ridge)
    if blend.weights[2:].any() or isinstance(blend.ridge, RowRidge):
        if blend.nearest is not None and n_columns <= most:
            filled = np.where(layout.missing[sample], blend.nearest.table, Z[sample])
        else:
            filled = factor_filling(factors, filling_scores(factors, Z, layout), Z, layout)(sample)
        nearest = _donors(filled, layout.missing[sample]) if blend.weights[2:].any() else None
        blend = replace(blend, nearest=nearest)
        if fit is not None and isinstance(fit.model, RowRidge):
            if n_columns <= most:  # Its table gets back the cells that were hidden.
                np.copyto(filled, fit.model.table, where=layout.missing)
            fit.model, blend = replace(fit.model, table=filled), replace(blend, ridge=None)
        del filled
    if fit is not None:
        for _ in range(1 if layout.seen.all() else _FINAL_ROUNDS):
            fit.advance(fit.model.penalty or 0.0)
        blend = replace(blend, ridge=fit.model)
    return blend, factors, n_iter, settled


def _search(
    Z: Array, missing: Array, n_factors: int | None, bounds: Array, rng: np.random.Generator
) -> tuple[Blend, VariationalFactors | None]:
    """The best blend, whose parts and factors are still those of the first trial's table."""
    if not (trials := make_trials(Z, missing, rng)):
        return Blend(np.zeros(4), bounds, None, None), None
    models, starts = zip(
        *(_by_factors(trial, n_factors, bounds, rng) for trial in trials), strict=True
    )
    truth = np.concatenate([trial.truth for trial in trials])
    pairs = [*zip(trials, starts, strict=True)]
    guesses, ridge = np.zeros((len(truth), 4)), None
    guesses[:, 0] = np.concatenate([start[held.rows][held.hidden] for held, start in pairs])
    guesses[:, 2:] = np.concatenate([_by_nearest(*pair) for pair in pairs])
    if min(starts[0].shape) <= _LARGEST_RIDGE:
        ridge, guesses[:, 1] = search_ridge(trials, starts, bounds)
    weights = _choose_weights(guesses, truth, trials)
    nearest = _donors(starts[0], missing) if weights[2:].any() else None
    return Blend(weights, bounds, ridge if weights[1] else None, nearest), models[0]


def _by_factors(
    trial: Trial, n_factors: int | None, bounds: Array, rng: np.random.Generator
) -> tuple[VariationalFactors, Array]:
    """A few rounds of the factor model, and the trial's table as they fill it."""
    layout, missing = trial.layout, trial.layout.missing
    counts = layout.group_rows[layout.group]
    mean = trial.Z.sum(axis=0) / counts
    Z = (trial.Z - mean) * ~missing
    scale = np.sqrt(np.einsum("ij,ij->j", Z, Z) / counts) + 1e-9
    Z /= scale
    factors = fit_variational(Z, layout, n_factors, max_iter=_TRIAL_ROUNDS, tol=0.0, rng=rng)[0]
    filled = factor_filling(factors, filling_scores(factors, Z, layout), Z, layout)(slice(None))
    filled *= scale
    filled += mean
    return factors, filled.clip(*bounds, out=filled)


def _donors(filled: Array, missing: Array) -> NearestRows:
    return NearestRows(filled.astype(np.float32), missing.copy())


def _by_nearest(trial: Trial, filled: Array) -> Array:
    missing = trial.tested_layout.missing
    means = nearest_filling(_donors(filled, trial.layout.missing))(trial.Z[trial.rows], missing)
    return means[trial.hidden[missing]]


def _choose_weights(guesses: Array, truth: Array, trials: Sequence[Trial]) -> Array:
    """Least squares with no negative weight, shrunk to zero where the gain may be chance."""
    from scipy.optimize import nnls

    r_factor: Any = np.linalg.qr(np.column_stack([guesses, truth]), mode="r")

    def fitted(chosen: tuple[bool, ...]) -> tuple[float, Array]:
        weights, norm = nnls(r_factor[:, :-1] * np.array(chosen)[[0, 1, 2, 2]], r_factor[:, -1])
        return norm**2 * (1 + _PRICES @ chosen), weights

    weights = min(map(fitted, product((False, True), repeat=3)), key=itemgetter(0))[1]
    blended = guesses @ weights
    sizes = np.concatenate([trial.hidden.sum(axis=1) for trial in trials])
    by_row = np.bincount(np.repeat(np.arange(len(sizes)), sizes), blended * (truth - blended))
    noise = max(by_row @ by_row, (blended @ blended) * np.square(truth - blended).mean())
    return weights * max(0.0, 1 - _CHANCE_MERIT * noise / ((blended @ blended) ** 2 or 1.0))
