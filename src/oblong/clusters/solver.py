"""Running a test and its second opinion, and labelling rows with the result."""

from dataclasses import replace

import numpy as np

from oblong.clusters.asymptotic import asymptotic_test, difference_noise, split_noise
from oblong.clusters.gaps import complete_rows
from oblong.clusters.kmeans import group_means
from oblong.clusters.labelling import nearest_centres, regroup, settle_groups
from oblong.clusters.noise import MIN_COLUMNS, NoNoiseError, centre_rows
from oblong.clusters.options import MOST_CLUSTERS, ClusterOptions
from oblong.clusters.prediction import label_rows, largest_first, scale
from oblong.clusters.records import ClusterCount, ClusterFit, ClusterRule, GroupMetric
from oblong.clusters.residual import residual_test
from oblong.clusters.scales import RAW
from oblong.clusters.separation import SeparatedGroups, valley_test
from oblong.clusters.sparse_solver import fit_sparse
from oblong.clusters.stopping import Advance, Decision
from oblong.clusters.summary import cautions_about
from oblong.clusters.ties import count_distinct_rows
from oblong.clusters.training import (
    MAX_AXES,
    PREVIEW_ROWS,
    bounded_influence,
    principal_axes,
    robust_scales,
    sample_rows,
    sample_size,
)
from oblong.core.errors import InputError, quote_names
from oblong.core.linalg.scaling import Scaling, fit_scaling
from oblong.core.option_names import option
from oblong.core.options import as_generator
from oblong.core.progress import progress
from oblong.core.records import Array
from oblong.core.rows.matrix import Matrix
from oblong.core.threads import one_blas_thread

# Sparse rows this few are made dense (32 MB), and so get every view and the second count.
_SMALL_CELLS = 4_000_000
_CHOSEN_COUNT_STEPS = 10


def fit_clusters(matrix: Matrix, names: list[str], options: ClusterOptions) -> ClusterFit:
    """Count and label the groups in a matrix, which may have gaps."""
    _check_shape(matrix, options)
    rng = as_generator(options.random_state)
    if _stays_sparse(matrix, options):
        with one_blas_thread(), progress("Clustering", 1) as advance:
            fit = fit_sparse(matrix, options, rng, advance)
        return replace(fit, cautions=cautions_about(fit, None, names))
    X = matrix.checked(allow_nan=True)
    gaps = np.isnan(X)
    if (empty := gaps.all(axis=0)).any():
        listed = quote_names([names[j] for j in np.flatnonzero(empty)])
        raise InputError(f"There are no values in {listed}. Leave empty columns out.")
    with one_blas_thread(), progress("Clustering", 2) as advance:
        preview = sample_rows(len(X), PREVIEW_ROWS, rng)
        standardized = options.is_standardized
        scaling = fit_scaling(X) if standardized else _common_unit(X, preview)
        scaled, has_gaps = scale(Matrix(X, len(X), names), scaling)
        Z = complete_rows(scaled, rng) if has_gaps else scaled
        Z = centre_rows(Z) if options.centres_rows else Z
        valley, modelled, notes = _run_tests(scaled, Z, scaling, options, rng, advance)
        count, second = valley.count, None if modelled is None else modelled.count
        if second and options.test != "valley":
            count, second = second, count
        rescaled = options.standardize == "auto" and valley.views[:1] != (RAW,)
        metric, owners = _groups(Z, valley, modelled, options, rescaled, rng)
        rule = ClusterRule(scaling, options.centres_rows, *metric.linear_scores(), owners, metric)
        rule, labels, sizes = largest_first(rule, label_rows(scaled, has_gaps, rule))
        if has_gaps:
            notes += _gap_notes(gaps)
        unit = 1.0 if standardized else float(scaling.scale[0])
        spreads = fit_scaling(scaled[preview])
        shown = Z[sample_rows(len(Z), PREVIEW_ROWS, rng)]
        fit = ClusterFit(
            count=_in_units(count, unit),
            second_count=second and _in_units(second, unit),
            alpha=float(options.alpha),
            standardized=standardized,
            rule=rule,
            labels=labels,
            centres=scaling.restore(_observed_means(scaled, has_gaps, labels, len(sizes))),
            sizes=sizes,
            projection=_plane(_rescale(shown), rng) if rescaled else unit * _plane(shown, rng),
            projection_labels=rule.owners[nearest_centres(shown, metric)],
            notes=notes,
            cautions=(),
            views=valley.views,
            chosen=options.n_clusters is not None,
            deviations=spreads.scale * scaling.scale,
        )
    unscaled = not standardized and (options.standardize != "auto" or options.test != "valley")
    return replace(fit, cautions=cautions_about(fit, spreads if unscaled else None, names))


