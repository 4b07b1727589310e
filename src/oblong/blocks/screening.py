"""Ranking columns by their correlation with the response, on the rows where each is observed.

Sure independence screening (Fan and Lv, 2008), by |r| or by Fisher's atanh|r| √(n - 3).
"""

import math

import numpy as np

from oblong.blocks.patterns import spans
from oblong.core.linalg.scaling import Scaling
from oblong.core.records import Array

_MAX_CORRELATION = 1 - 1e-12  # So that atanh stays finite.
_MIN_VARIANCE = 1e-12  # In standard units, less is rounding error.


def screening_scores(
    X: Array, y: Array, scaling: Scaling, weights: Array, *, weighted: bool
) -> Array:
    """|correlation|, or if ``weighted`` its Fisher statistic, which discounts rarely seen ones."""
    answered = ~np.isnan(y)
    response = np.where(answered, y - np.nanmean(y), 0.0) / (np.nanstd(y) or 1.0)
    powers = np.array([answered, response, response**2])
    powers[:, answered] *= weights
    sums = np.zeros((6, X.shape[1]))
    for span in spans(*X.shape):
        Z = scaling.apply(X[span])
        missing = np.isnan(Z)
        np.copyto(Z, 0.0, where=missing)
        sums[:3] += powers[:, span] @ ~missing
        sums[3:5] += powers[:2, span] @ Z
        sums[5] += powers[0, span] @ np.square(Z, out=Z)
    count = sums[0]
    mean_y, mean_yy, mean_z, mean_zy, mean_zz = sums[1:] / np.maximum(count, 1)
    variances = np.array([mean_yy - mean_y**2, mean_zz - mean_z**2])
    spread = np.sqrt(np.where(variances > _MIN_VARIANCE, variances, np.inf).prod(axis=0))
    correlation = np.minimum(np.abs(mean_zy - mean_z * mean_y) / spread, _MAX_CORRELATION)
    return np.arctanh(correlation) * np.sqrt(np.maximum(count - 3, 0)) if weighted else correlation


def screen_size(screen: float | str, n_responses: int, n_columns: int) -> int:
    """How many columns to keep: a count, a share of them, or n / ln n for "auto"."""
    if isinstance(screen, str):
        return int(n_responses / math.log(n_responses))
    return int(screen) if screen >= 1 else max(1, round(screen * n_columns))
