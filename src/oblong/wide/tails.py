"""Columns with heavy tails, such as concentrations and counts, on a scale that draws them in."""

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
_COMPARED, _CLEAR_GAIN = 32, 10.0


def tamed_columns(
    Z: Array, y: Array, weights: Array, folds: Sequence[Array], count: int
) -> list[Shapes] | None:
    """For each fold, the ``count`` transformed columns that best follow y in the other rows.

    None if the heavy-tailed columns follow y about as well as they stand.
    """
    chunks = column_chunks(*Z.shape)
    parts = list(map_threads(lambda chunk: _transforms(Z[:, chunk], chunk.start), chunks))
    if not sum(map(len, parts)):
        return None
    weightings = np.tile(weights, (len(folds) + 1, 1))
    for row, rows in zip(weightings, folds, strict=False):
        row[rows] = 0.0
    shares = weightings / weightings.sum(axis=1, keepdims=True)
    targets = shares * (y - (shares @ y)[:, None])

    def covariances(shapes: Shapes) -> Array:
        values = shapes.values(Z)
        variances = shares[-1] @ np.square(values) - np.square(shares[-1] @ values)
        return targets @ values / np.sqrt(variances)

    shapes, tamed = Shapes.stacked(parts), np.hstack(list(map_threads(covariances, parts)))
    plain = (targets[-1] @ Z)[shapes.columns[:, 0]]
    before, after = (np.sort(np.square(values))[-_COMPARED:].sum() for values in (plain, tamed[-1]))
    if len(y) * (after - before) <= _CLEAR_GAIN * (targets[-1] @ y):
        return None
    return [shapes.select(leading_columns(values, count)) for values in tamed[:-1]]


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
