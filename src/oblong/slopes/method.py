"""The options and rules of random coefficient regression and the adaptive lasso.

Solvers load inside the functions, so that a command can show these defaults quickly.
"""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Literal

from oblong.core.method import Accepts, Method
from oblong.core.options import check_choice, check_positive
from oblong.core.rows.passes import Rows
from oblong.core.summary import Summary

if TYPE_CHECKING:
    from oblong.slopes.records import AdaptiveLassoFit, RandomCoefficientFit


@dataclass(kw_only=True, eq=False, repr=False)
class RandomCoefficientMethod(Method["RandomCoefficientFit"]):
    public_name = "RandomCoefficientRegressor"
    row_methods = Method.row_methods | {
        "predict_coefficients": ("y",),
        "predict_coefficient_errors": (),
    }

    method: Literal["weighted", "adaptive-lasso"] = "weighted"
    random: Any = None
    curvature: bool = True
    sparse_means: bool = False
    alpha: float | None = None

    @property
    def accepts(self) -> Accepts:
        return Accepts(streams=True, roles=("weights", "clusters"))

    def check_options(self) -> None:
        check_choice("method", self.method, ("weighted", "adaptive-lasso"))
        check_choice("curvature", self.curvature, (False, True))
        check_choice("sparse_means", self.sparse_means, (False, True))
        if self.alpha is not None:
            check_positive("alpha", self.alpha)

    def solve(self, rows: Rows) -> "RandomCoefficientFit":
        from oblong.slopes.solver import fit_random_coefficients

        return fit_random_coefficients(rows, **self.options())

    def describe(self) -> Summary:
        from oblong.slopes.summary import describe

        return describe(self.result_, self.variables_)


@dataclass(kw_only=True, eq=False, repr=False)
class AdaptiveLassoMethod(Method["AdaptiveLassoFit"]):
    public_name = "AdaptiveLasso"

    alpha: float | None = None

    @property
    def accepts(self) -> Accepts:
        return Accepts(streams=True)

    def check_options(self) -> None:
        if self.alpha is not None:
            check_positive("alpha", self.alpha)

    def solve(self, rows: Rows) -> "AdaptiveLassoFit":
        from oblong.slopes.solver import fit_adaptive_lasso

        return fit_adaptive_lasso(rows, self.alpha)

    def describe(self) -> Summary:
        from oblong.slopes.summary import describe_lasso

        return describe_lasso(self.result_, self.labels)
