"""Repeated values: counting distinct rows, and spreading rounded values over their cells."""

import numpy as np

from oblong.clusters.heaps import find_heaps
from oblong.clusters.training import sample_rows, sample_size
from oblong.core.records import Array

# Values arrive in units of their typical size. Closer than this, they differ only by arithmetic.
SAME = 1e-11
_MIN_TIED_SHARE = 0.1
_MIN_HEAP = 6
# With this share of the rows heaped, a column is as coarse as its heaps.
_HEAPED_SHARE = 0.2


def count_distinct_rows(X: Array, limit: int) -> int:
    """The number of different rows, counted no further than ``limit``."""
    for rows in (X[: 2 * limit], X):
        count = 0
        while len(rows) and count < limit:
            rows, count = rows[(np.abs(rows - rows[0]) > SAME).any(axis=1)], count + 1
        if count == limit:
            break
    return count


def dither(X: Array, rng: np.random.Generator) -> tuple[Array, Array]:
    """Spread tied values evenly over the cells they were rounded in, and spread heaps further.

    Otherwise the space between any two neighbouring values would pass for a valley. Returns the
    values, which are X itself if none are tied, and the standard deviation of each column's
    rounding.
    """
    rows = sample_rows(len(X), sample_size(len(X)), rng)
    sample = X[rows].T.copy()
    sample.sort()
    steps = np.diff(sample)
    repeats = steps <= SAME
    steps = np.where(steps > SAME, steps, np.inf).min(axis=1, initial=np.inf)
    rounding = np.where(steps < np.inf, steps, 0) / np.sqrt(12)
    n_ties, n_seen = repeats.sum(axis=1), (~np.isnan(sample)).sum(axis=1)
    is_rounded = n_ties >= _MIN_TIED_SHARE * n_seen
    has_heap = (sample[:, _MIN_HEAP - 1 :] - sample[:, : 1 - _MIN_HEAP] <= SAME).any(axis=1)
    tied = np.flatnonzero((is_rounded | has_heap) & (steps < np.inf))
    if not len(tied):
        return X, rounding
    columns = X.T.copy()
    for j in tied:
        starts = np.flatnonzero(np.append(True, ~repeats[j, : n_seen[j] - 1]))
        counts = np.diff(starts, append=n_seen[j])
        rounding[j] = _spread_column(columns[j], sample[j, starts], counts, rng) / np.sqrt(12)
    return columns.T.copy(), rounding


def _spread_column(column: Array, values: Array, counts: Array, rng: np.random.Generator) -> float:
    """Dither a column in place, given a sample's values and counts. Returns its grid's step."""
    grid, counts, heaped, reaches = find_heaps(values, counts)
    cell = np.searchsorted((grid[:-1] + grid[1:]) / 2, column)
    if len(grid) < len(values):
        np.copyto(column, grid[cell], where=~np.isnan(column))
    if heaped.any():
        on_value = np.abs(column - grid[cell]) <= SAME
        moved = np.flatnonzero(on_value & (rng.random(len(column)) < heaped[cell]))
        column[moved] += reaches[cell[moved]] * rng.triangular(-1, 0, 1, len(moved))
    below, above = _cell_reaches(np.diff(grid))
    widths, shares = below + above, counts / counts.sum()
    column += rng.random(len(column)) * widths[cell] - below[cell]
    # Heaps of several sizes leave ripples as wide as the coarsest, so that counts as the step.
    heaping = np.nansum(shares * heaped * reaches**2) / max(shares @ heaped, _HEAPED_SHARE)
    usual = np.sort(widths)[len(widths) // 2]
    return float(np.sqrt(max(shares @ np.minimum(widths, 2 * usual) ** 2, heaping)))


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
