"""The fits of this family in words and tables."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from oblong.core.errors import quote_names
from oblong.core.inference import INTERCEPT, estimate_columns
from oblong.core.records import Array
from oblong.core.summary import Summary, Table, as_records
from oblong.slopes.intervals import covariance_interval
from oblong.slopes.records import AdaptiveLassoFit, RandomCoefficientFit, Variation

VARIES, NOT_SHOWN, BOUNDED = "varies", "not shown to vary", "only bounded"
_MAX_ROWS = 40
_MAX_BOUNDED_PAIRS = 12  # Each costs two semidefinite programs.


def spread_columns(variation: Variation, labels: Sequence[str]) -> dict[str, Any]:
    """Each coefficient's standard deviation, its 95% interval or its bounds, and the verdict."""
    variances = variation.covariance.diagonal()
    is_bounded = np.isnan(variances)
    interval = covariance_interval(variation, 0.95).diagonal().T
    limits = np.sqrt(np.where(is_bounded[:, None], variation.variance_bounds, interval))
    verdicts = [
        NOT_SHOWN if not selected else BOUNDED if bounded else VARIES
        for selected, bounded in zip(variation.selected, is_bounded, strict=True)
    ]
    verdicts[0] = "includes the error"
    for term in reversed(variation.omitted_terms):
        for slope in term.affected:
            if verdicts[slope] != NOT_SHOWN:
                verdicts[slope] = f"add {term.name} first"
    return {
        "term": [INTERCEPT, *labels],
        "sd": np.sqrt(np.where(variances >= 0, variances, np.nan)),
        "sd_low": limits[:, 0],
        "sd_high": limits[:, 1],
        "sd_limits": _kinds_of_limits(limits, is_bounded),
        "verdict": verdicts,
    }


def _kinds_of_limits(limits: Array, is_bounded: Array) -> list[str]:
    return np.where(np.isnan(limits[:, 0]), "", np.where(is_bounded, "bounds", "95%")).tolist()


def _covariance_columns(variation: Variation, terms: Sequence[str]) -> dict[str, Any]:
    covariance = variation.covariance
    listed = np.triu(covariance != 0, 1) & np.outer(variation.selected, variation.selected)
    is_bounded = listed & np.isnan(covariance)
    limits = covariance_interval(variation, 0.95)
    if 0 < is_bounded.sum() <= _MAX_BOUNDED_PAIRS:
        bounds = variation.identified_set.limits(
            variation.units, covariance, is_bounded | is_bounded.T
        )
        limits[is_bounded] = bounds[is_bounded]
    first, second = np.argwhere(listed).T.tolist()
    return {
        "term": [terms[k] for k in first],
        "with": [terms[k] for k in second],
        "covariance": covariance[listed],
        "low": limits[listed, 0],
        "high": limits[listed, 1],
        "limits": _kinds_of_limits(limits[listed], is_bounded[listed]),
    }


def _finding(spreads: dict[str, Any], variation: Variation) -> str:
    slopes = list(zip(spreads["term"], spreads["verdict"], strict=True))[1:]
    sentences = []
    if varying := [term for term, verdict in slopes if verdict == VARIES]:
        sentences.append(f"Slopes that vary between rows: {quote_names(varying)}.")
    if bounded := [term for term, verdict in slopes if verdict == BOUNDED]:
        sentences.append(f"Slopes whose variation is only bounded: {quote_names(bounded)}.")
    if doubtful := [
        term for term, verdict in slopes if verdict not in (VARIES, BOUNDED, NOT_SHOWN)
    ]:
        needed = [term.name for term in variation.omitted_terms if term.affected]
        sentences.append(
            f"The mean is curved in {quote_names(doubtful)}: add {quote_names(needed)} to the "
            "model before judging those slopes."
        )
    return " ".join(sentences) or "No slope is shown to vary between rows."


