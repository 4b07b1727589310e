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

N_DRAWS, N_JOINT_DRAWS = 9999, 999  # A draw for several restrictions inverts a matrix.
# Two signs give 12 clusters only 4,096 distinct draws, so up to there Webb's six weights are used.
MAX_WEBB_CLUSTERS = 12
_WEBB = np.outer([-1, 1], np.sqrt([0.5, 1, 1.5])).astype(np.float32)
_SEED = 0
_RIDGE = 1e-14  # A draw whose covariance is singular counts as extreme.
_CELLS_AT_ONCE = 2**17
_TIE = 1 - 1e-4  # Equal weights give the fit's own statistic, to single precision.
_FARTHEST, _HALVINGS = 2.0**20, 14  # In standard errors; and the limits get four digits.


def with_bootstrap(
    bootstrap: Bootstrap | None, columns: dict[str, Any], gradients: Array, level: float
) -> dict[str, Any]:
    """The columns of ``tidy()`` with the bootstrap's p-values and limits."""
    if bootstrap is None:
        return columns
    rows = np.flatnonzero(columns["std_error"] > 0)
    if not len(rows):
        return columns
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
    n_draws = N_DRAWS if len(gaps) == 1 else N_JOINT_DRAWS
    for _, weights in _draws(len(moments), n_draws):
        scores = (tested[:, :, None] * weights - loadings @ (restricted.T @ weights)).T.copy()
        changes, covariances = (tested @ weights).T, scores.mT @ scores + _RIDGE * np.eye(len(gaps))
        solved = np.linalg.solve(covariances, changes[:, :, None])
        count += int((np.vecdot(changes, solved[:, :, 0]) >= _TIE * observed).sum())
    return (1 + count) / (1 + n_draws)


def _draws(n_clusters: int, n_draws: int) -> Iterator[tuple[slice, Array]]:
    rng = np.random.default_rng(_SEED)
    values = _WEBB.ravel() if n_clusters <= MAX_WEBB_CLUSTERS else _WEBB[:, 1]
    for part in ranges_of(max(_CELLS_AT_ONCE // n_clusters, 64), n_draws):
        shape = n_clusters, part.stop - part.start
        yield part, values.take(rng.integers(len(values), size=shape, dtype=np.uint8))


def _polynomials(moments: Array, directions: Array) -> list[tuple[Array, float]]:
    """For each unit direction, its error, and each draw's change and variance as polynomials.

    They are in the t statistic of the value tested, with 2 and 3 coefficients.
    """
    size, width = moments.shape[2] - 1, moments.shape[1]
    own = moments[:, :size, -1] @ directions.T
    errors, scale = np.hypot.reduce(own, axis=0), np.hypot.reduce(own, axis=None)
    residual, parts = (moments[:, :, -1].T / scale).astype(np.float32), []
    for direction, first, error in zip(directions, own.T, errors, strict=True):
        # A draw's cluster scores are (a + t b) v - L (scale / error S + t L)'v.
        loadings, ratio = moments[:, :, :-1] @ direction, scale / error
        a, b = first / error, loadings[:, :size] @ direction
        linear = np.vstack([loadings.T, loadings.T * a, loadings.T * b, a, b])
        matrices = linear, np.array([a * a, a * b, b * b]), loadings.T @ loadings
        parts.append((float(ratio), [each.astype(np.float32) for each in matrices]))
    found = np.empty((len(directions), 5, N_DRAWS), dtype=np.float32)
    dots = partial(np.einsum, "ib,ib->b")
    for part, weights in _draws(len(moments), N_DRAWS):
        shared = residual @ weights
        squared = np.square(weights if len(moments) <= MAX_WEBB_CLUSTERS else weights[:, :1])
        for out, (ratio, (linear, squares, gram)) in zip(found[:, :, part], parts, strict=True):
            sums, fixed = linear @ weights, shared * ratio
            moved, by_a, by_b = sums[:-2].reshape(3, width, -1)
            left, right = gram @ fixed - by_a, gram @ moved - by_b
            out[:2], out[2:] = sums[-2:], squares @ squared
            out[2] += dots(fixed, left) - dots(fixed, by_a)
            out[3] += dots(moved, left) - dots(fixed, by_b)
            out[4] += dots(moved, right) - dots(moved, by_b)
    return list(zip(found, errors.tolist(), strict=True))


def _p_value(polynomial: Array, t: float) -> float:
    t = max(min(float(t), _FARTHEST), -_FARTHEST)
    scale = _TIE * t * t
    powers = [[1, t, 0, 0, 0], [0, 0, scale, 2 * t * scale, t * t * scale]]
    changes, limits = np.array(powers, dtype=np.float32) @ polynomial
    return (1 + np.count_nonzero(changes * changes >= limits)) / (1 + N_DRAWS)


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
