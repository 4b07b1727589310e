"""The options and rules of the fits for tables in which whole sources are missing.

Solvers load inside the functions, so that a command can show these defaults quickly.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Literal

from oblong.core.errors import InputError
from oblong.core.method import Accepts, Method
from oblong.core.option_names import option
from oblong.core.rows.passes import Rows
from oblong.core.summary import Summary

if TYPE_CHECKING:
    from oblong.blocks.records import FactorRegression, Imputation

_ROLES = ("weights", "clusters")


@dataclass(kw_only=True, eq=False, repr=False)
class ImputerMethod(Method["Imputation"]):
    public_name = "BlockImputer"
    row_methods = Method.row_methods | {"factor_scores": ()}

    method: Literal["auto", "gaussian", "em", "complete-rows"] = "auto"
    n_factors: int | Literal["auto", "ic1", "ic2", "ic3", "ratio"] = "auto"
    possible_values: bool | None = None
    holdout: float | None = None
    max_iter: int = 200
    tol: float = 0.001
    random_state: int | None = 0

    @property
    def accepts(self) -> Accepts:
        return Accepts(response=None, missing_x=True, imputes=True)

    def suit_table(self) -> None:
        if self.possible_values is None:  # A table's counts stay counts.
            self.possible_values = True

    def check_options(self) -> None:
        from oblong.blocks.options import imputer_options

        imputer_options(**self.options())

    def solve(self, rows: Rows) -> "Imputation":
        from oblong.blocks.frames import count_levels
        from oblong.blocks.holdout import fit_with_holdout
        from oblong.blocks.options import imputer_options
        from oblong.blocks.possible import dummy_labels, find_possible, with_dummies

        X, levels = rows.gather().X.checked(allow_nan=True), rows.variables.levels
        n_levels, labels = count_levels(rows.labels, levels), dummy_labels(rows.labels, levels)
        fit = fit_with_holdout(
            with_dummies(X, n_levels), labels, *imputer_options(**self.options())
        )
        asked = self.possible_values
        bounded = self.method != "complete-rows" if asked is None else asked
        return replace(fit, possible=find_possible(X, n_levels, bounded, rounded=bool(asked)))

    def describe(self) -> Summary:
        from oblong.blocks.possible import dummy_labels
        from oblong.blocks.summary import describe_imputation

        return describe_imputation(self.result_, dummy_labels(self.labels, self.variables_.levels))


@dataclass(kw_only=True, eq=False, repr=False)
class FactorModelMethod(ImputerMethod):
    """The imputer's factors, of a table's numbers alone: labels would be read back from them."""

    @property
    def accepts(self) -> Accepts:
        return Accepts(response=None, missing_x=True)

    @property
    def title(self) -> str:
        return "A factor model without a response"

    def describe(self) -> Summary:
        return replace(super().describe(), title="Factor model", notes=[])


@dataclass(kw_only=True, eq=False, repr=False)
class FactorRegressionMethod(Method["FactorRegression"]):
    public_name = "ImputedFactorRegressor"
    row_methods = ImputerMethod.row_methods

    method: Literal["em", "complete-rows"] = "em"
    n_factors: int | Literal["auto", "ic1", "ic2", "ic3", "ratio", "cv"] = "auto"
    head: Literal["auto", "ridge", "factor", "sparse", "ols"] = "auto"
    fill: Literal["auto", "factor", "neighbours", "gaussian"] = "auto"
    screen: float | str | None = None
    screen_score: Literal["auto", "weighted", "correlation"] = "auto"
    unpenalized: Sequence[str | int] | str | int | None = None
    n_folds: int = 5
    max_iter: int = 200
    tol: float = 0.001
    random_state: int | None = 0

    @property
    def accepts(self) -> Accepts:
        return Accepts(missing_x=True, missing_y=True, roles=_ROLES)

    def check_options(self) -> None:
        from oblong.blocks.options import regressor_options

        regressor_options(**self.options())

    def without_response(self) -> FactorModelMethod:
        """The factor model alone. Options that are about the regression are refused."""
        options, defaults = self.options(), FactorRegressionMethod().options()
        shared = {name: options.pop(name) for name in ImputerMethod().options().keys() & defaults}
        for name in (name for name, value in options.items() if value != defaults[name]):
            raise InputError(f"{option(name).removesuffix('=')} needs a response.")
        return FactorModelMethod(**shared)

    def solve(self, rows: Rows) -> "FactorRegression":
        from oblong.blocks.options import regressor_options
        from oblong.blocks.sampling import Sampling
        from oblong.blocks.validation import fit_validated
        from oblong.core.rows.classes import find_classes
        from oblong.penalized.unpenalized import find_columns

        kept = tuple(find_columns(self.unpenalized, rows.variables).tolist())
        block, (options, head) = rows.gather(), regressor_options(**self.options())
        is_numeric = self.accepts.response == "numbers"
        classes, y = (None, block.y) if is_numeric else find_classes(block, rows.variables)
        head = replace(head, unpenalized=kept, n_classes=0 if classes is None else len(classes))
        X = block.X.checked(allow_nan=True)
        return fit_validated(X, y, rows.labels, classes, Sampling.of(block), options, head)

    def describe(self) -> Summary:
        from oblong.blocks.summary import describe_regression

        return describe_regression(self.result_, self.variables_)


@dataclass(kw_only=True, eq=False, repr=False)
class FactorClassificationMethod(FactorRegressionMethod):
    public_name = "ImputedFactorClassifier"

    event: str | float | None = None

    @property
    def accepts(self) -> Accepts:
        return Accepts("classes", missing_x=True, missing_y=True, roles=_ROLES)
