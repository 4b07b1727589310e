"""The scales on which the valley test may measure the columns."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from oblong.clusters.training import robust_scales
from oblong.core.records import Array

RAW, STANDARDISED, RANGE = "raw columns", "standardised columns", "columns scaled by range"
SYMMETRIC = "columns with long tails logged"

# Two scalings whose logarithms differ by less than this (as a standard deviation) are one.
_ALIKE = 0.12
# Up to this many rows, a wide table is turned into a square one, which every fold then shares.
_MOST_ROTATED_ROWS = 1000
_MIN_ROWS_FOR_TAILS = 100


@dataclass(frozen=True)
class Rules:
    """What every part of a table is tested with.

    ``raw_factors`` give dithered columns their first spread, and ``rounding`` is the standard
    deviation of each column's rounding.
    """

    standardize: bool | str
    raw_factors: Array
    rounding: Array


@dataclass(frozen=True)
class Frame:
    """Rows as ``points``: centred, multiplied by ``factors``, and then by any ``rotation``."""

    name: str
    factors: Array
    rotation: Array | None
    points: Array

    def in_columns(self, direction: Array) -> Array:
        """A direction among the points, as one among the columns."""
        return self.factors * (direction if self.rotation is None else self.rotation @ direction)


def frames_for(X: Array, training: Array, rules: Rules) -> Iterator[Frame]:
    """X on each different scale that the rules allow, measured on the training rows."""
    medians, deviations, ranges = robust_scales(X[training])
    if not (varies := deviations > 0).any():
        return
    scales = {STANDARDISED: deviations, RAW: 1 / rules.raw_factors, RANGE: ranges}
    if rules.standardize != "auto":
        name = STANDARDISED if rules.standardize else RAW
        scales = {name: scales[name]}
    X = X - medians
    seen: list[Array] = []
    for name, scale in scales.items():
        logs = np.log(scale[varies])
        if all(np.std(logs - other) > _ALIKE for other in seen):
            seen.append(logs)
            yield _frame(name, X, np.where(varies, scale, np.inf))
    if rules.standardize == "auto" and len(training) >= _MIN_ROWS_FOR_TAILS:
        logged = _log_tails(X, training, rules.rounding)
        if logged is not X:
            yield _frame(
                SYMMETRIC, logged, np.where(varies, robust_scales(logged[training])[1], np.inf)
            )


def _frame(name: str, X: Array, scales: Array) -> Frame:
    points = X / scales
    if len(X) >= X.shape[1] or len(X) > _MOST_ROTATED_ROWS:
        return Frame(name, 1 / scales, None, points)
    squares, vectors = np.linalg.eigh(points @ points.T)
    lengths = np.sqrt(np.maximum(squares, 1e-14 * squares[-1]))
    rotated = np.ascontiguousarray(vectors * lengths)
    return Frame(name, 1 / scales, points.T @ (vectors / lengths), rotated)


def _log_tails(X: Array, training: Array, rounding: Array) -> Array:
    """Columns of median 0, with each long upper tail made symmetric by a shifted logarithm.

    Groups that differ in size often differ as much in spread, which hides the valley between them.
    A logarithm would make a valley of its own out of a flat stretch, a pile of zeros or coarse
    steps, so those columns are left alone. X itself is returned if few columns would change.
    """
    ranks = (len(training) * np.array([0.01, 0.05, 0.1, 0.9, 0.95, 0.99])).astype(np.intp)
    q1, q5, q10, q90, q95, q99 = np.sort(X[training], axis=0)[ranks]
    is_skewed = (q95 > -1.4 * q5) & (q95 < -30 * q5)
    # The first ratio is 0.82 for the normal law, and the second 0.16 for the exponential.
    has_tail, has_no_pile = q99 - q90 > 0.7 * q90, q10 - q1 > -0.08 * q10
    columns = np.flatnonzero(is_skewed & has_tail & has_no_pile & (rounding < -0.05 * q5))
    if len(columns) < X.shape[1] / 4:
        return X
    low, high = q5[columns], q95[columns]
    shifts = -low * high / (low + high)
    # Below the 5% point the curve runs on as its tangent.
    upper = np.maximum(X[:, columns], low)
    logged = X.copy()
    logged[:, columns] = shifts * (
        np.log1p(upper / shifts) + (X[:, columns] - upper) / (shifts + low)
    )
    return logged
