"""The fits of this family in words and tables."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from oblong.core.errors import quote_names
from oblong.core.inference import INTERCEPT, estimate_columns
from oblong.core.records import Array
from oblong.core.rows.variables import Variables
from oblong.core.summary import Summary, Table, as_records, format_p_value
from oblong.slopes import verdicts
from oblong.slopes.intervals import LEVEL
from oblong.slopes.records import AdaptiveLassoFit, RandomCoefficientFit, Variation
from oblong.slopes.verdicts import AMBIGUOUS, BOUNDED, MEAN_ONLY, NO_VERDICT, NOT_SHOWN, VARIES
from oblong.slopes.white import TOO_MANY_TERMS

_TITLE = "Random coefficient regression"
_MAX_ROWS = 40
_MAX_DESCRIBED, _MAX_NAMED = 3, 4
_MAX_BOUNDED_PAIRS = 12  # Each costs two semidefinite programs.
_MEANINGS = {
    VARIES: "the response spreads out along this regressor in the way that a varying slope makes "
    "it, and plain uneven noise (heteroskedasticity) fits worse. This assumes that a row's slope "
    "is unrelated to its regressors.",
    AMBIGUOUS: "the response is more spread out at some values of this regressor, but noise of "
    "uneven size explains that as well as a varying slope does. The sd is what it would be if the "
    "slope were the cause.",
    BOUNDED: "the spread of the response changes with this regressor, but one that has two values, "
    "or stands beside its own powers, cannot reveal its slope's sd. The limits hold if a varying "
    "slope is the cause, and uneven noise would look the same.",
    NOT_SHOWN: "there is no clear evidence, which does not make the slope fixed: its sd could be "
    "as large as sd_high.",
}


def _spread_columns(variation: Variation, terms: Sequence[str], limits: Array) -> dict[str, Any]:
    """Each coefficient's standard deviation, its 95% interval or its bounds, and the verdict."""
    variances = variation.covariance.diagonal()
    is_bounded = np.isnan(variances)
    ends = np.where(is_bounded[:, None], variation.variance_bounds, limits.diagonal().T)
    values = np.sqrt(np.column_stack([np.where(variances >= 0, variances, np.nan), ends]))
    if NO_VERDICT in variation.verdicts:
        values[:] = np.nan
    sd, low, high = variation.padded(values, np.nan).T
    return {
        "term": list(terms),
        "sd": sd,
        "sd_low": low,
        "sd_high": high,
        "sd_limits": _kinds_of_limits(low, variation.padded(is_bounded, False)),
        "verdict": variation.padded(np.array(variation.verdicts, dtype=object), MEAN_ONLY).tolist(),
    }


def _kinds_of_limits(low: Array, is_bounded: Array) -> list[str]:
    return np.where(np.isnan(low), "", np.where(is_bounded, "bounds", "95%")).tolist()


def _covariance_columns(
    variation: Variation, terms: Sequence[str], limits: Array
) -> dict[str, Any]:
    covariance, limits = variation.covariance, limits.copy()
    listed = np.triu(covariance != 0, 1) & np.outer(variation.selected, variation.selected)
    is_bounded = listed & np.isnan(covariance)
    if 0 < is_bounded.sum() <= _MAX_BOUNDED_PAIRS:
        units = variation.regressors.random_units
        bounds = variation.identified_set.limits(units, covariance, is_bounded | is_bounded.T)
        limits[is_bounded] = bounds[is_bounded]
    first, second = variation.random[np.argwhere(listed).T].tolist()
    return {
        "term": [terms[k] for k in first],
        "with": [terms[k] for k in second],
        "covariance": covariance[listed],
        "low": limits[listed, 0],
        "high": limits[listed, 1],
        "limits": _kinds_of_limits(limits[listed, 0], is_bounded[listed]),
    }


def _rows_of(columns: Mapping[str, Any], rows: Sequence[int] | Array) -> dict[str, Any]:
    return {name: [cells[k] for k in rows] for name, cells in columns.items()}


