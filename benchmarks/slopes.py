"""Random coefficients beside the same job put together from scikit-learn and statsmodels.

No package selects random slopes from one cross-section, so the peer is the lasso of squared
residuals on squares and products, with its penalty chosen by BIC. The two are different
estimators, so they agree when they give about the same variance to each slope.
"""

import json
import sys
import tempfile
from functools import cache, partial
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import statsmodels.api as sm
from sklearn.linear_model import LassoLarsIC, LinearRegression
from sklearn.preprocessing import PolynomialFeatures
from statsmodels.stats.diagnostic import het_white

import oblong
from benchmarks.harness import Case, close, process, python
from oblong import AdaptiveLasso, RandomCoefficientRegressor
from oblong.simulate import random_slopes

PEER = "PolynomialFeatures + LassoLarsIC"
PEER_SCRIPT = """
import polars as pl
from sklearn.linear_model import LassoLarsIC, LinearRegression
from sklearn.preprocessing import PolynomialFeatures
values = pl.read_csv({path!r}).to_numpy()
X, y = values[:, :-1], values[:, -1]
squares = (y - LinearRegression().fit(X, y).predict(X)) ** 2
terms = PolynomialFeatures(include_bias=False)
lasso = LassoLarsIC("bic", copy_X=False, noise_variance=squares.var())
print(lasso.fit(terms.fit_transform(X), squares).coef_[terms.powers_.max(axis=1) == 2].tolist())
"""


def ours(X, y, **options):
    return RandomCoefficientRegressor(**options).fit(X, y)


def lars(X, y, *, tuned=True):
    """Each slope's variance. Tuned, the lasso skips the least-squares fit that scales its BIC."""
    squares = (y - LinearRegression().fit(X, y).predict(X)) ** 2
    terms = PolynomialFeatures(include_bias=False)
    lasso = LassoLarsIC("bic", copy_X=False, noise_variance=squares.var() if tuned else None)
    return lasso.fit(terms.fit_transform(X), squares).coef_[terms.powers_.max(axis=1) == 2]


def same_variances(found, theirs):
    """Within the sampling error of the peer, which is large on 800 rows and under heavy tails."""
    if isinstance(found, str):
        variances = np.diagonal(np.array(json.loads(found)["covariance"]))[1:]
        theirs = json.loads(theirs)
    else:
        variances = found.covariance_.diagonal()[1:]
    return np.nanmax(np.abs(variances - theirs)) < 0.5 * np.nanmax(variances)


def adaptive_lars(X, y):
    first = LinearRegression().fit(X, y)
    lasso = LassoLarsIC("bic", copy_X=False, noise_variance=np.var(y - first.predict(X)))
    return lasso.fit(X * np.abs(first.coef_), y).coef_ * np.abs(first.coef_)


def white(X, y):
    design = sm.add_constant(X)
    return het_white(sm.OLS(y, design).fit().resid, design)[0]


@cache
def sample(n_rows, n_features, **options):
    data = random_slopes(n_rows, n_features, **options)
    return data.X, data.y


@cache
def with_dummies(n_rows, n_levels):
    """Three continuous columns and a category whose groups have unequal spreads."""
    rng, (X, y) = np.random.default_rng(0), sample(n_rows, 3)
    group = rng.integers(n_levels, size=n_rows)
    noise = 3 * rng.random(n_levels)[group] * rng.standard_normal(n_rows)
    return np.column_stack([X, np.eye(n_levels)[group, 1:]]), y + noise


def fit_case(name, X, y, **options):
    peers = {PEER: partial(lars, X, y)}
    return Case(name, partial(ours, X, y, **options), peers, agree=same_variances)


def headline():
    X, y = sample(500_000, 20)
    note = f"the peer's design alone takes {len(y) * 230 * 8 / 1e6:.0f} MB"
    for name, tuned, target in [("", False, 15), (", peer given its noise variance", True, 2)]:
        peers = {PEER: partial(lars, X, y, tuned=tuned)}
        yield Case(
            f"fit 500,000 × 20{name}", partial(ours, X, y), peers, target, note, same_variances
        )
    yield Case("fit 100,000 × 60", partial(ours, *sample(100_000, 60)))


