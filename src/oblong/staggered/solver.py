"""The imputation estimator on any source of rows. ``imputation`` has its equations."""

import operator
from collections.abc import Callable, Iterator
from dataclasses import fields, replace
from functools import partial
from typing import Any

import numpy as np

from oblong.core.errors import Caution, InputError
from oblong.core.option_names import option
from oblong.core.records import Array
from oblong.core.rows.alongside import Alongside
from oblong.core.rows.block import Block
from oblong.core.rows.matrix import Matrix
from oblong.core.rows.passes import Rows
from oblong.core.rows.shelf import Shelf
from oblong.core.summary import format_p_value
from oblong.core.threads import map_threads
from oblong.linear.absorb.coded_rows import ONES
from oblong.linear.absorb.effects import AbsorbedFactor
from oblong.linear.absorb.projection import project
from oblong.linear.absorb.structure import Pattern
from oblong.linear.covariance.choice import choose_covariance
from oblong.linear.finish import finish
from oblong.staggered.averages import Averages, Controls
from oblong.staggered.imputation import Imputation, Residuals, add_by
from oblong.staggered.leads import Leads, fit_leads
from oblong.staggered.panel import Panel
from oblong.staggered.records import LeftOut, StaggeredFit, TreatmentEffects
from oblong.staggered.summary import TEST_LEVEL

MAX_SCORES = 2**29  # Clusters times horizons: 4 GB.


def fit_staggered(rows: Rows, cov_type: str) -> StaggeredFit:
    """The rows absorb the unit and the period, and have one kind of clusters."""
    roles, counting = rows.variables.roles, Alongside(rows, _count_incomplete, operator.add)
    panel = Panel.of(rows := counting.map(_without_gaps))
    _check_timing(panel, roles.treatment or "")
    untreated_rows = rows.map(_untreated)
    projection = project(untreated_rows, panel.levels, by_rows=True)
    pattern = Pattern(projection.equations)
    factor = AbsorbedFactor(untreated_rows, projection.r_factor, False, projection, pattern)
    fit = Imputation(panel, projection, factor.solve())
    untreated, treated, left_out = fit.split()
    if not len(treated):
        raise InputError(
            "No treated row can be compared with untreated ones. Each needs untreated rows in its "
            "unit, in its period and in any other absorbed level, and no covariate that varies "
            "only under treatment."
        )
    keys = [roles.absorb[f] for f in panel.levels.codes.order]
    holding_period = [f for f, key in enumerate(keys) if set(roles.panel[1]) <= set(key)]
    n_treated_units, n_treated_clusters, n_clusters = _count_used(fit, untreated, treated)
    controls, is_adjusted = Controls(fit, untreated, holding_period, n_clusters), cov_type == "auto"
    averages = Averages(fit, untreated, treated, controls, is_adjusted)
    if panel.n_clusters * len(averages.horizons) > MAX_SCORES:
        raise InputError(
            f"{panel.n_clusters:,} clusters at {len(averages.horizons):,} horizons are past the "
            f"limit of {MAX_SCORES:,} scores. Name coarser {option('clusters')}."
        )
    tasks: list[Callable[[], Any]] = [
        partial(fit_leads, fit, untreated, controls, n_treated_clusters, is_adjusted),
        averages.by_cohort,
        averages.by_horizon,
    ]
    # Rows that wait on disk are many, and each task holds arrays with a row for every unit.
    done = map_threads(operator.call, tasks, most=None if rows.in_memory else 1)
    leads, (starts, by_cohort), (average, by_horizon, scores) = done
    study = _event_study(leads, averages.horizons, by_horizon, scores)
    test = leads and leads.test
    del averages, tasks, leads, scores
    covariance = choose_covariance(cov_type, roles)
    linear = finish("exact", factor.scores(fit.solution, cov_type), covariance, factor)
    is_control = fit.equations.weights[panel.levels.codes.spans[panel.unit]] > 0
    found = StaggeredFit(
        average,
        *study,
        by_cohort,
        list(map(panel.period_name, starts.tolist())),
        test,
        linear,
        cov_type,
        roles.key_names("clusters")[0],
        n_clusters,
        n_treated_units,
        int((is_control & (panel.timing.first_on == panel.timing.n_periods)).sum()),
        panel.step,
        left_out,
        counting.found or 0,
    )
    return replace(found, cautions=(*_cautions(found, panel), *linear.cautions))


def _is_incomplete(block: Block) -> Array | None:
    # A coded term that has a gap comes as plain columns.
    X, lacking = block.X if block.X.coded is None else block.X.coded.dense, np.isnan(block.y)
    if X.n_columns:
        lacking |= np.isnan(X.to_numpy()).any(axis=1)
    return lacking if lacking.any() else None


def _count_incomplete(block: Block) -> int:
    return 0 if (lacking := _is_incomplete(block)) is None else int(lacking.sum())


