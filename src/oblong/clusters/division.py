"""Dividing the rows at valleys, and each part again, until no part has one."""

from dataclasses import dataclass

import numpy as np

from oblong.clusters.candidates import components
from oblong.clusters.edges import REACH, edge_p_values, fit_mixture
from oblong.clusters.frames import Rules, frames_for
from oblong.clusters.labelling import fit_metric, renumber
from oblong.clusters.stopping import Advance
from oblong.clusters.training import most_threads, sample_rows, sample_size
from oblong.clusters.valley import MOST_CENTRES, Split, find_split
from oblong.clusters.valley_kernels import border_masses
from oblong.clusters.views import View
from oblong.core.records import Array
from oblong.core.threads import map_threads

# Two groups touch if the weight of the rows midway between them is this share of the smaller.
_TOUCHING = 0.1
# A dip with a p-value under this keeps two groups apart, once they have been found.
_FAINT = 0.1


@dataclass(frozen=True)
class Division:
    """Each row's cell, each cell's group, the p-values for K = 1, 2, ..., and the views used."""

    cells: Array
    owners: Array
    p_values: Array
    views: tuple[str, ...]


@dataclass(frozen=True)
class _Part:
    rows: Array
    n_cells: int
    p_value: float  # Of the cuts that made it.
    rng: np.random.Generator


def divide(
    X: Array,
    rules: Rules,
    max_clusters: int,
    alpha: float,
    rng: np.random.Generator,
    advance: Advance,
) -> Division:
    """A lower confidence bound on the number of separated groups in rows without ties.

    Each part is tested at its rows' share of alpha. The true groups' shares add up to 1, so
    testing each of them on its own costs no more than one test of the whole.
    """
    most_centres = max(MOST_CENTRES, 2 * max_clusters)

    def test(part: _Part) -> tuple[float, Split | None]:
        share = len(part.rows) / len(X)
        n_centres = max(4, 2 * part.n_cells, int(share * most_centres))
        rows = X if share == 1 else X[part.rows]
        return find_split(rows, rules, n_centres, share * alpha, part.rng)

    cells, groups = np.zeros((2, len(X)), np.intp)
    cuts: list[float] = []
    failures, views = [], []
    parts = [_Part(np.arange(len(X)), 1, 0.0, rng)]
    # Far past the cap, no joining of groups could bring the count back under it.
    while parts and len(cuts) < 2 * max_clusters + 10:
        tested, parts = parts, []
        results = map_threads(test, tested, most=most_threads(X))
        for part, (p_value, split) in zip(tested, results, strict=True):
            share = len(part.rows) / len(X)
            if split is None:
                failures.append(min(p_value / share, 1.0))
                advance(share)
                continue
            views.append(split.view)
            cuts += list(np.maximum(split.p_values / share, part.p_value))
            owners = split.owners[split.labels]
            cells[part.rows] = cells.max() + 1 + split.labels
            groups[part.rows] = groups.max() + 1 + owners
            n_cells = np.bincount(split.owners)
            for k, child_rng in enumerate(part.rng.spawn(len(n_cells))):
                parts.append(_Part(part.rows[owners == k], n_cells[k], cuts[-1], child_rng))
    cells, groups = renumber(cells), renumber(groups)
    owners = np.zeros(cells.max() + 1, np.intp)
    owners[cells] = groups
    if len(cuts) > 1:
        owners = _join_halves(X, rules, cells, owners, rng)
    # It is not known which cuts a join undid, so the strongest are given up.
    rejected = sorted(cuts)[len(cuts) - owners.max() :]
    p_values = np.array([*rejected, *sorted(failures), *[1.0] * max_clusters][:max_clusters])
    return Division(cells, owners, p_values, tuple(dict.fromkeys(views)))


def _join_halves(
    X: Array, rules: Rules, cells: Array, owners: Array, rng: np.random.Generator
) -> Array:
    """Join groups that touch and have no valley between them.

    A cut through one valley may run on through a distant group, and its halves are then counted
    in different parts.
    """
    rows = sample_rows(len(X), 2 * sample_size(len(X)), rng)
    X, cells = X[rows], cells[rows]
    metric = fit_metric(X, cells, len(owners), rng)
    directions, _ = metric.linear_scores()
    masses = border_masses(directions @ X.T, directions @ metric.centres.T, REACH)
    members = np.eye(owners.max() + 1)[owners]
    groups = owners[cells]
    sizes = np.bincount(groups, minlength=members.shape[1])
    touching = members.T @ masses @ members > _TOUCHING * np.minimum.outer(sizes, sizes)
    links = []
    for a, b in np.argwhere(np.triu(touching, 1)):
        pair = np.flatnonzero((groups == a) | (groups == b))
        if not _has_dip(X[pair], (groups[pair] == b).astype(np.int32), rules, rng):
            links.append((a, b))
    return components(len(sizes), np.array(links))[owners]


def _has_dip(X: Array, sides: Array, rules: Rules, rng: np.random.Generator) -> bool:
    """Whether the rows are at all thinner between two groups, in some scale."""
    rows, edge = np.arange(len(X)), np.array([[0, 1]])
    for frame in frames_for(X, rows, rules):
        view = View(frame, rows, rng)
        mixture = fit_mixture(view.points, view.weights, view.scatter, sides, 2, 0)
        if len(mixture.gram) == 2:
            stations = mixture.stations(edge)
            positions = mixture.positions(view.points, edge)
            if edge_p_values(positions, mixture.labels, edge, stations)[0] < _FAINT:
                return True
    return False
