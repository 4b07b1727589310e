"""The valley test: rows form several groups only if held-out rows thin out between them.

In each view (``views``), mixtures with L = 2, 3, ... centres are fitted, and each is joined by a
spanning tree (``trees``). Five-fold cross-fitting gives every row a position along each edge from a
fit that did not see it, and a sign test compares the middle of the edge with its ends (``edges``).
Among many columns, the positions leave out any two that dominate them (``omission``).
More than K groups need K valleys. Their p-value combines those of a tree's edges, and is divided by
the tree's share of the level: in proportion to 1 / j^2 for the j-th smallest tree that has K edges.
The rows are cut at the valleys, and each part is tested again (``division``).

A fold finds its centres from scratch. Starting it from the fit to all rows would carry the held-out
rows' influence into it.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import chain
from typing import Any

import numpy as np
from scipy import special

from oblong.clusters.curves import curve_neighbours, runs_across
from oblong.clusters.edges import edge_p_values, edge_positions
from oblong.clusters.mixture import Mixture
from oblong.clusters.omission import edge_coefficients
from oblong.clusters.scales import Measurement
from oblong.clusters.training import sample_rows, sample_size
from oblong.clusters.trees import FAINT, Tree, mixtures_in, screened, span
from oblong.clusters.views import View, views_of
from oblong.core.folds import split_folds
from oblong.core.records import Array

# The search follows valleys at this level whatever alpha is, so no p-value depends on alpha.
SEARCH_LEVEL = 0.05
# A tree whose valleys all reach this level ends the search early.
_DECISIVE = 1e-3
# From 8 on, these are the powers of the root of 2.
_SIZES = (2, 3, 4, 5, 6, 8, 11, 16, 23, 32, 45, 64, 91, 128, 181, 256)
# Two full windows around an empty one then give p = 2^-8, enough for a few edges at 5%.
_ROWS_PER_CENTRE = 8
# In so few columns a lattice of groups looks even to a small tree, so the largest is tried too.
_LATTICE_COLUMNS = 4
# Only lattices need Fisher's rule, so it gets the smaller share of the level.
_FISHER_SHARE = 0.25
_N_FOLDS = 5
# Among a few rows one fold can lose a whole group, so positions are averaged over repeats. From
# 75 rows on they gained nothing.
_REPEATS = 3
_MOST_REPEATED_ROWS = 2 * _ROWS_PER_CENTRE


@dataclass(frozen=True)
class Split:
    """A tested tree: each row's centre, and the edges in order of their adjusted p-values.

    ``discriminants`` has the columns' coefficients in each centre's linear score.
    """

    view: str
    labels: Array
    edges: Array
    p_values: Array
    discriminants: Array

    def owners(self, alpha: float) -> Array:
        """Each centre's group, once the significant edges are cut."""
        return components(len(self.edges) + 1, self.edges[self.p_values > alpha])

    def strength(self) -> tuple[int, float]:
        """More valleys are better, and then a clearer last one."""
        n_valleys = int(np.sum(self.p_values <= SEARCH_LEVEL))
        return n_valleys, -max(self.p_values[max(n_valleys - 1, 0)], _DECISIVE)


def find_split(
    X: Any, measurement: Measurement, most_centres: int, share: float, rng: np.random.Generator
) -> Split | None:
    """The strongest tree among a part's rows, or None if no training rows show a valley.

    The part has this ``share`` of the table's rows, and so of the level.
    """
    if X.shape[0] < 6:  # An empty gap needs three rows on each side.
        return None
    search = _Search(X, most_centres, share, measurement.steps, rng)
    by_view: list[list[Tree]] = []
    for number, view in enumerate(views_of(X, measurement, rng)):
        trees: list[Tree] = []
        growing = search.trees_in(view, is_first=number == 0)
        while found := _next_decisive(growing, trees):
            decisive, n_decisive = found
            if n_decisive >= max(tree.n_valleys for tree in chain(trees, *by_view)):
                split = next(search.test([decisive], 1))
                if np.sum(split.p_values <= _DECISIVE) == n_decisive:
                    return split
        by_view += [trees] if trees else []
    n_repeats = _REPEATS if X.shape[0] <= _MOST_REPEATED_ROWS else 1
    splits = (split for trees in by_view for split in search.test(trees, n_repeats))
    return max(splits, key=Split.strength, default=None)


def _next_decisive(
    growing: Iterator[tuple[Tree, Array]], kept: list[Tree]
) -> tuple[Tree, int] | None:
    """Take trees until more centres bring no more decisive valleys. Keep all that show any."""
    best = None
    for tree, p_values in growing:
        if n_valleys := int(np.sum(p_values <= SEARCH_LEVEL)):
            kept.append(replace(tree, n_valleys=n_valleys))
        if (n_decisive := int(np.sum(p_values <= _DECISIVE))) > (best[1] if best else 0):
            best = tree, n_decisive
        elif best and tree.size > max(best[0].size + 1, 5):
            break
    return best


