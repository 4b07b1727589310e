import pickle
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import polars as pl
import pytest
from hypothesis import given, settings, strategies as st
from scipy.special import expit
from sklearn.linear_model import LassoCV, LinearRegression, Ridge
from sklearn.metrics import r2_score
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.utils.estimator_checks import (
    check_estimator,
    check_sample_weight_equivalence_on_dense_data,
)

import oblong
from oblong import MissingResponseScreen, ModelAveragingRegressor, PenalizedLogistic
from oblong.simulate import missing_responses
from oblong.wide.candidates import TrainingRows

METHODS = ["crossfit", "jackknife"]
DATA = missing_responses(n_samples=120, n_features=150, random_state=3)
NAMES = [f"gene {j}" for j in range(150)]


def fit(X=DATA.X, y=DATA.y, propensity=None, **options):
    return ModelAveragingRegressor(**options).fit(X, y, propensity)


@pytest.fixture(scope="module")
def model():
    return fit(pd.DataFrame(DATA.X, columns=NAMES))


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(
    "estimator",
    [
        ModelAveragingRegressor(),
        ModelAveragingRegressor(method="jackknife"),
        MissingResponseScreen(),
        PenalizedLogistic(),
    ],
    ids=repr,
)
def test_follows_the_scikit_learn_protocol(estimator):
    check_estimator(estimator)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("kind", [oblong.ModelAveragingClassifier, oblong.ModelAveragingSurvival])
def test_the_slower_averages_follow_it_too(kind):
    """Two folds save time. The checks of weights shuffle 15 rows, so they need the default's."""
    names = [f"check_sample_weight_equivalence_on_{form}_data" for form in ("dense", "sparse")]
    check_estimator(kind(n_folds=2), expected_failed_checks=dict.fromkeys(names, "other folds"))
    check_sample_weight_equivalence_on_dense_data(kind.__name__, kind())


@pytest.mark.parametrize("n_columns", [8, 90])
def test_candidates_match_scikit_learn(n_columns):
    X, y = DATA.X[:40, :n_columns], DATA.y_complete[:40]
    weights = np.r_[np.zeros(5), np.linspace(1, 4, 35)]
    sample, shares = TrainingRows.of(X, y, weights), weights / weights.sum()
    Z = X / np.sqrt(shares @ (X - shares @ X) ** 2)
    ridge = sample.ridge("", np.arange(n_columns), np.array([0.3]))
    np.testing.assert_allclose(ridge.predictor(X)[:, 0], Ridge(0.3).fit(Z, y, shares).predict(Z))

    def least_squares(columns):
        return LinearRegression().fit(X[:, columns], y, shares).predict(X[:, columns])

    chosen = []
    for _ in range(3):
        losses = [shares @ (y - least_squares([*chosen, j])) ** 2 for j in range(n_columns)]
        chosen.append(int(np.argmin(losses)))
    assert sample.forward_selection(3)[0].tolist() == chosen
    found = sample.subsets("", [np.array(chosen)]).predictor(X)[:, 0]
    np.testing.assert_allclose(found, least_squares(chosen), atol=1e-7)


def test_beats_a_tuned_lasso_on_a_sparse_signal(model):
    fresh, seen = missing_responses(n_features=150, random_state=4), ~np.isnan(DATA.y)
    lasso = LassoCV(eps=0.02, alphas=20).fit(DATA.X[seen], DATA.y[seen])
    ours, theirs = (np.mean((m.predict(fresh.X) - fresh.signal) ** 2) for m in (model, lasso))
    assert ours < 0.8 * theirs
    assert model.weights_.sum() == pytest.approx(1)


def test_predicts_the_rat_eye_data(public_data):
    table = np.loadtxt(public_data / "eyedata.csv", delimiter=",", skiprows=1)
    X, y = table[:, 1:], np.where(np.arange(120) % 5 == 0, np.nan, table[:, 0])
    assert fit(X, y).score(X[::5], table[::5, 0]) > 0.3


@pytest.mark.parametrize("method", METHODS)
def test_mean_and_intervals_correct_for_who_is_missing(method):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(4000, 6))
    complete = X[:, 0] + np.exp(-X[:, 0] / 2) * rng.normal(size=4000)
    hidden = rng.random(4000) > expit(0.5 + X[:, 0])
    model = fit(X, np.where(hidden, np.nan, complete), method=method)
    mean = model.population_mean(0.99)
    assert mean.conf_low < 0 < mean.conf_high < complete[~hidden].mean()
    assert mean.conf_high - mean.estimate == pytest.approx(2.576 * mean.std_error, rel=0.01)
    for kind, rows in [("missing", hidden), ("observation", slice(None))]:
        lower, upper = model.predict_interval(X[rows], 0.8, kind=kind).T
        share = np.mean((lower < complete[rows]) & (complete[rows] < upper))
        assert share == pytest.approx(0.8, abs=0.035)


def test_with_nothing_missing_intervals_are_plain_conformal():
    model = fit(y=DATA.y_complete)
    assert (model.propensity_ == 1).all()
    assert model.effective_sample_size_ == pytest.approx(120)
    expected = np.sort(np.abs(model.result_.residuals))[int(np.ceil(0.9 * 121)) - 1]
    for kind in ["observation", "missing"]:
        widths = np.diff(model.predict_interval(DATA.X, 0.9, kind=kind))
        np.testing.assert_allclose(widths, 2 * expected)
    assert np.isinf(model.predict_interval(DATA.X, 0.999)).all()


