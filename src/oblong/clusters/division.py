"""Dividing the rows at valleys, and each part again, until no part has one.

A part with a share s of the rows is tested at level s * alpha, and only once the cuts that made it
are significant. The true groups' shares add up to 1, so testing each of them on its own costs no
more than one test of the whole. This is the hierarchical rule of Meinshausen (2008).
"""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from oblong.clusters.labelling import renumber
from oblong.clusters.options import MOST_CLUSTERS
from oblong.clusters.scales import Measurement
from oblong.clusters.stopping import Advance
from oblong.clusters.training import most_threads
from oblong.clusters.valley import SEARCH_LEVEL, Split, find_split
from oblong.core.records import Array
from oblong.core.threads import map_threads

# Parts share this many centres by their rows. It bounds the time, not the count.
_CENTRES = 64


@dataclass(frozen=True)
class Division:
    """Each part's rows and its split, parents first. Nothing here depends on alpha."""

    n_rows: int
    splits: list[tuple[Array, Split]]

    def p_values(self, n_counts: int) -> Array:
        """The p-values for K = 1, 2, ..., ``n_counts``: more than K groups need K cuts."""
        cuts = [split.p_values for _, split in self.splits]
        return np.sort(np.concatenate([*cuts, np.ones(n_counts)]))[:n_counts]

    def groups_at(self, alpha: float) -> tuple[Array, Array, tuple[str, ...]]:
        """Each row's cell, each cell's group and the views used, after the significant cuts."""
        cells, groups = np.zeros((2, self.n_rows), np.intp)
        views = []
        for rows, split in self.splits:
            if split.p_values[0] <= alpha:
                cells[rows] = cells.max() + 1 + split.labels
                groups[rows] = groups.max() + 1 + split.owners(alpha)[split.labels]
                views.append(split.view)
        cells = renumber(cells)
        owners = np.zeros(cells.max() + 1, np.intp)
        owners[cells] = renumber(groups)
        return cells, owners, tuple(dict.fromkeys(views))

    def discriminants(self, alpha: float, n_columns: int) -> Array:
        """The coefficients of linear scores that tell all the cells apart, after a row of zeros."""
        found = [split.discriminants for _, split in self.splits if split.p_values[0] <= alpha]
        return np.vstack([np.zeros(n_columns), *found])


@dataclass(frozen=True)
class _Part:
    rows: Array
    n_cells: int
    p_value: float  # The largest among the cuts that made it.
    rng: np.random.Generator


def divide(
    X: Any, measurement: Measurement, rng: np.random.Generator, advance: Advance
) -> Division:
    """Search complete rows, dense or sparse, for valleys."""
    n_rows, of_parts = X.shape[0], measurement
    if measurement.standardize == "auto" and not isinstance(X, np.ndarray):
        # Every last part tries all its scales in vain, so a second would double the time.
        of_parts = replace(measurement, standardize=True)

    def search(part: _Part) -> Split | None:
        share = len(part.rows) / n_rows
        n_centres = max(4, 2 * part.n_cells, int(share * _CENTRES))
        rows, measured = (X, measurement) if share == 1 else (X[part.rows], of_parts)
        return find_split(rows, measured, n_centres, share, part.rng)

    splits, n_groups = [], 1
    parts = [_Part(np.arange(n_rows), 1, 0.0, rng)]
    while parts and n_groups <= MOST_CLUSTERS:
        searched, parts = parts, []
        found = map_threads(search, searched, most=most_threads(X))
        for part, split in zip(searched, found, strict=True):
            if split is None:
                advance(len(part.rows) / n_rows)
                continue
            p_values = np.maximum(split.p_values, part.p_value)
            if len(cuts := p_values[p_values <= SEARCH_LEVEL]):
                owners = split.owners(SEARCH_LEVEL)
                children = zip(np.bincount(owners), part.rng.spawn(len(cuts) + 1), strict=True)
                for k, (n_cells, child_rng) in enumerate(children):
                    rows = part.rows[owners[split.labels] == k]
                    parts.append(_Part(rows, n_cells, cuts[-1], child_rng))
                # The children's own searches replace this tree's weaker edges.
                p_values[len(cuts) :] = 1.0
                n_groups += len(cuts)
            else:
                advance(len(part.rows) / n_rows)
            splits.append((part.rows, replace(split, p_values=p_values)))
    return Division(n_rows, splits)
