"""The options of model averaging and of its screen, as the solvers take them."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal

from oblong.core.errors import InputError
from oblong.core.option_names import on_command_line, option
from oblong.core.options import check_choice, check_optional_count

_MAX_IMPUTATIONS = 100_000  # The draws then differ from their limit by 0.3% of the spread of y.
PENALTIES = ("scad", "mcp", "lasso")


@dataclass(kw_only=True, eq=False, repr=False)
class AveragingOptions:
    unpenalized: Sequence[str | int] | None = None
    max_features: int | None = None
    shapes: bool = True
    n_imputations: int | None = None
    propensity_penalty: Literal["scad", "mcp", "lasso"] = "scad"
    propensity_columns: Sequence[str | int] | None = None
    n_folds: int | None = None
    n_outer_folds: int | None = None
    random_state: int | None = 0

    @property
    def jackknife(self) -> dict[str, Any] | None:
        """The options of the published procedure, if that is the one to fit."""
        return None

    def check_options(self) -> None:
        check_choice("shapes", self.shapes, [True, False])
        _check_imputations(self.n_imputations)
        check_optional_count("max_features", self.max_features)
        check_choice("propensity_penalty", self.propensity_penalty, PENALTIES)
        check_optional_count("n_folds", self.n_folds, 2)
        check_optional_count("n_outer_folds", self.n_outer_folds, 2)


@dataclass(kw_only=True, eq=False, repr=False)
class ScreenOptions:
    n_features: int | None = None
    shapes: bool = True
    n_imputations: int | None = None
    random_state: int | None = 0

    def check_options(self) -> None:
        check_optional_count("n_features", self.n_features)
        check_choice("shapes", self.shapes, [True, False])
        _check_imputations(self.n_imputations)


def classifier_name() -> str:
    """How a message asks for the classifier."""
    return option("method", "crossfit") if on_command_line() else "ModelAveragingClassifier"


def _check_imputations(count: int | None) -> None:
    check_optional_count("n_imputations", count)
    if count is not None and count > _MAX_IMPUTATIONS:
        raise InputError(
            f"{option('n_imputations').removesuffix('=')} must be at most {_MAX_IMPUTATIONS:,}. "
            "Leave it unset for the exact limit."
        )
