"""Complete rows to test, from rows with gaps.

A mean or a regression would fill gaps with points and lines, and draws from a whole column would
mix the groups' values into new ones. Each would pass for a group. Values from similar rows do not
(a nearest-neighbour hot deck). Among many columns, rows that copied one donor's noise would form a
group too, so a donor gives only its part on the shared axes, and each cell draws its own residual.
"""

import numpy as np

from oblong.clusters.training import (
    MANY_COLUMNS,
    MAX_AXES,
    count_shared,
    principal_axes,
    sample_rows,
)
from oblong.core.linalg.scaling import fit_scaling
from oblong.core.records import Array

# A row filled further than this is nearly a copy of its donor. Among many columns it is not.
_MOST_FILLED = 0.25
_MOST_EMPTY = 0.5
# Each batch of rows chooses among this many random donors, and takes one of the few nearest.
_DONORS = 256
_NEAREST = 4


def complete_rows(X: Array, rng: np.random.Generator) -> Array:
    """The rows with few gaps, filled from similar rows. This is X itself if it has no gaps.

    A column that is mostly empty becomes zeros. Where gaps are so common that these rules would
    leave under half of the rows or columns, the fuller half is kept.
    """
    gaps = np.isnan(X)
    if not gaps.any():
        return X
    empty = _worse_than(gaps.mean(axis=0), _MOST_EMPTY) | gaps.all(axis=0)
    X = np.where(empty, 0.0, X)
    gaps[:, empty] = False
    shares = gaps.sum(axis=1) / max(np.sum(~empty), 1)
    is_wide = X.shape[1] > MANY_COLUMNS
    kept = ~_worse_than(shares, _MOST_EMPTY if is_wide else _MOST_FILLED, shares < 1) & (shares < 1)
    X, gaps = X[kept], gaps[kept]
    if not gaps.any():
        return X
    scaling = fit_scaling(X)
    standard = np.where(gaps, 0, scaling.apply(X))
    if not is_wide:
        return _hot_deck(X, standard, gaps, rng)
    axes = principal_axes(standard, MAX_AXES, rng)
    scores, total = standard @ axes, float(np.vdot(standard, standard))
    n_shared = count_shared(np.square(scores).sum(axis=0), total, len(X), np.sum(~scaling.constant))
    shared = scores[:, :n_shared] @ axes[:, :n_shared].T
    filled = _hot_deck(np.where(gaps, np.nan, shared), standard, gaps, rng)
    rows, columns = np.nonzero(gaps & ~gaps.all(axis=0))
    while len(rows):
        drawn = rng.integers(len(X), size=len(rows))
        seen = ~gaps[drawn, columns]
        filled[rows, columns] += seen * (standard[drawn, columns] - shared[drawn, columns])
        rows, columns = rows[~seen], columns[~seen]
    return np.where(gaps, np.nan_to_num(scaling.restore(filled)), X)


def _hot_deck(X: Array, standard: Array, gaps: Array, rng: np.random.Generator) -> Array:
    """X with each gap filled from a row that is near in the ``standard`` cells that both have."""
    gappy, filled = np.flatnonzero(gaps.any(axis=1)), X.copy()
    # New donors for each batch, so that no value is handed out many times.
    for rows in np.array_split(gappy, -(-len(gappy) // _DONORS)):
        donors = sample_rows(len(X), _DONORS, rng)
        own, theirs = standard[rows], standard[donors]
        seen, offered = 1.0 - gaps[rows], 1.0 - gaps[donors]
        squares = own**2 @ offered.T + seen @ (theirs**2).T - 2 * own @ theirs.T
        order = np.argsort((squares + 1) / (seen @ offered.T + 1e-9), axis=1)
        order[:, :_NEAREST] = rng.permuted(order[:, :_NEAREST], axis=1)
        at, columns = np.nonzero(gaps[rows])
        for ranked in order.T:
            filled[rows[at], columns] = values = X[donors[ranked[at]], columns]
            at, columns = at[np.isnan(values)], columns[np.isnan(values)]
            if not len(at):
                break
    return np.nan_to_num(filled, copy=False)


def _worse_than(shares: Array, limit: float, counted: Array | None = None) -> Array:
    return shares > max(limit, float(np.median(shares if counted is None else shares[counted])))
