"""The test of Vogt and Schmid (2021), reconstructed from the paper's supplement.

With D_i the squared distance from row i to its centre, H = max (D_i / s^2 - p) / (kappa sqrt(p)),
and the p-value is 1 - F(p + H sqrt(2p))^n, where F is the chi-square law with p degrees of freedom.
"""

import numpy as np
from scipy import special

from oblong.clusters.kmeans import Partition, farthest_first, group_means, lloyd
from oblong.clusters.noise import (
    any_of,
    block_sums,
    check_noise,
    checked_decision,
    column_halves,
)
from oblong.clusters.records import ClusterCount
from oblong.clusters.stopping import Advance, Decision, first_accepted
from oblong.core.records import Array
from oblong.core.threads import map_threads


def asymptotic_test(
    X: Array,
    max_clusters: int,
    alpha: float,
    noise: tuple[float, float],
    *,
    block_size: int,
    center_rows: bool,
    advance: Advance,
) -> Decision:
    """Accept the first K at which no row or block is too far from its centre.

    ``noise`` is the variance and kappa, from ``split_noise`` or ``difference_noise``.
    """
    variance, kappa = noise
    n_rows, n_columns = X.shape
    law = -(-n_rows // block_size), block_size * n_columns
    seeds = farthest_first(X, max_clusters)
    statistics, p_values = np.empty(max_clusters), np.empty(max_clusters)
    labels = None
    for k, fit in enumerate(map_threads(lambda k: _kmeans(X, seeds[: k + 1]), range(max_clusters))):
        sums, lengths = block_sums(fit.distances / variance, fit.labels, block_size)
        cells = lengths * n_columns
        statistics[k] = np.max((sums - cells) / (kappa * np.sqrt(cells)))
        p_values[k] = maximum_p_value(statistics[k], *law)
        if labels is None and p_values[k] > alpha:
            labels = fit.labels
        advance(1 / max_clusters)
    accepted, critical = first_accepted(p_values, alpha), critical_value(alpha, *law)
    count = ClusterCount("asymptotic", p_values, accepted, statistics, variance, kappa, critical)
    if labels is None:
        return Decision(count)
    return checked_decision(X, count, labels, center_rows)


def _kmeans(X: Array, seeds: Array) -> Partition:
    return lloyd(X, np.ones(len(X)), seeds, max_steps=100, settled_share=0.0005)


def maximum_p_value(statistic: float, n_terms: int, degrees: int) -> float:
    """The upper tail of the largest of ``n_terms`` standardised chi-square variables."""
    return any_of(
        special.chdtrc(degrees, max(degrees + statistic * np.sqrt(2 * degrees), 0)), n_terms
    )


def critical_value(alpha: float, n_terms: int, degrees: int) -> float:
    """The statistic at which ``maximum_p_value`` equals alpha."""
    tail = -np.expm1(np.log1p(-alpha) / n_terms)
    return float((special.chdtri(degrees, tail) - degrees) / np.sqrt(2 * degrees))


def split_noise(X: Array, n_groups: int, center_rows: bool) -> tuple[float, float]:
    """The variance and kappa of the even columns, within groups found from the odd ones."""
    odd, even = column_halves(X, center_rows)
    labels = _kmeans(odd, farthest_first(odd, n_groups)).labels
    squares = (even - group_means(even, labels, n_groups)[labels]) ** 2
    return _noise(squares.mean(), np.mean(squares**2))


def difference_noise(X: Array) -> tuple[float, float]:
    """The variance and kappa from differences of neighbouring columns, for smooth centres."""
    squares = np.diff(X, axis=1) ** 2
    variance = squares.mean() / 2
    return _noise(variance, np.mean(squares**2) / 2 - 3 * variance**2)


def _noise(variance: float, fourth_moment: float) -> tuple[float, float]:
    check_noise(variance)
    kappa_squared = fourth_moment / variance**2 - 1
    check_noise(kappa_squared - 1e-12)
    return float(variance), float(np.sqrt(kappa_squared))
