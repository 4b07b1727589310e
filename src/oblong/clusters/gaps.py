"""Complete rows to test, from rows with gaps.

A mean or a regression would fill gaps with points and lines, and draws from a whole column would
mix the groups' values into new ones. Each would pass for a group. Values from similar rows do not.
"""

import numpy as np

from oblong.clusters.training import sample_rows
from oblong.core.linalg.scaling import fit_scaling
from oblong.core.records import Array

# A row filled further than this is nearly a copy of its donor.
_MOST_FILLED = 0.25
_DONORS = 256
_NEAREST = 3


def complete_rows(X: Array, rng: np.random.Generator) -> Array:
    """The rows with few gaps, filled from similar rows. This is X itself if it has no gaps.

    A column that is mostly empty becomes zeros. Where gaps are so common that these rules would
    leave under half of the rows or columns, the fuller half is kept.
    """
    gaps = np.isnan(X)
    if not gaps.any():
        return X
    sparse = _worse_than(gaps.mean(axis=0), 0.5) | gaps.all(axis=0)
    X = np.where(sparse, 0.0, X)
    gaps[:, sparse] = False
    shares = gaps.sum(axis=1) / max(np.sum(~sparse), 1)
    kept = ~_worse_than(shares, _MOST_FILLED, shares < 1) & (shares < 1)
    X, gaps = X[kept], gaps[kept]
    gappy = np.flatnonzero(gaps.any(axis=1))
    if not len(gappy):
        return X
    standard = np.where(gaps, 0, fit_scaling(X).apply(X))
    filled = X.copy()
    # New donors for each batch, so that no value is handed out many times.
    for rows in np.array_split(gappy, -(-len(gappy) // _DONORS)):
        donors = sample_rows(len(X), _DONORS, rng)
        own, theirs = standard[rows], standard[donors]
        seen, offered = 1.0 - gaps[rows], 1.0 - gaps[donors]
        squares = own**2 @ offered.T + seen @ (theirs**2).T - 2 * own @ theirs.T
        order = np.argsort((squares + 1) / (seen @ offered.T + 1e-9), axis=1)
        order[:, : _NEAREST + 1] = rng.permuted(order[:, : _NEAREST + 1], axis=1)
        at, columns = np.nonzero(gaps[rows])
        for ranked in order.T:
            filled[rows[at], columns] = values = X[donors[ranked[at]], columns]
            at, columns = at[np.isnan(values)], columns[np.isnan(values)]
            if not len(at):
                break
    return np.nan_to_num(filled, copy=False)


def _worse_than(shares: Array, limit: float, counted: Array | None = None) -> Array:
    return shares > max(limit, float(np.median(shares if counted is None else shares[counted])))