def _finding(estimates: Mapping[str, Any], variation: Variation) -> str:
    if NO_VERDICT in variation.verdicts:
        return f"There is no verdict. {verdicts.TWO_VALUED}"
    slopes = as_records(_rows_of(estimates, variation.random[1:]))

    def named(*kinds: str) -> str:
        return quote_names([slope["term"] for slope in slopes if slope["verdict"] in kinds])

    varying = [slope for slope in slopes if slope["verdict"] == VARIES]
    sentences = [
        f"Slopes that vary between rows: {named(VARIES)}."
        if varying
        else "No slope is shown to vary between rows."
    ]
    sentences += [
        f"That of {row['term']!r} averages {row['estimate']:.3g}, with a standard deviation of "
        f"{row['sd']:.3g} (95% interval {row['sd_low']:.3g} to {row['sd_high']:.3g})."
        for row in varying * (len(varying) <= _MAX_DESCRIBED)
    ]
    if unclear := named(AMBIGUOUS, BOUNDED):
        sentences.append(
            f"The spread of the response {'also ' * bool(varying)}changes with {unclear}, but the "
            "data cannot tell whether a varying slope or uneven noise (heteroskedasticity) is the "
            "cause."
        )
    if curved := named(*set(variation.verdicts) - set(_MEANINGS)):
        needed = [term.name for term in variation.omitted_terms if term.affected]
        sentences.append(
            f"The mean is curved in {curved}: add {quote_names(needed)} to the model before "
            "judging those slopes."
        )
    if variation.added.names:
        sentences.append(
            f"The relation is not a straight line, so the mean was given "
            f"{quote_names(variation.added.names, _MAX_NAMED)}."
        )
    return " ".join(sentences)


def _facts(fit: RandomCoefficientFit, variation: Variation, variables: Variables) -> dict[str, Any]:
    counts = zip(variables.roles.key_names("clusters"), variation.n_clusters, strict=True)
    facts = {
        "Response": variables.response,
        "Weights": variables.roles.weights,
        "Clusters": ", ".join(f"{name} ({count:,})" for name, count in counts) or None,
        "Method": fit.method,
        "Penalty": variation.alpha,
        "White's test of an even spread": variation.test,
    }
    return {label: value for label, value in facts.items() if value is not None}


def _checks(variation: Variation) -> dict[str, str]:
    added, omitted = variation.added.names, [term.name for term in variation.omitted_terms]
    curved = f"Added {', '.join(added)}" if added else "None found"
    test = variation.test
    return {
        "Terms that the mean lacks": f"Not added: {', '.join(omitted)}" if omitted else curved,
        "An even spread (White's test)": f"Not checked: {TOO_MANY_TERMS}"
        if test is None
        else f"p-value {format_p_value(test.p_value)}",
    }


def _notes(variation: Variation, method: str) -> list[str]:
    if NO_VERDICT in variation.verdicts:
        return []
    notes = [
        "Each row is taken to have its own slopes. sd is how much a slope differs between rows, in "
        "the slope's units, and sd_low and sd_high are its 95% limits."
    ]
    if variation.added.names:
        notes.append(
            f"The mean also has {' + '.join(variation.added.names)}. Predictions use these terms, "
            "and each estimate is the slope averaged over the rows."
        )
    if variation.derived_rates is not None:
        notes.append(
            "A variable's own powers and interactions belong to the mean. Its estimate is its "
            "slope through all of them, averaged over the rows."
        )
    if variation.identified_set.margins is None:
        notes.append(
            "This model was saved by an earlier version. Its verdicts were not tested against "
            "uneven noise, and its bounds leave out sampling error. Fit it again for both."
        )
    else:
        notes += [
            f'"{verdict}": {text}'
            for verdict, text in _MEANINGS.items()
            if verdict in variation.verdicts
        ]
    if method != "weighted":
        notes.append(
            "The selection depends on where each regressor's zero lies, and the intervals take it "
            "as given."
        )
    if variation.constraint_cost > 0:
        notes.append(
            "The fit makes some coefficients perfectly correlated. That often means uneven noise, "
            "and it makes the covariances unreliable."
        )
    return notes


