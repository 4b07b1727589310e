"""The summary of a staggered treatment, and its tables by event time and by cohort."""

from dataclasses import asdict
from typing import Any

import numpy as np
from scipy import special

from oblong.core.inference import critical_values, estimate_columns
from oblong.core.records import Array
from oblong.core.rows.variables import Variables
from oblong.core.summary import Summary, Table, as_records, format_p_value
from oblong.linear.absorb.wording import absorbed_extras, absorbed_facts
from oblong.linear.estimates import coefficient_columns, degrees_of_freedom
from oblong.staggered.records import StaggeredFit, TreatmentEffects

TEST_LEVEL = 0.05
_BAND_DRAWS = 20_000  # The band's level then has a standard error of 0.15 points.
_MOST_LISTED = 40


def _columns(effects: TreatmentEffects, level: float) -> dict[str, Any]:
    names = [""] * len(effects.values)
    columns = estimate_columns(names, effects.values, effects.std_errors, effects.df, level)
    del columns["term"]
    return columns


def event_columns(fit: StaggeredFit, level: float = 0.95) -> dict[str, Any]:
    effects = fit.by_time
    columns = _columns(effects, level)
    has_error = effects.std_errors > 0
    each = _level_of_each(fit.covariance[np.ix_(has_error, has_error)], level)
    half_widths = critical_values(each, effects.df) * effects.std_errors
    band = {"band_low": effects.values - half_widths, "band_high": effects.values + half_widths}
    return {"event_time": fit.event_times, **columns, **band, "n_rows": effects.n_rows}


def _level_of_each(covariance: Array, level: float) -> float:
    """The level at which all the intervals hold at once, by simulating the largest statistic.

    This is the sup-t band of Montiel Olea and Plagborg-Møller (2019).
    """
    if len(covariance) < 2:
        return level
    errors = np.sqrt(covariance.diagonal())
    values, vectors = np.linalg.eigh(covariance / np.outer(errors, errors))
    kept = values > 1e-12 * values[-1]
    draws = np.random.default_rng(0).standard_normal((_BAND_DRAWS, kept.sum()), dtype=np.float32)
    root = (vectors[:, kept] * np.sqrt(values[kept])).astype(np.float32)
    largest = np.quantile(np.abs(root @ draws.T).max(axis=0), level)
    return max(level, float(2 * special.ndtr(float(largest)) - 1))


def cohort_columns(fit: StaggeredFit, level: float = 0.95) -> dict[str, Any]:
    return {"cohort": fit.cohorts, **_columns(fit.by_cohort, level), "n_rows": fit.by_cohort.n_rows}


def describe(fit: StaggeredFit, variables: Variables) -> Summary:
    roles, linear, n_treated = variables.roles, fit.untreated, int(fit.average.n_rows[0])
    average = {"term": [roles.treatment], **_columns(fit.average, 0.95)}
    covariates = coefficient_columns(linear)
    events = event_columns(fit)
    cohorts = cohort_columns(fit)
    test, errors = fit.pre_trends, f"Clustered by {fit.clusters}"
    facts = {
        "Response": variables.response,
        "Weights": roles.weights,
        "Frequencies": roles.frequencies,
        "Treated rows": n_treated,
        "Treated units": fit.n_treated_units,
        "Units never treated": fit.n_never_treated,
        "Absorbed (levels)": absorbed_facts(linear.absorbed)["Absorbed (levels)"],
        "Standard errors": "cluster" + ", adjusted for small cohorts" * (fit.cov_type == "auto"),
        "Clusters": f"{fit.clusters} ({fit.n_clusters:,})",
        "Test of no pre-trend": test,
    }
    shown = {name: cells for name, cells in events.items() if name != "statistic"}
    average_title = "Average effect on the treated, with its 95% interval"
    events_title = "By time since treatment, with 95% intervals and a simultaneous band"
    tables = [
        Table(average_title, average | {"df": fit.average.df.round(1)}),
        Table(events_title, shown).head(_MOST_LISTED),
        Table("By cohort, the first treated period", cohorts).head(_MOST_LISTED),
    ]
    if linear.labels:
        tables.append(Table("Covariates, from the untreated rows", covariates).head(_MOST_LISTED))
    return Summary(
        title="Staggered treatment, by imputation" + ", weighted" * bool(roles.weights),
        n_obs=linear.n_rows + n_treated,
        n_dropped=fit.n_incomplete,
        finding=f"{_effect_finding(average)} {_trend_finding(fit)}",
        facts={label: value for label, value in facts.items() if value is not None},
        tables=tables,
        estimates={
            name: [*cells, *covariates[name]]
            if name == "term"
            else np.append(cells, covariates[name])
            for name, cells in average.items()
        },
        notes=[
            *_notes(fit),
            *(caution.message for caution in fit.cautions if caution.kind == "note"),
        ],
        cautions=[caution for caution in fit.cautions if caution.kind != "note"],
        checks={
            "The treatment stays on": "In every unit",
            "Parallel trends before treatment": str(test or "Not tested"),
        },
        extras={
            "method": "imputation",
            "response": variables.response,
            "cov_type": "cluster",
            "errors": errors,
            "n_clusters": [fit.n_clusters],
            "absorbed": absorbed_extras(linear.absorbed)["absorbed"],
            "degrees_of_freedom": np.append(fit.average.df, degrees_of_freedom(linear)[1:]),
            "event_study": as_records(events),
            "cohorts": as_records(cohorts),
            "pre_trends": test and asdict(test),
            "left_out": asdict(fit.left_out),
        },
    )


def _effect_finding(columns: dict[str, Any]) -> str:
    [row] = as_records(columns)
    found = f"The average effect of {row['term']!r} on the treated is {row['estimate']:+.4g}"
    if np.isnan(row["p_value"]):
        return f"{found}, with no standard error."
    verdict = "differs" if row["p_value"] < TEST_LEVEL else "does not clearly differ"
    interval = f"95% interval {row['conf_low']:.4g} to {row['conf_high']:.4g}"
    return f"{found} ({interval}), which {verdict} from zero."


def _trend_finding(fit: StaggeredFit) -> str:
    if (test := fit.pre_trends) is None:
        return (
            "That assumes parallel trends. "
            "There are too few treated units, or periods before treatment, to test for pre-trends."
        )
    periods = "the period" if test.df == 1 else f"the {test.df} periods"
    figures = f"in {periods} before treatment (p-value {format_p_value(test.p_value)})"
    if test.p_value < TEST_LEVEL:
        return f"But the untreated rows show a pre-trend {figures}, so that may be no effect of it."
    return f"The untreated rows show no clear pre-trend {figures}."


def _notes(fit: StaggeredFit) -> list[str]:
    notes = [f"Event time is 0 in the first treated period, and counts steps of {fit.period}."]
    if fit.event_times[0] < 0:
        notes[0] += (
            " Negative times come from the untreated rows alone, and are measured against those "
            f"before {fit.event_times[0]}."
        )
    if np.isnan(fit.by_time.df).any() or np.isnan(fit.by_cohort.df).any():
        notes.append(f"An estimate that rests on one {fit.clusters} has no standard error.")
    return notes
