"""What each mechanism and tuned constant of the random coefficient fit gains."""

from functools import partial

import numpy as np

from oblong import RandomCoefficientRegressor
from studies import slopes as study
from studies.switches import ablate, vary

MECHANISMS = {
    "reweighting": {"slopes.weighted._ROUNDS": 1},
    "mixing with equal weights": {"slopes.weighted._WORSE": np.inf},
    "terms added to the mean": {"slopes.solver._MAX_REFITS": 0},
    "significance in the J tests": {"slopes.verdicts._J_LEVEL": 0.499},
    "skewness in upper limits": {"slopes.influence._SKEW_FACTORS": (0.0, 0.0)},
}
CONSTANTS = [
    "slopes.weighted._ROUNDS",
    "slopes.weighted._CHANGED",
    "slopes.weighted._WORSE",
    "slopes.units.VARIANCE_FLOOR",
    "slopes.curvature._LEVEL",
    "slopes.curvature._LEAST_SHARE",
    "slopes.noise._STAND_IN_SHARE",
    "slopes.verdicts._J_LEVEL",
    "slopes.influence._MAX_ACCELERATION",
]


def fits(seed, responses, runs, n_rows=2000):
    rng = np.random.default_rng(seed)
    for response in [*responses] * runs:
        X = rng.standard_normal((n_rows, 5))
        yield RandomCoefficientRegressor().fit(X, response(X, rng.standard_normal(n_rows), rng))


def lognormal_slope(X, e, rng):
    return X[:, 0] * (1 + 1.5 * study.SLOPE_LAWS["lognormal"](rng, len(e))) + e


def beside_outliers(X, e, rng):
    return X[:, 0] * rng.normal(1, 1, len(e)) + e * np.where(rng.random(len(e)) < 0.005, 8, 0.1)


def scores(seed, runs):
    """Percentages: of covariances with every sign right, of verdicts, and of intervals."""
    designs = [study.samples(seed, 3 * runs, design, 2000, 6) for design in ("U,N", "U,t", "L,N")]
    right = [study.is_right(study.fit(data).covariance_, data) for each in designs for data in each]
    fixed, random = (
        [study.verdicts(model) for model in fits(seed, responses.values(), runs)]
        for responses in (study.FIXED_SLOPES, study.RANDOM_SLOPES)
    )
    limits = [study.sd_limits(model, 1) for model in fits(seed, [lognormal_slope], 6 * runs, 500)]
    outlying = [study.verdicts(model)[0] for model in fits(seed, [beside_outliers], 4 * runs)]
    return {
        "right signs": study.percent(right),
        "false 'varies'": study.percent(["varies" in found for found in fixed]),
        "true 'varies'": study.percent([found[0] == "varies" for found in random]),
        "the same, with outliers": study.percent(np.equal(outlying, "varies")),
        "sd covered": study.percent(study.covered(np.array(limits), 1.5)),
    }


def slopes(seed):
    return ablate(partial(scores, seed, runs=12), MECHANISMS)


def slopes_constants(seed):
    return vary(partial(scores, seed, runs=5), CONSTANTS)
