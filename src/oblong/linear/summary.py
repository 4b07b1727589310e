"""The one summary of a linear fit. A family adds only its title and its own figures."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from oblong.core.inference import HypothesisTest
from oblong.core.option_names import option
from oblong.core.records import Array
from oblong.core.rows.variables import TermSpan, Variables
from oblong.core.summary import Summary, Table, format_p_value
from oblong.linear.absorb.wording import absorbed_extras, absorbed_facts, absorbed_notes
from oblong.linear.bootstrap import MAX_WEBB_CLUSTERS, N_DRAWS
from oblong.linear.estimates import (
    coefficient_columns,
    degrees_of_freedom,
    fewest_df_to_invert,
    shown_terms,
)
from oblong.linear.hypotheses import joint_test, nested_tests, overall_test
from oblong.linear.instruments import wording as instruments
from oblong.linear.records import LinearFit, Uncertainty

_LEVEL = 0.05
_CLUSTERED_NAMES = {
    "cluster": "Clustered",
    "jackknife": "Cluster jackknife",
    "wild": "Wild cluster bootstrap",
}
# A year of months is still worth reading, and so are an event study's slopes by period.
_MAX_LISTED_LEVELS, _MAX_LISTED_SLOPES = 12, 30


def describe_linear(
    fit: LinearFit,
    variables: Variables,
    *,
    title: str,
    finding: str = "",
    ratio: str | None = None,
    intercepts: Array | None = None,
    facts: Mapping[str, Any],
    notes: Sequence[str] = (),
    checks: Mapping[str, str],
    extras: Mapping[str, Any],
) -> Summary:
    """The keywords are the family's parts of each slot. A fact of None is left out.

    ``ratio`` names the exponential of a coefficient, such as "odds_ratio", if it has a meaning.
    ``intercepts`` are the positions of any among the slopes, which the overall test leaves out.
    """
    columns, folded = coefficient_columns(fit), _folded_terms(variables.terms)
    test, folded_tests = _joint_tests(fit, folded)
    slopes = {**columns, "p_value": np.array(columns["p_value"])}
    if intercepts is not None:
        test = fit.profile.overall if fit.profile else None
        test = test or joint_test(fit, np.delete(np.arange(len(fit.labels)), intercepts))
        slopes["p_value"][intercepts] = np.nan
    tables = _coefficient_tables(fit, columns, folded, folded_tests)
    if ratio and tables and "estimate" in tables[0].columns:
        shown = {"term": tables[0].columns["term"]} | _ratios(tables[0].columns, ratio)
        heading = f"{ratio.replace('_', ' ').capitalize()}s, with 95% intervals"
        tables.insert(1, Table(heading, shown))
    tested = "all slopes are zero" if fit.constant is None else "the mean is constant"
    if _lacks_errors(fit):
        tested = "the slopes with errors are zero"
    all_facts = {
        **_design_facts(fit, variables),
        **facts,
        f"Test that {tested}": test,
        **instruments.instrument_facts(fit),
    }
    source = fit.profile.name if fit.profile else name_inverted_test(fit)
    return Summary(
        title=title + ", weighted" * fit.weighted,
        n_obs=fit.n_rows,
        finding=" ".join(
            filter(None, [_slopes_finding(fit, slopes, test), finding, _clusters_finding(fit)])
        ),
        facts={label: value for label, value in all_facts.items() if value is not None},
        tables=tables,
        estimates=columns | _ratios(columns, ratio),
        notes=[
            *notes,
            *(caution.message for caution in fit.cautions if caution.kind == "note"),
            *_errors_notes(fit),
            *_overall_test_notes(fit, test),
            *instruments.instrument_notes(fit),
            *absorbed_notes(fit.absorbed),
        ],
        cautions=[caution for caution in fit.cautions if caution.kind != "note"],
        checks={**_design_checks(fit), **instruments.instrument_checks(fit), **checks},
        extras={
            "method": fit.method,
            **_design_extras(fit, variables),
            **({"p_values_from": source} if source else {}),
            **extras,
            **instruments.instrument_extras(fit),
        },
    )


def _ratios(columns: Mapping[str, Any], name: str | None) -> dict[str, Any]:
    if name is None:
        return {}
    sources = {name: "estimate", "ratio_low": "conf_low", "ratio_high": "conf_high"}
    with np.errstate(over="ignore"):
        return {label: np.exp(columns[source]) for label, source in sources.items()}


def name_inverted_test(fit: LinearFit) -> str | None:
    """The test that gives p-values and intervals in place of Student's, if there is one."""
    if fit.instruments is not None and fit.instruments.are_weak:
        return "Anderson-Rubin"
    return None if fit.uncertainty.bootstrap is None else "wild bootstrap"


