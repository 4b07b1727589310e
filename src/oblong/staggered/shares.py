"""How the weight of a group of rows is shared among clusters.

If clusters have equal and independent noise, and s is one's share of a group, its distance from the
group's mean has 1 - 2s + Σs² of their variance. Dividing by the root of that is the correction of
Bell and McCaffrey (2002) for a mean. 1 / Σs² is Kish's effective number of clusters.
"""

from collections.abc import Callable, Iterable

import numpy as np

from oblong.core.records import Array
from oblong.core.rows.matrix import read_only
from oblong.linear.absorb import row_kernels
from oblong.linear.absorb.coded_rows import ONES
from oblong.linear.absorb.equations import inverse_of
from oblong.staggered.imputation import Residuals, add_by

# With more clusters or cells, a row's own weight stands in for its cluster's in the group. That is
# exact for a panel's units, and otherwise matters only in groups of a few clusters.
_MOST_TABLED_CLUSTERS, _MOST_TABLE_CELLS = 2000, 2**23
ALONE = 1e-9  # A smaller share of the variance is rounding: the group has one cluster.


class Shares:
    """Each group's ``means`` of the residuals, and ``concentration`` Σs²: their variance.

    ``shown`` is Σs²(1 - 2s + Σs²), which is as much of that variance as the residuals show.
    """

    def __init__(
        self,
        rows: Iterable[Residuals],
        group_of: Callable[[Residuals], Array],
        n_groups: int,
        n_clusters: int,
    ) -> None:
        is_small = (
            n_clusters <= _MOST_TABLED_CLUSTERS and n_clusters * n_groups <= _MOST_TABLE_CELLS
        )
        self.table = np.zeros((n_clusters, n_groups)) if is_small else None
        self.totals, sums, squares, cubes = np.zeros((4, n_groups))
        self.has_weights = False
        for part in rows:
            groups, weights = read_only(group_of(part)), part.weights
            add_by(groups, weights, ONES, self.totals)
            add_by(groups, weights, part.values, sums)
            self.has_weights |= bool(len(weights))
            if self.table is not None:
                row_kernels.add_pairs(read_only(part.clusters), 0, groups, 0, weights, self.table)
            elif len(weights):
                add_by(groups, weights, weights, squares)
                add_by(groups, weights, weights * weights, cubes)
        if self.table is not None:
            squares, cubes = np.square(self.table).sum(axis=0), (self.table**3).sum(axis=0)
        elif not self.has_weights:
            squares = cubes = self.totals
        self.inverses = inverse_of(self.totals, 0.0)
        self.means, self.concentration = sums * self.inverses, squares * self.inverses**2
        self.shown = self.concentration * (1 + self.concentration) - 2 * cubes * self.inverses**3

    def scales(self, part: Residuals, groups: Array) -> Array:
        """What restores the variance of each row's distance from the mean; 0 where none is left."""
        if self.table is None and not self.has_weights:
            return _restoring(1 - self.concentration).take(groups)
        own = part.weights if self.table is None else self.table[part.clusters, groups]
        return _restoring(
            1 - 2 * own * self.inverses.take(groups) + self.concentration.take(groups)
        )


def _restoring(variances: Array) -> Array:
    return np.sqrt(inverse_of(variances, ALONE))
