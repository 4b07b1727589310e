"""The summary of a generalised linear model."""

from typing import Any

import numpy as np

from oblong.core.rows.variables import Variables
from oblong.core.summary import Summary, Table
from oblong.generalized.records import GeneralizedFit
from oblong.linear import wording
from oblong.linear.absorb.wording import absorbed_notes
from oblong.linear.estimates import coefficient_columns
from oblong.linear.hypotheses import overall_test

# For each family and link: its title, what a coefficient changes, and what its exponential is.
WORDS = {
    ("binomial", "logit"): ("Logistic regression", "log odds", "odds_ratio"),
    ("binomial", "probit"): ("Probit regression", "probit", None),
    ("poisson", "log"): ("Poisson regression", "log rate", "rate_ratio"),
    ("gamma", "log"): ("Gamma regression with the log link", "log mean", "mean_ratio"),
}


def describe(fit: GeneralizedFit, variables: Variables) -> Summary:
    linear, (title, scale, ratio) = fit.linear, WORDS[fit.family_name, fit.link]
    columns, test = coefficient_columns(linear), overall_test(linear)
    tables = wording.coefficient_tables(linear, variables.terms, columns)
    estimates = columns | _ratios(columns, ratio)
    if ratio and tables and "estimate" in tables[0].columns:
        shown = {"term": tables[0].columns["term"]} | _ratios(tables[0].columns, ratio)
        tables.insert(
            1, Table(f"{ratio.replace('_', ' ').capitalize()}s, with 95% intervals", shown)
        )
    yes = _yes_level(fit, variables)
    n_separated = fit.separation.n_rows if fit.separation else 0
    facts = wording.design_facts(linear, variables) | {
        "Counts as yes": yes,
        "Trials": fit.n_trials,
        "Offset": variables.roles.offset,
        "Rows dropped as predicted perfectly": n_separated or None,
        "Constant groups dropped": fit.linear.absorbed
        and f"{fit.n_constant_groups:,} ({fit.n_constant_rows:,} rows)",
        "Deviance": fit.deviance,
        "Null deviance": fit.null_deviance,
        "Log-likelihood": fit.log_likelihood,
        "AIC": fit.aic,
        "Dispersion (Pearson)": None if yes is not None and not fit.n_trials else fit.dispersion,
        "Test that all slopes are zero": test,
    }
    checks = wording.design_checks(linear)
    checks["Convergence"] = "Reached"
    checks["Separation"] = f"{n_separated:,} row(s) predicted perfectly" if n_separated else "None"
    of_yes = "" if variables.classes is None else f" of {yes!r}"
    return Summary(
        title=title + (", weighted" if linear.weighted else ""),
        n_obs=linear.n_rows,
        finding=f"{wording.slopes_finding(linear, columns, test)} "
        f"Slopes are changes in the {scale}{of_yes}.".lstrip(),
        facts={label: value for label, value in facts.items() if value is not None},
        tables=tables,
        estimates=estimates,
        notes=absorbed_notes(linear.absorbed),
        cautions=linear.cautions,
        checks=checks,
        extras={
            "method": "generalized",
            "family": fit.family_name,
            "link": fit.link,
            **wording.design_extras(linear, variables),
            "yes": yes,
            "deviance": fit.deviance,
            "null_deviance": fit.null_deviance,
            "log_likelihood": fit.log_likelihood,
            "aic": fit.aic,
            "dispersion": fit.dispersion,
            "n_separated": n_separated,
            "n_constant_groups": fit.n_constant_groups,
            "n_constant_rows": fit.n_constant_rows,
        },
    )


def _ratios(columns: Any, name: str | None) -> dict[str, Any]:
    if name is None:
        return {}
    sources = {name: "estimate", "ratio_low": "conf_low", "ratio_high": "conf_high"}
    with np.errstate(over="ignore"):
        return {label: np.exp(columns[source]) for label, source in sources.items()}


def _yes_level(fit: GeneralizedFit, variables: Variables) -> str | None:
    if fit.family_name != "binomial":
        return None
    return "1" if variables.classes is None else str(variables.classes[1])