def name_errors(uncertainty: Uncertainty) -> str:
    """The kind of errors in a few words, as a journal's table would give it."""
    kind, groups = uncertainty.cov_type, " and ".join(uncertainty.groups)
    if kind == "hac":
        return f"{uncertainty.variant} ({uncertainty.lags:,} lag{'s' * (uncertainty.lags != 1)})"
    if groups:
        by = "" if groups == "clusters" else f" by {groups}"
        return _CLUSTERED_NAMES[kind] + by + f" ({uncertainty.variant})" * bool(uncertainty.variant)
    return f"Robust ({kind.upper()})" if kind.startswith("hc") else kind.capitalize()


def _design_facts(fit: LinearFit, variables: Variables) -> dict[str, Any]:
    """The response, the weights, and the kind of errors with its reason."""
    uncertainty, roles = fit.uncertainty, variables.roles
    counts = [
        f"{name} ({count:,})"
        for name, count in zip(uncertainty.groups, uncertainty.n_groups, strict=True)
    ]
    periods = counts.pop() if uncertainty.cov_type == "hac" else None
    errors = uncertainty.cov_type + (f", {name_errors(uncertainty)}" if periods else "")
    errors += " (approximate)" * (fit.method == "refined")
    errors += f" ({uncertainty.variant})" * bool(uncertainty.variant and not periods)
    facts = {
        "Response": variables.response,
        "Weights": roles.weights,
        "Frequencies": roles.frequencies,
        **absorbed_facts(fit.absorbed),
        "Standard errors": errors,
        "Why these errors": uncertainty.reason or None,
        "Clusters": ", ".join(counts) or None,
        "Periods": periods,
    }
    return {label: value for label, value in facts.items() if value is not None}


def _design_extras(fit: LinearFit, variables: Variables) -> dict[str, Any]:
    """The same for programs, and for tables that set fits side by side."""
    uncertainty = fit.uncertainty
    return {
        "response": variables.response,
        "cov_type": uncertainty.cov_type,
        "errors": name_errors(uncertainty),
        "lags": uncertainty.lags,
        "degrees_of_freedom": degrees_of_freedom(fit)[shown_terms(fit)[1]],
        **absorbed_extras(fit.absorbed),
    }


def _design_checks(fit: LinearFit) -> dict[str, str]:
    """What every linear fit checks, and what it found."""
    uncertainty, n_dropped = fit.uncertainty, int((~fit.kept[1:]).sum())
    checks = {"Constant or collinear columns": f"{n_dropped:,} dropped" if n_dropped else "None"}
    if uncertainty.reason:
        checks["The kind of errors"] = f"{name_errors(uncertainty)}: {uncertainty.reason}"
    else:
        checks["The kind of errors"] = f"Not checked: {name_errors(uncertainty)}, as given"
    if uncertainty.cov_type != "classical":
        count = int(np.isnan(degrees_of_freedom(fit)[fit.estimated]).sum())
        checks["Terms that rest on one row or group"] = (
            f"{count:,}, left without errors" if count else "None"
        )
    return checks


def _folded_terms(terms: Sequence[TermSpan]) -> dict[str, Array]:
    """The columns of each category that has too many levels to list."""
    folded: dict[str, list[int]] = {}
    for term in terms:
        most = _MAX_LISTED_LEVELS if term.factors == term.categories else _MAX_LISTED_SLOPES
        if term.categories and term.stop - term.start > most and not term.is_event_time:
            folded.setdefault(term.name, []).extend(range(term.start, term.stop))
    return {name: np.array(positions) for name, positions in folded.items()}


def _joint_tests(
    fit: LinearFit, folded: Mapping[str, Array]
) -> tuple[HypothesisTest | None, dict[str, HypothesisTest | None]]:
    """The overall test, and each folded term's. The widest term shares its work with the first."""
    if not folded:
        return overall_test(fit), {}
    widest = max(folded, key=lambda name: len(folded[name]))
    inner, overall = nested_tests(fit, folded[widest])
    return overall, {
        name: inner if name == widest else joint_test(fit, each) for name, each in folded.items()
    }


def _coefficient_tables(
    fit: LinearFit,
    columns: Mapping[str, Any],
    folded: Mapping[str, Array],
    tests: Mapping[str, HypothesisTest | None],
) -> list[Table]:
    """The columns of ``tidy()``, with each category of many levels folded into its joint test."""
    shown = shown_terms(fit)[1]
    if fit.uncertainty.term_df is not None:
        columns = {**columns, "df": np.round(degrees_of_freedom(fit)[shown], 1)}
    listed = np.ones(len(fit.kept), dtype=bool)
    for positions in folded.values():
        listed[1:][positions] = False
    rows = np.flatnonzero(listed[shown])
    listed_columns = {name: [cells[j] for j in rows] for name, cells in columns.items()}
    tables = [Table("Coefficients, with 95% intervals", listed_columns)] if len(rows) else []
    if folded:
        cells = {
            "term": list(folded),
            "columns": [len(positions) for positions in folded.values()],
            "joint test": [_folded_test(fit, each, tests[name]) for name, each in folded.items()],
        }
        tables.append(Table("Categories of many levels, which tidy() lists in full", cells))
    return tables


