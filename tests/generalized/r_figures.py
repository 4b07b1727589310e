"""Writes r_figures.json: bias-reduced and negative binomial fits by R's packages.

Run ``python -m tests.generalized.r_figures``. BRGLM_RSCRIPT may name another R that has brglm2.
"""

import json
import os
import subprocess
import tempfile
from pathlib import Path

from tests.generalized.fixest_figures import table

FIGURES = Path(__file__).with_suffix(".json")
_LOGISTF = (
    "m <- logistf::logistf({formula}, d, control = logistf::logistf.control(500, lconv = 1e-12, "
    "gconv = 1e-10, xconv = 1e-10), plcontrol = logistf::logistpl.control(5000, lconv = 1e-10, "
    "xconv = 1e-8)); list(estimate = coef(m), conf_low = m$ci.lower, conf_high = m$ci.upper, "
    "p_value = m$prob)"
)
_WALD = "list(estimate = coef(m), std_error = sqrt(diag(vcov(m))){})"
_BRGLM = (
    "library(brglm2); m <- glm({formula}, {family}, d, method = 'brglmFit', "
    "type = 'MPL_Jeffreys', epsilon = 1e-11, maxit = 500); " + _WALD.format("")
)
_CLOGIT = "library(survival); m <- clogit({terms} + strata({effects}), d); " + _WALD.format(
    ", log_likelihood = m$loglik[2]"
)
# alpaca averages marginal effects over all rows, but their bias over only the rows that it used.
_DROPPED_SHARE = "(1 - m$nobs[['nobs']] / m$nobs[['nobs.full']])"
_ALPACA = (
    "library(alpaca); m <- biasCorr(feglm({formula}, d, {family}, control = "
    "feglmControl(dev.tol = 1e-14, center.tol = 1e-12))); "
    + _WALD.format(f", effects = with(getAPEs(m), delta + bias.term * {_DROPPED_SHARE})")
)
_GLM_NB = "m <- MASS::glm.nb({formula}, d, control = glm.control(1e-13, 100)); " + _WALD.format(
    ", theta = m$theta, log_likelihood = m$twologlik / 2, aic = m$aic"
)
_FENEGBIN = "m <- fixest::fenegbin({formula}, d); list(estimate = coef(m), theta = m$theta)"

# Each has a table, a formula, a family and the peer's call.
CASES = {
    "separated": ("wooldridge/mroz", "inlf ~ educ + I(kidslt6 > 2) + age", "logit", _LOGISTF),
    "completely separated": ("datasets/mtcars", "I(cyl > 6) ~ cyl + am", "logit", _LOGISTF),
    "few rows": ("datasets/mtcars", "am ~ wt + hp", "logit", _LOGISTF),
    "few rows, errors": ("datasets/mtcars", "am ~ wt + hp", "logit", _BRGLM),
    "few rows, probit": ("datasets/mtcars", "vs ~ mpg + hp + am", "probit", _BRGLM),
    "matched sets": ("datasets/infert", "case ~ spontaneous + induced | stratum", "logit", _CLOGIT),
    "panel": ("wooldridge/wagepan", "union ~ married + lwage + hours | nr", "logit", _CLOGIT),
    "probit panel": ("wooldridge/wagepan", "union ~ married + lwage | nr", "probit", _ALPACA),
    "two-way": ("wooldridge/wagepan", "union ~ married + lwage | nr + year", "logit", _ALPACA),
    "counts": ("AER/NMES1988", "visits ~ chronic + age + income", "negbin", _GLM_NB),
    "absorbed counts": ("MASS/epil", "y ~ period | subject", "negbin", _FENEGBIN),
}


def figures_of(name, formula, family, call):
    terms, _, effects = formula.partition(" | ")
    call = call.format(
        formula=formula, terms=terms, effects=effects, family=f"binomial('{family}')"
    )
    program = os.environ.get("BRGLM_RSCRIPT", "Rscript") if "brglm2" in call else "Rscript"
    with tempfile.TemporaryDirectory() as folder:
        table(name).to_csv(path := Path(folder, "table.csv"), index=False)
        script = (
            f"d <- read.csv('{path}'); found <- {{{call}}}; cat('\\n#'); "
            "for (name in names(found)) cat(name, sprintf('%.12g', found[[name]]), '\\n')"
        )
        lines = subprocess.check_output([program, "-e", script], text=True).split("#")[-1]
    return {name: list(map(float, cells)) for name, *cells in map(str.split, lines.splitlines())}


if __name__ == "__main__":
    found = (f" {json.dumps(key)}: {json.dumps(figures_of(*case))}" for key, case in CASES.items())
    FIGURES.write_text("{\n" + ",\n".join(found) + "\n}\n")
