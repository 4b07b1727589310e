"""k-means: seeds, Lloyd's steps, and the path of fits for every number of groups.

It minimises the sum of w_i |x_i - c_g(i)|^2 (Lloyd, 1982). New centres come from the greedy form of
k-means++ (Arthur and Vassilvitskii, 2007).
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from oblong.clusters.kernels import best_rows, best_trial, move_centres, move_rows, write_distances
from oblong.core.ranges import ranges_within
from oblong.core.records import Array
from oblong.core.threads import map_threads, stop_if_abandoned

# Draws for each new centre: scikit-learn's 2 + log K, at K = 20.
_CANDIDATES = 5
# These fits only start a mixture.
_QUICK_STEPS = 10
_CACHED_CELLS = 2**17


@dataclass(frozen=True)
class Partition:
    """Centres, each row's group, and each row's squared distance to its centre."""

    centres: Array
    labels: Array
    distances: Array

    @property
    def sizes(self) -> Array:
        return np.bincount(self.labels, minlength=len(self.centres))

    @property
    def cost(self) -> float:
        return float(self.distances.sum())


def cached_ranges(n_rows: int, n_columns: int, fewest: int = 64) -> list[slice]:
    """Ranges of rows small enough to stay in the processor's cache through several passes."""
    return ranges_within(_CACHED_CELLS, n_rows, max(n_columns, 16), fewest)


def half_norms(centres: Array) -> Array:
    """The offsets with which ``best_scores`` finds the nearest centre."""
    return np.einsum("kj,kj->k", centres, centres) / 2


def best_scores(X: Array, directions: Array, offsets: Array) -> Array:
    """For each row x, the lowest k that maximises ``directions[k] @ x - offsets[k]``."""
    step = _CACHED_CELLS // (len(directions) + 16) + 1
    labels, best = np.empty(len(X), np.int32), np.empty(min(len(X), step))
    for start in range(0, len(X), step):
        rows = slice(start, start + step)
        best_rows(np.dot(directions, X[rows].T), offsets, best, labels[rows])
    return labels


def assign(X: Array, centres: Array, offsets: Array | None = None) -> Array:
    """The number of each row's nearest centre, or with ``offsets``, of its best linear score."""
    offsets = half_norms(centres) if offsets is None else offsets
    parts = map_threads(
        lambda rows: best_scores(X[rows], centres, offsets), cached_ranges(*X.shape)
    )
    return np.concatenate(list(parts))


def group_sums(X: Array, weights: Array, labels: Array, n_groups: int) -> tuple[Array, Array]:
    """Each group's weighted sum of rows, and its total weight."""
    sums, totals = np.zeros((n_groups, X.shape[1])), np.zeros(n_groups)
    move_rows(X, weights, np.full(len(X), -1, np.int32), labels, sums, totals)
    return sums, totals


def squared_distances(X: Array, centres: Array, labels: Array) -> Array:
    """Each row's squared distance to its own centre."""
    distances = np.empty(len(X))
    write_distances(X, centres, labels, distances)
    return distances


def group_means(X: Array, labels: Array, n_groups: int) -> Array:
    """Each group's mean row, and zeros for an empty group."""
    sums, totals = group_sums(X, np.ones(len(X)), labels, n_groups)
    return sums / np.where(totals > 0, totals, 1.0)[:, None]


def lloyd(
    X: Array, weights: Array, seeds: Array, max_steps: int = 20, settled_share: float = 0.005
) -> Partition:
    """Run k-means from the seeds until a step relabels no more than ``settled_share`` of rows."""
    centres, offsets = seeds.copy(), half_norms(seeds)
    labels = best_scores(X, centres, offsets)
    sums, totals = group_sums(X, weights, labels, len(centres))
    for _ in range(max_steps - 1):
        stop_if_abandoned()
        move_centres(sums, totals, centres, offsets)
        previous, labels = labels, best_scores(X, centres, offsets)
        if move_rows(X, weights, previous, labels, sums, totals) <= settled_share * len(X):
            break
    # Running sums lose digits when a huge row passes through a group.
    move_centres(*group_sums(X, weights, labels, len(centres)), centres, offsets)
    return Partition(centres, labels, squared_distances(X, centres, labels))


def distances_to(X: Array, point: Array) -> Array:
    return squared_distances(X, point[None].copy(), np.zeros(len(X), np.int32))


