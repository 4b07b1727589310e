"""The valley test: groups are distinct only where held-out rows thin out between them.

A reference k-means fit proposes a tree of edges between its centres. Each fold finds those
centres again from scratch, and only its held-out rows are counted along the edges. Starting a
fold from the reference centres would carry the held-out rows' influence into the fit.
"""

from dataclasses import dataclass

import numpy as np
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from oblong.clusters.edges import (
    Probe,
    ProbeLayout,
    edge_p_values,
    lay_out,
    place_probe,
    spanning_tree,
)
from oblong.clusters.kmeans import cached_ranges
from oblong.clusters.records import ClusterCount
from oblong.clusters.stopping import Advance, Decision, first_accepted, undivided
from oblong.clusters.training import Training, project, sample_rows, sample_size, train
from oblong.core.folds import split_folds
from oblong.core.records import Array
from oblong.core.threads import map_threads

_N_FOLDS = 5
_FEW_CELLS = 10_000  # Below this, threads only fight for the GIL.
# The share of alpha that the fit with K + 1 centres gets for "K groups suffice".
_FIRST_SHARE = 0.8


@dataclass(frozen=True)
class _Survey:
    """Rows to count along the probes of one training, which has one probe for each tree."""

    basis: Array | None
    probes: list[Probe]
    rows: Array


def valley_test(
    X: Array, max_clusters: int, alpha: float, rng: np.random.Generator, advance: Advance
) -> Decision:
    """A lower confidence bound on the number of separated groups in rows without ties."""
    reference, folds = _train_folds(X, max_clusters + 1, rng, advance)
    layouts = [lay_out(reference, fit) for fit in reference.path[1:]]
    trees = [spanning_tree(layout, reference.coordinates) for layout in layouts]
    probes = list(map(place_probe, layouts, trees))
    if folds:
        surveys = [
            _Survey(fold.basis, _matching_probes(reference, layouts, trees, fold), held_out)
            for fold, held_out in folds
        ]
        # A fold's centre can sit in a group while its reference twin straddles two, so the
        # reference must show the valley too.
        panels = [surveys, [_Survey(reference.basis, probes, np.arange(len(X)))]]
    else:
        panels = [[_Survey(reference.basis, probes, np.delete(np.arange(len(X)), reference.rows))]]
    votes = [_survey_p_values(X, trees, panel, advance, 0.5 / len(panels)) for panel in panels]
    edge_p = [np.max(p, axis=0) for p in zip(*votes, strict=True)]

    offers = np.array([_offers(p, size, max_clusters) for size, p in enumerate(edge_p, start=2)])
    # Evidence for more than K + 1 groups is also evidence for more than K.
    p_values = np.minimum.accumulate(offers.min(axis=0)[::-1])[::-1]
    count = ClusterCount("valley", p_values, first_accepted(p_values, alpha))
    if count.n_clusters is None or count.n_clusters == 1:
        return undivided(count, X.shape[1])
    n_cuts = count.n_clusters - 1
    best = int(np.argmax(offers[:, n_cuts - 1] <= alpha))
    layout, links = layouts[best], trees[best][np.argsort(edge_p[best], kind="stable")[n_cuts:]]
    graph = coo_array((np.ones(len(links)), tuple(links.T)), shape=layout.gram.shape)
    directions = project(layout.directions, None if reference.basis is None else reference.basis.T)
    owners = connected_components(graph, directed=False)[1]
    return Decision(count, directions, layout.gram.diagonal() / 2, owners)


def _most_threads(X: Array) -> int | None:
    return 1 if X.size < _FEW_CELLS else None


def _train_folds(
    X: Array, max_groups: int, rng: np.random.Generator, advance: Advance
) -> tuple[Training, list[tuple[Training, Array]]]:
    """The reference fit, and each fold's fit with its held-out rows.

    There are no folds when the reference leaves out most rows, since those are enough to test it.
    """
    n_rows, size = len(X), sample_size(len(X))
    splits = split_folds(n_rows, _N_FOLDS, rng) if n_rows < _N_FOLDS * size else []
    samples = [sample_rows(n_rows, size, rng)]
    samples += [rows[sample_rows(len(rows), size, rng)] for rows, _ in splits]
    jobs = zip(samples, rng.spawn(len(samples)), strict=True)
    trainings = []
    for training in map_threads(
        lambda job: train(X, job[0], max_groups, job[1]), jobs, most=_most_threads(X)
    ):
        trainings.append(training)
        advance(0.5 / len(samples))
    reference, *folds = trainings
    return reference, [(fold, held_out) for fold, (_, held_out) in zip(folds, splits, strict=True)]


def _matching_probes(
    reference: Training, layouts: list[ProbeLayout], trees: list[Array], fold: Training
) -> list[Probe]:
    """The fold's version of each reference edge whose two centres it has found too."""
    _, in_reference, in_fold = np.intersect1d(reference.rows, fold.rows, return_indices=True)
    probes = []
    for layout, tree, known, fit in zip(
        layouts, trees, reference.path[1:], fold.path[1:], strict=True
    ):
        own = lay_out(fold, fit)
        twins, mutual = _twins(known.labels[in_reference], fit.labels[in_fold], len(fit.centres))
        numbers = np.where(mutual, own.numbers[twins], -1)[layout.numbers >= 0]
        probes.append(place_probe(own, numbers[tree]))
    return probes


def _twins(reference_labels: Array, labels: Array, n_groups: int) -> tuple[Array, Array]:
    """The group that shares most rows with each reference group, and whether that is mutual."""
    shared = np.bincount(reference_labels * n_groups + labels, minlength=n_groups**2)
    shared = shared.reshape(n_groups, n_groups)
    twins = shared.argmax(axis=1)
    return twins, (shared.argmax(axis=0)[twins] == np.arange(n_groups)) & shared.any(axis=1)


def _survey_p_values(
    X: Array, trees: list[Array], surveys: list[_Survey], advance: Advance, share: float
) -> list[Array]:
    """The p-values of each tree's edges, from the rows of all the surveys together."""
    chunks = [
        (survey, survey.rows[part])
        for survey in surveys
        for part in cached_ranges(len(survey.rows), X.shape[1])
    ]

    def measure(chunk: tuple[_Survey, Array]) -> list[Array]:
        survey, rows = chunk
        points = project(X[rows], survey.basis)
        return [probe.measure(points) for probe in survey.probes]

    sums = [np.zeros((len(tree), 2, 3)) for tree in trees]
    for parts in map_threads(measure, chunks, most=_most_threads(X)):
        for total, part in zip(sums, parts, strict=True):
            total += part
        advance(share / len(chunks))
    return [edge_p_values(total) for total in sums]


def _offers(edge_p: Array, n_centres: int, max_clusters: int) -> Array:
    """One fit's p-values for K = 1, 2, ..., corrected for its spare edges and the other fits."""
    counts = np.arange(1, len(edge_p) + 1)
    spare = n_centres - counts
    shares = np.where(spare == 1, _FIRST_SHARE, 2 * (1 - _FIRST_SHARE) / (spare * (spare + 1)))
    offers = np.ones(max_clusters)
    offers[: len(edge_p)] = np.minimum(np.sort(edge_p) * counts[::-1] / shares, 1)
    return offers
