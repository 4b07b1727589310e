"""The fits in words and tables."""

from dataclasses import asdict
from typing import Any

import numpy as np

from oblong.core.errors import quote_names
from oblong.core.inference import INTERCEPT, estimate_columns
from oblong.core.option_names import option
from oblong.core.records import Array
from oblong.core.summary import Summary, Table
from oblong.penalized.held_out import class_estimates, class_names, unpenalized_finding
from oblong.wide.records import (
    PROPENSITY_FLOOR,
    ColumnScreen,
    LogisticFit,
    Missingness,
    ModelAverage,
)
from oblong.wide.screening import largest_in_size, leading_columns

_SHOWN = 15
_TITLES = {"crossfit": "Cross-fitted model average", "jackknife": "Jackknife model average"}


def describe_average(fit: ModelAverage, labels: list[str]) -> Summary:
    missingness, held_out = fit.missingness, fit.held_out
    n_rows, n_missing = len(missingness.observed), int((~missingness.observed).sum())
    kinds = dict.fromkeys(fit.kinds, 0.0)
    for kind, weight in zip(fit.kinds, fit.weights, strict=True):
        kinds[kind] += float(weight)
    if fit.method == "crossfit":
        kinds = dict(sorted((i for i in kinds.items() if i[1] > 0), key=lambda i: -i[1]))
    model = missingness.model
    drivers = [] if model is None else [labels[j] for j in model.columns]
    alone, full = fit.unpenalized_held_out, fit.full_held_out

    facts: dict[str, Any] = {
        **({} if held_out is None else held_out.facts()),
        **({} if alone is None else alone.facts("Unpenalised columns alone:")),
        **({} if full is None else full.facts("With all columns:")),
        "Columns": len(labels),
        **({"Events": int(held_out.y.sum())} if held_out and fit.is_survival else {}),
        "Responses missing": f"{n_missing:,} ({n_missing / n_rows:.1%})",
        "Effective sample size": round(missingness.effective_size, 1),
    }
    if model is not None:
        facts[f"Probabilities raised to {PROPENSITY_FLOOR}"] = missingness.n_floored
    finding = [*_prediction_sentences(fit, labels), _missingness_sentence(missingness, drivers)]
    tables = [*_effect_tables(fit, labels), *(held_out.tables() if held_out else [])]
    mean = None if fit.is_survival else fit.population_mean(0.95)
    figures = mean and {name: np.asarray(own).tolist() for name, own in asdict(mean).items()}
    if figures and (names := _several_classes(fit)):
        shares = {"class": names, "where_observed": fit.observed_mean} | figures
        tables.append(Table("Prevalence over all rows", shares))
    elif mean:
        noun = "Mean of y" if fit.classes is None else "Prevalence"
        facts[f"{noun} where observed"] = fit.observed_mean
        facts[f"{noun} over all rows"] = (
            f"{mean.estimate:.6g} (standard error {mean.std_error:.3g})"
        )
        quantity = "mean of y" if fit.classes is None else f"prevalence of {_event(fit.classes)}"
        finding.append(
            f"The {quantity} is {mean.estimate:.6g} "
            f"(95% interval {mean.conf_low:.6g} to {mean.conf_high:.6g})."
        )
    if held_out is None and fit.cv_error is not None:
        error = f"{fit.cv_error:.6g} (standard error {fit.cv_std_error:.3g})"
        facts["Cross-validated mean squared error"] = error
    weights = {"kind": [*kinds], "weight": [*kinds.values()]}
    tables.append(Table("Weight of each kind of candidate", weights))
    if model is not None and drivers:
        odds = model.slopes * fit.scales[model.columns]
        columns = {"term": drivers, "log_odds_per_std_dev": odds}
        tables.append(Table("What predicts that y is observed", columns).head(_SHOWN))
    if model is not None and model.shapes:
        shapes = dict(zip(("term", "log_odds"), model.shapes.terms(labels), strict=True))
        tables.append(Table("Shapes that predict that y is observed", shapes).head(_SHOWN))
    return Summary(
        title=_TITLES[fit.method] + _subject(fit),
        n_obs=n_rows,
        finding=" ".join(finding),
        facts=facts,
        tables=tables,
        estimates=_estimates(fit, labels),
        notes=_notes(fit),
        cautions=fit.cautions,
        extras={
            "n_missing": n_missing,
            "effective_sample_size": missingness.effective_size,
            "missingness_predictors": drivers,
            "candidate_weights": kinds,
            "population_mean": figures,
            "held_out": held_out and held_out.figures(),
            "unpenalized_held_out": alone and alone.figures(),
            "beats_unpenalized": fit.beats_unpenalized,
            "selected_features": None if full is None else _named(fit, labels, len(labels)),
            "full_held_out": full and full.figures(),
            "cv_error": fit.cv_error,
            "cv_std_error": fit.cv_std_error,
        },
    )


def _several_classes(fit: ModelAverage) -> list[str]:
    """Their names, if there are more than two."""
    return [] if fit.classes is None or len(fit.classes) == 2 else class_names(fit.classes)


def _subject(fit: ModelAverage) -> str:
    if fit.classes is None:
        return " for survival times" if fit.is_survival else ""
    return f" for {len(_several_classes(fit)) or 'two'} classes"


def _event(classes: Array) -> str:
    return quote_names(class_names(classes)[1:])


def _estimates(fit: ModelAverage, labels: list[str]) -> dict[str, Any]:
    terms, slopes = fit.shapes.terms(labels) if fit.shapes else ([], fit.slopes[..., :0])
    terms, estimates = [*labels, *terms], np.concatenate([fit.slopes, slopes], axis=-1)
    if not fit.is_survival:
        terms, estimates = [INTERCEPT, *terms], np.insert(estimates, 0, fit.intercept, axis=-1)
    return class_estimates(fit.classes, terms, estimates)


