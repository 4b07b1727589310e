"""The CluStErr test with degrees of freedom that hold its level in finite samples.

For a row in a group of m, T_i = m / (m - 1) * D_i / s^2 is close to chi-square. If u is the least
upper tail among B blocks of rows, the p-value is 1 - (1 - u)^B. This is our repair of the test of
Vogt and Schmid (2021).
"""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from scipy import special

from oblong.clusters.kmeans import (
    assign,
    greedy_seeds,
    group_means,
    kmeans_path,
    lloyd,
    squared_distances,
)
from oblong.clusters.noise import (
    any_of,
    block_sums,
    check_noise,
    checked_decision,
    column_halves,
)
from oblong.clusters.records import ClusterCount
from oblong.clusters.stopping import Advance, Decision, first_accepted
from oblong.clusters.training import (
    clustering_basis,
    most_threads,
    project,
    sample_rows,
    sample_size,
)
from oblong.core.records import Array
from oblong.core.threads import map_threads

# The worst-fitted rows that join the training sample.
_WORST_FITTED = 100
_PAST_EXPECTED = 3
# With too few groups the variance takes in the gaps between them, and a low cap gets accepted.
_MIN_VARIANCE_GROUPS = 20


def residual_test(
    X: Array,
    max_clusters: int,
    alpha: float,
    rng: np.random.Generator,
    *,
    block_size: int,
    center_rows: bool,
    advance: Advance,
    expected: int | None = None,
) -> Decision:
    """Accept the first K at which no row or block is too far from its centre for normal noise.

    With an ``expected`` count, K is first tried to just past it, and the p-values end at the
    accepted K.
    """
    variance_rng, path_rng = rng.spawn(2)
    n_groups = min(max(max_clusters, _MIN_VARIANCE_GROUPS), len(X) // 2)
    first_limit = min(expected + _PAST_EXPECTED, max_clusters) if expected else max_clusters
    jobs: list[Callable[[], Any]] = [
        lambda: _centre_path(X, first_limit, path_rng),
        lambda: split_variance(X, n_groups, center_rows, variance_rng),
    ]
    (coordinates, path), variance = map_threads(lambda job: job(), jobs, most=most_threads(X))
    advance(0.5)
    check_noise(variance)

    def test_path(coordinates: Array, path: list[Array]) -> Iterator[tuple[float, Array]]:
        def test(centres: Array) -> tuple[float, Array]:
            labels = assign(coordinates, centres)
            return residual_p_value(X, labels, variance, block_size, center_rows), labels

        return map_threads(test, path, most=most_threads(X))

    def every_test() -> Iterator[tuple[float, Array]]:
        yield from test_path(coordinates, path)
        if first_limit < max_clusters:
            wider, longer = _centre_path(X, max_clusters, path_rng)
            yield from test_path(wider, longer[first_limit:])

    found, accepted_labels = [], None
    for p_value, labels in every_test():
        found.append(p_value)
        advance(0.5 / max_clusters)
        if accepted_labels is None and p_value > alpha:
            accepted_labels = labels
            if expected:
                break
    p_values = np.array(found)
    accepted = first_accepted(p_values, alpha)
    count = ClusterCount("residual", p_values, accepted, noise_variance=variance)
    if accepted_labels is None:
        return Decision(count)
    return checked_decision(X, count, accepted_labels, center_rows)


def _training_view(X: Array, n_groups: int, rng: np.random.Generator) -> tuple[Array, Array]:
    """Every row's coordinates for k-means, and those of the rows to train on."""
    rows = sample_rows(len(X), sample_size(len(X)), rng)
    coordinates = project(X, clustering_basis(X[rows], n_groups, rng))
    if len(rows) < len(X):
        # A rare group that the sample missed would have every K rejected.
        seeds = greedy_seeds(coordinates[rows], n_groups, rng)
        distances = squared_distances(coordinates, seeds, assign(coordinates, seeds))
        rows = np.union1d(rows, np.argpartition(distances, -_WORST_FITTED)[-_WORST_FITTED:])
    return coordinates, coordinates[rows]


def _centre_path(X: Array, max_groups: int, rng: np.random.Generator) -> tuple[Array, list[Array]]:
    coordinates, sample = _training_view(X, max_groups, rng)
    path = kmeans_path(sample, max_groups, rng)
    return coordinates, [fit.centres for fit in path]


def split_variance(X: Array, n_groups: int, center_rows: bool, rng: np.random.Generator) -> float:
    """The variance of each half of the columns, within groups found from the other half."""
    halves = column_halves(X, center_rows)
    total, degrees = 0.0, 0
    for grouped, measured in (halves, halves[::-1]):
        coordinates, sample = _training_view(grouped, n_groups, rng)
        fit = lloyd(sample, np.ones(len(sample)), greedy_seeds(sample, n_groups, rng))
        distances, sizes = _around_means(measured, assign(coordinates, fit.centres))
        total += distances.sum()
        degrees += (len(X) - np.count_nonzero(sizes)) * (measured.shape[1] - center_rows)
    return float(total / degrees)


def _around_means(X: Array, labels: Array) -> tuple[Array, Array]:
    """Each row's squared distance to its group's mean, and the groups' sizes."""
    sizes = np.bincount(labels)
    return squared_distances(X, group_means(X, labels, len(sizes)), labels), sizes


def residual_p_value(
    X: Array, labels: Array, variance: float, block_size: int, center_rows: bool
) -> float:
    """The p-value of one partition, given an estimate of the variance that does not rely on it."""
    distances, sizes = _around_means(X, labels)
    rank = X.shape[1] - center_rows
    variance = min(variance, distances.sum() / ((len(X) - np.count_nonzero(sizes)) * rank))
    check_noise(variance)
    terms = distances * (sizes / (np.maximum(sizes - 1, 1) * variance))[labels]
    if (sizes == 1).any():
        in_company = sizes[labels] > 1
        terms, labels = terms[in_company], labels[in_company]
    sums, lengths = block_sums(terms, labels, block_size)
    # Only the last block can be shorter, so it and the largest hold the smallest tail.
    extremes = [int(sums.argmax()), -1]
    return any_of(special.chdtrc(lengths[extremes] * rank, sums[extremes]).min(), len(sums))
