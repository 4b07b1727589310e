"""Pictures of Cox's model, and of survival by predicted risk."""

from functools import partial
from typing import Any

import numpy as np
from matplotlib.axes import Axes

from oblong.core.errors import InputError
from oblong.core.inference import critical_value
from oblong.core.records import Array
from oblong.core.risk_sets import RiskSets
from oblong.core.rows.survival import as_survival
from oblong.core.rows.variables import Variables
from oblong.core.summary import Summary, format_p_value
from oblong.penalized.held_out import HeldOut
from oblong.report import drawing as draw
from oblong.report.drawing import Panel
from oblong.report.regression_panels import coefficient_panel
from oblong.survival.curves import cumulative_hazards, survival_limits
from oblong.survival.proportionality import columns_of_terms
from oblong.survival.records import CoxFit

_MOST_POINTS = 400  # About one for each pixel across a panel.
_RISK_GROUPS = ("Lowest third", "Middle third", "Highest third")


def _curves(fit: CoxFit, ax: Axes) -> None:
    baseline, counts = fit.baseline, np.diff(fit.baseline.edges)
    shown = np.sort(np.argsort(-counts, kind="stable")[: len(draw.PALETTE)])
    predictor = np.array([baseline.offset])
    for k, colour in zip(shown, draw.PALETTE, strict=False):
        times = baseline.times[baseline.edges[k] + draw.thinned(counts[k], _MOST_POINTS)]
        times, stratum = np.concatenate([[0.0], times, baseline.ends[[k]]]), np.array([k])
        [curve] = np.exp(-cumulative_hazards(fit, predictor, stratum, times[None]))
        [limits] = survival_limits(fit, baseline.centre[None], predictor, stratum, times, 0.95)
        low, high = limits.T
        ax.fill_between(times, low, high, step="post", color=colour, alpha=0.15, linewidth=0)
        ax.step(
            times, curve, where="post", color=colour, label=f" {draw.plain(baseline.strata[k])}"
        )
    if len(counts) > 1:
        draw.legend(ax)
    ax.set_ylim(0, 1.02)
    title = draw.of_total("Survival at the columns' means", len(shown), len(counts), "strata,")
    draw.finish(ax, title, "Time", "Share with no event")


def _slope_by_period(fit: CoxFit, variables: Variables, ax: Axes) -> None:
    tests, kept = fit.proportionality, fit.linear.kept[1:]
    assert tests is not None
    worst = int(np.argmin([test.p_value for test in tests.tests]))
    columns = np.flatnonzero(kept)[columns_of_terms(variables, kept)[tests.terms[worst]]]
    changes = np.square((tests.slopes - fit.linear.slopes) / tests.errors).sum(axis=0)
    j = columns[changes[columns].argmax()]
    ax.axhline(0, color=draw.GREY, linewidth=0.8)
    ax.axhline(fit.linear.slopes[j], color=draw.RED, linestyle="--")
    widths = critical_value(0.95) * tests.errors[:, j]
    ax.errorbar(tests.times, tests.slopes[:, j], widths, fmt="o", color=draw.BLUE, markersize=4)
    title = f"{draw.plain(fit.linear.labels[j])} over time"
    p_value = format_p_value(tests.tests[worst].p_value)
    draw.finish(ax, f"{title}, p-value {p_value}", "Time", "Log hazard ratio")


def cox_panels(fit: CoxFit, summary: Summary, variables: Variables) -> dict[str, Panel]:
    caption = "The chance of no event yet, for a row with average columns, with its 95% band."
    panels = {"survival": Panel(partial(_curves, fit), caption)}
    if fit.linear.labels:
        panels = {"coefficients": coefficient_panel(summary, scale="log hazard"), **panels}
    if fit.proportionality is not None:
        caption = (
            "The slope that fits proportional hazards worst, in periods of equally many events, "
            "from Schoenfeld's residuals. If hazards are proportional it follows the dashed line."
        )
        panels["proportionality"] = Panel(partial(_slope_by_period, fit, variables), caption)
    return panels


def _draw_kaplan_meier(ax: Axes, sets: RiskSets, end: float, colour: str, label: str) -> None:
    shown = draw.thinned(len(sets.times), _MOST_POINTS)
    times = np.concatenate([[0.0], sets.times[shown][::-1], [end]])
    curve = np.append(1.0, sets.kaplan_meier()[shown][::-1])
    ax.step(times, np.append(curve, curve[-1]), where="post", color=colour, label=label)


def _held_out_groups(held_out: HeldOut, ax: Axes) -> None:
    likelihood, predictor = held_out.survival_likelihood, held_out.predictor
    groups = np.array_split(np.argsort(predictor, kind="stable"), 3)
    for rows, name, colour in zip(groups, ("low", "middle", "high"), draw.PALETTE, strict=False):
        own = likelihood.select(rows)
        _draw_kaplan_meier(ax, own.risk_sets, end := own.times.max(), colour, f"{name} risk")
        grid = np.linspace(0, end, 100)
        predicted = own.weights @ held_out.survival(predictor[rows], grid)
        ax.plot(grid, predicted, color=colour, linestyle="--", linewidth=0.9)
    ax.set_ylim(0, 1.02)
    draw.legend(ax)
    title = f"Held-out survival, concordance {held_out.concordance:.3f}"
    draw.finish(ax, title, "Time", "Share without an event")


def held_out_survival_panel(held_out: HeldOut) -> Panel:
    caption = (
        "Rows in thirds by their held-out risk: Kaplan and Meier's curves, and the model's "
        "dashed. They agree if the model is calibrated, and lie apart if it predicts."
    )
    return Panel(partial(_held_out_groups, held_out), caption)


def _risk_groups(y: Array, predictor: Array, ax: Axes) -> None:
    groups = np.quantile(predictor, [1 / 3, 2 / 3]).searchsorted(predictor)
    for k in np.unique(groups):
        own = y[groups == k]
        _draw_kaplan_meier(ax, RiskSets.of(own), own[:, -2].max(), draw.PALETTE[k], _RISK_GROUPS[k])
    draw.legend(ax)
    ax.set_ylim(0, 1.02)
    draw.finish(ax, "Observed survival, by predicted risk", "Time", "Share with no event")


def risk_group_panel(y: Any, predictor: Array) -> Panel:
    """For any rows. Those that lack a prediction or a response are left out."""
    y = y if getattr(y, "dtype", None) == np.float64 else as_survival(y, len(predictor))
    known = np.isfinite(predictor + y.reshape(len(y), -1).sum(axis=1))
    if not known.any():
        raise InputError("No row has both a response and a prediction.")
    y = as_survival(y[known], int(known.sum()))
    caption = "Kaplan-Meier curves of the rows in thirds by their prediction."
    return Panel(partial(_risk_groups, y, predictor[known]), caption)
