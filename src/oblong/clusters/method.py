"""The options and rules of clustering with a controlled error.

Solvers load inside the functions, so that a command can show these defaults quickly.
"""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Literal

from oblong.core.method import Accepts, Method
from oblong.core.rows.passes import Rows
from oblong.core.summary import Summary

if TYPE_CHECKING:
    from oblong.clusters.records import ClusterFit


@dataclass(kw_only=True, eq=False, repr=False)
class ClusterMethod(Method):
    public_name = "ErrorControlledKMeans"

    test: Literal["valley", "residual", "asymptotic"] = "valley"
    alpha: float = 0.05
    max_clusters: int = 20
    standardize: bool = False
    center_rows: bool | None = None
    block_size: int | None = None
    variance: Literal["split", "difference"] = "split"
    random_state: int | None = 0

    @property
    def accepts(self) -> Accepts:
        return Accepts(response=None)

    def check_options(self) -> None:
        from oblong.clusters.options import settle_options

        settle_options(**self.options())

    def solve(self, rows: Rows) -> "ClusterFit":
        from oblong.clusters.options import settle_options
        from oblong.clusters.solver import fit_clusters

        return fit_clusters(
            rows.gather().X.checked(), rows.variables.labels, settle_options(**self.options())
        )

    def describe(self) -> Summary:
        from oblong.clusters.summary import describe

        return describe(self.result_, self.labels)
