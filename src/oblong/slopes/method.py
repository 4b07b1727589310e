"""The options and rules of random coefficient regression and the adaptive lasso.

Solvers load inside the functions, so that a command can show these defaults quickly.
"""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Literal

from oblong.core.method import Accepts, Method
from oblong.core.rows.passes import Rows
from oblong.core.summary import Summary

if TYPE_CHECKING:
    from oblong.slopes.records import AdaptiveLassoFit, RandomCoefficientFit


@dataclass(kw_only=True, eq=False, repr=False)
class RandomCoefficientMethod(Method):
    public_name = "RandomCoefficientRegressor"

    method: Literal["weighted", "adaptive-lasso"] = "weighted"
    sparse_means: bool = False
    alpha: float | None = None

    @property
    def accepts(self) -> Accepts:
        return Accepts(streams=True)

    def solve(self, rows: Rows) -> "RandomCoefficientFit":
        from oblong.slopes.solver import fit_random_coefficients

        return fit_random_coefficients(rows, **self.options())

    def describe(self) -> Summary:
        from oblong.slopes.summary import describe

        return describe(self.result_, self.labels)


@dataclass(kw_only=True, eq=False, repr=False)
class AdaptiveLassoMethod(Method):
    public_name = "AdaptiveLasso"

    alpha: float | None = None

    @property
    def accepts(self) -> Accepts:
        return Accepts(streams=True)

    def solve(self, rows: Rows) -> "AdaptiveLassoFit":
        from oblong.slopes.solver import fit_adaptive_lasso

        return fit_adaptive_lasso(rows, self.alpha)

    def describe(self) -> Summary:
        from oblong.slopes.summary import describe_lasso

        return describe_lasso(self.result_, self.labels)
