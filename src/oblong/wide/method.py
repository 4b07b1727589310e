"""The options and rules of the fits for many columns and a partly missing response.

Solvers load inside the functions, so that a command can show these defaults quickly.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Literal

import numpy as np

from oblong.core.method import Accepts, Method
from oblong.core.options import (
    check_choice,
    check_count,
    check_fraction,
    check_optional_count,
    check_positive,
)
from oblong.core.rows.classes import two_classes
from oblong.core.rows.passes import Rows
from oblong.core.summary import Summary

if TYPE_CHECKING:
    from oblong.wide.records import ColumnScreen, LogisticFit, ModelAverage


@dataclass(kw_only=True, eq=False, repr=False)
class ModelAveragingMethod(Method):
    public_name = "ModelAveragingRegressor"

    method: Literal["crossfit", "jackknife"] = "crossfit"
    constraint: Literal["box", "simplex"] = "box"
    n_groups: int = 10
    group_size: int | None = None
    n_imputations: int | None = None
    propensity_penalty: Literal["scad", "mcp", "lasso"] = "scad"
    propensity_columns: Sequence[str | int] | None = None
    n_folds: int = 10
    n_outer_folds: int | None = None
    random_state: int | None = 0

    @property
    def accepts(self) -> Accepts:
        return Accepts(missing_y=True, roles=("propensity",))

    def check_options(self) -> None:
        from oblong.wide.options import AverageOptions

        AverageOptions(**self.options())

    def solve(self, rows: Rows) -> "ModelAverage":
        from oblong.wide.options import AverageOptions
        from oblong.wide.solver import fit_average

        block = rows.gather()
        return fit_average(block.X, block.y, block.propensity, AverageOptions(**self.options()))

    def describe(self) -> Summary:
        from oblong.wide.summary import describe_average

        return describe_average(self.result_, self.labels)


@dataclass(kw_only=True, eq=False, repr=False)
class ScreenMethod(Method):
    public_name = "MissingResponseScreen"

    n_features: int | None = None
    n_imputations: int | None = None
    random_state: int | None = 0

    @property
    def accepts(self) -> Accepts:
        return Accepts(missing_y=True)

    def check_options(self) -> None:
        from oblong.wide.options import check_imputations

        check_optional_count("n_features", self.n_features)
        check_imputations(self.n_imputations)

    def solve(self, rows: Rows) -> "ColumnScreen":
        from oblong.wide.solver import screen_columns

        block = rows.gather()
        count = self.n_features or int(len(block.y) / np.log(max(len(block.y), 2)))
        return screen_columns(block.X, block.y, count, self.n_imputations, self.random_state)

    def describe(self) -> Summary:
        from oblong.wide.summary import describe_screen

        return describe_screen(self.result_, self.labels)


@dataclass(kw_only=True, eq=False, repr=False)
class PenalizedLogisticMethod(Method):
    public_name = "PenalizedLogistic"

    penalty: str = "scad"
    alpha: float | None = None
    n_alphas: int = 50
    eps: float = 0.05
    tol: float = 1e-09
    max_iter: int = 1000

    @property
    def accepts(self) -> Accepts:
        return Accepts(response="classes", roles=("weights",))

    def check_options(self) -> None:
        from oblong.linear.penalized import PENALTIES

        check_choice("penalty", self.penalty, PENALTIES)
        if self.alpha is not None:
            check_positive("alpha", self.alpha)
        check_count("n_alphas", self.n_alphas, 2)
        check_fraction("eps", self.eps)
        check_positive("tol", self.tol)
        check_count("max_iter", self.max_iter)

    def solve(self, rows: Rows) -> "LogisticFit":
        from oblong.wide.columns import column_major
        from oblong.wide.logistic import fit_logistic

        block = rows.gather()
        classes, events = two_classes(block, rows.variables)
        fit = fit_logistic(column_major(block.X), events, block.weights, **self.options())
        return replace(fit, classes=classes)

    def describe(self) -> Summary:
        from oblong.wide.summary import describe_logistic

        return describe_logistic(self.result_, self.labels, self.penalty, self.result_.classes[1])