def _folded_test(fit: LinearFit, columns: Array, test: HypothesisTest | None) -> str:
    if test is not None:
        return str(test)
    if np.isnan(degrees_of_freedom(fit)[1:][columns]).all():
        return "none: its levels have no errors"
    return "none: more levels than these errors can test together"


def _lacks_errors(fit: LinearFit) -> bool:
    """Whether any slope that was estimated has no error, and so no part in the overall test."""
    if fit.profile is not None and fit.profile.overall is not None:
        return False
    return bool(np.isnan(degrees_of_freedom(fit)[1:][fit.kept[1:]]).any())


def _clusters_finding(fit: LinearFit) -> str:
    uncertainty = fit.uncertainty
    if not uncertainty.default_clusters:
        return ""
    names = " and ".join(uncertainty.cluster_names)
    return (
        f"No clusters were named, so the errors are clustered by {names}. If a treatment is "
        f"assigned at another level, name that level in {option('clusters')}."
    )


def _errors_notes(fit: LinearFit) -> list[str]:
    """The field's name for the errors, which readers can search for and cite."""
    uncertainty = fit.uncertainty
    if (kind := uncertainty.cov_type) == "wild":
        weights = "Webb's" if uncertainty.n_groups[0] <= MAX_WEBB_CLUSTERS else "Rademacher"
        return [
            f"P-values and intervals come from {N_DRAWS:,} draws of the restricted wild cluster "
            f"bootstrap, with {weights} weights. The standard errors are cluster-robust (CR1)."
        ]
    if kind == "hac":
        return ["The errors are heteroskedasticity- and autocorrelation-consistent (HAC)."]
    if uncertainty.groups:
        return [f"The errors are cluster-robust ({'CR3' if kind == 'jackknife' else 'CR1'})."]
    if kind.startswith("hc") and fit.method == "cox":
        return ["The errors are robust: they do not take the model to hold exactly."]
    if kind.startswith("hc"):
        return ["The errors allow for uneven noise: they are robust to heteroskedasticity."]
    return []


def _overall_test_notes(fit: LinearFit, test: HypothesisTest | None) -> list[str]:
    """Named robust errors keep their Wald test, even where it rejects far too often."""
    uncertainty = fit.uncertainty
    if test is None or uncertainty.cov_type in ("classical", "wild") or test.df == 1:
        return []
    if uncertainty.reason or uncertainty.df >= fewest_df_to_invert(test.df):
        return []
    return [
        "With so many slopes for these errors, the overall test rejects too often. "
        f"{option('cov_type', 'auto')} corrects it."
    ]


def _slopes_finding(fit: LinearFit, columns: Mapping[str, Any], test: HypothesisTest | None) -> str:
    """The overall test, and then the slopes that stand out even among so many (Holm's method)."""
    slopes = slice(int(fit.kept[0]), None)
    p_values = np.array(columns["p_value"][slopes])
    if fit.constant is not None:  # These are levels of the response, not differences.
        p_values[fit.constant != 0] = np.nan
    tested = np.flatnonzero(~np.isnan(p_values))
    ranked = tested[np.lexsort((-np.abs(columns["statistic"][slopes][tested]), p_values[tested]))]
    n_clear = int(np.cumprod(p_values[ranked] * np.arange(len(ranked), 0, -1) < _LEVEL).sum())
    sentences = []
    if test is not None:
        verdict = "are" if test.p_value < _LEVEL else "are not clearly"
        if _lacks_errors(fit):
            verdict = f"that have errors {verdict}"
        sentences.append(
            f"Taken together, the columns {verdict} related to the response (overall p-value "
            f"{format_p_value(test.p_value)})."
        )
        if test.p_value >= _LEVEL:
            return sentences[0]
    if n_clear:
        j = ranked[0]
        size = f"{fit.slopes[j]:+.4g} per unit" if fit.estimated[j + 1] else "no finite estimate"
        named = f"{fit.labels[j]!r} ({size})"
        sentences.append(
            f"The slope of {named} differs from zero at the 5% level."
            if len(ranked) == 1
            else f"{n_clear:,} of {len(ranked):,} slopes differ from zero at the 5% level, "
            f"allowing for their number, most clearly that of {named}."
        )
    elif len(ranked):
        sentences.append(
            "No slope stands out at the 5% level, allowing for their number."
            if test is None
            else "The data cannot single out the columns that are responsible."
        )
    return " ".join(sentences)
