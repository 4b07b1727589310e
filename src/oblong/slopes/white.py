"""White's (1980) test of heteroskedasticity: n R² of the squared residuals on v(x)."""

from functools import partial

import numpy as np

from oblong.core.records import Array
from oblong.core.rows.block import Block
from oblong.slopes.entries import entries_in
from oblong.slopes.moments import GramFit, SquaredResiduals
from oblong.slopes.sample import Tiles, WeightedColumns, WeightedRows

# The robust form inverts a matrix with a row for each square and product, from each cluster's sums.
_MAX_ROBUST_RANK = 500
_CLUSTERS_PER_DF = 2  # Under 1 the covariance is singular, and near 1 it is mostly noise.
TOO_MANY_TERMS = (
    f"with weights or clusters it takes at most {_MAX_ROBUST_RANK} squares and products, and "
    f"{_CLUSTERS_PER_DF} clusters for each"
)


def white_statistic(sample: WeightedRows, squares: SquaredResiduals, full: GramFit) -> float:
    """n R² of the unweighted regression on v(x), or the robust score test if that does not hold.

    It is NaN where the robust test has too many terms, or too few clusters for them.
    """
    equations, size = squares.equations, sample.size
    if sample.is_simple:
        explained = max(full.explained - equations.target[0] ** 2 / size, 0.0)
        return size * explained / (explained + max(squares.total - full.explained, 1e-10 * size))
    if len(full.kept) > _MAX_ROBUST_RANK:
        return np.nan
    kept, mean = full.kept, equations.target[0] / size
    centres = equations.gram[0] / size
    scores = partial(_scores, sample.columns, squares.means, kept, centres, mean)
    covariance, df = sample.covariance_of_sums(scores, len(kept))
    if df + 1 < _CLUSTERS_PER_DF * (len(kept) - 1):
        return np.nan
    norms = equations.norms[kept]
    sums = (equations.target - equations.gram[0] * mean)[kept] / norms
    return float(sums @ np.linalg.lstsq(covariance / np.outer(norms, norms), sums, 1e-11)[0])


def _scores(
    columns: WeightedColumns, means: Array, kept: Array, centres: Array, mean: float, block: Block
) -> Tiles:
    for Z, weights in columns.random_tiles(block, means):
        products = entries_in(centres).products(Z, kept) - centres[kept, None]
        yield products * (Z[-1] ** 2 - mean), weights
