"""Several classes, survival times, short lists and sparse columns."""

import tracemalloc

import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure
from numpy.testing import assert_allclose
from scipy import sparse
from scipy.special import expit, softmax
from scipy.stats import CensoredData, ecdf
from sklearn.metrics import log_loss

import oblong
from oblong import (
    InputError,
    ModelAveragingClassifier,
    ModelAveragingRegressor,
    ModelAveragingSurvival,
)
from oblong.wide import sample

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")


def subtypes(n_rows, n_columns, seed=0, square=0.0):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(n_rows, n_columns))
    scores = np.c_[2 * X[:, 0], 2 * X[:, 1], square * (X[:, 2] ** 2 - 1)]
    labels = np.array(["basal", "her2", "luminal"])[
        (scores + rng.gumbel(size=scores.shape)).argmax(1)
    ]
    return X, labels, softmax(scores, axis=1)


def lifetimes(n_rows, n_columns, seed=0):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(n_rows, n_columns))
    risks = np.exp(0.8 * X[:, 0] - 0.8 * X[:, 1])
    times, ends = rng.exponential(1 / risks), rng.exponential(2, n_rows)
    return X, np.c_[np.minimum(times, ends), times < ends], risks


@pytest.mark.parametrize(("shape", "square", "slack"), [((200, 250), 0, 0.1), ((1500, 6), 2, 0.02)])
def test_probabilities_of_several_classes_are_near_the_truth(shape, square, slack, tmp_path):
    model = ModelAveragingClassifier(n_folds=5).fit(*subtypes(*shape, square=square)[:2])
    X, y, truth = subtypes(3000, shape[1], 1, square)
    found = model.predict_proba(X)
    assert log_loss(y, found) < log_loss(y, truth) + slack
    assert model.held_out_.error == pytest.approx(log_loss(y, found), abs=slack + 0.03)
    assert model.held_out_.confusion.sum() == shape[0]
    assert "as luminal" in str(model.summary())
    oblong.save(model, tmp_path / "model.npz")
    loaded = oblong.load(tmp_path / "model.npz")
    assert_allclose(loaded.predict_proba(X), found)
    assert str(loaded.summary()) == str(model.summary())
    ax = oblong.plot(model, Figure().subplots(), kind="confusion", data=X, y=y)
    assert sum(int(text.get_text().replace(",", "")) for text in ax.texts) == 3000


def test_declared_classes_and_missing_labels():
    X, y, _ = subtypes(1500, 4)
    labels = pd.Series(pd.Categorical(y, ["luminal", "basal", "her2"]))
    labels[np.random.default_rng(1).random(1500) > expit(X[:, 0])] = None
    model = ModelAveragingClassifier(shapes=False, n_folds=3).fit(X, labels)
    assert_allclose(model.decision_function(X), X @ model.coef_.T + model.intercept_)
    assert model.coef_[:, :2].argmax(axis=0).tolist() == [0, 1]
    found, shares = model.population_mean(), (y[:, None] == model.classes_).mean(axis=0)
    assert ((found.conf_low < shares) & (shares < found.conf_high)).all()
    assert (labels.dropna() == "basal").mean() > found.conf_high[0]
    assert found.estimate.sum() == pytest.approx(1)
    estimates = model.tidy().set_index("term").estimate
    assert estimates["her2: x1"] == model.coef_[1, 1]


def test_a_lone_row_of_a_class_and_a_pure_batch_keep_finite_odds():
    X, y, _ = subtypes(60, 20)
    X[:, 5], y[:6], y[-1] = np.arange(60) < 6, "basal", "other"
    with pytest.warns(oblong.DataWarning, match="'other' occurs in only 1 row"):
        model = ModelAveragingClassifier(unpenalized=[5], n_outer_folds=3, n_folds=3).fit(X, y)
    assert np.abs(model.decision_function(X)).max() < 20
    with pytest.raises(InputError, match="one for every two rows"):
        ModelAveragingClassifier().fit(X, np.arange(60) % 40)


def test_survival_curves_are_near_the_truth():
    X, y, _ = lifetimes(300, 100)
    model = ModelAveragingSurvival(n_folds=5).fit(X, y)
    kaplan_meier = ecdf(CensoredData.right_censored(y[:, 0], y[:, 1] == 0)).sf.evaluate([0.3, 1])
    assert_allclose(model.survival(X, [0.3, 1]).mean(axis=0), kaplan_meier, atol=0.02)
    X, y, risks = lifetimes(2000, 100, seed=1)
    assert model.held_out_.concordance == pytest.approx(model.score(X, y), abs=0.04)
    found = model.survival(X, [0, 0.3, 1, 1e9])
    truth = np.exp(-np.outer(risks, [0, 0.3, 1]))
    assert np.abs(found[:, :3] - truth).mean() < np.abs(truth - truth.mean(axis=0)).mean() / 2
    assert np.isnan(found[:, 3]).all()
    with pytest.raises(InputError, match="negative"):
        model.survival(X, -1)
    with pytest.raises(InputError, match="Only 3 row"):
        model.fit(X[:40], np.c_[y[:40, 0], np.arange(40) < 3])


