"""The fits in words and tables."""

from dataclasses import asdict
from typing import Any

import numpy as np

from oblong.core.errors import quote_names
from oblong.core.inference import INTERCEPT, estimate_columns
from oblong.core.option_names import option
from oblong.core.summary import Summary, Table
from oblong.wide.records import (
    PROPENSITY_FLOOR,
    ColumnScreen,
    LogisticFit,
    Missingness,
    ModelAverage,
)
from oblong.wide.screening import leading_columns

_SHOWN = 15
_TITLES = {"crossfit": "Cross-fitted model average", "jackknife": "Jackknife model average"}


def describe_average(fit: ModelAverage, labels: list[str]) -> Summary:
    missingness, mean = fit.missingness, fit.population_mean(0.95)
    n_rows, n_missing = len(missingness.observed), int((~missingness.observed).sum())
    effects = fit.slopes * fit.scales
    leading = [j for j in leading_columns(effects, _SHOWN) if effects[j]]
    names = [labels[j] for j in leading]
    kinds = dict.fromkeys(fit.kinds, 0.0)
    for kind, weight in zip(fit.kinds, fit.weights, strict=True):
        kinds[kind] += float(weight)
    if fit.method == "crossfit":
        kinds = dict(sorted((i for i in kinds.items() if i[1] > 0), key=lambda i: -i[1]))
    model = missingness.model
    drivers = [] if model is None else [labels[j] for j in model.columns]

    facts: dict[str, Any] = {
        "Columns": len(labels),
        "Responses missing": f"{n_missing:,} ({n_missing / n_rows:.1%})",
        "Effective sample size": round(missingness.effective_size, 1),
    }
    if model is not None:
        facts[f"Probabilities raised to {PROPENSITY_FLOOR}"] = missingness.n_floored
    facts["Mean of the observed y"] = fit.observed_mean
    facts["Mean of y over all rows"] = f"{mean.estimate:.6g} (standard error {mean.std_error:.3g})"
    if fit.cv_error is not None:
        error = f"{fit.cv_error:.6g} (standard error {fit.cv_std_error:.3g})"
        facts["Cross-validated mean squared error"] = error
    tables = [
        Table(
            f"Leading {len(leading)} of {len(labels):,} columns",
            {"term": names, "estimate": fit.slopes[leading], "per_std_dev": effects[leading]},
        ),
        Table("Weight of each kind of candidate", {"kind": [*kinds], "weight": [*kinds.values()]}),
    ]
    if model is not None and drivers:
        odds = (model.slopes * fit.scales[model.columns])[:_SHOWN]
        columns = {"term": drivers[:_SHOWN], "log_odds_per_std_dev": odds}
        tables.append(Table("What predicts that y is observed", columns))
    notes = ["The slopes are shrunk and selected for prediction, so they have no standard errors."]
    if n_missing:
        notes.append("Whether y is missing may depend on the columns, but not on y itself.")
    if fit.cv_error is None:
        notes.append(f"For a prediction error, set {option('n_outer_folds')} to 5 or more.")
    finding = [
        f"Predictions rest most on {quote_names(names[:3])}."
        if names
        else "No column helps to predict y.",
        _missingness_sentence(missingness, drivers),
        f"The mean of y is {mean.estimate:.6g} "
        f"(95% interval {mean.conf_low:.6g} to {mean.conf_high:.6g}).",
    ]
    return Summary(
        title=_TITLES[fit.method],
        n_obs=n_rows,
        finding=" ".join(finding),
        facts=facts,
        tables=tables,
        estimates=estimate_columns([INTERCEPT, *labels], np.append(fit.intercept, fit.slopes)),
        notes=notes,
        cautions=fit.cautions,
        extras={
            "n_missing": n_missing,
            "effective_sample_size": missingness.effective_size,
            "missingness_predictors": drivers,
            "candidate_weights": kinds,
            "population_mean": asdict(mean),
            "cv_error": fit.cv_error,
            "cv_std_error": fit.cv_std_error,
        },
    )


def _missingness_sentence(missingness: Missingness, drivers: list[str]) -> str:
    if missingness.observed.all():
        return "No response is missing."
    opening = f"{1 - missingness.observed.mean():.1%} of responses are missing"
    if missingness.model is None:
        return f"{opening}, and the rest are weighted by the probabilities supplied."
    if drivers:
        return f"{opening}, which depends on {quote_names(drivers, 3)}."
    return f"{opening}. No column clearly predicts which, so the slopes are a complete-case fit."


def describe_screen(screen: ColumnScreen, labels: list[str]) -> Summary:
    shown = screen.selected[:_SHOWN]
    names = [labels[j] for j in shown]
    return Summary(
        title="Screening with missing responses",
        n_obs=screen.n_obs,
        finding=f"{len(screen.selected):,} of {len(labels):,} columns are kept, led by "
        f"{quote_names(names[:3])}.",
        facts={"Columns": len(labels), "Responses missing": screen.n_missing},
        tables=[
            Table(
                f"Leading {len(shown)} columns",
                {"term": names, "covariance": screen.covariances[shown]},
            )
        ],
        estimates=estimate_columns(labels, screen.covariances) | {"selected": screen.support},
        notes=["Each column is scaled to variance 1 and judged alone."],
    )


def describe_logistic(fit: LogisticFit, labels: list[str], penalty: str, event: object) -> Summary:
    slopes = fit.slopes
    used = np.flatnonzero(slopes)
    names = [labels[j] for j in used]
    nonzero = estimate_columns([INTERCEPT, *names], np.append(fit.intercept, slopes[used]))
    return Summary(
        title=f"Logistic regression with the {penalty.upper().replace('LASSO', 'lasso')} penalty",
        n_obs=fit.n_obs,
        finding=f"The chance of {quote_names([event])} depends on {quote_names(names)}."
        if names
        else f"No column clearly predicts {quote_names([event])}.",
        facts={
            "Columns": len(labels),
            "Nonzero slopes": len(used),
            "Share of rows in that class": fit.event_share,
            "Penalty": fit.alphas[fit.chosen],
            "Deviance": fit.deviances[fit.chosen],
        },
        tables=[Table("Nonzero coefficients", nonzero).head(4 * _SHOWN)],
        estimates=estimate_columns([INTERCEPT, *labels], np.append(fit.intercept, slopes)),
        notes=["The slopes are log-odds. They were selected, so they have no standard errors."],
        cautions=fit.cautions,
    )