def _notes(variation: Variation, method: str) -> list[str]:
    notes = [
        "Any other cause of unequal variances also reads as a random slope."
        if method == "weighted"
        else "The selection depends on where each regressor's zero lies, and the intervals take it "
        "as given."
    ]
    if np.isnan(variation.covariance).any():
        notes.append(
            "The design cannot identify some variances and covariances. Their bounds are sharp "
            "if the other unselected slopes are fixed, and leave out sampling error. "
            "covariance_bounds() gives all of them."
        )
    if variation.gap > 0:
        notes.append(
            "The covariance is singular: it lies on the boundary of the valid ones, where the "
            "standard errors of its entries are unreliable."
        )
    return notes


def describe(fit: RandomCoefficientFit, labels: Sequence[str]) -> Summary:
    if (variation := fit.variation) is None:
        return _describe_means(fit, labels)
    spreads = spread_columns(variation, labels)
    terms, test = spreads["term"], variation.test
    means = estimate_columns(terms, np.append(fit.intercept, fit.slopes), variation.mean_std_errors)
    covariances = _covariance_columns(variation, terms)
    n_entries = len(terms) * (len(terms) + 1) // 2
    facts = {
        "Method": fit.method,
        "Identified combinations of entries": f"{variation.rank:,} of {n_entries:,}",
        "Test of no random slopes": test,
    }
    facts |= {"Boundary gap": variation.gap} if variation.gap > 0 else {}
    facts |= {} if variation.alpha is None else {"Penalty": variation.alpha}
    tables = [
        Table("Coefficients", {"term": terms, "mean": means["estimate"]} | spreads),
        Table("Means", means),
    ]
    if covariances["term"]:
        tables.append(
            Table("Covariances of the coefficients that vary", covariances).head(_MAX_ROWS)
        )
    extras = {
        "test": {"statistic": test.statistic, "df": test.df, "p_value": test.p_value},
        "covariance": variation.covariance,
        "variance_bounds": variation.variance_bounds,
        "covariances": as_records(covariances),
        "omitted_terms": [{"term": t.name, "p_value": t.p_value} for t in variation.omitted_terms],
        "gap": variation.gap,
    }
    return Summary(
        title="Random coefficient regression",
        n_obs=fit.n_rows,
        finding=_finding(spreads, variation),
        facts=facts,
        tables=tables,
        estimates=means | spreads,
        notes=_notes(variation, fit.method),
        cautions=fit.cautions,
        extras=extras,
    )


def _describe_means(fit: RandomCoefficientFit, labels: Sequence[str]) -> Summary:
    means = estimate_columns([INTERCEPT, *labels], np.append(fit.intercept, fit.slopes))
    return Summary(
        title="Random coefficient regression",
        n_obs=fit.n_rows,
        finding="The table cannot show whether any slope varies.",
        facts={"Method": fit.method},
        tables=[Table("Means", means)],
        estimates=means,
        cautions=fit.cautions,
    )


def describe_lasso(fit: AdaptiveLassoFit, labels: Sequence[str]) -> Summary:
    terms = [INTERCEPT, *labels]
    estimates = estimate_columns(terms, np.append(fit.intercept, fit.slopes), fit.std_errors)
    kept: Array = np.flatnonzero(np.append(True, fit.slopes))
    shown = {name: [cells[k] for k in kept] for name, cells in estimates.items()}
    finding = f"{len(kept) - 1:,} of {len(labels):,} slopes are kept"
    return Summary(
        title="Adaptive lasso",
        n_obs=fit.n_rows,
        finding=f"{finding}: {quote_names(shown['term'][1:])}." if len(kept) > 1 else f"{finding}.",
        facts={"Penalty": fit.path.alphas[fit.path.chosen], "BIC": fit.path.bic[fit.path.chosen]},
        tables=[Table("Coefficients that are kept", shown).head(_MAX_ROWS)],
        estimates=estimates,
        notes=["The standard errors are robust (HC0), and take the selection as given."],
        cautions=fit.cautions,
    )
