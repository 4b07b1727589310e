"""Columns with heavy tails, such as concentrations and counts, on a scale that draws them in.

Each becomes asinh((x - median) / scale), which is logarithmic in the tails and takes zeros
(Johnson, 1949; Burbidge, Magee and Robb, 1988).
"""

from collections.abc import Sequence

import numpy as np

from oblong.core.records import Array
from oblong.core.threads import map_threads
from oblong.wide.columns import column_chunks
from oblong.wide.kernels import ASINH
from oblong.wide.screening import leading_columns
from oblong.wide.shapes import Shapes

# Twice the normal's. A sample of a normal column all but never reaches it.
_HEAVY_KURTOSIS = 6.0
# The transform is nearly straight over the middle half of the rows, and logarithmic beyond.
_SCALES_PER_RANGE, _LEAST_SCALE = 4.0, 0.03
# The transforms are offered if they raise the sum of the leading chi-squares by this much. That
# only saves time, since the candidates that use them are weighted like any others.
_COMPARED, _CLEAR_GAIN = 32, 10.0


def transformed_columns(
    Z: Array, weights: Array, residuals: Sequence[Array], count: int
) -> list[Shapes] | None:
    """For each fold, the ``count`` transformed columns that best follow y in the other rows.

    ``residuals`` are weighted, for the rows without each fold and last for all. Gives None if the
    heavy-tailed columns follow y about as well as they stand.
    """
    chunks = column_chunks(*Z.shape)
    parts = list(map_threads(lambda chunk: _transforms(Z[:, chunk], chunk.start), chunks))
    if not sum(map(len, parts)):
        return None
    targets = np.hstack(residuals).T

    def covariances(shapes: Shapes) -> Array:
        values = shapes.values(Z)
        variances = weights @ np.square(values) - np.square(weights @ values)
        return targets @ values / np.sqrt(variances)

    shapes, found = Shapes.stacked(parts), np.hstack(list(map_threads(covariances, parts)))
    *by_fold, transformed = np.square(found).reshape(len(residuals), -1, len(shapes)).sum(axis=1)
    plain = np.square(residuals[-1].T @ Z).sum(axis=0)[shapes.columns[:, 0]]
    before, after = (np.sort(squares)[-_COMPARED:].sum() for squares in (plain, transformed))
    variance = np.square(residuals[-1]).mean(axis=1) @ (1 / weights)
    if len(Z) * (after - before) <= _CLEAR_GAIN * variance:
        return None
    return [shapes.select(leading_columns(squares, count)) for squares in by_fold]


def _transforms(Z: Array, first: int) -> Shapes:
    squares = np.square(Z.T)
    heavy = np.flatnonzero(
        np.square(squares).mean(axis=1) > _HEAVY_KURTOSIS * squares.mean(axis=1) ** 2
    )
    ordered = np.sort(Z.T[heavy])
    varied = np.count_nonzero(np.diff(ordered) > 1e-9, axis=1) > 1  # Two values have no tail.
    tenth, half = len(Z) // 10, len(Z) // 2
    ordered = ordered[varied]
    medians = (ordered[:, half] + ordered[:, -1 - half]) / 2
    scales = np.maximum(
        (ordered[:, -1 - tenth] - ordered[:, tenth]) / _SCALES_PER_RANGE, _LEAST_SCALE
    )
    return Shapes.lone(ASINH, first + heavy[varied], medians, scales)
