"""The options of a model average, checked."""

from dataclasses import dataclass
from typing import Any

from oblong.core.errors import InputError
from oblong.core.options import check_choice, check_count, check_optional_count
from oblong.linear.penalized import PENALTIES

_MAX_IMPUTATIONS = 100_000


@dataclass(frozen=True)
class AverageOptions:
    """See ``ModelAveragingRegressor`` for what each means."""

    method: str
    constraint: str
    n_groups: int
    group_size: int | None
    n_imputations: int | None
    propensity_penalty: str
    propensity_columns: Any
    n_folds: int
    n_outer_folds: int | None
    random_state: int | None

    def __post_init__(self) -> None:
        check_choice("method", self.method, ["crossfit", "jackknife"])
        check_choice("constraint", self.constraint, ["box", "simplex"])
        check_count("n_groups", self.n_groups)
        check_optional_count("group_size", self.group_size)
        check_imputations(self.n_imputations)
        check_choice("propensity_penalty", self.propensity_penalty, PENALTIES)
        check_count("n_folds", self.n_folds, 2)
        check_optional_count("n_outer_folds", self.n_outer_folds, 2)


def check_imputations(count: int | None) -> None:
    check_optional_count("n_imputations", count)
    if count is not None and count > _MAX_IMPUTATIONS:
        raise InputError(
            f"n_imputations must be at most {_MAX_IMPUTATIONS:,}. None gives the exact limit."
        )
