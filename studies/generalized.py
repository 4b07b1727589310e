"""How often the default intervals of generalised linear models cover the truth."""

import numpy as np
from scipy.special import expit

from oblong import GeneralizedLinearRegressor, InputError
from studies.runner import run

RUNS = 1000
SLOPES = np.array([0.4, -0.3, 0.5])


def columns(rng, n_rows):
    """A normal column, a skewed one, and a dummy that is set in a fifth of the rows."""
    return np.c_[rng.normal(size=n_rows), rng.exponential(size=n_rows), rng.random(n_rows) < 0.2]


def covered(table, truth):
    """NaN for a term that has no interval."""
    low, high = (np.asarray(table[name])[-len(truth) :] for name in ("conf_low", "conf_high"))
    return np.where(np.isnan(low), np.nan, (low <= truth) & (truth <= high))


def coverage(draw, seed, runs=RUNS, **options):
    """The share of runs in which each slope's interval covers it. ``draw`` gives X, y and roles."""
    rng, hits = np.random.default_rng(seed), []
    for _ in range(runs):
        X, y, roles = draw(rng)
        try:
            model = GeneralizedLinearRegressor(**options).fit(X, y, **roles)
        except InputError:  # Complete separation.
            continue
        hits.append(covered(model.summary().estimates, SLOPES))
    return np.nanmean(hits, axis=0)


def percentages(shares):
    return ", ".join(f"{share:.1%}" for share in shares)


COUNTS = {
    "Poisson": lambda rng, mean: rng.poisson(mean),
    "variance 1.3 × mean": lambda rng, mean: rng.poisson(rng.gamma(mean / 0.3, 0.3)),
    "negative binomial, shape 1": lambda rng, mean: rng.poisson(rng.exponential(mean)),
    "lognormal mixture": lambda rng, mean: rng.poisson(mean * rng.lognormal(-0.5, 1, len(mean))),
    "half extra zeros": lambda rng, mean: rng.poisson(2 * mean * rng.integers(2, size=len(mean))),
}


def counts(seed):
    for name, noisy in COUNTS.items():
        for n_rows in (60, 300, 3000):

            def draw(rng, noisy=noisy, n_rows=n_rows):
                X = columns(rng, n_rows)
                return X, noisy(rng, np.exp(1 + X @ SLOPES)), {}

            classical = coverage(draw, seed, RUNS // 4, cov_type="classical").mean()
            found = percentages(coverage(draw, seed))
            yield {
                "counts": name,
                "rows": n_rows,
                "default": found,
                "classical": f"{classical:.0%}",
            }


def shares(seed):
    """Each row has 10 to 100 trials, whose chance varies about its mean as a beta variable."""
    for correlation in (0, 0.01, 0.1):
        for n_rows in (20, 200):

            def draw(rng, correlation=correlation, n_rows=n_rows):
                X, trials = columns(rng, n_rows), rng.integers(10, 101, n_rows)
                chance = expit(X @ SLOPES)
                if correlation:
                    size = 1 / correlation - 1
                    chance = rng.beta(size * chance, size * (1 - chance))
                return X, rng.binomial(trials, chance) / trials, {"frequencies": trials}

            found = percentages(coverage(draw, seed, family="binomial"))
            yield {"correlation of trials": correlation, "rows": n_rows, "default": found}


def others(seed):
    kinds = {
        "logit": ("binomial", lambda rng, eta: rng.random(len(eta)) < expit(eta - 1)),
        "gamma, shape 2": ("gamma", lambda rng, eta: rng.gamma(2, np.exp(eta))),
        "gamma fit, lognormal noise": ("gamma", lambda rng, eta: rng.lognormal(eta, 0.8)),
    }
    for name, (family, noisy) in kinds.items():
        for n_rows in (100, 1000):

            def draw(rng, noisy=noisy, n_rows=n_rows):
                return (X := columns(rng, n_rows)), noisy(rng, X @ SLOPES), {}

            found = percentages(coverage(draw, seed, family=family))
            yield {"model": name, "rows": n_rows, "default": found}


def marginal_effects(seed):
    """The truth is the effect averaged over the sample's own rows."""
    rng, hits = np.random.default_rng(seed), []
    for _ in range(RUNS):
        X = columns(rng, 500)
        chance, without = expit(X @ SLOPES), X[:, :2] @ SLOPES[:2]
        step = np.mean(expit(without + SLOPES[2]) - expit(without))
        truth = np.append(SLOPES[:2] * np.mean(chance * (1 - chance)), step)
        model = GeneralizedLinearRegressor(family="binomial").fit(X, rng.random(500) < chance)
        hits.append(covered(model.marginal_effects(X), truth))
    yield {"model": "logit", "rows": 500, "default": percentages(np.nanmean(hits, axis=0))}


def panels(seed):
    """200 units of four periods, with effects of their own. The counts are negative binomial."""
    rng, slopes, hits, units = np.random.default_rng(seed), [], [], np.arange(200).repeat(4)
    for _ in range(RUNS // 2):
        X = columns(rng, len(units))
        y = rng.poisson(rng.gamma(2, np.exp(X @ SLOPES + rng.normal(size=200)[units])))
        model = GeneralizedLinearRegressor().fit(X, y, absorb=units)
        slopes.append(model.coef_)
        hits.append(covered(model.summary().estimates, SLOPES))
    bias, found = f"{np.mean(slopes / SLOPES) - 1:+.0%}", percentages(np.nanmean(hits, axis=0))
    yield {"family": "poisson", "periods": 4, "bias": bias, "default": found}


if __name__ == "__main__":
    run(__doc__, [counts, shares, others, marginal_effects, panels], seed=0)
