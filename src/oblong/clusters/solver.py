"""Running a test and its second opinion, and labelling rows with the result."""

from dataclasses import replace

import numpy as np

from oblong.clusters.asymptotic import asymptotic_test, difference_noise, split_noise
from oblong.clusters.kernels import best_scores, scale_rows
from oblong.clusters.kmeans import assign, cached_ranges, group_means
from oblong.clusters.noise import MIN_COLUMNS, NoNoiseError, centre_rows
from oblong.clusters.options import ClusterOptions
from oblong.clusters.records import ClusterCount, ClusterFit, ClusterRule
from oblong.clusters.residual import residual_test
from oblong.clusters.stopping import Advance, Decision, undivided
from oblong.clusters.summary import cautions_about
from oblong.clusters.ties import count_distinct_rows, dither
from oblong.clusters.training import bounded_influence, leading_axes, sample_rows
from oblong.clusters.valley import valley_test
from oblong.core.errors import InputError
from oblong.core.linalg.scaling import Scaling, fit_scaling
from oblong.core.options import as_generator
from oblong.core.progress import progress
from oblong.core.records import Array
from oblong.core.rows.matrix import Matrix, read_only
from oblong.core.threads import map_threads, one_blas_thread

# Labels are sorted as bytes, and time grows with the cube of this number.
MOST_CLUSTERS = 200
_GLIMPSE_ROWS = 1000
# Fourth powers of scaled values must not overflow.
_LARGEST = 1e50


