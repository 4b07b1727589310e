"""The summary of a generalised linear model."""

from dataclasses import replace

import numpy as np

from oblong.core.errors import quote_names
from oblong.core.rows.classes import level_name, naming_event
from oblong.core.rows.variables import Variables
from oblong.core.summary import Summary
from oblong.generalized.records import GeneralizedFit
from oblong.linear.hypotheses import overall_test
from oblong.linear.records import LinearFit
from oblong.linear.summary import describe_linear

# For each family and link: its title, what a coefficient changes, and what its exponential is.
WORDS = {
    ("binomial", "logit"): ("Logistic regression", "log odds", "odds_ratio"),
    ("binomial", "probit"): ("Probit regression", "probit", None),
    ("poisson", "log"): ("Poisson regression", "log rate", "rate_ratio"),
    ("negative-binomial", "log"): ("Negative binomial regression", "log rate", "rate_ratio"),
    ("gamma", "log"): ("Gamma regression with the log link", "log mean", "mean_ratio"),
}
_REDUCTIONS = {
    "firth": "Firth's penalty",
    "conditional": "conditional likelihood",
    "conditional-firth": "conditional likelihood with Firth's penalty",
    "analytical": "analytical correction",
}
_LEVEL = 0.05


def describe(fit: GeneralizedFit, variables: Variables) -> Summary:
    linear, (title, scale, ratio) = fit.linear, WORDS[fit.family_name, fit.link]
    yes, reduction = _yes_level(fit, variables), fit.reduction
    n_separated = fit.separation.n_rows if fit.separation else 0
    facts = {
        "Counts as yes": yes,
        "Bias reduction": reduction and _REDUCTIONS[reduction.method],
        "Why": reduction and reduction.reason,
        "Trials": fit.n_trials,
        "Offset": variables.roles.offset,
        "Rows dropped as predicted perfectly": n_separated or None,
        "Constant groups dropped": fit.linear.absorbed
        and f"{fit.n_constant_groups:,} ({fit.n_constant_rows:,} rows)",
        "Theta (variance = mean + mean² / theta)": fit.theta,
        "Standard error of theta": fit.theta_error
        if np.isfinite(fit.theta_error or np.nan)
        else None,
        "Deviance": fit.deviance,
        "Null deviance": fit.null_deviance,
        "Log-likelihood": fit.log_likelihood,
        "AIC": fit.aic,
        "Dispersion (Pearson)": None if yes is not None and not fit.n_trials else fit.dispersion,
    }
    separated = f"{n_separated:,} row(s) predicted perfectly" if n_separated else "None"
    of_yes = "" if variables.classes is None else f" of {yes!r}"
    meaning = f"Slopes are changes in the {scale}{of_yes}."
    if reduction is not None:
        title += f" ({_REDUCTIONS[reduction.method]})"
        separated = "Found, and resolved by the penalty" if reduction.is_separated else separated
    summary = describe_linear(
        linear,
        variables,
        title=title,
        finding=meaning,
        notes=[f"Intervals and p-values are from {linear.profile.name}."] if linear.profile else [],
        ratio=ratio,
        facts=facts,
        checks={"Convergence": "Reached", "Separation": separated},
        extras={
            "family": fit.family_name,
            "link": fit.link,
            "yes": yes,
            "deviance": fit.deviance,
            "null_deviance": fit.null_deviance,
            "log_likelihood": fit.log_likelihood,
            "aic": fit.aic,
            "dispersion": fit.dispersion,
            "n_separated": n_separated,
            "n_constant_groups": fit.n_constant_groups,
            "n_constant_rows": fit.n_constant_rows,
            "bias_reduction": reduction and reduction.method,
            **({} if fit.theta is None else {"theta": fit.theta, "theta_error": fit.theta_error}),
        },
    )
    if variables.classes is not None:
        summary = naming_event(summary, variables.classes)
    return replace(summary, finding=_with_separated(linear, summary.finding, meaning))


def _with_separated(fit: LinearFit, finding: str, meaning: str) -> str:
    """An overall test that leaves out the separated columns cannot call the columns unrelated."""
    names = [fit.labels[j] for j in np.flatnonzero(fit.infinite[1:])]
    if not names or (fit.profile is not None and fit.profile.overall is not None):
        return finding
    test = overall_test(fit)
    rest = finding if test is not None and test.p_value < _LEVEL else meaning
    return f"Some responses are predicted perfectly by {quote_names(names, 4)}. {rest}"


def _yes_level(fit: GeneralizedFit, variables: Variables) -> str | None:
    if fit.family_name != "binomial":
        return None
    return "1" if variables.classes is None else level_name(variables.classes[1])
