import pickle

import numpy as np
import pandas as pd
import polars as pl
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose

from oblong import DataWarning, InputError, LeastSquares
from oblong.simulate import tall_regression


@pytest.fixture(scope="module", params=["gram", "qr"])
def sample(request):
    rng = np.random.default_rng(1)
    X = rng.normal(3, 2, (3000, 4))
    if request.param == "qr":
        X[:, 3] = X[:, 2] + 1e-3 * X[:, 3]
    y = X @ [1, -2, 0, 0.5] + rng.normal(size=3000) * (1 + np.abs(X[:, 0]))
    return X, y, rng.uniform(0.2, 3, 3000), rng.integers(40, size=3000)


@pytest.mark.parametrize("fit_intercept", [True, False])
@pytest.mark.parametrize("weighted", [False, True])
@pytest.mark.parametrize("cov_type", ["classical", "hc0", "hc1", "hc2", "hc3", "cluster"])
def test_every_covariance_matches_statsmodels(sample, cov_type, weighted, fit_intercept):
    X, y, weights, groups = sample
    clusters = groups if cov_type == "cluster" else None
    model = LeastSquares(cov_type=cov_type, fit_intercept=fit_intercept)
    model.fit(X, y, weights if weighted else None, clusters=clusters)
    peer = sm.WLS(y, sm.add_constant(X) if fit_intercept else X, weights if weighted else 1.0).fit(
        cov_type={"classical": "nonrobust", "cluster": "cluster"}.get(cov_type, cov_type.upper()),
        cov_kwds={"groups": groups} if cov_type == "cluster" else None,
        use_t=True,
    )
    table = model.tidy()
    assert_allclose(table.estimate, peer.params, rtol=1e-8)
    assert_allclose(table.std_error, peer.bse, rtol=1e-8)
    assert_allclose(table.p_value, peer.pvalues, rtol=1e-5, atol=1e-200)  # Tails magnify rounding.
    assert_allclose(table[["conf_low", "conf_high"]], peer.conf_int(), rtol=1e-7)
    assert_allclose(
        [model.r_squared_, model.adjusted_r_squared_], [peer.rsquared, peer.rsquared_adj]
    )
    assert_allclose(model.f_test_.statistic, peer.fvalue, rtol=1e-6)


def test_wald_tests_and_intervals_match_statsmodels(sample):
    X, y, _, _ = sample
    frame = pd.DataFrame(X, columns=["a", "b", "dose (mg)", "d"])
    model, peer = (
        LeastSquares(cov_type="classical").fit(frame, y),
        sm.OLS(y, sm.add_constant(X)).fit(),
    )
    matrix = [[0, 1, 1, 0, 0], [0, 0, 0, 2, 0]]
    expected = peer.f_test((np.array(matrix), np.array([-1, 0.1])))
    for test in (
        model.wald_test(matrix, [-1, 0.1]),
        model.wald_test("a + b = -1, 2 * `dose (mg)` = 0.1"),
    ):
        assert_allclose(
            [test.statistic, test.p_value], [expected.fvalue, expected.pvalue], rtol=1e-6
        )
    assert_allclose(model.wald_test("dose (mg)").statistic, peer.tvalues[3] ** 2)
    predicted = peer.get_prediction(sm.add_constant(X)[:9])
    assert_allclose(model.predict_interval(frame[:9], 0.9), predicted.conf_int(True, 0.1))
    assert_allclose(model.predict_interval(frame[:9], kind="mean"), predicted.conf_int())
    for bad in ("nope = 1", "a * b", ["a", "a"], [[1, 2]]):
        with pytest.raises(InputError):
            model.wald_test(bad)


def test_partial_fit_and_merge_equal_one_fit(sample):
    X, y, weights, _ = sample
    frame = pd.DataFrame(X, columns=list("abcd"))
    whole = LeastSquares(cov_type="classical").fit(frame, y, weights).tidy()
    running = LeastSquares()
    for rows in (slice(0, 2), slice(2, 700), slice(700, None)):
        running.partial_fit(frame[rows], y[rows], weights[rows])
    first = LeastSquares().fit(frame[:900], y[:900], weights[:900])
    merged = first.merge(LeastSquares().fit(frame[900:][list("dbca")], y[900:], weights[900:]))
    for model in (running, merged):
        pd.testing.assert_frame_equal(model.tidy(), whole, rtol=1e-7)
    assert first.summary().n_obs == 900
    with pytest.raises(InputError, match="second pass"):
        LeastSquares(cov_type="hc1").fit(frame, y).merge(first)
    assert not hasattr(LeastSquares(cov_type="hc1"), "partial_fit")
    with pytest.raises(InputError, match="different columns"):
        first.merge(LeastSquares().fit(X, y))


def test_rows_of_zero_weight_are_as_if_absent(sample):
    X, y, weights, groups = sample
    weights = np.where(groups < 25, 0, weights)
    kept, wild = weights > 0, np.where(weights[:, None] > 0, X, 1e12)
    model = LeastSquares(cov_type="cluster")
    expected = model.fit(X[kept], y[kept], weights[kept], clusters=groups[kept]).tidy()
    pd.testing.assert_frame_equal(model.fit(wild, y, weights, clusters=groups).tidy(), expected)


def test_clusters_may_be_text_and_must_be_complete(sample):
    X, y, _, groups = sample
    model = LeastSquares(cov_type="cluster")
    expected = model.fit(X, y, clusters=groups).std_errors_
    for labels in ([f"g{g}" for g in groups], pl.Series(groups).cast(str), pd.Categorical(groups)):
        assert_allclose(model.fit(X, y, clusters=labels).std_errors_, expected)
    for clusters, cause in [
        (None, "need a cluster"),
        (groups * 0, "2 clusters"),
        (np.where(groups, groups, np.nan), "missing"),
    ]:
        with pytest.raises(InputError, match=cause):
            model.fit(X, y, clusters=clusters)
    with pytest.raises(InputError, match="cov_type"):
        LeastSquares(cov_type="classical").fit(X, y, clusters=groups)


def test_a_row_of_leverage_one_leaves_the_other_errors_alone(sample):
    X, y, _, _ = sample
    with pytest.warns(DataWarning, match="leverage 1"):
        model = LeastSquares(cov_type="hc3").fit(np.c_[X, np.arange(len(y)) == 0], y)
    assert_allclose(
        model.std_errors_[:-1], LeastSquares(cov_type="hc3").fit(X[1:], y[1:]).std_errors_
    )


def test_more_columns_than_rows_has_no_errors():
    data = tall_regression(4, 9)
    with pytest.warns(DataWarning) as caught:
        model = LeastSquares().fit(data.X, data.y)
    assert "no standard errors" in str(caught[-1].message)
    assert_allclose(model.predict(data.X), data.y)
    assert model.tidy().std_error.isna().all()
    assert "Warning" in str(model.summary())


def test_a_pickle_holds_no_rows():
    data = tall_regression(50_000, 5)
    assert len(pickle.dumps(LeastSquares().fit(data.X, data.y))) < 3000


def test_a_design_past_the_limit_is_refused():
    with pytest.raises(InputError, match="at most 5,000"):
        LeastSquares().fit(np.zeros((3, 5001)), np.zeros(3))
