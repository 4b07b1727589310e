"""Survival curves: S(t | x) = exp(-r Λ(t)), with r the row's risk beside the baseline's.

Λ adds up w / (S - D k / d) over the events, as the likelihood does. The variance of r Λ is
r² (Σ w / (S - D k / d)² + q'Vq), where V is the slopes' covariance and q = x Λ - Σ m dΛ (Tsiatis,
Annals of Statistics, 1981). Bands are symmetric in log S, as in R's ``survfit``.
"""

from typing import Any

import numpy as np

from oblong.core.errors import InputError, quote_names
from oblong.core.inference import critical_values
from oblong.core.records import Array
from oblong.core.risk_sets import PartialLikelihood, RiskSets
from oblong.core.rows.hashing import combine_ids
from oblong.core.rows.keys import Keys
from oblong.linear.estimates import degrees_of_freedom
from oblong.survival.records import Baseline, CoxFit

# A stratum with more times of events keeps every k-th, so a saved model stays a few megabytes. A
# curve is then late by at most one ten-thousandth of its events.
_MOST_STEPS = 20_000


def name_strata(keys: tuple[Keys, ...], n_rows: int) -> tuple[tuple[str, ...], Array]:
    """The strata's labels in order, and each row's position among them."""
    if not keys:
        return ("",), np.zeros(n_rows, np.intp)
    ids = combine_ids([key.ids for key in keys])
    _, rows, codes = np.unique(ids, return_index=True, return_inverse=True)
    parts = [names.to_list() for key in keys for names in key.names_at(rows)]
    labels = list(map(", ".join, zip(*parts, strict=True)))
    order = sorted(range(len(labels)), key=labels.__getitem__)
    return tuple(labels[k] for k in order), np.argsort(order)[codes]


def number_steps(sets: RiskSets) -> tuple[Array, Array]:
    """Each set's step of the curves, in the sets' own order, and the first set of each step."""
    counts = np.bincount(sets.strata)
    places = np.arange(len(sets.times)) - np.repeat(counts.cumsum() - counts, counts)
    is_first = places % np.repeat(-(-counts // _MOST_STEPS), counts) == 0
    return is_first.cumsum() - 1, np.flatnonzero(is_first)


def accumulate_steps(
    partial: PartialLikelihood, firsts: Array, drifts: Array, weights: Array | float
) -> tuple[Array, Array, Array]:
    """Each step's stratum, its time, and its hazard, variance and drifts so far, side by side.

    ``weights`` multiply each set's part of the variance. The steps run forward in each stratum.
    """
    from oblong.core.risk_kernels import accumulate

    sets, (totals, _, c, squares) = partial.sets, partial.sums
    variances = weights * sets.set_weights * (1 + 2 * c + squares) / totals / totals
    steps = [np.add.reduceat(each, firsts) for each in (partial.hazards, variances)]
    strata = sets.strata[firsts]
    sums = accumulate(np.column_stack([*steps, drifts]), np.diff(strata, prepend=-1) != 0)
    order = np.lexsort((-firsts, strata))
    return strata[order], sets.times[firsts[order]], sums[order]


def as_times(times: Any) -> Array:
    try:
        values = np.atleast_1d(np.asarray(times, dtype=np.float64))
    except (TypeError, ValueError):
        values = np.array([np.nan])
    if values.ndim != 1 or not (values >= 0).all():
        raise InputError("times must be a number or a list of numbers, none of them negative.")
    return values


def find_strata(baseline: Baseline, keys: tuple[Keys, ...], n_rows: int) -> Array:
    labels, codes = name_strata(keys, n_rows)
    known = {label: k for k, label in enumerate(baseline.strata)}
    if unknown := [label for label in labels if label not in known]:
        raise InputError(
            f"The model has no stratum {quote_names(unknown)}, only {quote_names(baseline.strata)}."
        )
    return np.array([known[label] for label in labels], dtype=np.intp)[codes]


def find_steps(baseline: Baseline, strata: Array, times: Array) -> Array:
    """The last step at or before each time in each stratum, as they broadcast; -1 for none."""
    owners = np.repeat(np.arange(len(baseline.strata)), np.diff(baseline.edges))
    # Complex numbers sort by their real part first.
    steps = np.searchsorted(owners + 1j * baseline.times, strata + 1j * times, "right") - 1
    return np.where(steps >= baseline.edges[strata], steps, -1)


def cumulative_hazards(fit: CoxFit, predictor: Array, strata: Array, times: Array) -> Array:
    """``times`` is of shape (1, n_times) or (n_rows, n_times). NaN once follow-up has ended."""
    baseline, strata = fit.baseline, strata[:, None]
    steps = find_steps(baseline, strata, np.minimum(times, baseline.ends[strata]))
    hazards = np.append(baseline.hazards, 0.0)[steps] * _risks(fit, predictor)
    return np.where(times > baseline.ends[strata], np.nan, hazards)


def _risks(fit: CoxFit, predictor: Array) -> Array:
    highest = np.log(np.finfo(float).max) / 2
    return np.exp(np.minimum(predictor - fit.baseline.offset, highest))[:, None]


def survival_limits(
    fit: CoxFit, X: Array, predictor: Array, strata: Array, times: Array, level: float
) -> Array:
    """Of shape (n_rows, n_times, 2)."""
    baseline, uncertainty, df = fit.baseline, fit.linear.uncertainty, degrees_of_freedom(fit.linear)
    root, variances = uncertainty.root[1:], np.empty((len(X), len(times)))
    rows, drifts = (X - baseline.centre) @ root, np.pad(baseline.drifts @ root, ((0, 1), (0, 0)))
    hazards, own = np.append(baseline.hazards, 0.0), np.append(baseline.variances, 0.0)
    df = df[1:][kept := fit.linear.kept[1:]]
    band_df = np.full(variances.shape, np.min(df, initial=np.inf))
    for k, time in enumerate(times):
        steps = find_steps(baseline, strata, np.minimum(time, baseline.ends[strata]))
        spread = rows * hazards[steps, None] - drifts[steps]
        variances[:, k] = own[steps] + np.vecdot(spread, spread)
        if uncertainty.cov_type == "hc3":  # Each term's few degrees of freedom count by its share.
            slopes = (X - baseline.centre) * hazards[steps, None] - baseline.drifts[steps]
            parts = np.square(slopes[:, kept]) * np.vecdot(root, root)[kept]
            totals = parts.sum(axis=1) + own[steps]
            shares = parts / np.where(steps >= 0, totals, np.inf)[:, None]
            noise = np.square(shares) @ (1 / df)
            band_df[:, k] = 1 / np.fmax(noise, 1 / uncertainty.df)
    widths = critical_values(level, band_df) * np.sqrt(variances) * _risks(fit, predictor)
    centres = cumulative_hazards(fit, predictor, strata, times[None])
    return np.exp(-np.maximum(centres[:, :, None] + widths[:, :, None] * [1, -1], 0.0))
