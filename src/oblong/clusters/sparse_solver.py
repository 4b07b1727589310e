"""The valley count of a large sparse matrix, and a linear rule that labels its rows."""

import numpy as np

from oblong.clusters.copies import original_rows
from oblong.clusters.division import divide
from oblong.clusters.labelling import regroup, settle_groups
from oblong.clusters.options import ClusterOptions
from oblong.clusters.prediction import largest_first, predict_labels
from oblong.clusters.records import ClusterFit, ClusterRule
from oblong.clusters.scales import Measurement, column_scales
from oblong.clusters.separation import copies_note, tested_rows, valley_count
from oblong.clusters.sparse_rows import sparse_group_means, sparse_scales, sparse_steps
from oblong.clusters.stopping import Advance
from oblong.clusters.training import PREVIEW_ROWS, sample_rows, sample_size
from oblong.clusters.views import scaled_view
from oblong.core.linalg.scaling import Scaling
from oblong.core.rows.matrix import Matrix


def fit_sparse(
    matrix: Matrix, options: ClusterOptions, rng: np.random.Generator, advance: Advance
) -> ClusterFit:
    """Test a sample of the rows, and label them all. The CluStErr count is not computed."""
    matrix.check_finite()
    X, n_columns = matrix.sparse, matrix.n_columns
    sample = X[tested_rows(matrix.n_rows, n_columns, rng)]
    # Different rows differ in a random sum of their cells.
    sums = (sample @ rng.standard_normal(n_columns))[:, None]
    originals = original_rows(sums, rng)
    notes = copies_note(len(sums), len(originals))
    sample = sample[originals] if notes else sample
    few = sample[sample_rows(len(originals), sample_size(len(originals)), rng)]
    measurement = Measurement(options.standardize, np.ones(n_columns), sparse_steps(few))
    division = divide(sample, measurement, rng, advance)
    limit, limit_notes = options.limit(len(sums), len(np.unique(sums)))
    count = valley_count(division, limit, options)
    cells, owners, views = division.groups_at(options.alpha)

    centre, scales = column_scales(sample, measurement, rng)
    scale = next(iter(scales.values()), np.ones(n_columns))
    basis = division.discriminants(options.alpha, n_columns)
    if options.n_clusters not in (None, owners.max() + 1):
        view, _ = scaled_view("", sample, centre, scale, rng)
        cells, owners = regroup(view.points, owners[cells], options.n_clusters, rng)
        basis = np.vstack([basis, view.in_columns(np.eye(view.points.shape[1]))])
    metric, owners = settle_groups(sample @ basis.T, cells, owners, rng)
    directions, offsets = metric.linear_scores()
    if count.n_clusters is None and options.n_clusters is None:
        owners = np.full(len(owners), -1)
    as_given = Scaling(np.zeros(n_columns), np.ones(n_columns), np.zeros(n_columns, bool))
    rule = ClusterRule(as_given, False, directions @ basis, offsets, owners)
    rule, labels, sizes = largest_first(rule, predict_labels(matrix, rule))
    shown = sample_rows(matrix.n_rows, PREVIEW_ROWS, rng)
    plane = scaled_view("", X[shown], centre, scale, rng)[0].points[:, :2]
    deviations = sparse_scales(few)[1]
    return ClusterFit(
        count=count,
        second_count=None,
        alpha=float(options.alpha),
        standardized=options.is_standardized,
        rule=rule,
        labels=labels,
        centres=sparse_group_means(X, labels, len(sizes))
        if len(sizes)
        else np.empty((0, n_columns)),
        sizes=sizes,
        projection=np.pad(plane, [(0, 0), (0, 2 - plane.shape[1])]),
        projection_labels=labels[shown],
        notes=(*limit_notes, *notes),
        cautions=(),
        views=views,
        chosen=options.n_clusters is not None,
        deviations=np.where(deviations > 0, deviations, 1.0),
    )