def fit_clusters(X: Array, names: list[str], options: ClusterOptions) -> ClusterFit:
    """Count and label the groups in a finite matrix."""
    if len(X) < 2:
        raise InputError("Clustering needs at least 2 rows, but there is only 1 sample.")
    if min(options.max_clusters, len(X) // 2) > MOST_CLUSTERS:
        raise InputError(
            f"max_clusters can be at most {MOST_CLUSTERS}, not {options.max_clusters:,}."
        )
    if options.test != "valley" and X.shape[1] < MIN_COLUMNS:
        raise InputError(
            f"The {options.test} test needs at least {MIN_COLUMNS} columns, but the data have "
            f"{X.shape[1]} feature(s). Use the valley test."
        )
    rng = as_generator(options.random_state)
    with one_blas_thread(), progress("Clustering", 2) as advance:
        glimpse = sample_rows(len(X), _GLIMPSE_ROWS, rng)
        scaling = fit_scaling(X) if options.standardize else _common_unit(X, glimpse)
        scaled = _scale(Matrix(X, len(X), names), scaling)
        Z = centre_rows(scaled) if options.center_rows else scaled
        decision, second, notes = _run_tests(scaled, Z, scaling, options, rng, advance)
        labels, owners, sizes = _label_by_size(Z, decision)
        means = group_means(scaled, labels, len(sizes)) if len(sizes) else Z[:0]
        unit = 1.0 if options.standardize else float(scaling.scale[0])
        fit = ClusterFit(
            count=_in_units(decision.count, unit),
            second_count=second and _in_units(second, unit),
            alpha=options.alpha,
            standardized=options.standardize,
            rule=ClusterRule(
                scaling, options.center_rows, decision.directions, decision.offsets, owners
            ),
            labels=labels,
            centres=scaling.restore(means),
            sizes=sizes,
            projection=unit * _plane(Z[glimpse], rng),
            projection_labels=labels[glimpse],
            notes=notes,
            cautions=(),
        )
        spreads = None if options.standardize else fit_scaling(scaled[glimpse])
    return replace(fit, cautions=cautions_about(fit, spreads, names))


def predict_labels(X: Matrix, rule: ClusterRule) -> Array:
    """The group of each row, with an error that names any cell that is not finite."""

    def label(rows: slice) -> Array:
        scaled = _scale(X.select(rows), rule.scaling, rows.start)
        Z = centre_rows(scaled) if rule.center_rows else scaled
        return rule.owners[best_scores(Z, rule.directions, rule.offsets)]

    return np.concatenate(list(map_threads(label, cached_ranges(X.n_rows, X.n_columns))))


def _common_unit(X: Array, rows: Array) -> Scaling:
    """Medians and one unit for all columns: this changes no result, and protects the digits."""
    sample = X[rows]
    medians = np.median(sample, axis=0)
    deviations = np.abs(sample - medians)
    if not deviations.any():
        deviations = np.abs(X - medians)
    unit = np.median(deviations[deviations > 0]) if deviations.any() else 1.0
    return Scaling(medians, np.full(len(medians), unit), np.zeros(len(medians), bool))


def _scale(X: Matrix, scaling: Scaling, first_row: int = 0) -> Array:
    """A scaled, C-ordered copy of X."""
    scaled = np.empty((X.n_rows, X.n_columns))
    for rows in cached_ranges(*scaled.shape):
        values = read_only(np.ascontiguousarray(X.select(rows).to_numpy()))
        if not scale_rows(values, scaling.mean, scaling.scale, _LARGEST, scaled[rows]):
            X.check_finite(first_row)
    return scaled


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
) -> tuple[Decision, ClusterCount | None, tuple[str, ...]]:
    """The chosen test's decision, the other count, and a note if fewer K could be tried."""
    n_rows, n_columns = Z.shape
    limit = min(options.max_clusters, n_rows // 2)
    n_distinct = count_distinct_rows(Z, limit + 1)
    if n_distinct == 1:
        count = ClusterCount(options.test, np.ones(1), 1)
        return undivided(count, n_columns), None, ("All rows are the same.",)
    notes: tuple[str, ...] = ()
    if min(limit, n_distinct) < options.max_clusters:
        reason = "half the number of rows" if limit < n_distinct else "the number of distinct rows"
        limit = min(limit, n_distinct)
        notes = (f"No more than {limit} groups were tried, which is {reason}.",)
    options = replace(options, max_clusters=limit)

    valley_rng, residual_rng = rng.spawn(2)
    untied = dither(scaled, valley_rng)
    if options.center_rows:
        untied = Z if untied is scaled else centre_rows(untied)
    valley = valley_test(untied, limit, options.alpha, valley_rng, advance)
    del untied
    if options.test != "valley":
        return _noise_test(Z, scaling, options, residual_rng, advance), valley.count, notes
    if n_columns < MIN_COLUMNS:
        return valley, None, notes
    try:
        return valley, _noise_test(Z, scaling, options, residual_rng, advance).count, notes
    except NoNoiseError:
        return valley, None, notes


def _noise_test(
    Z: Array, scaling: Scaling, options: ClusterOptions, rng: np.random.Generator, advance: Advance
) -> Decision:
    """The published test if it was chosen, and otherwise the repaired one."""
    search = Z, options.max_clusters, options.alpha
    block_size, center_rows = min(options.block_size, len(Z)), options.center_rows
    if options.test != "asymptotic":
        return residual_test(
            *search,
            rng,
            block_size=block_size,
            center_rows=center_rows,
            advance=advance,
            stop_early=options.test == "valley",
        )
    if options.variance == "split":
        noise = split_noise(Z, options.max_clusters, center_rows)
    else:
        # Differences along a row include those of the columns' medians, which Z has lost.
        medians = _scale(Matrix(scaling.mean[None], 1), replace(scaling, mean=0 * scaling.mean))
        noise = difference_noise(Z if options.standardize else Z + medians)
    return asymptotic_test(
        *search, noise, block_size=block_size, center_rows=center_rows, advance=advance
    )


def _label_by_size(Z: Array, decision: Decision) -> tuple[Array, Array, Array]:
    """Rows' labels, scores' owners and groups' sizes, with the largest group numbered 0."""
    if decision.count.n_clusters is None:
        return np.full(len(Z), -1, np.int32), np.full(1, -1, np.int32), np.zeros(0, np.intp)
    nearest = assign(Z, decision.directions, decision.offsets)
    sizes = np.bincount(decision.owners[nearest], minlength=decision.count.n_clusters)
    order = np.argsort(-sizes, kind="stable")
    owners = np.argsort(order).astype(np.int32)[decision.owners]
    return owners[nearest], owners, sizes[order]


def _plane(sample: Array, rng: np.random.Generator) -> Array:
    """The rows on their two leading principal axes, which outliers do not turn."""
    weights = bounded_influence(sample)
    centred = sample - weights @ sample / weights.sum()
    weighted = np.sqrt(weights)[:, None] * centred
    basis = leading_axes(weighted, 8, rng)
    axes = basis @ np.linalg.svd(weighted @ basis, full_matrices=False)[2][:2].T
    return np.pad(centred @ axes, [(0, 0), (0, 2 - axes.shape[1])])