def _tables(
    variation: Variation, means: dict[str, Any], spreads: dict[str, Any], pairs: dict[str, Any]
) -> list[Table]:
    # The slopes that may vary come first, in case a large category cuts the list short.
    order = [*variation.random, *np.setdiff1d(np.arange(len(means["term"])), variation.random)]
    averages = Table("Average slopes, with 95% intervals", _rows_of(means, order))
    tables = [averages.head(max(_MAX_ROWS, len(variation.random)))]
    if NO_VERDICT in variation.verdicts:
        return tables
    columns = {"term": spreads["term"], "average": means["estimate"]} | spreads
    del columns["sd_limits"]
    tables.insert(0, Table("How much each slope varies", _rows_of(columns, variation.random[1:])))
    varying = {row["term"] for row in as_records(spreads) if row["verdict"] == VARIES}
    both = zip(pairs["term"], pairs["with"], strict=True)
    if rows := [k for k, pair in enumerate(both) if varying.issuperset(pair)]:
        columns = _rows_of({name: pairs[name] for name in pairs if name != "limits"}, rows)
        tables.append(Table("Slopes that vary together, with 95% limits", columns).head(_MAX_ROWS))
    return tables


def describe(fit: RandomCoefficientFit, variables: Variables) -> Summary:
    terms, values = [INTERCEPT, *variables.labels], np.append(fit.intercept, fit.average_slopes)
    if (variation := fit.variation) is None:
        means = estimate_columns(terms, values)
        return Summary(
            title=_TITLE,
            n_obs=fit.n_rows,
            finding="The table cannot show whether any slope varies.",
            facts={"Method": fit.method},
            tables=[Table("Average slopes", means)],
            estimates=means,
            cautions=fit.cautions,
        )
    df = np.inf if variation.mean_df is None else variation.mean_df
    means = estimate_columns(terms, values, variation.mean_std_errors, df)
    limits, test = verdicts.limits(variation, LEVEL), variation.test
    spreads = _spread_columns(variation, terms, limits)
    pairs = _covariance_columns(variation, terms, limits)
    extras = {
        "response": variables.response,
        "test": test and {"statistic": test.statistic, "df": test.df, "p_value": test.p_value},
        "random": [terms[k] for k in variation.random],
        "covariance": variation.covariance,
        "variance_bounds": variation.variance_bounds,
        "covariances": as_records(pairs),
        "added_terms": variation.added.names,
        "omitted_terms": [{"term": t.name, "p_value": t.p_value} for t in variation.omitted_terms],
        "constraint_cost": variation.constraint_cost,
    }
    return Summary(
        title=_TITLE,
        n_obs=fit.n_rows,
        finding=_finding(means | spreads, variation),
        facts=_facts(fit, variation, variables),
        tables=_tables(variation, means, spreads, pairs),
        estimates=means | spreads,
        notes=_notes(variation, fit.method),
        cautions=fit.cautions,
        extras=extras,
        checks=_checks(variation),
    )


def describe_lasso(fit: AdaptiveLassoFit, labels: Sequence[str]) -> Summary:
    terms = [INTERCEPT, *labels]
    estimates = estimate_columns(terms, np.append(fit.intercept, fit.slopes), fit.std_errors)
    kept: Array = np.flatnonzero(np.append(True, fit.slopes))
    shown = _rows_of(estimates, kept)
    finding = f"{len(kept) - 1:,} of {len(labels):,} slopes are kept"
    return Summary(
        title="Adaptive lasso",
        n_obs=fit.n_rows,
        finding=f"{finding}: {quote_names(shown['term'][1:])}." if len(kept) > 1 else f"{finding}.",
        facts={"Penalty": fit.path.alphas[fit.path.chosen], "BIC": fit.path.bic[fit.path.chosen]},
        tables=[Table("Coefficients that are kept", shown).head(_MAX_ROWS)],
        estimates=estimates,
        notes=["The errors are robust to heteroskedasticity (HC0), given the selection."],
        cautions=fit.cautions,
    )
