"""Predictive mean matching: a gap takes its value from a donor row with a like prediction.

Donors and recipients are matched on the same fitted coefficients, so rows that are alike always
meet. Their uncertainty enters afterwards, as a shift of each recipient's mean. A
value of a smooth column is moved by that shift. In any other, the choice of donor is tilted.
"""

import numpy as np

from oblong.blocks.multiple.columns import Numbers
from oblong.blocks.multiple.regression import Prediction
from oblong.core.records import Array
from oblong.core.sorting import sort_with_order

_MIN_POOL = 10  # Morris, White and Royston (2014) advise a pool of about ten donors.
_TILTED_DONORS = 8  # Their mean is within about 1 / √8 of a deviation of the pool's.


def draw_numbers(
    support: Numbers, fit: Prediction, given: Array, count: int, rng: np.random.Generator
) -> Array:
    """(count, n_recipients) positions among a column's values. ``given`` are the donors' own."""
    wanted = fit.recipients + fit.shifts
    if support.is_smooth:
        picked = pick_donors(fit, count, rng)
        residuals = support.scores[given[picked]] - fit.donors[picked]
        return support.nearest(wanted + fit.noise_scale * residuals)
    picked = pick_donors(fit, max(_TILTED_DONORS, 2 * count), rng)
    cells, shortfall = given[picked], wanted - fit.donors[picked].mean(axis=0)
    spread = support.scores[cells]
    spread -= spread.mean(axis=0)
    # Chances that are linear in the values move their mean by exactly the shortfall.
    slope = shortfall / (np.square(spread).mean(axis=0) + 1e-12)
    edges = np.maximum(1 + slope * spread, 0).cumsum(axis=0)
    marks = rng.random((count, 1, len(wanted))) * edges[-1]
    return np.take_along_axis(cells, (edges[:-1] <= marks).sum(axis=1), axis=0)


def pick_donors(fit: Prediction, count: int, rng: np.random.Generator) -> Array:
    """``count`` random donors for each recipient, among the √n whose means lie nearest its own."""
    # Rounding makes rows that are alike tie exactly, whatever the order of their sums.
    donors, recipients = (
        (scores + 8).astype(np.float32) for scores in (fit.donors, fit.recipients)
    )
    ranked, order = sort_with_order(donors)
    weights, size = fit.weights, max(_MIN_POOL, np.sqrt(len(donors)))
    # Unequal weights make a pool worth fewer donors than it holds.
    half = int(size / 2 * (1 if weights is None else np.mean(weights**2)))
    left = ranked.searchsorted(recipients)
    right, tied = left.copy(), np.flatnonzero(ranked.take(left, mode="clip") == recipients)
    right[tied] = ranked.searchsorted(recipients[tied], "right")
    middle = (left + right) // 2
    first = np.minimum(left, np.maximum(middle - half, 0))
    stop = np.maximum(right, np.minimum(middle + half, len(donors)))
    shares = rng.random((count, len(recipients)))
    if weights is None:
        return order[first + ((stop - first) * shares).astype(np.intp)]
    edges = np.append(0.0, weights[order].cumsum())
    places = edges.searchsorted(edges[first] + (edges[stop] - edges[first]) * shares) - 1
    return order[np.clip(places, first, stop - 1)]
