"""The options and rules of the fits for many columns and a partly missing response.

Solvers load inside the functions, so that a command can show these defaults quickly.
"""

from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, Literal

import numpy as np

from oblong.core.errors import InputError, quote_names
from oblong.core.method import Accepts, Method
from oblong.core.option_names import option
from oblong.core.options import (
    as_generator,
    check_choice,
    check_count,
    check_fraction,
    check_optional_count,
    check_positive,
)
from oblong.core.rows.passes import Rows
from oblong.core.summary import Summary
from oblong.wide.options import PENALTIES, AveragingOptions, ScreenOptions, classifier_name

if TYPE_CHECKING:
    from oblong.wide.records import ColumnScreen, LogisticFit, ModelAverage


_ACCEPTS = Accepts(
    filled_x=True, missing_y=True, sparse=True, roles=("propensity", "weights", "clusters")
)


@dataclass(kw_only=True, eq=False, repr=False)
class AveragingMethod(AveragingOptions, Method["ModelAverage"]):
    """What the averages share. Only their likelihood differs."""

    def solve(self, rows: Rows) -> "ModelAverage":
        from oblong.penalized.unpenalized import find_columns
        from oblong.wide.sample import Sample
        from oblong.wide.solver import fit_average

        free = find_columns(self.unpenalized, rows.variables)
        drivers = find_columns(self.propensity_columns, rows.variables, "propensity_columns")
        if self.propensity_columns is not None and not len(drivers):
            raise InputError(
                "propensity_columns is empty. Name some columns, or pass None for all."
            )
        sample = Sample.of(rows.gather(), rows.variables, self.accepts.response)
        return fit_average(sample, self, free, drivers)

    def describe(self) -> Summary:
        from oblong.wide.summary import describe_average

        return describe_average(self.result_, self.labels)


@dataclass(kw_only=True, eq=False, repr=False)
class ModelAveragingMethod(AveragingMethod):
    public_name = "ModelAveragingRegressor"
    row_methods = Method.row_methods | {"predict_interval": ("propensity",)}

    method: Literal["crossfit", "jackknife"] = "crossfit"
    constraint: Literal["box", "simplex"] = "box"
    n_groups: int = 10
    group_size: int | None = None

    @property
    def accepts(self) -> Accepts:
        # Classes are let in so that the refusal can name the classifier.
        return replace(_ACCEPTS, response="numbers or classes", sparse=self.method != "jackknife")

    @property
    def jackknife(self) -> dict[str, Any] | None:
        own = {name: getattr(self, name) for name in ("constraint", "n_groups", "group_size")}
        return own if self.method == "jackknife" else None

    def check_options(self) -> None:
        check_choice("method", self.method, ["crossfit", "jackknife"])
        check_choice("constraint", self.constraint, ["box", "simplex"])
        check_count("n_groups", self.n_groups)
        check_optional_count("group_size", self.group_size)
        if self.method == "jackknife" and self.max_features is not None:
            raise InputError(
                f"{option('max_features').removesuffix('=')} is for the cross-fitted average. The "
                "jackknife uses as many columns as its groups hold."
            )
        super().check_options()

    def solve(self, rows: Rows) -> "ModelAverage":
        if (classes := rows.variables.classes) is not None:
            raise InputError(
                f"The response holds text ({quote_names(classes.tolist(), 3)}), and this method "
                f"predicts numbers. For classes, use {classifier_name()}."
            )
        return super().solve(rows)


@dataclass(kw_only=True, eq=False, repr=False)
class ClassAveragingMethod(AveragingMethod):
    public_name = "ModelAveragingClassifier"

    event: str | float | None = None

    @property
    def accepts(self) -> Accepts:
        return replace(_ACCEPTS, response="classes")


@dataclass(kw_only=True, eq=False, repr=False)
class SurvivalAveragingMethod(AveragingMethod):
    public_name = "ModelAveragingSurvival"
    row_methods = Method.row_methods | {"survival": ()}

    @property
    def accepts(self) -> Accepts:
        return replace(_ACCEPTS, response="survival")


@dataclass(kw_only=True, eq=False, repr=False)
class ScreenMethod(ScreenOptions, Method["ColumnScreen"]):
    public_name = "MissingResponseScreen"

    @property
    def accepts(self) -> Accepts:
        return Accepts(missing_y=True)

    def solve(self, rows: Rows) -> "ColumnScreen":
        from oblong.wide.solver import screen_columns

        block = rows.gather()
        count = self.n_features or int(len(block.y) / np.log(max(len(block.y), 2)))
        return screen_columns(block.X, block.y, count, self)

    def describe(self) -> Summary:
        from oblong.wide.summary import describe_screen

        return describe_screen(self.result_, self.labels)


@dataclass(kw_only=True, eq=False, repr=False)
class PenalizedLogisticMethod(Method["LogisticFit"]):
    public_name = "PenalizedLogistic"

    penalty: Literal["auto", "scad", "mcp", "lasso"] = "auto"
    alpha: float | None = None
    criterion: Literal["cv", "ebic"] = "cv"
    n_folds: int | None = None
    n_alphas: int = 50
    eps: float | None = None
    tol: float = 1e-09
    max_iter: int = 1000
    random_state: int | None = 0
    event: str | float | None = None

    @property
    def accepts(self) -> Accepts:
        return Accepts(response="classes", roles=("weights", "clusters"))

    @property
    def _cross_validates(self) -> bool:
        return self.alpha is None and self.criterion == "cv"

    @property
    def _penalty(self) -> str:
        usual = "lasso" if self._cross_validates else "scad"
        return usual if self.penalty == "auto" else self.penalty

    def check_options(self) -> None:
        check_choice("penalty", self.penalty, ["auto", *PENALTIES])
        if self.alpha is not None:
            check_positive("alpha", self.alpha)
        check_choice("criterion", self.criterion, ["cv", "ebic"])
        check_optional_count("n_folds", self.n_folds, 2)
        check_count("n_alphas", self.n_alphas, 2)
        if self.eps is not None:
            check_fraction("eps", self.eps)
        check_positive("tol", self.tol)
        check_count("max_iter", self.max_iter)

    def solve(self, rows: Rows) -> "LogisticFit":
        from oblong.wide.columns import column_major
        from oblong.wide.logistic import fit_logistic
        from oblong.wide.sample import Sample

        sample = Sample.of(rows.gather(), rows.variables, "two classes")
        Z, rng, folds = column_major(sample.X), as_generator(self.random_state), []
        if self._cross_validates:
            sample = sample.for_folds()
            folds = sample.folds(self.n_folds, rng)
        path = {
            name: getattr(self, name) for name in ("alpha", "n_alphas", "eps", "tol", "max_iter")
        }
        clusters = sample.clusters_of(sample.used)
        fit = fit_logistic(
            Z,
            sample.y,
            sample.weights,
            penalty=self._penalty,
            folds=folds,
            clusters=clusters,
            **path,
        )
        return replace(fit, classes=sample.classes, cautions=(*sample.cautions, *fit.cautions))

    def describe(self) -> Summary:
        from oblong.wide.summary import describe_logistic

        assert self.result_.classes is not None
        return describe_logistic(self.result_, self.labels, self._penalty, self.result_.classes)
