"""Repeated values: counting distinct rows, and spreading rounded values over their cells."""

import numpy as np

from oblong.clusters.heaps import find_heaps
from oblong.clusters.training import sample_rows, sample_size
from oblong.core.records import Array

# Values arrive in units of their typical size. Closer than this, they differ only by arithmetic.
SAME = 1e-11
_MIN_TIED_SHARE = 0.1
_MIN_HEAP = 6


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
        values, counts = sample[j, starts], np.diff(starts, append=n_seen[j])
        values, heaped, reaches = find_heaps(values, counts)
        column, cell = columns[j], np.searchsorted((values[:-1] + values[1:]) / 2, columns[j])
        below, above = _cell_reaches(np.diff(values))
        widths = (below + above)[cell]
        if len(values) < len(starts):
            np.copyto(column, values[cell], where=~np.isnan(column))
        if heaped.any():
            on_value = np.abs(column - values[cell]) <= SAME
            moved = np.flatnonzero(on_value & (rng.random(len(X)) < heaped[cell]))
            column[moved] += reaches[cell[moved]] * rng.triangular(-1, 0, 1, len(moved))
        column += rng.random(len(X)) * widths - below[cell]
        rounding[j] = np.sqrt(np.mean(np.minimum(widths, 2 * np.median(widths[rows])) ** 2) / 12)
    return columns.T.copy(), rounding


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
