"""Weights that make the rows which have a column resemble the rows which lack it.

A regression on real data is only an approximation, and it is best where the rows are. Weighted by
the odds of a gap, it is best where it will be used. A linear fit to the completed table is then
consistent if either the regression or these odds are right.
"""

import numpy as np

from oblong.blocks.multiple.likelihood import weak_prior_mode
from oblong.core.losses import LOGISTIC
from oblong.core.records import Array
from oblong.penalized.forward import ForwardSelection

_MOST_CAUSES = 8  # A cap on the cost. Each cause must also pass the threshold below.
# Weights are flattened until the donors are worth this share of themselves, and this many rows
# for each predictor. Steeper ones would trade a small bias for a large variance.
_LEAST_SHARE, _ROWS_PER_PREDICTOR = 0.15, 5
_POWERS = np.linspace(1, 0.1, 10)  # Of the odds, from whole to nearly flat.


def donor_weights(Z: Array, gram: Array, predictors: Array, gaps: Array) -> Array | None:
    """For the rows not in ``gaps``, with mean 1. None if nothing explains which rows have gaps."""
    causes = _likely_causes(gram, predictors, Z[gaps].sum(axis=0))
    if len(causes) == 1:
        return None
    is_gap, X = np.zeros(len(Z)), Z[:, causes]
    is_gap[gaps] = 1.0
    log_odds = X[is_gap == 0] @ weak_prior_mode(LOGISTIC, X, is_gap, np.zeros(len(causes)))
    needed = max(_LEAST_SHARE * len(log_odds), _ROWS_PER_PREDICTOR * len(predictors))
    for power in _POWERS:
        weights = np.exp(power * (log_odds - log_odds.max()))
        if weights.sum() ** 2 >= needed * (weights @ weights):
            return weights / weights.mean()
    return None


def _likely_causes(gram: Array, predictors: Array, gap_sums: Array) -> list[int]:
    """The constant, and the predictors that forward selection finds to explain the gaps."""
    n_rows, n_gaps = gram[0, 0], gap_sums[0]
    search = ForwardSelection(
        np.append(gram.diagonal()[predictors], n_gaps),
        np.append(gap_sums[predictors], n_gaps),
        lambda j: np.append(gram[predictors[j], predictors], gap_sums[predictors[j]]),
    )
    search.enter(0)
    threshold = 2 * np.log(len(predictors)) + 5  # Which about one column in 200 passes by chance.
    search.run(_MOST_CAUSES, 1e-4 * n_rows, lambda left: threshold * max(left, 1.0) / n_rows)
    return predictors[search.chosen].tolist()