def fits():
    for shape in [(800, 4), (60_000, 12)]:
        (X, y), size = sample(*shape), "{:,} × {}".format(*shape)
        yield fit_case(f"weighted {size}", X, y)
        yield fit_case(f"adaptive-lasso {size}", X, y, method="adaptive-lasso")
        yield fit_case(f"sparse means {size}", X, y, sparse_means=True)
    yield fit_case("column-major", np.asfortranarray(X), y)
    yield fit_case("float32", np.float32(X), y)
    yield fit_case("pandas", pd.DataFrame(X), y)
    yield fit_case("Polars", pl.DataFrame(X), y)
    yield Case("weighted 600,000 × 12", partial(ours, *sample(600_000, 12)))
    yield fit_case("weighted 12,000 × 45", *sample(12_000, 45))
    yield fit_case("five random slopes", *sample(60_000, 12, pattern="dense"))
    yield fit_case("ties", *sample(60_000, 12, regressors="three-point"))
    yield fit_case("heavy tails", *sample(60_000, 12, regressors="lognormal", shocks="t"))
    yield fit_case("dummies, with bounds", *with_dummies(60_000, 10))
    yield Case("curved mean", partial(ours, X, y + X[:, 0] ** 3 + X[:, 1] * X[:, 2]))
    yield Case("2 of 300 slopes may vary", partial(ours, *sample(20_000, 300), random=[0, 1]))
    weights, clusters = 1 + np.arange(len(y)) % 3, np.arange(len(y)) // 20
    yield Case("weights", partial(RandomCoefficientRegressor().fit, X, y, weights))
    yield Case("clusters", partial(RandomCoefficientRegressor().fit, X, y, clusters=clusters))
    fixed = sample(60_000, 12, pattern="none")
    yield Case(
        "fit and test of no random slopes",
        lambda: ours(*fixed).test_random_slopes().statistic,
        {"het_white": partial(white, *fixed)},
        agree=close(1e-8),
    )
    for shape in [(800, 4), (300_000, 30), (10_000, 400)]:
        yield Case(
            "AdaptiveLasso {:,} × {}".format(*shape),
            partial(AdaptiveLasso().fit, *sample(*shape)),
            {"LinearRegression + LassoLarsIC": partial(adaptive_lars, *sample(*shape))},
            agree=close(0.02, lambda it: getattr(it, "coef_", it)),
        )


def fitted_models(folder):
    X, y = sample(600_000, 12)
    model, linear = ours(X[:60_000], y[:60_000]), LinearRegression().fit(X[:60_000], y[:60_000])
    wls = sm.OLS(y[:60_000], sm.add_constant(X[:60_000])).fit()
    bounded = ours(*with_dummies(60_000, 10))
    yield Case(
        "predict",
        partial(model.predict, X),
        {"scikit-learn": partial(linear.predict, X)},
        agree=close(0.03),
    )
    yield Case(
        "predict_interval",
        partial(model.predict_interval, X),
        {"statsmodels": lambda: wls.get_prediction(sm.add_constant(X)).conf_int(obs=True)},
        agree=close(0.03, lambda limits: limits.mean(axis=1)),  # The peer's width is constant.
    )
    yield Case("predict_coefficients", partial(model.predict_coefficients, X, y))
    yield Case("covariance_bounds, 9 dummies", bounded.covariance_bounds)
    yield Case("summary", lambda: str(model.summary()))
    yield Case("save", partial(oblong.save, model, folder / "model.oblong"))
    oblong.save(model, folder / "model.oblong")
    yield Case("load", partial(oblong.load, folder / "model.oblong"))


def tables(folder):
    estimator = RandomCoefficientRegressor()
    for n_rows, n_features in [(800, 4), (200_000, 12)]:
        X, y = sample(n_rows, n_features)
        frame, path = pl.DataFrame(X).with_columns(y=y), folder / f"{n_rows}.csv"
        frame.write_csv(path)
        size = f"{n_rows:,} × {n_features}"
        yield Case(
            f"formula {size}",
            partial(oblong.fit, "y ~ .", frame, estimator),
            {PEER: partial(lars, X, y)},
            agree=same_variances,
        )
        yield Case(
            f"CSV file {size}",
            partial(oblong.fit, "y ~ .", path, estimator),
            {f"Polars + {PEER}": partial(lars_on_file, path)},
            agree=same_variances,
        )
        yield Case(
            f"command line, cold, {size}",
            process(Path(sys.executable).with_name("oblong"), "slopes", path, "--y", "y", "--json"),
            {f"Polars + {PEER}": python(PEER_SCRIPT.format(path=str(path)))},
            agree=same_variances,
        )


def lars_on_file(path):
    values = pl.read_csv(path).to_numpy()
    return lars(values[:, :-1], values[:, -1])


def breadth():
    yield from fits()
    with tempfile.TemporaryDirectory() as folder:
        yield from fitted_models(Path(folder))
        yield from tables(Path(folder))
