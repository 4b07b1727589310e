"""Tests and intervals by the restricted wild cluster bootstrap (Cameron, Gelbach and Miller, 2008).

A draw multiplies each cluster's residuals under the null by a weight v_g. In coordinates where the
Gram matrix is the identity, let S_g be those residuals' scores and A_g the cluster's Gram matrix.
The estimate moves by b = Σ v_g S_g, and its cluster scores are v_g S_g - A_g b, so no row is read.
S_g is linear in the value tested, so one set of draws serves the whole search for an interval's
limits (Roodman, MacKinnon, Nielsen and Webb, 2019).
"""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np

from oblong.core.ranges import ranges_of
from oblong.core.records import Array
from oblong.linear.records import Bootstrap

N_DRAWS = 9999
# Two signs give 12 clusters only 4,096 distinct draws, so up to there Webb's six weights are used.
MAX_WEBB_CLUSTERS = 12
_WEBB = np.outer([-1, 1], np.sqrt([0.5, 1, 1.5])).astype(np.float32)
_SEED = 0
_CELLS_AT_ONCE = 2**16
_TIE = 1 - 1e-4  # Equal weights give the fit's own statistic, to single precision.
_FARTHEST, _HALVINGS = 2.0**20, 14  # In standard errors; and the limits get four digits.


def with_bootstrap(
    bootstrap: Bootstrap | None, columns: dict[str, Any], gradients: Array, level: float
) -> dict[str, Any]:
    """The columns of ``tidy()`` with the bootstrap's p-values and limits."""
    if bootstrap is None:
        return columns
    rows = np.flatnonzero(columns["std_error"] > 0)
    directions = gradients[rows] @ bootstrap.root
    norms = np.hypot.reduce(directions, axis=1)
    found = _polynomials(bootstrap.moments, directions / norms[:, None])
    for j, norm, (polynomial, error) in zip(rows, norms, found, strict=True):
        p_value, estimate = partial(_p_value, polynomial), columns["estimate"][j]
        columns["p_value"][j] = p_value(estimate / (norm * error))
        for name, side in (("conf_low", 1), ("conf_high", -1)):
            columns[name][j] = estimate - norm * error * _limit(p_value, side, 1 - level)
    return columns


def joint_p_value(bootstrap: Bootstrap, directions: Array, gaps: Array) -> float:
    """Of the Wald test that ``directions`` times the whitened coefficients are ``gaps`` less."""
    basis, upper = np.linalg.qr(directions.T)
    moments, moves = bootstrap.moments, np.linalg.solve(upper.T, gaps)
    size, loadings = len(basis), (moments[:, :, :-1] @ basis).transpose(2, 0, 1)
    own, scale = moments[:, :size, -1] @ basis, np.hypot.reduce(moments[:, :size, -1], axis=None)
    observed = moves / scale @ np.linalg.solve((own / scale).T @ (own / scale), moves / scale)
    restricted, count = moments @ np.append(basis @ moves, 1.0) / scale, 0
    tested = (restricted[:, :size] @ basis).T
    for _, weights in _draws(len(moments)):
        scores = (tested[:, :, None] * weights - loadings @ (restricted.T @ weights)).T
        changes = (tested @ weights).T
        solved = np.linalg.pinv(scores.mT @ scores, hermitian=True) @ changes[:, :, None]
        count += int((np.vecdot(changes, solved[:, :, 0]) >= _TIE * observed).sum())
    return (1 + count) / (1 + N_DRAWS)


def _draws(n_clusters: int) -> Iterator[tuple[slice, Array]]:
    rng = np.random.default_rng(_SEED)
    values = _WEBB.ravel() if n_clusters <= MAX_WEBB_CLUSTERS else _WEBB[:, 1]
    for part in ranges_of(max(_CELLS_AT_ONCE // n_clusters, 64), N_DRAWS):
        shape = n_clusters, part.stop - part.start
        yield part, values.take(rng.integers(len(values), size=shape, dtype=np.uint8))


def _polynomials(moments: Array, directions: Array) -> list[tuple[Array, float]]:
    """For each unit direction, its error, and each draw's change and variance as polynomials.

    They are in the t statistic of the value tested, with 2 and 3 coefficients.
    """
    size, parts, errors = moments.shape[2] - 1, [], []
    for direction in directions:
        loadings = moments[:, :, :-1] @ direction
        errors.append(float(np.hypot.reduce(moments[:, :size, -1] @ direction)))
        scores = np.array([moments[:, :, -1] / errors[-1], loadings], dtype=np.float32)
        parts.append(
            (scores.mT.copy(), scores[:, :, :size] @ direction.astype(np.float32), scores[1])
        )
    found = np.empty((len(directions), 5, N_DRAWS), dtype=np.float32)
    for part, weights in _draws(len(moments)):
        for out, (scores, tested, loadings) in zip(found, parts, strict=True):
            left = loadings @ (scores @ weights)
            left -= tested[:, :, None] * weights
            out[:2, part] = tested @ weights
            for row, (a, b) in enumerate([(0, 0), (0, 1), (1, 1)], 2):
                out[row, part] = np.einsum("gb,gb->b", left[a], left[b])
    return list(zip(found, errors, strict=True))


def _p_value(polynomial: Array, t: float) -> float:
    change, change_slope, constant, cross, square = polynomial
    t = float(np.clip(t, -_FARTHEST, _FARTHEST))
    variances = constant + t * (2 * cross + t * square)
    count = np.count_nonzero(np.square(change + t * change_slope) >= _TIE * t * t * variances)
    return (1 + count) / (1 + N_DRAWS)


def _limit(p_value: Callable[[float], float], side: int, size: float) -> float:
    """The t statistic on one side at which the test starts to reject; infinite if it never does."""
    inside, outside = 0.0, 2.0 * side
    while p_value(outside) > size:
        if abs(outside) >= _FARTHEST:
            return side * np.inf
        inside, outside = outside, 2 * outside
    for _ in range(_HALVINGS):
        middle = (inside + outside) / 2
        inside, outside = (middle, outside) if p_value(middle) > size else (inside, middle)
    return (inside + outside) / 2
