"""Tests and intervals from estimates and their standard errors."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy import special

from oblong.core.options import check_fraction
from oblong.core.records import Array, Record
from oblong.core.summary import Table, format_p_value

INTERCEPT = "Intercept"


@dataclass(frozen=True)
class HypothesisTest(Record):
    """A test statistic with its p-value.

    Attributes
    ----------
    statistic : float
        F when there is a ``df_denominator``, otherwise chi-square.
    df : int
        The number of restrictions tested.
    p_value : float
    df_denominator : float or None
    effective_df : float or None
        Under Rao and Scott's correction, what stands in for ``df`` in the p-value.
    """

    statistic: float
    df: int
    p_value: float
    df_denominator: float | None = None
    effective_df: float | None = None

    @classmethod
    def chi_square(cls, statistic: float, df: int) -> "HypothesisTest":
        return cls(statistic, df, float(special.chdtrc(df, statistic)))

    def __str__(self) -> str:
        name, df = "chi-square", f"{self.df:,}"
        if self.effective_df is not None:
            df += f" (in effect {self.effective_df:,.1f})"
        if self.df_denominator is not None:
            name, df = "F", f"{df} and {round(self.df_denominator, 1):,.15g}"
        return f"{name} {self.statistic:.6g} on {df} df, p-value {format_p_value(self.p_value)}"


@dataclass(frozen=True)
class Contrast:
    """A function of the coefficients. The attributes are ``tidy()``'s columns, and ``df``.

    Where the coefficients are logs of ratios, a linear combination has a ``ratio`` with its limits.
    That also goes by its name in ``tidy()``, such as ``odds_ratio``.
    """

    term: str
    estimate: float
    std_error: float
    statistic: float
    p_value: float
    conf_low: float
    conf_high: float
    df: float
    ratio: float | None = None
    ratio_low: float | None = None
    ratio_high: float | None = None
    ratio_name: str | None = None

    def with_ratio(self, name: str) -> "Contrast":
        with np.errstate(over="ignore"):
            ratio, low, high = np.exp([self.estimate, self.conf_low, self.conf_high]).tolist()
        return replace(self, ratio=ratio, ratio_low=low, ratio_high=high, ratio_name=name)

    def __getattr__(self, name: str) -> float | None:
        if name != self.ratio_name:
            raise AttributeError(f"This contrast has no {name}.")
        return self.ratio

    def __str__(self) -> str:
        columns = {
            self.ratio_name if name == "ratio" else name: [value]
            for name, value in vars(self).items()
            if value is not None and name != "ratio_name"
        }
        return repr(Table("Contrast", columns))  # type: ignore[arg-type]


def critical_value(level: float, df: float = np.inf) -> float:
    """The two-sided quantile of Student's t, or of the normal when ``df`` is infinite."""
    return float(critical_values(level, df))


def critical_values(level: float, df: Array | float) -> Array:
    check_fraction("level", level)
    upper = (1 + level) / 2
    return np.where(np.isinf(df), special.ndtri(upper), special.stdtrit(df, upper))


def two_sided_p_values(statistic: Array | float, df: Array | float) -> Array:
    below = -np.abs(statistic)
    return 2 * np.where(np.isinf(df), special.ndtr(below), special.stdtr(df, below))


def estimate_columns(
    terms: Sequence[str],
    estimates: Array,
    std_errors: Array | None = None,
    df: Array | float = np.inf,
    level: float = 0.95,
) -> dict[str, Any]:
    """The columns of ``tidy()``, with intervals when there are standard errors."""
    columns: dict[str, Any] = {"term": list(terms), "estimate": estimates}
    if std_errors is None:
        return columns
    with np.errstate(divide="ignore", invalid="ignore"):
        statistic = estimates / std_errors
    half_width = critical_values(level, df) * std_errors
    return columns | {
        "std_error": std_errors,
        "statistic": statistic,
        "p_value": two_sided_p_values(statistic, df),
        "conf_low": estimates - half_width,
        "conf_high": estimates + half_width,
    }
