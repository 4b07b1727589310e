"""Values that far more rows hold than hold their neighbours.

People round ages to fives, analysts fill gaps with the mean, and scales have ceilings. Such a
spike is a peak of the recording, and its rows' true values are not known.

A value held by n rows, where its neighbours suggest m, is a spike if (sqrt(n) - sqrt(m)) / 0.6 is
large: the root gives Poisson counts one variance. The thresholds were set on the study's
`recording` designs and on satgpa.
"""

import numpy as np

from oblong.core.records import Array

# With fewer different values, a column is a rating or a category, and any shape may be real.
_MIN_VALUES = 11
_MIN_VALUES_FOR_CEILING = 20


def find_spikes(values: Array, counts: Array) -> tuple[Array, Array, Array, Array]:
    """From a column's sorted distinct values: its grid, and each count, excess share and spacing.

    A spike in a row of spikes comes from as far as the next one like it. Any other has a spacing
    of NaN, since its rows could come from anywhere. Spikes that hold most rows become the grid.
    """
    excess = _excess(counts) if len(values) >= _MIN_VALUES else np.zeros(len(values))
    spikes = np.flatnonzero(excess)
    if len(spikes) >= 3 and excess.sum() > counts.sum() / 2:
        kept, merged = _coarser_grid(values, counts, spikes)
        if len(kept) < len(values):
            return find_spikes(values[kept], merged)
    spacings = np.full(len(values), np.nan)
    spacings[spikes] = _spacings(values[spikes], excess[spikes], _deviation(values, counts))
    # Among many values, chance gives a few lone spikes of modest height.
    excess[np.isnan(spacings) & (excess < 3.5 * np.sqrt(counts))] = 0.0
    if len(values) >= _MIN_VALUES_FOR_CEILING:
        excess[[0, -1]] = _censored(values, counts), _censored(-values[::-1], counts[::-1])
    imputed = _mean_off_the_grid(values, counts)
    excess[imputed], spacings[imputed] = counts[imputed], np.nan
    return values, counts, excess / counts, spacings


def _deviation(values: Array, counts: Array) -> float:
    shares = counts / counts.sum()
    return float(np.sqrt((values - values @ shares) ** 2 @ shares))


def _spacings(values: Array, sizes: Array, deviation: float) -> Array:
    """The distance to the nearest spike of at least half the size, if it is near enough."""
    distances = np.abs(np.subtract.outer(values, values))
    alike = (distances > 0) & (sizes >= sizes[:, None] / 2)
    nearest = distances.min(axis=1, where=alike, initial=np.inf)
    return np.where(nearest <= deviation, nearest, np.nan)


def _excess(counts: Array) -> Array:
    """How far each inner count exceeds those of its neighbours, where chance cannot explain it."""
    padded = np.concatenate([counts[2:0:-1], counts, counts[-2:-4:-1]])
    beside, further = (padded[1:-3], padded[3:-1]), (padded[:-4], padded[4:])
    usual = np.minimum(sum(beside) / 2, (sum(beside) + sum(further)) / 4)
    stands_out = (counts > 1.2 * np.maximum(*beside)) & (counts > 1.3 * usual)
    stands_out[[0, -1]] = False
    # The difference of square roots of Poisson counts has a standard deviation of about 0.6.
    heights = np.where(stands_out, (np.sqrt(counts) - np.sqrt(usual)) / 0.6, 0)
    # Once a column is known to have spikes, fainter spikes are believed.
    least = 1.0 if np.sum(heights > 2.5) >= 2 else 2.5
    return np.where(heights > least, counts - usual, 0.0)


def _coarser_grid(values: Array, counts: Array, spikes: Array) -> tuple[Array, Array]:
    """The positions and counts of the values left once those near a spike are moved onto it."""
    step = np.median(np.diff(values[spikes]))
    nearest = spikes[np.searchsorted((values[spikes[:-1]] + values[spikes[1:]]) / 2, values)]
    moved = np.where(
        np.abs(values[nearest] - values) <= 0.51 * step, nearest, np.arange(len(values))
    )
    kept = np.unique(moved)
    return kept, np.bincount(moved, counts)[kept]


def _censored(values: Array, counts: Array) -> float:
    """The rows on the lowest value that a tail beyond it would explain.

    It would not explain more rows than lie within a standard deviation of that value. So the
    people who work no hours stay a group.
    """
    excess = counts[0] - counts[1:4].mean()
    if excess < 3 * np.sqrt(counts[0]):
        return 0.0
    near = values[1:] < values[0] + _deviation(values, counts)
    return excess if excess < 1.5 * counts[1:][near].sum() else 0.0


def _mean_off_the_grid(values: Array, counts: Array) -> Array:
    """The position, if any, of a value that is the column's mean and lies between two steps."""
    if len(values) < 4:
        return np.arange(0)
    mean, gaps = values @ counts / counts.sum(), np.diff(values)
    k = int(np.abs(values[1:-1] - mean).argmin())
    others = np.delete(gaps, [k, k + 1])
    step = gaps[k] + gaps[k + 1]
    found = abs(values[k + 1] - mean) < 0.02 * step and step < 1.5 * np.median(others)
    return np.array([k + 1][: int(found)], np.intp)
