"""The summary of a generalised linear model."""

from oblong.core.rows.variables import Variables
from oblong.core.summary import Summary
from oblong.generalized.records import GeneralizedFit
from oblong.linear.summary import describe_linear

# For each family and link: its title, what a coefficient changes, and what its exponential is.
WORDS = {
    ("binomial", "logit"): ("Logistic regression", "log odds", "odds_ratio"),
    ("binomial", "probit"): ("Probit regression", "probit", None),
    ("poisson", "log"): ("Poisson regression", "log rate", "rate_ratio"),
    ("gamma", "log"): ("Gamma regression with the log link", "log mean", "mean_ratio"),
}


def describe(fit: GeneralizedFit, variables: Variables) -> Summary:
    linear, (title, scale, ratio) = fit.linear, WORDS[fit.family_name, fit.link]
    yes = _yes_level(fit, variables)
    n_separated = fit.separation.n_rows if fit.separation else 0
    facts = {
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
    }
    separated = f"{n_separated:,} row(s) predicted perfectly" if n_separated else "None"
    of_yes = "" if variables.classes is None else f" of {yes!r}"
    return describe_linear(
        linear,
        variables,
        title=title,
        finding=f"Slopes are changes in the {scale}{of_yes}.",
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
        },
    )


def _yes_level(fit: GeneralizedFit, variables: Variables) -> str | None:
    if fit.family_name != "binomial":
        return None
    return "1" if variables.classes is None else str(variables.classes[1])
