"""The summary of a multinomial logit."""

from dataclasses import replace

import numpy as np

from oblong.core.rows.classes import level_name
from oblong.core.rows.variables import Variables
from oblong.core.summary import Summary, Table, as_records
from oblong.linear.hypotheses import joint_test
from oblong.linear.summary import describe_linear
from oblong.multinomial.records import MultinomialFit, class_variables

_MOST_LISTED = 30


def describe(fit: MultinomialFit, variables: Variables) -> Summary:
    flat = class_variables(variables, fit.classes, fit.has_intercept)
    names, width = list(map(level_name, fit.classes)), len(variables.labels) + fit.has_intercept
    shares = zip(names, fit.totals / fit.totals.sum(), strict=True)
    tests = _term_tests(fit, flat)
    r_squared = 1 - fit.log_likelihood / fit.null_log_likelihood if fit.has_intercept else None
    summary = describe_linear(
        fit.linear,
        flat,
        title="Multinomial logit" + ", with Firth's penalty" * fit.is_penalised,
        finding=f"Slopes are changes in the log odds of each class against {names[0]!r}.",
        ratio="relative_risk_ratio",
        intercepts=np.arange(0, len(flat.labels) * fit.has_intercept, width),
        facts={
            "Classes": ", ".join(f"{name} ({share:.1%})" for name, share in shares),
            "Reference class": names[0],
            "Log-likelihood": fit.log_likelihood,
            "McFadden's R-squared": r_squared,
            "AIC": fit.aic,
        },
        checks={"Convergence": "Reached"},
        extras={
            "family": "multinomial",
            "classes": names,
            "reference": names[0],
            "log_likelihood": fit.log_likelihood,
            "null_log_likelihood": fit.null_log_likelihood,
            "aic": fit.aic,
            "bias_reduction": "firth" if fit.is_penalised else None,
            "term_tests": as_records(tests),
        },
    )
    table = Table("Tests that a term matters to no class", tests).head(_MOST_LISTED)
    return replace(
        summary,
        tables=[*summary.tables, *[table] * (len(names) > 2 and bool(tests["term"]))],
        estimates={
            **summary.estimates,
            "class": [name for name in names[1:] for _ in range(width)],
        },
    )


def _term_tests(fit: MultinomialFit, flat: Variables) -> dict[str, list[object]]:
    """Wald's, which unlike the single coefficients do not depend on the reference class."""
    columns: dict[str, list[int]] = {}
    for span in flat.terms:
        columns.setdefault(span.name, []).extend(range(span.start, span.stop))
    found = {
        name: joint_test(fit.linear, np.array(each, np.intp)) for name, each in columns.items()
    }
    tests = {name: test for name, test in found.items() if test is not None}
    return {
        "term": list(tests),
        "df": [test.df for test in tests.values()],
        "p_value": [test.p_value for test in tests.values()],
    }
