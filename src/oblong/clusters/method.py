"""The options and rules of clustering with a controlled error.

Solvers load inside the functions, so that a command can show these defaults quickly.
"""

from dataclasses import dataclass
from typing import TYPE_CHECKING

from oblong.clusters.options import ClusterOptions
from oblong.core.method import Accepts, Method
from oblong.core.rows.passes import Rows
from oblong.core.summary import Summary

if TYPE_CHECKING:
    from oblong.clusters.records import ClusterFit


@dataclass(kw_only=True, eq=False, repr=False)
class ClusterMethod(ClusterOptions, Method["ClusterFit"]):
    public_name = "ErrorControlledKMeans"
    row_methods = Method.row_methods | {"score": ()}

    @property
    def accepts(self) -> Accepts:
        labels_gaps = not hasattr(self, "result_") or self.result_.rule.metric is not None
        return Accepts(response=None, missing_x=labels_gaps, sparse=True)

    def solve(self, rows: Rows) -> "ClusterFit":
        from oblong.clusters.solver import fit_clusters

        return fit_clusters(rows.gather().X, rows.variables.labels, self)

    def describe(self) -> Summary:
        from oblong.clusters.summary import describe

        return describe(self.result_, self.labels)