def _without_gaps(block: Block) -> Block:
    """A row that lacks a value gets no weight, and still shows when its unit was treated."""
    if (lacking := _is_incomplete(block)) is None:
        return block
    X = Matrix(np.nan_to_num(block.X.to_numpy()), block.X.n_rows, block.X.names)
    weights = ~lacking * (1.0 if block.weights is None else block.weights)
    return replace(block, X=X, y=np.nan_to_num(block.y), weights=weights)


def _untreated(block: Block) -> Block:
    assert block.treatment is not None
    weights = 1 - block.treatment
    return replace(block, weights=weights if block.weights is None else weights * block.weights)


def _check_timing(panel: Panel, name: str) -> None:
    timing, unit = panel.timing, panel.levels.names[panel.unit]
    if len(switched := timing.switched_off):
        first = int(switched[0])
        on, off = (panel.period_name(ranks[first]) for ranks in (timing.first_on, timing.last_off))
        others = f" So it is in {len(switched) - 1:,} more." * (len(switched) > 1)
        raise InputError(
            f"The treatment must stay on once it starts, but in {unit} "
            f"{panel.name_of(panel.unit, first)!r}, {name!r} is 1 in {on} and 0 in {off}.{others} "
            "Leave such units out, or define the treatment as having ever been treated."
        )
    if not timing.is_adopter.any():
        raise InputError(
            f"No {unit} is seen both before and under the treatment. {name!r} must be 0 until a "
            "unit's treatment starts, and 1 from then on."
        )


def _count_used(
    fit: Imputation, untreated: Shelf[Residuals], treated: Shelf[Residuals]
) -> tuple[int, int, int]:
    """The treated units, the treated clusters, and all the clusters that have a row in use."""
    panel = fit.panel
    units, clusters = np.zeros(panel.levels.codes.n_levels), np.zeros(panel.n_clusters)
    for part in treated:
        add_by(part.coded.codes[panel.unit], ONES, ONES, units)
        add_by(part.clusters, ONES, ONES, clusters)
    n_treated_clusters = int(np.count_nonzero(clusters))
    if panel.cluster is not None:
        clusters += fit.equations.weights[panel.levels.codes.spans[panel.cluster]]
    for part in untreated if panel.cluster is None else ():
        add_by(part.clusters, ONES, ONES, clusters)
    return int(np.count_nonzero(units)), n_treated_clusters, int(np.count_nonzero(clusters))


def _event_study(
    leads: Leads | None, horizons: Array, effects: TreatmentEffects, scores: Array
) -> tuple[TreatmentEffects, Array, Array]:
    """The leads and the effects in the order of time, their event times, and their covariance."""
    if leads is None:
        return effects, horizons.astype(np.int64), scores.T @ scores
    before, between = leads.scores.T @ leads.scores, (leads.scores.T @ scores)[::-1]
    covariance = np.block([[before[::-1, ::-1], between], [between.T, scores.T @ scores]])
    joined = (
        np.append(getattr(leads.effects, field.name)[::-1], getattr(effects, field.name))
        for field in fields(effects)
    )
    times = np.append(leads.event_times[::-1], horizons).astype(np.int64)
    return TreatmentEffects(*joined), times, covariance


def _cautions(fit: StaggeredFit, panel: Panel) -> Iterator[Caution]:
    if reasons := list(_reasons(fit.left_out)):
        yield Caution("data", f"The effects leave out {'; '.join(reasons)}.")
    timing, steps = panel.timing, panel.positions
    gaps = steps[timing.first_on[timing.is_adopter]] - steps[timing.last_off[timing.is_adopter]]
    if n_undated := int((gaps > 1).sum()):
        yield Caution(
            "note",
            f"{n_undated:,} unit(s) have no row for the period before their first treated one, "
            "which is taken for the start. If it was earlier, their cohorts and event times are "
            "off. The average effect does not depend on that.",
        )
    if np.isnan(fit.average.df[0]):
        yield Caution(
            "data",
            f"The effect has no standard error: one {fit.clusters} holds nearly all the weight of "
            "the treated rows, or of those they are compared with, so the data cannot show its "
            "noise.",
        )
    elif fit.cov_type == "cluster":
        yield Caution(
            "note",
            "These are the published errors, which are too small where cohorts hold few clusters. "
            f"{option('cov_type', 'auto')} allows for that.",
        )
    if fit.pre_trends is not None and fit.pre_trends.p_value < TEST_LEVEL:
        yield Caution(
            "model",
            "Treated units were already departing from the others before treatment (p-value "
            f"{format_p_value(fit.pre_trends.p_value)}), so the effect may be a trend or "
            "anticipation.",
        )


def _reasons(left_out: LeftOut) -> Iterator[str]:
    if left_out.n_units:
        yield (
            f"{left_out.n_units:,} unit(s) that are always treated, with "
            f"{left_out.n_unit_rows:,} row(s)"
        )
    if left_out.n_periods:
        yield (
            f"{left_out.n_periods:,} period(s) with no untreated row, with "
            f"{left_out.n_period_rows:,} row(s)"
        )
    if left_out.n_other_rows:
        yield (
            f"{left_out.n_other_rows:,} treated row(s) whose other effects, slopes or covariates "
            "the untreated rows do not determine"
        )
