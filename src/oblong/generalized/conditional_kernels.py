"""The loops of the conditional logit.

Give the rows of a group independent chances p = expit(η + α), with α such that they add up to its
total m. Conditioning on m removes α, but every term is then a probability and that of m is not
small, so nothing overflows. Recursions over the rows, forwards and backwards, give each row's
conditional chance and its covariance with the columns' sum in O(m) steps for each column.
"""

import numpy as np

from oblong.core.jit import kernel, subroutine
from oblong.core.records import Array

_LARGEST_LOG_ODDS = 300.0  # Odds then stay finite when multiplied.
_EFFECT_TOLERANCE = 1e-5  # Newton's last step leaves α within its square.


@kernel
def centre_and_turn(values: Array, edges: Array, signs: Array) -> None:
    means = np.empty(values.shape[1])
    for g in range(len(edges) - 1):
        means[:] = 0.0
        for i in range(edges[g], edges[g + 1]):
            for j in range(len(means)):
                means[j] += values[i, j] / (edges[g + 1] - edges[g])
        for i in range(edges[g], edges[g + 1]):
            for j in range(len(means)):
                values[i, j] = signs[i] * (values[i, j] - means[j])


@subroutine
def _fit_effect(predictor: Array, total: int, effect: float, yes: Array, no: Array) -> float:
    """The α at which the chances add up to the total, by Newton's method inside a bracket."""
    n = len(predictor)
    even = np.log(total / (n - total))
    low = high = even - predictor[0]
    for i in range(1, n):
        low, high = min(low, even - predictor[i]), max(high, even - predictor[i])
    effect = min(max(effect, low), high)
    for _ in range(200):
        gap, slope = float(total), 1e-300
        for i in range(n):
            odds = np.exp(min(predictor[i] + effect, _LARGEST_LOG_ODDS))
            no[i] = 1 / (1 + odds)
            yes[i] = odds * no[i]
            gap -= yes[i]
            slope += yes[i] * no[i]
        if abs(gap) <= _EFFECT_TOLERANCE * slope:
            return effect + gap / slope
        low, high = (effect, high) if gap > 0 else (low, effect)
        effect += gap / slope
        if not low < effect < high:
            effect = (low + high) / 2
    return effect


@kernel
def sum_groups(
    X: Array,
    y: Array,
    predictor: Array,
    edges: Array,
    totals: Array,
    weights: Array,
    effects: Array,
    chances: Array,
    score: Array,
    covariances: Array,
) -> float:
    """The loss. X' ``covariances``, made symmetric, is the information. ``effects`` are updated."""
    width, longest, most = X.shape[1], np.diff(edges).max(), totals.max()
    yes, no, mean = np.empty(longest), np.empty(longest), np.empty(width)
    # The chance of r yeses from row i on; that of r before it; and that times their sum of x.
    later = np.empty((longest + 1, most + 1))
    earlier = np.empty(most)
    sums = np.empty((most, width))
    loss = 0.0
    for g in range(len(totals)):
        first, n, m, weight = edges[g], edges[g + 1] - edges[g], totals[g], weights[g]
        effects[g] = _fit_effect(predictor[first : first + n], m, effects[g], yes, no)
        later[n, 0], later[n, 1 : m + 1] = 1.0, 0.0
        observed, logarithms = 1.0, 0.0
        for i in range(n - 1, -1, -1):
            later[i, 0] = no[i] * later[i + 1, 0]
            for r in range(1, m + 1):
                later[i, r] = no[i] * later[i + 1, r] + yes[i] * later[i + 1, r - 1]
            observed *= yes[i] if y[first + i] else no[i]
            if observed < 1e-100:
                observed, logarithms = 1.0, logarithms + np.log(observed)
        loss -= weight * (logarithms + np.log(observed / later[0, m]))
        earlier[0], earlier[1:m], sums[:m], mean[:] = 1.0, 0.0, 0.0, 0.0
        for i in range(n):
            row, share, chance = first + i, yes[i] / later[0, m], 0.0
            for j in range(width):
                covariances[row, j] = 0.0
            for r in range(min(m - 1, i), -1, -1):
                rest = share * later[i + 1, m - 1 - r]
                chance += earlier[r] * rest
                for j in range(width if r else 0):
                    covariances[row, j] += 2 * rest * sums[r, j]
            for r in range(min(m - 1, i + 1), 0, -1):
                for j in range(width):
                    added = sums[r - 1, j] + earlier[r - 1] * X[row, j]
                    sums[r, j] = no[i] * sums[r, j] + yes[i] * added
                earlier[r] = no[i] * earlier[r] + yes[i] * earlier[r - 1]
            earlier[0] *= no[i]
            chances[row] = chance
            for j in range(width):
                mean[j] += chance * X[row, j]
                score[j] += weight * (y[row] - chance) * X[row, j]
        for row in range(first, first + n):
            for j in range(width):
                own = chances[row] * (X[row, j] - mean[j])
                covariances[row, j] = weight * (covariances[row, j] + own)
    return loss
