"""The summary of Cox's model."""

from dataclasses import replace

from oblong.core.rows.variables import Variables
from oblong.core.summary import Summary, Table, as_records, format_p_value
from oblong.linear.summary import describe_linear
from oblong.survival.records import CoxFit, Proportionality

_LEVEL, _MOST_LISTED = 0.05, 30


def describe(fit: CoxFit, variables: Variables) -> Summary:
    tests, roles = fit.proportionality, variables.roles
    strata = f"{', '.join(roles.key_names('strata'))} ({len(fit.baseline.strata):,})"
    columns = {} if tests is None else proportionality_columns(tests)
    finding = f"Slopes are log hazard ratios. {_verdict(tests)}".strip()
    summary = describe_linear(
        fit.linear,
        variables,
        title="Cox regression" + ", with Firth's penalty" * fit.is_penalised,
        finding=finding if variables.labels else "",
        ratio="hazard_ratio",
        facts={
            "Events": fit.n_events,
            "Strata": strata if roles.strata else None,
            "Offset": roles.offset,
            "Ties": "Efron's method",
            "Concordance": fit.concordance,
            "Partial log-likelihood": fit.log_likelihood,
            "AIC": fit.aic,
            "Test of proportional hazards": tests and tests.overall,
        },
        checks={
            "Convergence": "Reached",
            "Proportional hazards": str(tests.overall) if tests else "Not checked: too few times",
        },
        extras={
            "family": "cox",
            "n_events": fit.n_events,
            "n_strata": len(fit.baseline.strata),
            "concordance": fit.concordance,
            "log_likelihood": fit.log_likelihood,
            "aic": fit.aic,
            "bias_reduction": "firth" if fit.is_penalised else None,
            "proportional_hazards": as_records(columns),
        },
    )
    if not columns:
        return summary
    table = Table("Tests that hazard ratios are constant in time", columns).head(_MOST_LISTED)
    return replace(summary, tables=[*summary.tables, table])


def proportionality_columns(tests: Proportionality) -> dict[str, list[object]]:
    """A row for each term, and a last one for all."""
    each = [*tests.tests, tests.overall]
    return {
        "term": [*tests.terms, "All terms"],
        "statistic": [test.statistic for test in each],
        "df": [test.df for test in each],
        "p_value": [test.p_value for test in each],
    }


def _verdict(tests: Proportionality | None) -> str:
    if tests is None:
        return ""
    overall = f"(p-value {format_p_value(tests.overall.p_value)})"
    p_value, name = min(zip([test.p_value for test in tests.tests], tests.terms, strict=True))
    if tests.overall.p_value < _LEVEL:
        return f"The test rejects proportional hazards {overall}, most clearly for {name!r}."
    verdict = f"The test does not reject proportional hazards {overall}"
    if p_value * len(tests.terms) < _LEVEL:
        return f"{verdict}, but the hazard ratio of {name!r} changes with time."
    return f"{verdict}."
