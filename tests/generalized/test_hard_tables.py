"""What a pilot can miss, against plain Newton steps on all rows."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.special import expit
from scipy.stats import norm

import oblong
from oblong import GeneralizedLinearRegressor
from oblong.generalized import newton

N = 60_000
FAMILIES = {"logit": "binomial", "probit": "binomial", "poisson": "poisson", "gamma": "gamma"}


def fitted(kind, X, y, **roles):
    link = kind if kind == "probit" else None
    model = GeneralizedLinearRegressor(
        family=FAMILIES[kind], link=link, cov_type="classical", bias_reduction=False
    )
    return model.fit(X, y, **roles)


def scores_and_weights(kind, y, eta):
    if kind == "logit":
        return y - expit(eta), expit(eta) * expit(-eta)
    if kind == "probit":
        yes, no = (np.exp(norm.logpdf(eta) - norm.logcdf(it)) for it in (eta, -eta))
        return np.where(y, yes, -no), yes * no
    if kind == "poisson":
        return y - np.exp(eta), np.exp(eta)
    return y / np.exp(eta) - 1, np.ones(len(y))


def check_maximum(kind, X, y, offset=None):
    """The likelihood is concave, so a point that one more step does not move is its maximum."""
    model, centred = fitted(kind, X, y, offset=offset), np.c_[np.ones(len(X)), X - X[0]]
    eta = model.intercept_ + X @ model.coef_ + (0 if offset is None else offset)
    scores, weights = scores_and_weights(kind, y, eta)
    covariance = np.linalg.inv(centred.T * weights @ centred)
    dispersion = scores @ scores / (len(y) - len(covariance)) if kind == "gamma" else 1
    step = covariance @ (scores @ centred)
    assert_allclose(model.coef_, model.coef_ + step[1:], rtol=1e-7)
    assert_allclose(model.std_errors_[1:], np.sqrt(dispersion * covariance.diagonal())[1:], 1e-5)


def draw(kind, eta, rng):
    if kind == "gamma":
        return rng.gamma(0.5, 2 * np.exp(eta))
    return 1.0 * (
        rng.poisson(np.exp(eta)) if kind == "poisson" else rng.random(len(eta)) < expit(eta)
    )


@pytest.mark.parametrize("kind", FAMILIES)
@pytest.mark.parametrize("design", ["five ones", "sorted", "heavy tails", "large offset", "dates"])
def test_awkward_designs(kind, design, seed=0):
    rng = np.random.default_rng(seed)
    X, offset = rng.normal(size=(N, 4)), None
    y = draw(kind, X @ [0.5, -0.5, 0.2, 0] - 0.5, rng)
    if design == "five ones":
        X[:, 3] = 0
        X[rows := rng.choice(N, 5, replace=False), 3] = 1
        y[rows] = [9, 0.1, 30, 2, 5] if kind in ("poisson", "gamma") else [1, 1, 0, 1, 1]
    elif design == "sorted":
        X, y = X[np.argsort(y)], np.sort(y)
    elif design == "heavy tails":
        X[:, 2], X[:, 3] = rng.standard_cauchy(N), rng.lognormal(0, 3, N)
        y = draw(kind, X[:, 0] + np.tanh(X[:, 2]) - np.log1p(X[:, 3]) / 3, rng)
    elif design == "large offset":
        spread = rng.normal(0, 2, N)
        y, offset = draw(kind, X[:, 0] / 2 + spread - 2, rng), 800 + spread + 60 * X[:, 1]
    else:
        X[:, 0] = 1.7e9 + 1e5 * X[:, 0]
    check_maximum(kind, X, y, offset)


@pytest.mark.parametrize("kind", ["logit", "poisson"])
def test_thirty_events_in_a_million_rows(kind):
    rng = np.random.default_rng(1)
    X, y = rng.normal(size=(1_000_000, 2)), np.zeros(1_000_000)
    y[-30:], X[-30:, 0] = 1, X[-30:, 0] + 1
    check_maximum(kind, X, y)


def test_a_rare_dummy_that_meets_no_rare_event_is_separated():
    rng = np.random.default_rng(2)
    X, y = rng.normal(size=(200_000, 3)), np.zeros(200_000)
    X[:, 1] = np.arange(200_000) % 40_000 == 77
    y[:30] = 1
    with pytest.warns(oblong.DataWarning, match="'x1', because the response of 5 row"):
        model = fitted("logit", X, y)
    rest = X[:, 1] == 0
    assert_allclose(model.coef_[::2], fitted("logit", X[rest][:, ::2], y[rest]).coef_, rtol=1e-8)


@pytest.mark.parametrize("scale", [1e-12, 1e12])
@pytest.mark.parametrize("kind", ["poisson", "gamma"])
def test_the_unit_of_the_response_moves_only_the_intercept(kind, scale):
    rng = np.random.default_rng(3)
    X = rng.normal(size=(N, 3))
    y = rng.lognormal(X @ [2, -1, 0], 2)
    assert_allclose(fitted(kind, X, y * scale).coef_, fitted(kind, X, y).coef_, rtol=1e-7)


def test_collinear_columns_are_dropped_and_raw_powers_keep_their_digits():
    rng = np.random.default_rng(4)
    year = rng.uniform(1990, 2020, N)
    y = draw("logit", np.sin(year / 6), rng)
    raw, centred = (np.column_stack([it, it**2, it**3]) for it in (year, year - 2005))
    with pytest.warns(oblong.DataWarning) as caught:
        model = fitted("logit", np.c_[raw, 2 * year, np.ones(N)], y)
    assert "Dropped 'x3', 'x4'" in str(caught[0].message)
    assert_allclose(model.coef_[2], fitted("logit", centred, y).coef_[2], rtol=1e-6)


def test_a_fit_that_has_not_converged_is_an_error(monkeypatch):
    monkeypatch.setattr(newton, "TOLERANCE", 0.0)
    X = np.random.default_rng(5).normal(size=(100, 2))
    model = GeneralizedLinearRegressor()
    with pytest.raises(oblong.InputError, match="did not converge"):
        model.fit(X, np.arange(100) % 3)
    assert not hasattr(model, "result_")


@pytest.mark.parametrize("row", [0, 31_234])
def test_a_missing_cell_is_named(row):
    X = np.random.default_rng(6).normal(size=(N, 2))
    X[row, 1] = np.nan
    with pytest.raises(oblong.InputError, match=f"'x1' holds NaN at row {row:,} "):
        fitted("logit", X, np.arange(N) % 2)


def test_a_mean_that_overflows_is_blamed_on_extreme_values():
    rng = np.random.default_rng(0)
    x = rng.normal(size=N)
    y = rng.poisson(np.exp(x - 1) * rng.gamma(2, 0.5, N))
    x[77], y[77] = 999, 5
    with pytest.raises(oblong.InputError, match="extreme values"):
        oblong.fit("y ~ x", {"x": x, "y": y}, family="negbin")
