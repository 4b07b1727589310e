"""Unpenalised columns, weights, clusters, and what is said of noise."""

import numpy as np
import pytest
from sklearn.linear_model import LinearRegression

from oblong import InputError, ModelAveragingClassifier, ModelAveragingRegressor
from oblong.wide.candidates import TrainingRows, condensed

RNG = np.random.default_rng(0)
X = RNG.normal(size=(120, 200))
NOISE = RNG.normal(size=120)


@pytest.fixture(params=["crossfit", "jackknife"])
def model(request):
    return ModelAveragingRegressor(method=request.param)


def test_noise_is_not_said_to_beat_the_mean():
    fits = [ModelAveragingRegressor().fit(X[:50], RNG.normal(size=50)) for _ in range(20)]
    findings = [fit.summary().finding for fit in fits]
    assert sum("rest most" in it for it in findings) <= 2
    assert sum(it.startswith("The model does not") for it in findings) >= 18
    assert np.mean([fit.held_out_.r_squared for fit in fits]) < 0.01


def test_an_unpenalised_slope_is_never_shrunk(model):
    plain = model.set_params(unpenalized=[5, 6], shapes=False).fit(X, NOISE).coef_
    moved = model.fit(X, NOISE + 0.05 * X[:, 5] - 9 * X[:, 6]).coef_ - plain
    np.testing.assert_allclose(moved, np.bincount([5, 6], [0.05, -9], 200), atol=1e-6)
    assert "does not clearly beat the unpenalised columns" in model.summary().finding
    assert "most through 'x9'" in model.fit(X, NOISE + X[:, 6] + 2 * X[:, 9]).summary().finding


@pytest.mark.parametrize("kind", [ModelAveragingRegressor, ModelAveragingClassifier])
def test_clusters_stop_a_subject_from_giving_itself_away(kind):
    subject = np.arange(120) // 4
    repeats = X[subject] + 0.1 * X
    y = NOISE[subject] > 0 if kind is ModelAveragingClassifier else NOISE[subject]
    rows, subjects = kind().fit(repeats, y), kind().fit(repeats, y, clusters=subject.astype(str))
    assert rows.held_out_.beats_baseline
    assert not subjects.held_out_.beats_baseline
    assert not kind(n_outer_folds=3).fit(repeats, y, clusters=subject).held_out_.beats_baseline
    assert subjects.population_mean().std_error == pytest.approx(y[::4].std(ddof=1) / 30**0.5)


def test_weights_set_the_population_and_zero_leaves_a_row_out(model):
    y, weights = X[:, 0] + NOISE, np.exp(X[:, 0] / 2) * (np.arange(120) >= 20)
    model.fit(X, np.where(weights > 0, y, 1e6), sample_weight=1000 * weights)
    assert model.population_mean().estimate == pytest.approx(np.average(y, weights=weights))
    weighted = model.coef_
    model.fit(X[20:], y[20:], sample_weight=weights[20:])
    np.testing.assert_allclose(weighted, model.coef_, atol=1e-8)


def test_condensed_rows_give_the_fit_to_all_rows():
    Z, weights = np.c_[X[:, :5], X[:, 0], np.ones(120)], RNG.uniform(0, 2, 120)
    rows, y = condensed(Z, NOISE, weights)
    fit = TrainingRows.of(rows, y, np.ones(len(y)), np.array([1])).subsets(
        "", [np.array([0, 2, 6])]
    )
    expected = LinearRegression().fit(Z[:, :3], NOISE, weights).predict(Z[:, :3])
    np.testing.assert_allclose(fit.predictor(Z)[:, 0], expected, atol=1e-7)


@pytest.mark.parametrize(
    ("options", "arguments", "message"),
    [
        ({"unpenalized": ["age"]}, {}, "'age', which is no column"),
        ({"unpenalized": range(70)}, {}, "at most 60"),
        ({}, {"clusters": np.arange(120) % 4}, "Only 4 cluster"),
        ({}, {"clusters": [np.arange(120) % 9, np.arange(120) % 7]}, "one column of clusters"),
        ({}, {"sample_weight": np.arange(120) < 3}, "Only 3 distinct"),
        ({"shapes": "yes"}, {}, "shapes must be"),
    ],
)
def test_bad_input_is_named(options, arguments, message):
    with pytest.raises(InputError, match=message):
        ModelAveragingRegressor(**options).fit(X, NOISE, **arguments)
