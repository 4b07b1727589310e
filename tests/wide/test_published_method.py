"""Screening and the jackknife average, against worked figures and plain slow versions."""

import numpy as np
import pytest
from hypothesis import given, strategies as st
from sklearn.linear_model import LinearRegression

from oblong import MissingResponseScreen, ModelAveragingRegressor
from oblong.core.folds import split_folds
from oblong.core.rows.matrix import Matrix
from oblong.simulate import missing_responses
from oblong.wide.candidates import TrainingRows
from oblong.wide.jackknife import delete_one_predictions
from oblong.wide.sample import Sample
from oblong.wide.screening import imputed_covariances
from oblong.wide.solver import fit_once
from oblong.wide.weights import box_weights, simplex_weights


def standardised(X):
    return np.asfortranarray((X - X.mean(axis=0)) / np.where(np.ptp(X, axis=0), X.std(axis=0), 1))


def all_pairs_covariances(Z, y, bandwidth):
    seen, result = ~np.isnan(y), []
    for z in Z.T:
        kernel = np.maximum(1 - ((z[:, None] - z[seen]) / bandwidth) ** 2, 0)
        kernel[kernel.sum(axis=1) == 0] = 1
        completed = np.where(seen, y, kernel @ y[seen] / kernel.sum(axis=1))
        result.append(np.mean((z - z.mean()) * completed))
    return result


def test_worked_example():
    X = np.array([[-2, 1], [-1, -1], [0, 2], [1, 0], [2, -2], [3, 1], [-3, 0], [0, -1]])
    y = np.array([-1, 0, 2, np.nan, 1, 5, -4, np.nan])
    propensity = np.array([0.5, 0.8, 1, 0.5, 0.8, 0.5, 1, 0.5])
    model = ModelAveragingRegressor(method="jackknife", n_groups=2, group_size=1)
    # The estimator itself asks for more rows than this.
    sample = Sample(Matrix(X, 8), y, np.ones(8), propensity=propensity)
    fit = fit_once(sample, model, np.arange(0), np.arange(0))
    np.testing.assert_allclose(fit.covariances, [2.189739, 0.695750], atol=1e-5)
    np.testing.assert_allclose(fit.weights, [1, 0.834969], atol=1e-5)
    np.testing.assert_allclose(fit.slopes, [1.170797, 0.463572], atol=1e-5)
    assert (fit.criterion, fit.intercept) == pytest.approx((1.573084, 0.695796), abs=1e-5)
    np.testing.assert_allclose(MissingResponseScreen().fit(X, y).scores_, fit.covariances)


@given(seed=st.integers(0, 10_000), n_rows=st.sampled_from([20, 90, 400]))
def test_running_sums_equal_all_pairs_in_every_fold(seed, n_rows):
    rng = np.random.default_rng(seed)
    kinds = [rng.normal(size=(3, n_rows)), rng.standard_cauchy((3, n_rows))]
    kinds += [rng.poisson(2, (2, n_rows)), rng.random((2, n_rows)) < 0.1, np.ones((1, n_rows))]
    Z = standardised(np.vstack(kinds).T)
    y = np.where(np.arange(n_rows) % 3 == 0, np.nan, 5 + Z[:, 0] + rng.normal(size=n_rows))
    seen = np.flatnonzero(~np.isnan(y))
    held_out = [rows for _, rows in split_folds(len(seen), 4, rng)]
    found = imputed_covariances(Z, y, None, rng, held_out)
    for row, rows in zip(found, [*held_out, []], strict=True):
        kept = np.delete(np.arange(n_rows), seen[rows])
        expected = all_pairs_covariances(Z[kept], y[kept], 2.34 * len(seen) ** (-1 / 3))
        np.testing.assert_allclose(row, expected, atol=1e-10)


