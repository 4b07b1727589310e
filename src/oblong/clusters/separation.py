"""The valley count of a table: preparing a sample that the test can trust, and dividing it."""

from dataclasses import dataclass

import numpy as np

from oblong.clusters.copies import original_rows
from oblong.clusters.division import Division, divide
from oblong.clusters.gaps import complete_rows
from oblong.clusters.labelling import settle_groups
from oblong.clusters.noise import centre_rows
from oblong.clusters.options import DEFAULT_CAP, ClusterOptions
from oblong.clusters.records import ClusterCount, GroupMetric
from oblong.clusters.scales import Measurement
from oblong.clusters.stopping import Advance, first_accepted
from oblong.clusters.ties import dither, smallest_steps
from oblong.clusters.training import MANY_COLUMNS, MAX_AXES, sample_rows, sample_size
from oblong.core.linalg.scaling import fit_scaling
from oblong.core.records import Array

# Bounds on time. In a wide table, every tested row takes part in finding the principal axes.
_MOST_ROWS = 100_000
_MOST_WIDE_ROWS = 20_000


@dataclass(frozen=True)
class SeparatedGroups:
    """A count, the centres and owners that label its groups, and how it was reached."""

    count: ClusterCount
    metric: GroupMetric
    owners: Array
    views: tuple[str, ...]
    notes: tuple[str, ...]


def valley_test(
    X: Array, limit: int, options: ClusterOptions, rng: np.random.Generator, advance: Advance
) -> SeparatedGroups:
    """Count up to ``limit`` separated groups among rows that may have gaps, ties and copies."""
    rows = tested_rows(len(X), X.shape[1], rng)
    X = X[rows] if len(rows) < len(X) else X
    originals = original_rows(X, rng)
    notes = copies_note(len(X), len(originals))
    X, measurement = _smoothed(X[originals] if notes else X, options, rng)
    division = divide(X, measurement, rng, advance)
    cells, owners, views = division.groups_at(options.alpha)
    rows = sample_rows(len(X), 2 * sample_size(len(X)), rng)
    # Even the smallest cell must be in the sample.
    rows = np.union1d(rows, np.unique(cells, return_index=True)[1])
    metric, owners = settle_groups(X[rows], cells[rows], owners, rng)
    return SeparatedGroups(valley_count(division, limit, options), metric, owners, views, notes)


def tested_rows(n_rows: int, n_columns: int, rng: np.random.Generator) -> Array:
    return sample_rows(n_rows, _MOST_ROWS if n_columns <= MAX_AXES else _MOST_WIDE_ROWS, rng)


def copies_note(n_rows: int, n_originals: int) -> tuple[str, ...]:
    note = (
        f"Some rows are copies of others, so the valley test counted {n_rows:,} rows as "
        f"{n_originals:,}."
    )
    return (note,) if n_originals < n_rows else ()


def valley_count(division: Division, limit: int, options: ClusterOptions) -> ClusterCount:
    """The p-values up to the limit. The default cap doubles while some alpha would reject it."""
    p_values = division.p_values(limit)
    cap = options.max_clusters or DEFAULT_CAP
    while cap < limit and p_values[cap - 1] < 1:
        cap *= 2
    return ClusterCount("valley", p_values[:cap], first_accepted(p_values[:cap], options.alpha))


def _smoothed(
    X: Array, options: ClusterOptions, rng: np.random.Generator
) -> tuple[Array, Measurement]:
    """Complete rows whose ties make no valleys, and how their columns were recorded."""
    rows, raw_scales = sample_rows(len(X), sample_size(len(X)), rng), np.ones(X.shape[1])
    # Among many columns no single one can make a valley, so neither can its ties.
    untied, steps = (X, smallest_steps(X[rows])) if X.shape[1] > MANY_COLUMNS else dither(X, rng)
    if untied is not X:
        # A column that is nearly constant would otherwise grow by its dithering.
        raw_scales = np.maximum(fit_scaling(untied[rows]).scale / fit_scaling(X[rows]).scale, 1)
    X = complete_rows(untied, rng)
    X = centre_rows(X) if options.centres_rows else X
    return X, Measurement(options.standardize, raw_scales, steps)
