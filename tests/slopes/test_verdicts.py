"""Random slopes against uneven noise, the intervals beside them, and weights and clusters."""

import numpy as np
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose
from scipy.stats import chi2

from oblong import InputError, ModelCheckWarning, RandomCoefficientRegressor
from oblong.simulate import random_slopes

NOISES = {
    "share of the mean": lambda X, e, rng: (10 + X[:, 0] + X[:, 1]) * np.exp(0.3 * e),
    "share of a curved mean": lambda X, e, rng: (3 + X[:, 0] ** 2) * np.exp(0.3 * e),
    "log-linear": lambda X, e, rng: np.exp(0.4 * X[:, 0]) * e,
    "linear sd": lambda X, e, rng: (1 + 0.3 * X[:, 0]) * e,
    "counts": lambda X, e, rng: rng.poisson(np.exp(0.5 + 0.5 * X[:, 0])),
}


def fit(X, y, **roles):
    return RandomCoefficientRegressor().fit(X, y, **roles)


def draws(response, runs, n_rows=2000):
    rng = np.random.default_rng(0)
    for _ in range(runs):
        X = rng.normal(size=(n_rows, 3))
        yield fit(X, response(X, rng.normal(size=n_rows), rng))


def verdicts_of(models):
    """Each fit's verdicts, once they are seen to agree with its intervals."""
    found = []
    for model in models:
        rows = model.summary().estimates
        found.append(rows["verdict"][1:])
        assert [it == "varies" for it in found[-1]] == list(rows["sd_low"][1:] > 0)
        assert_allclose(model.covariance_interval()[..., 0].diagonal(), rows["sd_low"] ** 2)
    return np.array(found)


@pytest.mark.parametrize("noise", NOISES)
def test_uneven_noise_is_ambiguous(noise):
    found = verdicts_of(draws(NOISES[noise], 12))
    assert (found == "varies").sum() <= 1
    assert (found[:, 0] == "ambiguous").sum() >= 9


def test_a_large_sample_does_not_turn_uneven_noise_into_a_slope():
    models = [next(draws(noise, 1, 30_000)) for noise in NOISES.values()]
    assert set(verdicts_of(models)[:, 0]) == {"ambiguous"}
    assert "Slopes that vary" not in models[0].summary().finding


def test_an_outlier_is_no_slope():
    found = verdicts_of(draws(lambda X, e, rng: e + 15 * (X[:, 0] == X[:, 0].max()), 12))
    assert "varies" not in found


def test_a_slope_is_told_from_uneven_noise_beside_it():
    def response(X, e, rng):
        return X[:, 0] * rng.normal(1, 0.5, len(e)) + np.exp(0.2 * X[:, 1]) * e

    found = verdicts_of(draws(response, 12))
    assert set(found[:, 0]) == {"varies"}
    assert (found[:, 1] == "ambiguous").sum() >= 11


def test_intervals_cover_lognormal_slopes_in_small_samples():
    def response(X, e, rng):
        return e + X[:, 0] * rng.lognormal(size=len(e)) / np.sqrt(np.e * (np.e - 1))

    limits = np.array([model.covariance_interval()[1, 1] for model in draws(response, 100, 500)])
    assert np.mean((limits[:, 0] <= 1) & (limits[:, 1] >= 1)) >= 0.88


@pytest.mark.parametrize("values", [(0, 1), (-3.5, 1e3)])
def test_a_two_valued_response_gets_no_verdict(values):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(2000, 2))
    y = np.where(X[:, 0] + 3 * rng.normal(size=2000) > 2, *values)
    with pytest.warns(ModelCheckWarning, match="only two values"):
        model = RandomCoefficientRegressor(curvature=False).fit(X, y)
    table = model.tidy()
    assert set(table.verdict[1:]) == {"no verdict"}
    assert table[["sd", "sd_low", "sd_high"]].isna().all(axis=None)
    assert "only two values" in model.summary().finding
    assert_allclose(table.std_error, sm.OLS(y, sm.add_constant(X)).fit(cov_type="HC0").bse)
    with pytest.raises(InputError, match="only two values"):
        model.predict_coefficients(X, y)


def test_weights_give_the_estimates_of_repeated_rows_whatever_their_scale():
    data = random_slopes(8000, 3)
    counts = np.random.default_rng(0).integers(4, size=8000)
    data.y[counts == 0] = 1e6
    weighted = fit(data.X, data.y, sample_weight=counts)
    repeated = fit(data.X.repeat(counts, axis=0), data.y.repeat(counts))
    assert_allclose(weighted.coef_, repeated.coef_, atol=1e-9)
    assert_allclose(weighted.covariance_, repeated.covariance_, atol=1e-9)
    assert (weighted.tidy().std_error > 1.4 * repeated.tidy().std_error).all()
    rescaled = fit(data.X, data.y, sample_weight=counts * 1e-7)
    assert_allclose(rescaled.covariance_interval(), weighted.covariance_interval(), atol=1e-9)


def test_copies_of_a_row_in_one_cluster_add_nothing():
    data = random_slopes(4000, 3)
    alone = fit(data.X, data.y)
    copied = fit(data.X.repeat(4, axis=0), data.y.repeat(4), clusters=np.arange(16_000) // 4)
    assert_allclose(copied.tidy().std_error, alone.tidy().std_error, rtol=0.02)
    assert_allclose(copied.covariance_interval(), alone.covariance_interval(), atol=0.06)
    assert list(copied.tidy().verdict) == list(alone.tidy().verdict)


def test_published_errors_and_the_robust_test_match_plain_cluster_sums():
    data, groups = random_slopes(3000, 2), np.arange(3000) // 10
    model = RandomCoefficientRegressor(method="adaptive-lasso").fit(data.X, data.y, clusters=groups)
    design, (rows, columns) = sm.add_constant(data.X), np.tril_indices(3)
    means = sm.OLS(data.y, design).fit(cov_type="cluster", cov_kwds={"groups": groups})
    assert_allclose(model.tidy().std_error, means.bse, rtol=0.02)

    V, z = (design[:, rows] * design[:, columns])[:, 1:], means.resid**2
    sums = ((V - V.mean(axis=0)) * (z - z.mean())[:, None]).reshape(300, 10, 5).sum(axis=1)
    statistic = sums.sum(axis=0) @ np.linalg.solve(sums.T @ sums * 300 / 299, sums.sum(axis=0))
    test = model.test_random_slopes()
    assert (test.statistic, test.p_value) == pytest.approx((statistic, chi2.sf(statistic, 5)))
    with pytest.raises(InputError, match="clusters for each"):
        fit(data.X, data.y, clusters=groups // 50).test_random_slopes()
