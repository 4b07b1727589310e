"""The score test that slopes do not change with time (Grambsch and Therneau, Biometrika, 1994).

Under b(t) = b + θ g(t), the score of θ is the sum of Schoenfeld's residuals times g, and the
information of (b, θ) has the blocks Σ V, Σ g V and Σ g² V. The clock g is 1 less the Kaplan-Meier
curve of all rows just before t. This is the exact test of ``cox.zph`` in R's survival 3.

With clusters, the score's variance is the sum of the squares of its parts by cluster, as in Lin and
Wei's (1989) robust score test. "Clusters" in docs/studies/outcomes.md gives its level.
"""

from collections.abc import Mapping, Sequence

import numpy as np

from oblong.core.inference import HypothesisTest
from oblong.core.linalg.row_kernels import add_rows
from oblong.core.records import Array
from oblong.core.risk_sets import RiskSets
from oblong.core.rows.key_index import KeyIndex
from oblong.core.rows.matrix import read_only
from oblong.core.rows.variables import Variables
from oblong.survival.likelihood import CoxExpansion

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


def sum_by_cluster(at: CoxExpansion, clock: Array, clusters: Sequence[Array]) -> list[Array]:
    """For each kind, given its ids in the rows' order: the clusters' scores of b, and of θ."""
    parts, found = (at.score_rows[0], at.scores(clock)[0]) if clusters else (), []
    for index, codes in map(KeyIndex.of, clusters):
        found.append(np.zeros((2, len(index.ids), at.of.X.shape[1])))
        for scores, sums in zip(parts, found[-1], strict=True):
            add_rows(read_only(scores), read_only(codes), sums)
    return found


def score_tests(
    gradient: Array,
    trend: Array,
    moments: Array,
    terms: Mapping[str, list[int]],
    scale: float,
    by_cluster: Sequence[Array] = (),
) -> tuple[dict[str, HypothesisTest], HypothesisTest | None]:
    """For each term that can be tested, and for all. ``moments`` are the three blocks.

    Of several kinds of cluster, the one that gives the weakest evidence decides.
    """
    sizes = np.sqrt(moments[0].diagonal())
    plain, once, twice = moments / sizes / sizes[:, None]
    regression = np.linalg.solve(plain, once).T
    score, information = trend / sizes - regression @ (gradient / sizes), twice - regression @ once
    parts = [
        of_trend / sizes - of_slopes / sizes @ regression.T for of_slopes, of_trend in by_cluster
    ]

    def test(columns: list[int]) -> HypothesisTest | None:
        values, axes = np.linalg.eigh(information[np.ix_(columns, columns)])
        if not (usable := values > _NO_INFORMATION).any():
            return None
        whitener = axes[:, usable] / np.sqrt(values[usable])
        statistic = min(
            (_robust_statistic(each[:, columns] @ whitener) for each in parts),
            default=scale * np.square(score[columns] @ whitener).sum(),
        )
        return HypothesisTest.chi_square(float(statistic), int(usable.sum()))

    tests = {name: found for name, columns in terms.items() if (found := test(columns))}
    return tests, test(list(range(len(score))))


def _robust_statistic(parts: Array) -> float:
    """s'(Σ sᵢ sᵢ')⁻ s for s = Σ sᵢ. It is at most their number, so a few clusters never reject."""
    total = parts.sum(axis=0)
    return float(total @ np.linalg.pinv(parts.T @ parts, _NO_INFORMATION, hermitian=True) @ total)