def _stays_sparse(X: Matrix, options: ClusterOptions) -> bool:
    is_large = X.n_columns > MAX_AXES and X.n_rows * X.n_columns > _SMALL_CELLS
    return (
        X.sparse is not None and is_large and options.test == "valley" and not options.centres_rows
    )


def _check_shape(X: Matrix, options: ClusterOptions) -> None:
    if X.n_rows < 2:
        raise InputError("Clustering needs at least 2 rows, but there is only 1 sample.")
    asked = {
        "max_clusters": min(options.max_clusters or 0, X.n_rows // 2),
        "n_clusters": options.n_clusters,
    }
    for name, value in asked.items():
        if (value or 0) > MOST_CLUSTERS:
            raise InputError(
                f"{option(name).removesuffix('=')} can be at most {MOST_CLUSTERS}, "
                f"not {getattr(options, name):,}."
            )
    if options.test != "valley" and X.n_columns < MIN_COLUMNS:
        raise InputError(
            f"The {options.test} test needs at least {MIN_COLUMNS} columns, but the data have "
            f"{X.n_columns} feature(s). Use the valley test."
        )


def _common_unit(X: Array, rows: Array) -> Scaling:
    """Medians and one unit for all columns: this changes no result, and protects the digits."""
    for sample in (X[rows], X):
        ordered, n_seen = np.sort(sample, axis=0), (~np.isnan(sample)).sum(axis=0)
        medians = ordered[(n_seen - 1) // 2, np.arange(X.shape[1])]
        deviations = np.abs(ordered - medians)
        deviations = deviations[deviations > 0]
        if len(deviations) and n_seen.all():
            break
    unit = np.median(deviations) if len(deviations) else 1.0
    return Scaling(medians, np.full(len(medians), unit), np.zeros(len(medians), bool))


def _in_units(count: ClusterCount, unit: float) -> ClusterCount:
    if count.noise_variance is None:
        return count
    return replace(count, noise_variance=count.noise_variance * unit * unit)


def _run_tests(
    scaled: Array,
    Z: Array,
    scaling: Scaling,
    options: ClusterOptions,
    rng: np.random.Generator,
    advance: Advance,
) -> tuple[SeparatedGroups, Decision | None, tuple[str, ...]]:
    """The valley count, a CluStErr count if there can be one, and notes on both.

    ``Z`` are the rows of ``scaled`` with few gaps, filled and, if asked, centred.
    """
    n_distinct = count_distinct_rows(Z, MOST_CLUSTERS + 1)
    limit, notes = options.limit(len(Z), n_distinct)
    if n_distinct == 1:
        count = ClusterCount(options.test, np.ones(1), 1)
        same = SeparatedGroups(count, _round_groups(Z[:1]), np.zeros(1, np.intp), (), ())
        modelled = None if options.test == "valley" else Decision(count, Z[:1])
        return same, modelled, notes
    valley_rng, residual_rng = rng.spawn(2)
    valley = valley_test(scaled, limit, options, valley_rng, advance)
    notes += valley.notes
    if Z.shape[1] < MIN_COLUMNS:
        return valley, None, notes
    limit = len(valley.count.p_values)
    expected = valley.count.n_clusters or limit
    try:
        modelled = _noise_test(Z, scaling, limit, expected, options, residual_rng, advance)
    except NoNoiseError:
        if options.test != "valley":
            raise
        modelled = None
    return valley, modelled, notes


def _noise_test(
    Z: Array,
    scaling: Scaling,
    limit: int,
    expected: int,
    options: ClusterOptions,
    rng: np.random.Generator,
    advance: Advance,
) -> Decision:
    """The published test if it was chosen, and otherwise the repaired one."""
    search = Z, limit, options.alpha
    block_size, center_rows = min(options.block_rows, len(Z)), options.centres_rows
    if options.test != "asymptotic":
        return residual_test(
            *search,
            rng,
            block_size=block_size,
            center_rows=center_rows,
            advance=advance,
            expected=expected if options.test == "valley" else None,
        )
    if options.variance == "split":
        noise = split_noise(Z, limit, center_rows)
    elif options.standardize in ("auto", False):
        # Differences along a row include those of the columns' medians, which Z has lost.
        medians, _ = scale(Matrix(scaling.mean[None], 1), replace(scaling, mean=0 * scaling.mean))
        noise = difference_noise(Z + medians)
    else:
        noise = difference_noise(Z)
    return asymptotic_test(
        *search, noise, block_size=block_size, center_rows=center_rows, advance=advance
    )


def _round_groups(centres: Array) -> GroupMetric:
    return GroupMetric(centres.copy(), np.ones(centres.shape[1]), np.zeros((centres.shape[1], 0)))


def _groups(
    Z: Array,
    valley: SeparatedGroups,
    modelled: Decision | None,
    options: ClusterOptions,
    rescaled: bool,
    rng: np.random.Generator,
) -> tuple[GroupMetric, Array]:
    """The centres that label rows, and each one's group, which is -1 if there is no count."""
    n_found, metric, owners = valley.count.n_clusters, valley.metric, valley.owners
    if modelled and options.test != "valley":
        n_found = modelled.count.n_clusters
        if modelled.means is not None:
            metric, owners = _round_groups(modelled.means), np.arange(len(modelled.means))
    if options.n_clusters is None and n_found is None:
        return _round_groups(Z[:1]), np.full(1, -1)
    if options.n_clusters in (None, n_found):
        return metric, owners
    sample = Z[sample_rows(len(Z), sample_size(len(Z)), rng)]
    found = owners[nearest_centres(sample, metric)]
    cells, owners = regroup(
        _rescale(sample) if rescaled else sample, found, options.n_clusters, rng
    )
    return settle_groups(sample, cells, owners, rng, _CHOSEN_COUNT_STEPS)


def _rescale(X: Array) -> Array:
    medians, deviations, _ = robust_scales(X)
    return (X - medians) / np.where(deviations > 0, deviations, 1)


def _observed_means(X: Array, has_gaps: bool, labels: Array, n_groups: int) -> Array:
    """Each group's mean of the cells that it has, or NaN where it has none."""
    if not n_groups:
        return X[:0]
    if not has_gaps:
        return group_means(X, labels, n_groups)
    seen, labels = ~np.isnan(X), labels % np.int32(n_groups)  # A row labelled -1 has no cells.
    shares = group_means(seen.astype(float), labels, n_groups)
    return group_means(np.where(seen, X, 0), labels, n_groups) / np.where(shares, shares, np.nan)


def _gap_notes(gaps: Array) -> tuple[str, ...]:
    n_gappy, n_empty = gaps.any(axis=1).sum(), gaps.all(axis=1).sum()
    notes = []
    if n_gappy > n_empty:
        notes.append(
            f"Rows with gaps, labelled by the values that they have: {n_gappy - n_empty:,}."
        )
    if n_empty:
        notes.append(f"Rows with no values, labelled -1: {n_empty:,}.")
    return tuple(notes)


def _plane(sample: Array, rng: np.random.Generator) -> Array:
    """The rows on their two leading principal axes, which outliers do not turn."""
    weights = bounded_influence(sample)
    centred = sample - weights @ sample / weights.sum()
    axes = principal_axes(np.sqrt(weights)[:, None] * centred, 2, rng)
    return np.pad(centred @ axes, [(0, 0), (0, 2 - axes.shape[1])])
