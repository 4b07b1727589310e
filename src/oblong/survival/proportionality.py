"""The score test that slopes do not change with time (Grambsch and Therneau, Biometrika, 1994).

Under b(t) = b + θ g(t), the score of θ is the sum of Schoenfeld's residuals times g, and the
information of (b, θ) has the blocks Σ V, Σ g V and Σ g² V. The clock g is 1 less the Kaplan-Meier
curve of all rows just before t. This is the exact test of ``cox.zph`` in R's survival 3.
"""

from collections.abc import Mapping

import numpy as np

from oblong.core.inference import HypothesisTest
from oblong.core.records import Array
from oblong.core.risk_sets import RiskSets
from oblong.core.rows.variables import Variables

_MOST_PERIODS, _EVENTS_PER_PERIOD = 10, 10  # For a picture only.
# The information about θ is a difference, in which smaller shares than this are only rounding.
_NO_INFORMATION = 1e-9


def kaplan_meier_clock(sets: RiskSets, pooled: RiskSets) -> Array:
    """g at each of the sets, from the same rows ``pooled`` over strata and without weights."""
    clock = 1 - np.append(pooled.kaplan_meier()[1:], 1.0)
    if pooled is sets:
        return clock
    return clock[::-1][pooled.times[::-1].searchsorted(sets.times, "right") - 1]


def cut_periods(sets: RiskSets) -> tuple[Array, Array]:
    """Each set's period, of a few with about equally many events, and each period's median time."""
    count = int(np.clip(len(sets.event_sets) // _EVENTS_PER_PERIOD, 2, _MOST_PERIODS))
    times = np.sort(sets.times[sets.event_sets])
    edges = np.unique(times[np.arange(count) * len(times) // count])
    starts = np.append(times.searchsorted(edges), len(times))
    return edges.searchsorted(sets.times, "right") - 1, times[(starts[:-1] + starts[1:]) // 2]


def columns_of_terms(variables: Variables, kept: Array) -> dict[str, list[int]]:
    """Each term's positions among the columns that are ``kept``."""
    names = list(variables.labels)
    for span in variables.terms:
        names[span.start : span.stop] = [span.name] * (span.stop - span.start)
    terms: dict[str, list[int]] = {}
    for position, j in enumerate(np.flatnonzero(kept).tolist()):
        terms.setdefault(names[j], []).append(position)
    return terms


def score_tests(
    gradient: Array, trend: Array, moments: Array, terms: Mapping[str, list[int]], scale: float
) -> tuple[dict[str, HypothesisTest], HypothesisTest | None]:
    """For each term that can be tested, and for all. ``moments`` are the three blocks."""
    sizes = np.sqrt(moments[0].diagonal())
    plain, once, twice = moments / sizes / sizes[:, None]
    regression = np.linalg.solve(plain, once).T
    score, information = trend / sizes - regression @ (gradient / sizes), twice - regression @ once

    def test(columns: list[int]) -> HypothesisTest | None:
        values, axes = np.linalg.eigh(information[np.ix_(columns, columns)])
        if not (usable := values > _NO_INFORMATION).any():
            return None
        statistic = np.square(score[columns] @ axes[:, usable]) @ (scale / values[usable])
        return HypothesisTest.chi_square(float(statistic), int(usable.sum()))

    tests = {name: found for name, columns in terms.items() if (found := test(columns))}
    return tests, test(list(range(len(score))))
