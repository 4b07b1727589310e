import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.special import expit, softmax
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.metrics import confusion_matrix, log_loss, mean_squared_error, roc_auc_score

from oblong import InputError
from oblong.core.folds import split_folds
from oblong.core.losses import LOGISTIC
from oblong.core.rows.variables import TermSpan, Variables
from oblong.penalized.held_out import score_held_out
from oblong.penalized.ridge_path import RidgeProblem
from oblong.penalized.unpenalized import find_columns, softened_labels

RNG = np.random.default_rng(0)
Z = RNG.normal(size=(60, 90))
Y = Z[:, 0] - Z[:, 1] + RNG.normal(size=60)
EVENTS = (Y > 0.5).astype(float)
WEIGHTS = np.r_[np.zeros(6), RNG.uniform(1, 3, 54)]
FOLDS = [rows for _, rows in split_folds(60, 5, RNG)]


def test_folds_keep_clusters_whole_and_spread_classes():
    clusters, classes = np.arange(120) // 3 * 7, np.arange(120) < 30
    folds = split_folds(120, 5, np.random.default_rng(0), strata=classes, clusters=clusters)
    assert sorted(np.concatenate([rows for _, rows in folds])) == list(range(120))
    for training, rows in folds:
        assert not set(clusters[training]) & set(clusters[rows])
        assert (len(rows), classes[rows].sum()) == (24, 6)


def test_figures_match_scikit_learn():
    weights, tied = WEIGHTS + 1, Z[:, 0].round(1)
    classes = score_held_out(EVENTS, tied, FOLDS, two_classes=True, weights=weights)
    assert classes.auc == pytest.approx(roc_auc_score(EVENTS, tied, sample_weight=weights))
    assert classes.error == pytest.approx(log_loss(EVENTS, expit(tied), sample_weight=weights))
    numbers = score_held_out(Y, Z[:, 0] - Z[:, 1], FOLDS)
    assert numbers.error == pytest.approx(mean_squared_error(Y, Z[:, 0] - Z[:, 1]))
    assert "model beats the mean" in numbers.finding()
    assert "does not beat the mean" in score_held_out(Y, Z[:, 5], FOLDS).finding()


def test_repeating_each_row_in_its_cluster_adds_no_evidence():
    once = score_held_out(Y, Z[:, 0], FOLDS)
    folds, clusters = [np.r_[rows, rows + 60] for rows in FOLDS], np.arange(120) % 60
    twice = score_held_out(np.tile(Y, 2), np.tile(Z[:, 0], 2), folds, clusters=clusters)
    assert_allclose([twice.std_error, twice.evidence], [once.std_error, once.evidence])


@pytest.mark.parametrize("width", [8, 90])
def test_ridge_paths_match_scikit_learn(width):
    # A column that is a million times larger is, in effect, not penalised.
    X, stretch = Z[:, :width], np.where(np.arange(width) == 2, 1e5, 1.0)
    problem, penalties = RidgeProblem.of(X, np.array([2])), np.array([1.0, 0.05])
    shares = WEIGHTS / WEIGHTS.sum()
    fits = problem.path(Y, penalties, weights=WEIGHTS)
    peer = Ridge(0.05, solver="svd").fit(X * stretch, Y, shares)
    assert_allclose(problem.slopes(fits[1])[0], peer.coef_ * stretch, atol=1e-7)
    assert_allclose(problem.predictor(fits)[:, 1], peer.predict(X * stretch), atol=1e-7)
    fits = problem.path(EVENTS, penalties, loss=LOGISTIC, weights=WEIGHTS)
    peer = LogisticRegression(C=20, solver="newton-cholesky", tol=1e-10)
    peer.fit(X * stretch, EVENTS, shares)
    slopes, intercept = problem.slopes(fits[1])
    assert_allclose([intercept, *slopes], [*peer.intercept_, *peer.coef_[0] * stretch], atol=1e-5)


def test_a_batch_without_events_gains_one_average_row():
    batch = (np.arange(60) < 4).astype(float)
    events = EVENTS * (1 - batch)
    labels = softened_labels(events, batch[:, None], np.ones(60))
    assert_allclose(labels[:4], events.mean() / 5)


def test_columns_are_found_by_position_name_or_term():
    labels = ["age", "site[T.b]", "site[T.c]", "gene"]
    variables = Variables(labels, terms=(TermSpan("site", 1, 3, ("site",), ("site",)),))
    assert find_columns(["site", 3], variables).tolist() == [1, 2, 3]
    assert find_columns("site[T.c]", variables).tolist() == [2]
    with pytest.raises(InputError, match="Did you mean 'age'"):
        find_columns(["Age"], variables)


def test_several_classes_match_scikit_learn():
    y, scores = (Z[:, :3] + Z[:, 3:6]).argmax(axis=1), 1.5 * Z[:, :3]
    weights, chances = WEIGHTS + 1, softmax(scores, axis=1)
    found = score_held_out(1.0 * y, scores, FOLDS, classes=np.array([*"abc"]), weights=weights)
    assert found.error == pytest.approx(log_loss(y, chances, sample_weight=weights))
    area = roc_auc_score(y, chances, multi_class="ovr", sample_weight=weights)
    assert found.auc == pytest.approx(area)
    assert_allclose(found.confusion, confusion_matrix(y, scores.argmax(axis=1)))
    assert list(found.tables()[0].columns) == ["observed", "as a", "as b", "as c"]
    assert "model beats the classes' shares" in found.finding()
    assert not score_held_out(1.0 * y, Z[:, 7:10], FOLDS, classes=found.classes).beats_baseline