def farthest_first(X: Array, n_seeds: int) -> Array:
    """The first row, then repeatedly the row farthest from its nearest seed."""
    chosen, nearest = [0], np.full(len(X), np.inf)
    while len(chosen) < n_seeds:
        np.minimum(nearest, distances_to(X, X[chosen[-1]]), out=nearest)
        chosen.append(int(nearest.argmax()))
    return X[chosen]


def more_seeds(
    X: Array, weights: Array, fit: Partition, size: int, rng: np.random.Generator
) -> Array:
    """The fit's centres, and rows added by greedy k-means++ until there are ``size`` in all."""
    stop_if_abandoned()
    nearest, trials, chosen = fit.distances, np.empty((_CANDIDATES, len(X))), []
    for uniforms in rng.random((size - len(fit.centres), _CANDIDATES)):
        masses = (weights * nearest).cumsum()
        drawn = masses.searchsorted(uniforms * masses[-1])
        best = best_trial(X, weights, nearest, drawn, trials)
        chosen.append(drawn[best])
        nearest = trials[best].copy()
    return np.concatenate([fit.centres, X[chosen]])


def growing_fits(
    X: Array, weights: Array, sizes: Sequence[int], rng: np.random.Generator, *, on_axes: bool
) -> Iterator[Partition]:
    """A quick fit for each of some rising numbers of groups, each started from the last.

    If X is ``on_axes``, the principal ones, then two groups also start from the halves of the
    first. Among many columns, a centre seeded on one row often keeps only that row.
    """
    fit = lloyd(X, weights, X[:1], max_steps=1)
    for size in sizes:
        starts = [more_seeds(X, weights, fit, size, rng)]
        if on_axes and size == 2:
            starts.append(group_means(X, (X[:, 0] > fit.centres[0, 0]).astype(np.int32), 2))
        fits = (lloyd(X, weights, start, _QUICK_STEPS) for start in starts)
        fit = min(fits, key=lambda fit: weights @ fit.distances)
        yield fit


def greedy_seeds(X: Array, n_seeds: int, rng: np.random.Generator) -> Array:
    """Greedy k-means++."""
    first = X[rng.integers(len(X))]
    start = Partition(first[None], np.zeros(len(X), np.int32), distances_to(X, first))
    return more_seeds(X, np.ones(len(X)), start, n_seeds, rng)


def cheapest_merge(centres: Array, sizes: Array) -> tuple[Array, float]:
    """Each group's number once the cheapest pair is merged (Ward), and the rise in the cost."""
    gram = centres @ centres.T
    distances = np.add.outer(gram.diagonal(), gram.diagonal()) - 2 * gram
    increases = distances * np.outer(sizes, sizes) / np.maximum(np.add.outer(sizes, sizes), 1)
    np.fill_diagonal(increases, np.inf)
    a, b = sorted(divmod(int(increases.argmin()), len(sizes)))
    owners = np.arange(len(sizes), dtype=np.int32)
    owners[b], owners[b + 1 :] = a, owners[b:-1].copy()
    # The difference of inner products is too rough to return when the groups are far apart.
    distance = np.sum((centres[a] - centres[b]) ** 2)
    return owners, float(distance * sizes[a] * sizes[b] / max(sizes[a] + sizes[b], 1))


def kmeans_path(X: Array, max_groups: int, rng: np.random.Generator) -> list[Partition]:
    """Thorough fits of 1 to ``max_groups`` groups.

    Each starts from the fit below with one more centre, from the fit above with two centres
    merged, and from farthest-first seeds. The residual test needs all three, since a fit that
    misses one small group makes it ask for too many.
    """
    weights, seeds = np.ones(len(X)), farthest_first(X, max_groups)
    path = [lloyd(X, weights, seeds[:1])]
    for size in range(2, max_groups + 1):
        starts = seeds[:size], more_seeds(X, weights, path[-1], size, rng)
        path.append(min((lloyd(X, weights, start) for start in starts), key=lambda fit: fit.cost))
    for size in range(max_groups - 1, 1, -1):
        above = path[size]
        owners, increase = cheapest_merge(above.centres, above.sizes)
        if above.cost + increase < path[size - 1].cost * (1 - 1e-9):
            path[size - 1] = lloyd(X, weights, group_means(X, owners[above.labels], size))
    return path