class _Search:
    """The training rows of one part, and the sizes of tree that share its level."""

    def __init__(
        self, X: Any, most_centres: int, share: float, steps: Array, rng: np.random.Generator
    ) -> None:
        self.n_rows, self.share, self.steps, self.rng = X.shape[0], share, steps, rng
        self.X = X
        self.rows = sample_rows(self.n_rows, sample_size(self.n_rows), rng)
        self.training = X if len(self.rows) == self.n_rows else X[self.rows]
        sizes = [size for size in _SIZES if size <= max(2, len(self.rows) // _ROWS_PER_CENTRE)]
        self.sizes = [size for size in sizes if size <= most_centres]
        self.largest = self.sizes[-1]
        if X.shape[1] <= _LATTICE_COLUMNS:
            self.sizes += [size for size in sizes if self.largest < size <= len(self.rows) / 16][
                -1:
            ]

    def trees_in(self, view: View, is_first: bool) -> Iterator[tuple[Tree, Array]]:
        """Ever larger trees, each with its adjusted p-values on its own training rows."""
        points, may_be_lattice = view.points[self.rows], self.share == 1
        for size, mixture in mixtures_in(view, self.rows, self.sizes, self.sizes, self.rng):
            tree = span(view, points, size, mixture)
            adjusted = self._adjusted(size, tree.p_values)
            if adjusted[0] <= SEARCH_LEVEL:
                tree = screened(tree, self.training, points, self.steps)
                adjusted = self._adjusted(size, tree.p_values)
            yield tree, adjusted
            may_be_lattice |= adjusted[0] <= SEARCH_LEVEL
            # The one very large tree is slow, and a part that shows no valley at all is spared it.
            if size == self.largest and not (is_first and may_be_lattice):
                return

    def test(self, trees: list[Tree], n_repeats: int) -> Iterator[Split]:
        """Count each held-out row along its own fold's version of each edge of a view's trees."""
        view = trees[0].view
        folds = list(self._folds(trees, n_repeats))
        neighbours = curve_neighbours(view.points[self.rows], view.weights[self.rows])
        for tree in trees:
            labels, edges = tree.mixture.nearest(view.points), tree.edges
            totals, counts = np.zeros((2, len(edges), self.n_rows))
            for rows, held_out, mixtures in folds:
                if own := mixtures.get(tree.size):
                    matches = _matching_groups(labels[rows], own.labels, len(edges) + 1)
                    along = edge_positions(own, view.points[held_out], matches[edges])
                    if tree.omission:
                        coefficients = edge_coefficients(view, own, matches[edges])
                        along = tree.omission.apply(along, self.X, held_out, coefficients)
                    counted = ~np.isnan(along)
                    totals[:, held_out] += np.where(counted, along, 0)
                    counts[:, held_out] += counted
            positions = totals / np.where(counts, counts, np.nan)
            # A fold's centre can sit in a group while its match straddles two, so the training
            # rows must show the valley too.
            p_values = edge_p_values(positions, labels, edges, tree.windows, len(view.scale))
            p_values = np.maximum(p_values, tree.p_values)
            for k in np.flatnonzero(p_values < FAINT) if len(neighbours) else ():
                sides = components(len(edges) + 1, np.delete(edges, k, axis=0))
                if runs_across(neighbours, sides[tree.mixture.labels]):
                    p_values[k] = 1.0
            directions = tree.mixture.directions
            yield Split(
                view.name,
                labels,
                edges[np.argsort(p_values, kind="stable")],
                self._adjusted(tree.size, p_values),
                view.in_columns(directions[1:] - directions[0]),
            )

    def _folds(
        self, trees: list[Tree], n_repeats: int
    ) -> Iterator[tuple[Array, Array, dict[int, Mixture]]]:
        """Each fold's training rows, its held-out rows, and its mixture of each size."""
        if self.n_rows >= 3 * len(self.rows):  # The rows outside the sample are enough.
            held_out = np.delete(np.arange(self.n_rows), self.rows)
            yield self.rows, held_out, {tree.size: tree.mixture for tree in trees}
            return
        view, wanted = trees[0].view, [tree.size for tree in trees]
        for _ in range(n_repeats):
            for rows, held_out in split_folds(self.n_rows, _N_FOLDS, self.rng):
                rows = rows[sample_rows(len(rows), len(self.rows), self.rng)]
                yield rows, held_out, dict(mixtures_in(view, rows, self.sizes, wanted, self.rng))

    def _adjusted(self, size: int, p_values: Array) -> Array:
        """The p-values for 1, 2, ... valleys in a tree, corrected for its edges and other trees."""
        combined = np.maximum.accumulate(partial_conjunction(p_values))
        smallest = np.searchsorted(self.sizes, np.arange(2, len(p_values) + 2))
        weights = 1 / np.arange(1, len(self.sizes) + 1) ** 2
        shares = weights[self.sizes.index(size) - smallest] / weights.cumsum()[-1 - smallest]
        # Evidence for more valleys is also evidence for fewer.
        return np.minimum.accumulate(np.minimum(combined / (shares * self.share), 1)[::-1])[::-1]


def partial_conjunction(p_values: Array) -> Array:
    """For each K, the p-value for "fewer than K of these edges have valleys".

    The K - 1 smallest are set aside and the rest combined (Benjamini and Heller, 2008).
    Bonferroni's rule finds one clear valley among many edges, and Fisher's many faint ones.
    """
    ordered, n_left = np.sort(p_values), np.arange(len(p_values), 0, -1)
    fisher = special.gammaincc(n_left, -np.log(ordered[::-1] + 1e-300).cumsum()[::-1])
    combined = np.minimum(ordered * n_left / (1 - _FISHER_SHARE), fisher / _FISHER_SHARE)
    return np.append(combined[:-1], ordered[-1])


def components(n_nodes: int, links: Array) -> Array:
    """Each node's connected component, numbered from 0."""
    owners = np.arange(n_nodes)
    for a, b in links:
        owners[owners == owners[a]] = owners[b]
    return np.unique(owners, return_inverse=True)[1]


def _matching_groups(reference: Array, labels: Array, n_groups: int) -> Array:
    """The group that shares most rows with each reference group, or -1 if that is not mutual."""
    width = labels.max() + 1
    shared = np.bincount(reference * width + labels, minlength=n_groups * width)
    shared = shared.reshape(n_groups, width)
    matches = shared.argmax(axis=1)
    mutual = (shared.argmax(axis=0)[matches] == np.arange(n_groups)) & shared.any(axis=1)
    return np.where(mutual, matches, -1)