@pytest.mark.parametrize("method", METHODS)
def test_outer_error_is_honest_where_the_criterion_is_not(method):
    data = missing_responses(design="null", n_features=600)
    model = fit(data.X, data.y, method=method, n_outer_folds=4)
    assert model.cv_error_ > 0.97 * np.nanvar(data.y)
    assert model.result_.criterion < model.cv_error_
    assert f"{model.cv_error_:.6g}" in str(model.summary())
    assert f"{model.result_.criterion:.4g}" not in str(model.summary())


def test_supplied_probabilities_are_used_as_given():
    known = np.where(np.isnan(DATA.y), np.nan, DATA.propensity)
    model = fit(propensity=known, n_outer_folds=2)
    np.testing.assert_array_equal(model.propensity_, known)
    weights = 1 / known[~np.isnan(known)]
    assert model.effective_sample_size_ == pytest.approx(weights.sum() ** 2 / (weights @ weights))
    widths = np.diff(model.predict_interval(DATA.X[:3], 0.8, propensity=[1, 0.05, 0]))[:, 0]
    assert widths[0] < widths[1] < widths[2] == np.inf
    assert np.isfinite(model.predict_interval(DATA.X, 0.8)).all()


def test_missingness_is_modelled_on_the_named_columns():
    frame, seen = pd.DataFrame(DATA.X, columns=NAMES), ~np.isnan(DATA.y)
    model = fit(frame, propensity_columns=["gene 9", 0], method="jackknife")
    expected = (
        PenalizedLogistic(criterion="ebic")
        .fit(DATA.X[:, [0, 9]], seen)
        .predict_proba(DATA.X[:, [0, 9]])
    )
    np.testing.assert_allclose(model.propensity_, np.maximum(expected[:, 1], 0.05), atol=1e-5)
    assert model.summary().extras["missingness_predictors"] == ["gene 0"]
    missingness = model.result_.missingness
    again = missingness.refitted_model.probabilities(model._new_matrix(frame))
    np.testing.assert_allclose(again, missingness.refitted_propensity)


def test_summary_says_what_was_found(model):
    text = str(model.summary())
    for phrase in ["Responses missing", "Effective sample size", "gene 0", "kind of candidate"]:
        assert phrase in text
    assert model.tidy()["term"].tolist() == ["Intercept", *NAMES]
    at_random = np.where(np.arange(120) % 4, DATA.y_complete, np.nan)
    assert "complete-case" in fit(y=at_random, method="jackknife").summary().finding


def test_score_ignores_missing_responses_so_searches_work(model):
    seen = ~np.isnan(DATA.y)
    assert model.score(DATA.X, DATA.y) == r2_score(DATA.y[seen], model.predict(DATA.X[seen]))
    pipeline = make_pipeline(MissingResponseScreen(), ModelAveragingRegressor(n_folds=3))
    search = GridSearchCV(pipeline, {"missingresponsescreen__n_features": [1, 30]}, cv=2)
    assert search.fit(DATA.X, DATA.y).best_params_ == {"missingresponsescreen__n_features": 30}


@pytest.mark.parametrize("method", METHODS)
@settings(max_examples=5)
@given(seed=st.integers(0, 10_000))
def test_follows_shifts_and_rescalings(method, seed):
    rng = np.random.default_rng(seed)
    data = missing_responses(n_samples=70, n_features=90, random_state=seed)
    moved = (data.X + rng.normal(0, 100, 90)) * rng.choice([-1, 1], 90) * 10 ** rng.normal(0, 9, 90)
    plain, other = fit(data.X, data.y, method=method), fit(moved, 1e6 * data.y - 3e8, method=method)
    np.testing.assert_allclose((other.predict(moved) + 3e8) / 1e6, plain.predict(data.X), atol=1e-5)
    assert other.population_mean().std_error == pytest.approx(
        1e6 * plain.population_mean().std_error, rel=1e-5
    )


def test_threads_layouts_and_frames_change_nothing(monkeypatch):
    data = missing_responses(n_samples=60, n_features=2300)
    X = data.X.astype(np.float32).astype(np.float64)
    inputs = [np.asfortranarray(X), X.astype(np.float32), pd.DataFrame(X), pl.DataFrame(X)]
    monkeypatch.setenv("OBLONG_NUM_THREADS", "1")
    expected = fit(X, data.y, n_imputations=2, n_folds=2).coef_
    monkeypatch.setenv("OBLONG_NUM_THREADS", "3")
    with ThreadPoolExecutor(2) as pool:
        for found in pool.map(lambda it: fit(it, data.y, n_imputations=2, n_folds=2), inputs):
            np.testing.assert_allclose(found.coef_, expected, atol=1e-12)
    for unchanged in inputs:
        np.testing.assert_array_equal(np.asarray(unchanged), X)


def test_models_are_small_and_survive_saving(model, tmp_path):
    assert len(pickle.dumps(model)) < 30_000
    labels = np.where(np.isnan(DATA.y), "lost", "seen").astype(object)
    screen, logistic = MissingResponseScreen().fit(DATA.X, DATA.y), PenalizedLogistic()
    cases = [(model, "predict_interval"), (screen, "transform")]
    for original, method in [*cases, (logistic.fit(DATA.X, labels), "predict")]:
        oblong.save(original, tmp_path / "model.npz")
        loaded = oblong.load(tmp_path / "model.npz")
        assert (getattr(loaded, method)(DATA.X) == getattr(original, method)(DATA.X)).all()
        assert str(loaded.summary()) == str(original.summary())