def _effect_tables(fit: ModelAverage, labels: list[str]) -> list[Table]:
    effects, classes = fit.slopes * fit.scales, _several_classes(fit)

    def table(title: str, columns: Array) -> Table:
        cells: dict[str, Any] = {"term": [labels[j] for j in columns]}
        if classes:
            cells |= {
                f"for {name}": own[columns] for name, own in zip(classes, effects, strict=True)
            }
            return Table(f"{title}, per standard deviation", cells)
        cells |= {"estimate": fit.slopes[columns], "per_std_dev": effects[columns]}
        if fit.is_survival:
            cells["hazard_ratio_per_std_dev"] = np.exp(effects[columns])
        return Table(title, cells)

    is_short = fit.shortlist is not None
    leading = _leading(
        largest_in_size(effects), fit.unpenalized, len(labels) if is_short else _SHOWN
    )
    title = f"{'Short list:' if is_short else 'Leading'} {len(leading)} of {len(labels):,} columns"
    tables = [table(title, leading).head(4 * _SHOWN)]
    if fit.unpenalized is not None and len(fit.unpenalized):
        tables.insert(0, table("Unpenalised columns", fit.unpenalized).head(4 * _SHOWN))
    if fit.shapes and fit.shape_spreads is not None:
        pairs, first = np.unique(np.sort(fit.shapes.columns, axis=1), axis=0, return_index=True)
        order = np.argsort(-fit.shape_spreads[first])
        names = [" × ".join(labels[j] for j in np.unique(pair)) for pair in pairs[order]]
        cells = {"columns": names, "std_dev_of_effect": fit.shape_spreads[first][order]}
        tables.append(Table("Curves and interactions", cells).head(_SHOWN))
    return tables


def _leading(effects: Array, unpenalized: Array | None, count: int) -> Array:
    effects = effects * ~np.isin(
        np.arange(len(effects)), () if unpenalized is None else unpenalized
    )
    leading = leading_columns(effects, count)
    return leading[effects[leading] != 0]


def _named(fit: ModelAverage, labels: list[str], count: int) -> list[str]:
    """The most influential of the penalised columns."""
    return [labels[j] for j in _leading(fit.influences, fit.unpenalized, count)]


def _prediction_sentences(fit: ModelAverage, labels: list[str]) -> list[str]:
    """Columns are named only once held-out rows show that they predict something."""
    held_out, names = fit.held_out, _named(fit, labels, 3)
    sentences = [] if held_out is None else [held_out.finding()]
    if fit.unpenalized_held_out is not None:
        sentences.append(unpenalized_finding(fit.unpenalized_held_out, bool(fit.beats_unpenalized)))
    elif fit.beats_unpenalized is not None:  # Format version 2 kept the verdict without the score.
        verb = "also beats" if fit.beats_unpenalized else "does not clearly beat"
        sentences.append(f"It {verb} the unpenalised columns alone.")
    if fit.full_held_out is not None:
        count = len(_named(fit, labels, len(labels)))
        sentences.append(
            f"It uses a short list of {count:,} column(s); with all {len(labels):,}, the average "
            f"has {fit.full_held_out.scores()}."
        )
    if not fit.influences.any():
        return [*sentences, "No column helps to predict y."]
    if not names or fit.beats_unpenalized is False or (held_out and not held_out.beats_baseline):
        return sentences
    opening = (
        "It adds to the unpenalised most through"
        if fit.beats_unpenalized
        else "Predictions rest most on"
    )
    return [*sentences, f"{opening} {quote_names(names)}."]


def _notes(fit: ModelAverage) -> list[str]:
    notes = ["The slopes are shrunk and selected for prediction, so they have no standard errors."]
    if _several_classes(fit):
        notes.append("The difference between two classes' slopes is one of their log-odds.")
    elif fit.classes is not None:
        notes.append(f"The slopes are log-odds of {_event(fit.classes)}.")
    elif fit.is_survival:
        notes.append("The slopes are log hazard ratios, taken to be the same at all times.")
    if fit.shortlist is not None:
        notes.append("The held-out score is that of choosing a list. Other lists may do as well.")
    if fit.held_out is not None and not fit.held_out.beats_baseline:
        notes.append("The leading columns may be no more than noise.")
    if not fit.missingness.observed.all():
        notes.append("Whether y is missing may depend on the columns, but not on y itself.")
    if fit.cv_error is None and fit.method == "crossfit":
        outer = option("n_outer_folds")
        notes.append(f"To check the error by repeating the whole fit, set {outer} to 5 or more.")
    return notes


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


def describe_logistic(fit: LogisticFit, labels: list[str], penalty: str, classes: Array) -> Summary:
    slopes, held_out, event = fit.slopes, fit.held_out, _event(classes)
    used = np.flatnonzero(slopes)
    names = [labels[j] for j in used]
    nonzero = estimate_columns([INTERCEPT, *names], np.append(fit.intercept, slopes[used]))
    is_clear = bool(names) and (held_out is None or held_out.beats_baseline)
    finding = (
        f"The chance of {event} depends on {quote_names(names)}."
        if is_clear
        else f"No column clearly predicts {event}."
    )
    return Summary(
        title=f"Logistic regression with the {penalty.upper().replace('LASSO', 'lasso')} penalty",
        n_obs=fit.n_obs,
        finding=finding if held_out is None else f"{held_out.finding()} {finding}",
        facts={
            **({} if held_out is None else held_out.facts()),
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
        extras={"held_out": held_out and held_out.figures()},
    )
