"""The options and rules of the fits for tables in which whole sources are missing.

Solvers load inside the functions, so that a command can show these defaults quickly.
"""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Literal

from oblong.core.method import Accepts, Method
from oblong.core.rows.passes import Rows
from oblong.core.summary import Summary

if TYPE_CHECKING:
    from oblong.blocks.records import FactorRegression, Imputation


@dataclass(kw_only=True, eq=False, repr=False)
class ImputerMethod(Method):
    public_name = "BlockImputer"

    method: Literal["auto", "gaussian", "em", "complete-rows"] = "auto"
    n_factors: int | Literal["auto", "ic1", "ic2", "ic3", "ratio"] = "auto"
    holdout: float | None = None
    max_iter: int = 200
    tol: float = 0.001
    random_state: int | None = 0

    @property
    def accepts(self) -> Accepts:
        return Accepts(response=None, missing_x=True)

    def check_options(self) -> None:
        from oblong.blocks.options import imputer_options

        imputer_options(**self.options())

    def solve(self, rows: Rows) -> "Imputation":
        from oblong.blocks.options import imputer_options
        from oblong.blocks.validation import fit_with_holdout

        X = rows.gather().X.checked(allow_nan=True)
        return fit_with_holdout(X, rows.labels, *imputer_options(**self.options()))

    def describe(self) -> Summary:
        from oblong.blocks.summary import describe_imputation

        return describe_imputation(self.result_, self.labels)


@dataclass(kw_only=True, eq=False, repr=False)
class FactorRegressionMethod(Method):
    public_name = "ImputedFactorRegressor"

    method: Literal["em", "complete-rows"] = "em"
    n_factors: int | Literal["auto", "ic1", "ic2", "ic3", "ratio", "cv"] = "auto"
    head: Literal["auto", "ridge", "factor", "sparse", "ols"] = "auto"
    fill: Literal["auto", "factor", "neighbours", "gaussian"] = "auto"
    screen: float | str | None = None
    screen_score: Literal["auto", "weighted", "correlation"] = "auto"
    n_folds: int = 5
    max_iter: int = 200
    tol: float = 0.001
    random_state: int | None = 0

    @property
    def accepts(self) -> Accepts:
        return Accepts(missing_x=True, missing_y=True)

    def check_options(self) -> None:
        from oblong.blocks.options import regressor_options

        regressor_options(**self.options())

    def solve(self, rows: Rows) -> "FactorRegression":
        from oblong.blocks.options import regressor_options
        from oblong.blocks.validation import fit_cross_validated

        block, options = rows.gather(), regressor_options(**self.options())
        return fit_cross_validated(block.X.checked(allow_nan=True), block.y, rows.labels, *options)

    def describe(self) -> Summary:
        from oblong.blocks.summary import describe_regression

        return describe_regression(self.result_, self.labels)