@pytest.mark.parametrize("n_imputations", [None, 3])
def test_a_lone_donor_at_the_edge_of_the_window_is_used_exactly(n_imputations):
    bandwidth = 2.34 * 3 ** (-1 / 3)
    Z, y = np.array([[-9, 0, bandwidth * (1 - 1e-13), 9]]).T, np.array([1, np.nan, 7, -3])
    found = imputed_covariances(Z, y, n_imputations, np.random.default_rng(0))
    assert found[0, 0] == pytest.approx(np.cov(Z[:, 0], [1, 7, 7, -3], ddof=0)[0, 1])


def test_finite_draws_tend_to_the_limit_at_the_root_rate():
    data = missing_responses(n_samples=80, n_features=150)
    limit = MissingResponseScreen().fit(data.X, data.y).scores_
    gaps = [
        np.std(MissingResponseScreen(n_imputations=draws).fit(data.X, data.y).scores_ - limit)
        for draws in (10, 1000)
    ]
    assert 7 < gaps[0] / gaps[1] < 14


def test_screen_keeps_the_leading_columns_and_the_first_of_a_tie():
    data = missing_responses(design="small", n_samples=200, n_features=50)
    X = np.c_[data.X, data.X]
    screen = MissingResponseScreen(n_features=3).fit(X, data.y)
    best, second = np.argsort(-screen.scores_[:50])[:2]
    assert screen.get_support(indices=True).tolist() == sorted([best, best + 50, second])
    np.testing.assert_array_equal(screen.transform(X), X[:, screen.get_support()])
    assert MissingResponseScreen().fit(X, data.y).tidy()["selected"].sum() == 37


@pytest.mark.parametrize("awkward", [False, True])
def test_leverage_shortcut_equals_refits(awkward):
    rng = np.random.default_rng(0)
    X, y, weights = rng.normal(size=(25, 5)), rng.normal(size=25), rng.uniform(1, 9, 25)
    if awkward:  # One row has leverage 1, and one column is a duplicate.
        X[:, 3], X[:, 4] = np.arange(25) == 6, X[:, 0]
    found = delete_one_predictions(X, TrainingRows.of(X, y, weights), np.arange(5))[1]
    for i in range(25):
        rows = np.arange(25) != i
        refit = LinearRegression().fit(X[rows], y[rows], weights[rows])
        assert found[i] == pytest.approx(refit.predict(X[[i]])[0], abs=1e-10)


@given(seed=st.integers(0, 10_000), own_share=st.sampled_from([0, 0.25, 0.5]))
def test_weights_are_optimal_with_duplicate_candidates(seed, own_share):
    rng = np.random.default_rng(seed)
    y = rng.normal(size=12)
    predictions = np.tile(0.3 * y[:, None] + rng.normal(size=(12, 15)), 2)
    gram = (predictions - y[:, None]).T @ (predictions - y[:, None])
    weights = simplex_weights((1 - own_share) * gram, own_share * gram.diagonal())
    gradient = 2 * (1 - own_share) * gram @ weights + own_share * gram.diagonal()
    assert weights.min() >= 0
    assert weights.sum() == pytest.approx(1)
    assert gradient @ weights - gradient.min() < 1e-6

    weights = box_weights(predictions, y)
    gradient = predictions.T @ (predictions @ weights - y)
    np.testing.assert_allclose(np.clip(weights - gradient, 0, 1), weights, atol=1e-8)


def test_groups_are_cut_short_and_the_simplex_sums_to_one():
    data = missing_responses(n_features=23)
    model = ModelAveragingRegressor(method="jackknife", constraint="simplex").fit(data.X, data.y)
    assert model.candidates_[-1] == "columns ranked 21 to 23"
    assert len(model.weights_) == 3
    assert model.weights_.sum() == pytest.approx(1)


def test_with_every_weight_zero_the_prediction_is_the_mean():
    X, y = np.tile([-1.0, 1, 1, -1], 4)[:, None], np.tile([1.0, 1, 3, 3], 4)
    model = ModelAveragingRegressor(method="jackknife").fit(X, y)
    assert not model.weights_.any()
    np.testing.assert_allclose(model.predict(X), 2)