def test_only_the_order_of_the_times_matters_and_spells_may_be_split():
    X, y, _ = lifetimes(80, 10)
    model = ModelAveragingSurvival(n_folds=4, shapes=False)
    expected = model.fit(X, y).coef_
    structured = np.rec.fromarrays([y[:, 1] > 0, np.sqrt(y[:, 0])], names="event,time")
    assert_allclose(model.fit(X, structured).coef_, expected, atol=1e-9)
    early, late = np.c_[0 * y[:, 0], y[:, 0] / 2, 0 * y[:, 0]], np.c_[y[:, 0] / 2, y]
    model.fit(np.vstack([X, X]), np.vstack([early, late]), clusters=np.arange(160) % 80)
    assert_allclose(model.coef_, expected, atol=0.12)  # The folds differ.


def test_the_finding_says_whether_the_other_columns_add_to_the_unpenalised():
    X, y, _ = lifetimes(200, 60)
    model = ModelAveragingSurvival(unpenalized=[0, 1], n_folds=5).fit(X, y)
    alone = f"columns alone, which have concordance {model.unpenalized_held_out_.concordance:.3f}"
    assert f"does not clearly beat the unpenalised {alone}" in model.summary().finding
    finding = model.set_params(unpenalized=[0]).fit(X, y).summary().finding
    assert "also beats the unpenalised" in finding
    assert "most through 'x1'" in finding


@pytest.mark.parametrize("kind", ["numbers", "classes", "survival"])
def test_a_short_list_has_the_true_columns_and_no_others_get_slopes(kind):
    X, y, _ = (lifetimes if kind == "survival" else subtypes)(150, 120)
    estimator = {"survival": ModelAveragingSurvival, "classes": ModelAveragingClassifier}
    y = X[:, 0] + X[:, 1] + X[::-1, -1] if kind == "numbers" else y
    model = estimator.get(kind, ModelAveragingRegressor)(max_features=3, unpenalized=[7], n_folds=4)
    model.fit(X, y)
    assert {"x0", "x1", "x7"} <= set(model.selected_features_)
    assert np.atleast_2d(model.coef_).any(axis=0).sum() == len(model.selected_features_) <= 4
    assert model.held_out_.error < 1.1 * model.full_held_out_.error
    assert "with all 120, the average has" in model.summary().finding


def test_a_short_list_from_noise_does_not_flatter_itself():
    rng, model = np.random.default_rng(0), ModelAveragingRegressor(max_features=5, n_folds=5)
    found = [
        model.fit(rng.normal(size=(50, 300)), rng.normal(size=50)).held_out_ for _ in range(10)
    ]
    assert np.mean([own.r_squared for own in found]) < 0.01
    with pytest.raises(InputError, match="max_features is for the cross-fitted"):
        model.set_params(method="jackknife").fit(np.eye(20), np.arange(20))


def counts(n_rows, n_columns, density):
    rng = np.random.default_rng(0)
    X = sparse.random_array((n_rows, n_columns), density=density, format="csr", rng=rng)
    signal = X[:, :40] @ np.resize([2.0, -2.0], 40)
    return X, signal, signal + 0.5 * rng.normal(size=n_rows)


@pytest.mark.parametrize("kind", ["numbers", "two classes", "classes", "survival"])
def test_sparse_columns_predict_as_dense_ones_do(kind, monkeypatch):
    X, _, y = counts(500, 80, 0.1)
    options = {"unpenalized": [3], "n_folds": 3, "shapes": False}
    if kind == "survival":
        model, y = ModelAveragingSurvival(**options), np.exp(-y)
    else:
        model = (ModelAveragingRegressor if kind == "numbers" else ModelAveragingClassifier)(
            **options
        )
        y = y if kind == "numbers" else np.digitize(y, [0] if kind == "two classes" else [-1, 1])
        y = np.where((X[:, [50]].toarray()[:, 0] > 0) & (np.arange(500) % 3 > 0), np.nan, y)
    dense = model.fit(X.toarray(), y).result_
    assert_allclose(model.fit(X, y).result_.slopes, dense.slopes, atol=1e-9)
    monkeypatch.setattr(sample, "_SMALL_SPARSE_CELLS", 0)
    found = model.fit(X.astype(np.float32), y).result_
    assert found.held_out.error < 1.1 * dense.held_out.error  # It has no forward selection.
    assert_allclose(found.missingness.propensity, dense.missingness.propensity, atol=1e-3)
    assert_allclose(model.predict(X), model.predict(X.toarray()), atol=1e-9)


def test_a_large_sparse_matrix_is_never_made_dense():
    X, signal, y = counts(4000, 4000, 0.01)
    model = ModelAveragingRegressor(n_folds=3)
    model.fit(X[:50, :50], y[:50])  # Loading the kernels takes memory of its own.
    tracemalloc.start()
    try:
        predictions = model.fit(X, y).predict(X)
        assert tracemalloc.get_traced_memory()[1] < 8 * np.prod(X.shape) / 5
    finally:
        tracemalloc.stop()
    assert np.corrcoef(predictions, signal)[0, 1] > 0.95
