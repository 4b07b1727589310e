"""Repeated values: counting distinct rows, and spreading rounded values over their cells.

Dithering replaces x by x + h U, with h the rounding step and U uniform on (-1/2, 1/2). Counts with
one peak then have a density with one peak. The thresholds only decide which columns need it.
"""

import numpy as np

from oblong.clusters.digit_preference import find_spikes
from oblong.clusters.training import PREVIEW_ROWS, sample_rows, sample_size
from oblong.core.records import Array

# Values closer than this share of their column's typical size differ only by arithmetic.
_SAME = 1e-11
_MIN_TIED_SHARE = 0.1
_MIN_SPIKE = 6
# With this share of the rows in spikes, a column is as coarse as its spikes.
_SPIKE_SHARE = 0.2


def tolerances(X: Array) -> Array:
    """For each centred column, the largest difference that counts as a tie."""
    sizes = np.sort(np.nan_to_num(np.abs(X[:: -(-len(X) // PREVIEW_ROWS)])), axis=0)
    middle = len(sizes) - 1 - np.count_nonzero(sizes, axis=0) // 2
    return _SAME * sizes[middle, np.arange(X.shape[1])]


def count_distinct_rows(X: Array, limit: int) -> int:
    """The number of different rows, counted no further than ``limit``."""
    for rows in (X[: 2 * limit], X):
        # Rows are numbered by their values in ever more columns, and most tables need just one.
        numbers = np.zeros(len(rows), np.intp)
        for column in rows.T:
            ordered = np.sort(column)
            starts = ordered[1:][np.diff(ordered) > tolerances(column[:, None])]
            pairs = numbers * len(rows) + np.searchsorted(starts, column, side="right")
            numbers = np.unique(pairs, return_inverse=True)[1]
            if numbers.max() + 1 >= min(limit, len(X)):
                return min(limit, len(X))
    return int(numbers.max()) + 1


def smallest_steps(X: Array) -> Array:
    """Each column's smallest difference between two values, or 0 if it has only one."""
    gaps = np.diff(np.sort(X, axis=0), axis=0)
    steps = gaps.min(axis=0, where=gaps > tolerances(X), initial=np.inf)
    return np.where(steps < np.inf, steps, 0)


def dither(X: Array, rng: np.random.Generator) -> tuple[Array, Array]:
    """Spread tied values evenly over the cells they were rounded in, and spread spikes further.

    Otherwise the space between any two neighbouring values would pass for a valley. Returns the
    values, which are X itself if none are tied, and each column's rounding step.
    """
    rows = sample_rows(len(X), sample_size(len(X)), rng)
    sample = X[rows].T.copy()
    same = tolerances(sample.T)[:, None]
    sample.sort()
    steps = np.diff(sample)
    repeats = steps <= same
    steps = np.where(steps > same, steps, np.inf).min(axis=1, initial=np.inf)
    rounding = np.where(steps < np.inf, steps, 0)
    n_ties, n_seen = repeats.sum(axis=1), (~np.isnan(sample)).sum(axis=1)
    is_rounded = n_ties >= _MIN_TIED_SHARE * n_seen
    has_spike = (sample[:, _MIN_SPIKE - 1 :] - sample[:, : 1 - _MIN_SPIKE] <= same).any(axis=1)
    tied = np.flatnonzero((is_rounded | has_spike) & (steps < np.inf))
    if not len(tied):
        return X, rounding
    columns = X.T.copy()
    for j in tied:
        starts = np.flatnonzero(np.append(True, ~repeats[j, : n_seen[j] - 1]))
        counts = np.diff(starts, append=n_seen[j])
        rounding[j] = _spread_column(columns[j], sample[j, starts], counts, same[j], rng)
    return columns.T.copy(), rounding


def _spread_column(
    column: Array, values: Array, counts: Array, same: Array, rng: np.random.Generator
) -> float:
    """Dither a column in place, given a sample's values and counts. Returns its grid's step."""
    grid, counts, excess, spacings = find_spikes(values, counts)
    cell = np.searchsorted((grid[:-1] + grid[1:]) / 2, column)
    if len(grid) < len(values):
        np.copyto(column, grid[cell], where=~np.isnan(column))
    if excess.any():
        on_value = np.abs(column - grid[cell]) <= same
        moved = np.flatnonzero(on_value & (rng.random(len(column)) < excess[cell]))
        column[moved] += spacings[cell[moved]] * rng.triangular(-1, 0, 1, len(moved))
    below, above = _cell_reaches(np.diff(grid))
    widths, shares = below + above, counts / counts.sum()
    column += rng.random(len(column)) * widths[cell] - below[cell]
    # Spikes of several sizes leave ripples as wide as the coarsest, so that counts as the step.
    spike_variance = np.nansum(shares * excess * spacings**2) / max(shares @ excess, _SPIKE_SHARE)
    usual = np.sort(widths)[len(widths) // 2]
    return float(np.sqrt(max(shares @ np.minimum(widths, 2 * usual) ** 2, spike_variance)))


def _cell_reaches(gaps: Array) -> tuple[Array, Array]:
    """How far each distinct value's cell reaches below it and above it.

    A cell reaches halfway to the next value, which suits uneven grids such as log counts. It
    stops short in a gap over twice the one on its other side, so real gaps stay open. It is never
    narrower than the usual step, so a few values off the grid (imputed means) do no harm.
    """
    usual = np.sort(gaps)[(len(gaps) - 1) // 2]
    inner = min(1, len(gaps) - 1)
    before, after = np.append(gaps[inner], gaps), np.append(gaps, gaps[-1 - inner])
    below, above = np.minimum(before, 2 * after), np.minimum(after, 2 * before)
    return np.maximum(below, usual) / 2, np.maximum(above, usual) / 2
