"""Rows that are copies of one observation, as when a parent is listed once for each child.

Rounded data repeat by chance too. But then a row's neighbours on the grid are about as likely to
occur as a second row like itself, and among copies they are not. The thresholds were set on the
copied rows and the counts of the study's `recording`.
"""

import numpy as np

from oblong.clusters.ties import tolerances
from oblong.core.records import Array

# So few different rows, each repeated, are better taken as that many groups.
_MIN_DISTINCT = 21
_SCREENED_COLUMNS = 8
_COMMON_ROW_SHARE = 0.05
_FEW_COPIES = 0.02


def original_rows(X: Array, rng: np.random.Generator) -> Array:
    """The numbers of the rows to keep so that each observation counts once."""
    every = np.arange(len(X))
    screened = X[:, :_SCREENED_COLUMNS]
    if (np.diff(np.sort(screened.T)) > tolerances(screened)[:, None]).all(axis=1).any():
        return every
    keys, finest = _row_keys(X, rng)
    distinct, first, inverse, counts = np.unique(keys, True, True, True)
    if len(distinct) < _MIN_DISTINCT or len(distinct) == len(X):
        return every
    values, codes, unit = finest
    has_next = np.append(_regular(np.diff(values)), False)[codes[first]]
    neighbours = np.mean(has_next & np.isin(distinct + unit, distinct))
    # The largest value has no next one.
    neighbours /= max(np.mean(codes[first] < len(values) - 1), 0.5)
    if np.mean(counts > 1) > 1.5 * neighbours:
        # One row that very many share, such as all zeros, is a kind of row and not a copy.
        kept = (counts > max(_COMMON_ROW_SHARE * len(X), 10 * np.median(counts)))[inverse]
        kept[first] = True
        return every[kept] if kept.mean() < 1 - _FEW_COPIES else every
    if (times := np.gcd.reduce(counts)) > 1:
        return np.sort(np.argsort(inverse, kind="stable")[::times])
    return every


def _row_keys(X: Array, rng: np.random.Generator) -> tuple[Array, tuple[Array, Array, np.uint64]]:
    """A hash of each row, and of the column with most values: those, its codes and its step."""
    keys = np.zeros(len(X), np.uint64)
    finest = np.empty(0), keys, np.uint64(0)
    for column in X.T:
        unit = np.uint64(rng.integers(2**63))
        values = np.unique(column)
        codes = np.searchsorted(values, column)
        keys += codes.astype(np.uint64) * unit
        if len(values) > len(finest[0]):
            finest = values, codes, unit
        if len(values) == len(X):
            break
    return keys, finest


def _regular(gaps: Array) -> Array:
    """Which gaps between values are steps of a grid: those like the next, or all of a few."""
    alike = np.abs(np.diff(np.log(gaps))) < 0.2
    return np.pad(alike, (0, 1)) | np.pad(alike, (1, 0)) | (len(gaps) < _MIN_DISTINCT)
