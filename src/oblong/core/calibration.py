"""Calibration: predicted beside observed means, in groups of rows by their prediction."""

from dataclasses import dataclass

import numpy as np

from oblong.core.records import Array, Record
from oblong.core.rows.block import weighted

# Rows are tallied on a fixed grid of the predictor, so that the tallies of blocks add up. A bin
# spans at most 0.4 points of probability, and the grid reaches odds 1e7 times those of the mean.
_BINS_PER_UNIT, _HALF_BINS = 64, 1024
# Hosmer and Lemeshow's tenths, or fewer if a group's share would have an error over 0.13.
_MAX_GROUPS, _ROWS_PER_GROUP = 10, 15


@dataclass(frozen=True)
class Calibration(Record):
    """Groups of rows by their prediction: their sizes, two means, and the error of the gap."""

    sizes: Array
    predicted: Array
    observed: Array
    std_errors: Array


def tally(centred: Array, means: Array, y: Array, weights: Array | None, squares: Array) -> Array:
    """For each bin of a centred predictor, sums of weights, means, responses and ``squares``."""
    places = np.fmin(np.fmax(centred * _BINS_PER_UNIT + _HALF_BINS, 0), 2 * _HALF_BINS)
    places = places.astype(np.intp)
    tallied = (weights, weighted(means, weights), weighted(y, weights), squares)
    return np.array([np.bincount(places, values, 2 * _HALF_BINS + 1) for values in tallied])


def join_bins(bins: Array, n_rows: int) -> Calibration:
    """A tally, whose squares are of weighted residuals, in a few groups of about equal weight."""
    n_groups = min(max(n_rows // _ROWS_PER_GROUP, 2), _MAX_GROUPS)
    bins = bins[:, bins[0] > 0]
    shares = bins[0] / bins[0].sum()
    groups = ((np.cumsum(shares) - shares / 2) * n_groups).astype(np.intp)
    starts = np.flatnonzero(np.diff(groups, prepend=-1))
    weights, predicted, observed, squares = np.add.reduceat(bins, starts, axis=1)
    sizes = weights / weights.sum() * n_rows
    return Calibration(sizes, predicted / weights, observed / weights, np.sqrt(squares) / weights)


def binned_roc(bins: Array) -> Array:
    """The false and true positive rates of a tally, as the threshold falls through its bins."""
    weights, _, yes, _ = bins[:, bins[0] > 0][:, ::-1]
    rates = np.pad(np.cumsum([weights - yes, yes], axis=1), ((0, 0), (1, 0)))
    return rates / rates[:, -1:]


def calibrate(means: Array, y: Array, weights: Array | None = None) -> Calibration:
    """For rows in memory, each of which is a bin of its own but for ties.

    Weighted rows count for their effective number, (Σw)² / Σw² (Kish, Survey Sampling, 1965).
    """
    weights = np.ones(len(y)) if weights is None else weights
    _, places = np.unique(means, return_inverse=True)
    tallied = (weights, weights * means, weights * y, np.square(weights * (y - means)))
    n_rows = round(weights.sum() ** 2 / (weights @ weights))
    return join_bins(np.array([np.bincount(places, values) for values in tallied]), n_rows)
