"""The default for a panel whose periods are named, and whose units are among the candidates.

Clusters allow for any dependence within a unit, and Driscoll and Kraay's errors for shocks that
units share. Where the second are clearly larger for some term, the covariance is the sum of the
two, which errs on the wide side (Chen and Vogelsang, 2024).
"""

from dataclasses import replace

import numpy as np

from oblong.core.linalg.r_factor import triangulate
from oblong.core.records import Array
from oblong.linear.covariance.candidates import excess
from oblong.linear.covariance.few_clusters import choose_for_clusters
from oblong.linear.covariance.sandwich import Estimate
from oblong.linear.covariance.serial import SerialCorrelation
from oblong.linear.estimates import coefficient_df
from oblong.linear.records import Uncertainty
from oblong.linear.scores import Scores

SUMMED = "Clustered plus Driscoll-Kraay"


def choose_for_panel(scores: Scores) -> tuple[Estimate, str]:
    (by_unit, cautions), reason = choose_for_clusters(scores)
    by_period, about_periods = SerialCorrelation(adjusted=True).estimate(scores.clustered_by(()))
    assert by_unit.term_df is not None
    assert by_period.term_df is not None
    unit, period = (scores.error_ratios(each.root) ** 2 for each in (by_unit, by_period))
    unit_df, period_df = np.maximum(by_unit.term_df, 1), np.maximum(by_period.term_df, 1)
    terms = scores.deciding_terms & ~np.isnan(coefficient_df(by_unit))
    is_larger = np.zeros(len(terms), dtype=bool)
    is_larger[terms] = excess(period[terms], period_df[terms], unit[terms], unit_df[terms]) > 1
    if not is_larger.any():
        return (by_unit, cautions), f"{reason}; shocks that the units share add nothing clear"
    term_df = _satterthwaite(unit, unit_df, period, period_df) * (by_unit.term_df > 0)
    if (is_withheld := is_larger & (by_period.term_df == 0)).any():
        term_df[is_withheld], cautions = 0, (*cautions, *about_periods)
    summed = replace(add_errors(by_unit, by_period), term_df=np.minimum(term_df, by_unit.df))
    return (summed, cautions), "units share shocks, and each is dependent over time"


def add_errors(by_unit: Uncertainty, by_period: Uncertainty) -> Uncertainty:
    return replace(
        by_unit,
        cov_type="hac",
        root=triangulate(np.hstack([by_unit.root, by_period.root]).T).T,
        groups=by_unit.groups + by_period.groups,
        n_groups=by_unit.n_groups + by_period.n_groups,
        lags=by_period.lags,
        variant=SUMMED,
    )


def _satterthwaite(first: Array, first_df: Array, second: Array, second_df: Array) -> Array:
    spread = first**2 / first_df + second**2 / second_df
    return np.divide((first + second) ** 2, spread, np.ones(len(spread)), where=spread > 0)
