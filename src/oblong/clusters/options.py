"""The options of clustering, as the solvers take them."""

from dataclasses import dataclass
from typing import Literal

from oblong.core.errors import InputError
from oblong.core.option_names import option
from oblong.core.options import check_choice, check_fraction, check_optional_count

# Labels are sorted as bytes, and time grows with the cube of this number.
MOST_CLUSTERS = 200
DEFAULT_CAP = 20


@dataclass(kw_only=True, eq=False, repr=False)
class ClusterOptions:
    test: Literal["valley", "residual", "asymptotic"] = "valley"
    alpha: float = 0.05
    max_clusters: int | None = None
    n_clusters: int | None = None
    standardize: bool | Literal["auto"] = "auto"
    center_rows: bool | None = None
    block_size: int | None = None
    variance: Literal["split", "difference"] = "split"
    random_state: int | None = 0

    @property
    def centres_rows(self) -> bool:
        return self.test == "asymptotic" if self.center_rows is None else bool(self.center_rows)

    @property
    def block_rows(self) -> int:
        return int(self.block_size or (1 if self.test == "asymptotic" else 25))

    @property
    def is_standardized(self) -> bool:
        return self.standardize != "auto" and bool(self.standardize)

    def limit(self, n_rows: int, n_distinct: int) -> tuple[int, tuple[str, ...]]:
        """The largest K that may be tried, and a note if the table lowers it."""
        if n_distinct < (self.n_clusters or 0):
            raise InputError(
                f"{option('n_clusters').removesuffix('=')} is {self.n_clusters}, but only "
                f"{n_distinct} rows are different and complete enough to start a group."
            )
        half = max(n_rows // 2, 1)
        limit = int(min(self.max_clusters or MOST_CLUSTERS, half, n_distinct))
        if n_distinct == 1:
            return limit, ("All rows are the same.",)
        if limit >= (self.max_clusters or DEFAULT_CAP):
            return limit, ()
        reason = "half the number of rows" if half < n_distinct else "the number of distinct rows"
        return limit, (f"No more than {limit} groups were tried, which is {reason}.",)

    def check_options(self) -> None:
        check_choice("test", self.test, ["valley", "residual", "asymptotic"])
        check_fraction("alpha", self.alpha)
        check_optional_count("max_clusters", self.max_clusters)
        check_optional_count("n_clusters", self.n_clusters)
        check_choice("standardize", self.standardize, ["auto", False, True])
        check_choice("center_rows", self.center_rows, [None, False, True])
        check_optional_count("block_size", self.block_size)
        check_choice("variance", self.variance, ["split", "difference"])
        if self.variance != "split" and self.test != "asymptotic":
            raise InputError(
                f"{option('variance', self.variance)} applies only to the asymptotic test."
            )
