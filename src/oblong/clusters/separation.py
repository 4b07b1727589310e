"""The valley count of a table: preparing a sample that the test can trust, and dividing it."""

from dataclasses import dataclass

import numpy as np

from oblong.clusters.copies import original_rows
from oblong.clusters.division import divide
from oblong.clusters.frames import Rules
from oblong.clusters.gaps import complete_rows
from oblong.clusters.labelling import settle_groups, with_fair_borders
from oblong.clusters.noise import centre_rows
from oblong.clusters.options import ClusterOptions
from oblong.clusters.records import ClusterCount, GroupMetric
from oblong.clusters.stopping import Advance, first_accepted
from oblong.clusters.ties import dither
from oblong.clusters.training import sample_rows, sample_size
from oblong.core.linalg.scaling import fit_scaling
from oblong.core.records import Array

# More rows would only show valleys too shallow to count.
_MOST_ROWS = 100_000
_RELABELLING_STEPS = 2


@dataclass(frozen=True)
class SeparatedGroups:
    """A count, the centres and owners that label its groups, and how it was reached."""

    count: ClusterCount
    metric: GroupMetric
    owners: Array
    views: tuple[str, ...]
    notes: tuple[str, ...]


def valley_test(
    X: Array, max_clusters: int, options: ClusterOptions, rng: np.random.Generator, advance: Advance
) -> SeparatedGroups:
    """Count separated groups among rows that may have gaps, ties, heaps and copies."""
    if len(X) > _MOST_ROWS:
        X = X[sample_rows(len(X), _MOST_ROWS, rng)]
    originals, notes = original_rows(X, rng), []
    if len(originals) < len(X):
        notes.append(
            f"Some rows are copies of others, so the valley test counted {len(X):,} rows as "
            f"{len(originals):,}."
        )
        X = X[originals]
    untied, rounding = dither(X, rng)
    raw_factors = np.ones(X.shape[1])
    if untied is not X:
        # A column that is nearly constant would otherwise grow by its dithering.
        rows = sample_rows(len(X), sample_size(len(X)), rng)
        raw_factors = np.minimum(fit_scaling(X[rows]).scale / fit_scaling(untied[rows]).scale, 1)
    X = complete_rows(untied, rng)
    X = centre_rows(X) if options.centres_rows else X
    standardize = (
        options.standardize if options.standardize == "auto" else bool(options.standardize)
    )
    rules = Rules(standardize, raw_factors, rounding)
    division = divide(X, rules, max_clusters, options.alpha, rng, advance)

    rows = sample_rows(len(X), 2 * sample_size(len(X)), rng)
    # Even the smallest cell must be in the sample.
    rows = np.union1d(rows, np.unique(division.cells, return_index=True)[1])
    metric, owners = settle_groups(
        X[rows], division.cells[rows], division.owners, _RELABELLING_STEPS, rng
    )
    if len(owners) == owners.max() + 1:
        metric = with_fair_borders(X[rows], metric)
    count = ClusterCount(
        "valley", division.p_values, first_accepted(division.p_values, options.alpha)
    )
    return SeparatedGroups(count, metric, owners, division.views, tuple(notes))
