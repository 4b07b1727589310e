"""What the two CluStErr tests share: halves of the columns, block maxima and model checks.

The checks are John's (1971) test of sphericity, Bartlett's (1937) of equal variances, and the
sample kurtosis against its normal law, with variance 24 / (n p).
"""

from dataclasses import replace

import numpy as np
from scipy import special

from oblong.clusters.kmeans import group_means
from oblong.clusters.records import ClusterCount
from oblong.clusters.stopping import Decision
from oblong.core.errors import InputError
from oblong.core.records import Array

MIN_COLUMNS = 4


class NoNoiseError(InputError):
    """The rows have no spread within groups for a CluStErr test to measure against."""

    def __init__(self) -> None:
        super().__init__(
            "The noise within groups is zero or of one fixed size, so this test has nothing to "
            "measure against. Use the valley test."
        )


def check_noise(variance: float) -> None:
    # Values arrive in units of their typical size, so anything smaller is rounding error.
    if not variance > 1e-24:
        raise NoNoiseError


def centre_rows(X: Array) -> Array:
    """Each row less the mean of the cells that it has."""
    means = X.mean(axis=1)
    gappy = np.flatnonzero(np.isnan(means))
    means[gappy] = np.nansum(X[gappy], axis=1) / np.maximum((~np.isnan(X[gappy])).sum(axis=1), 1)
    return X - means[:, None]


def column_halves(X: Array, center_rows: bool) -> list[Array]:
    """The odd and the even columns."""
    halves = [X[:, 0::2], X[:, 1::2]]
    return [np.ascontiguousarray(centre_rows(half) if center_rows else half) for half in halves]


def block_sums(values: Array, labels: Array, block_size: int) -> tuple[Array, Array]:
    """Sums and lengths of runs of ``block_size`` values, with the rows in order of their label."""
    if block_size == 1:
        return values, np.ones(len(values))
    starts = np.arange(0, len(values), block_size)
    # NumPy sorts small integers in linear time.
    order = np.argsort(labels.astype(np.uint8), kind="stable")
    return np.add.reduceat(values[order], starts), np.diff(starts, append=len(values))


def any_of(tail: float, n_trials: int) -> float:
    """The chance that any of some independent trials is as extreme as ``tail``."""
    return float(-np.expm1(n_trials * np.log1p(-tail))) if tail < 1 else 1.0


def model_checks(X: Array, labels: Array, center_rows: bool) -> dict[str, float]:
    """P-values for three things that both tests assume of the noise around the group means."""
    sizes = np.bincount(labels)
    residuals = group_means(X, labels, len(sizes))[labels]
    np.subtract(X, residuals, out=residuals)
    n_rows, n_columns = X.shape
    rank = n_columns - center_rows
    # Both products have the same nonzero eigenvalues.
    gram = residuals.T @ residuals if n_rows >= n_columns else residuals @ residuals.T
    check_noise(gram.trace() / X.size)
    gram /= gram.trace()
    departure = (n_rows - np.count_nonzero(sizes)) * rank * (rank * np.vdot(gram, gram) - 1) / 2

    squares = np.square(residuals, out=residuals)
    totals = np.bincount(labels, squares.sum(axis=1))[sizes > 1]
    degrees = (sizes[sizes > 1] - 1) * rank
    ratios = totals.sum() / degrees.sum() / np.maximum(totals / degrees, 1e-100)
    unequal = max(degrees @ np.log(ratios), 0)
    kurtosis = X.size * np.vdot(squares, squares) / totals.sum() ** 2
    return {
        "round groups": float(special.chdtrc(rank * (rank + 1) / 2 - 1, max(departure, 0))),
        "equal spread": float(special.chdtrc(len(totals) - 1, unequal)) if len(totals) > 1 else 1.0,
        "normal tails": float(special.ndtr((3 - kurtosis) / np.sqrt(24 / X.size))),
    }


def checked_decision(X: Array, count: ClusterCount, labels: Array, center_rows: bool) -> Decision:
    """The accepted partition's group means, with the model checked around them."""
    sizes = np.bincount(labels)
    means = group_means(X, labels, len(sizes))[sizes > 0]
    checked = replace(count, checks=model_checks(X, labels, center_rows))
    return Decision(checked, means)
