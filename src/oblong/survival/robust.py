"""The errors of ``covariance.one_step`` for Cox's model, and a quick check on many rows.

A row's information is taken to be z z', so leaving it out moves the estimate by
d = u + z z'u / (1 - z'z), where u is its score and the whole information is the identity.
"""

from dataclasses import replace
from functools import reduce

import numpy as np

from oblong.core.ranges import ranges_of
from oblong.core.records import Array
from oblong.linear.covariance.one_step import MOST_LEVERAGE, ROUGH_RATIO, LeaveOneOut
from oblong.linear.maximum import Maximum
from oblong.survival.likelihood import CoxExpansion

_TILE_ROWS = 2048  # So that the products of a tile stay in cache.


def leave_rows_out(at: CoxExpansion, root: Array, is_weighted: bool) -> tuple[LeaveOneOut, Array]:
    """The errors, and each term's over R's, which is Lin and Wei's if rows have weights."""
    scores, holdings = at.score_rows

    def of_tile(rows: slice) -> LeaveOneOut:
        u, z = scores[rows] @ root, holdings[rows] @ root
        z *= (np.vecdot(z, u) / (1 - np.minimum(np.vecdot(z, z), MOST_LEVERAGE)))[:, None]
        return LeaveOneOut.of(u + z, root)

    errors = reduce(LeaveOneOut.merge, map(of_tile, ranges_of(_TILE_ROWS, len(scores))))
    usual = root.T @ (scores.T @ scores) @ root if is_weighted else np.eye(len(root))
    ratios = np.sqrt(np.vecdot(root @ errors.products, root) / np.vecdot(root @ usual, root))
    return replace(errors, count=int(np.count_nonzero(at.of.sets.weights))), ratios


def sample_agrees(
    rough: Maximum[CoxExpansion], root: Array, scales: Array, is_weighted: bool
) -> bool:
    """Whether a thinned fit shows that the usual errors hold, which saves a pass over all rows.

    It must miss no extreme rows. So its columns must have the ``scales`` of all the rows, and its
    errors must be those of ``root``, which is the whole fit's, scaled to so few.
    """
    X = rough.at.of.X
    likeness = [
        np.einsum("ij,ij->j", X, X) / len(X) / scales**2,
        np.vecdot(rough.root, rough.root) / np.vecdot(root, root),
    ]
    return bool(
        (np.abs(np.log(likeness)) < np.log(ROUGH_RATIO)).all()
        and leave_rows_out(rough.at, rough.root, is_weighted)[1].max() < ROUGH_RATIO
    )
