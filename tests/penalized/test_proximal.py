"""The first-order solver and its likelihoods, against peers and their own derivatives."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import sparse
from scipy.special import softmax
from sklearn.linear_model import Lasso, LogisticRegression

from oblong.penalized import proximal
from oblong.penalized.held_out import likelihood_of, score_held_out
from oblong.penalized.proximal import ProximalSolver
from oblong.penalized.ridge_path import RidgeProblem
from oblong.penalized.sparse_columns import SparseColumns

RNG = np.random.default_rng(0)
Z = RNG.normal(size=(50, 70))
WEIGHTS = np.r_[np.zeros(5), RNG.uniform(1, 3, 45)]
CLASSES = 1.0 * (Z[:, :3] + RNG.gumbel(size=(50, 3))).argmax(axis=1)
TIMES = np.ceil(3 * RNG.exponential(np.exp(-Z[:, 0])))[:, None]
EVENTS = 1.0 * (RNG.random(50) < 0.7)
LIKELIHOODS = {
    "numbers": likelihood_of(Z[:, 0] + Z[:, -1] ** 2, WEIGHTS, 0, None),
    "two classes": likelihood_of(EVENTS, WEIGHTS, 2, None),
    "classes": likelihood_of(CLASSES, WEIGHTS, 3, None),
    "survival": likelihood_of(EVENTS, WEIGHTS, 0, TIMES),
}


@pytest.fixture(autouse=True)
def solve_exactly(monkeypatch):
    monkeypatch.setattr(proximal, "_FREE_PRECISION", 0.0)
    monkeypatch.setattr(proximal, "_MAX_STEPS", 5000)


@pytest.mark.parametrize("kind", LIKELIHOODS)
def test_scores_and_information_are_the_derivatives(kind):
    likelihood, step = LIKELIHOODS[kind], 1e-4
    predictor, direction = np.split(Z[:, : 2 * likelihood.n_predictors], 2, axis=1)
    low, middle, high = likelihood.values(
        predictor + np.multiply.outer([-step, 0, step], direction)
    )
    scores = likelihood.value_and_scores(predictor)[1]
    assert np.vdot(scores, direction) == pytest.approx((low - high) / (2 * step), rel=1e-6)
    curvature = likelihood.information(predictor, direction[None]).item()
    assert curvature == pytest.approx((low + high - 2 * middle) / step**2, rel=1e-4)
    assert likelihood.weights @ likelihood.losses(predictor) == pytest.approx(middle)


@pytest.mark.parametrize("width", [8, 70])
def test_multinomial_ridge_matches_scikit_learn(width):
    # A column that is far larger is, in effect, not penalised.
    X, factors, free = Z[:, :width], np.where(np.arange(width) == 4, 1e3, 1.0), np.array([4])
    problem, likelihood = RidgeProblem.of(X, free), LIKELIHOODS["classes"]
    fits = ProximalSolver(likelihood, X[:, free], 1e-8).ridge_fits(problem, np.array([1.0, 0.1]))
    peer = LogisticRegression(C=10, solver="newton-cg", tol=1e-10)
    peer.fit(X * factors, CLASSES, likelihood.weights)
    found = softmax(problem.predictor(fits[1]), axis=1)
    assert_allclose(found, peer.predict_proba(X * factors), atol=1e-4)


def test_the_lasso_matches_scikit_learn():
    likelihood = LIKELIHOODS["numbers"]
    solver = ProximalSolver(likelihood, Z[:, :0], 1e-8)
    path = solver.lasso_path(Z, np.array([0.5, 0.2]), 70)
    peer = Lasso(0.2 * np.abs(solver.base_scores.T @ Z).max(), tol=1e-12)
    peer.fit(Z, likelihood.y, WEIGHTS)
    assert_allclose(np.bincount(path.columns, path.slopes[1, 0], 70), peer.coef_, atol=1e-5)


@pytest.mark.parametrize("kind", ["classes", "survival"])
def test_the_lasso_meets_its_optimality_conditions(kind):
    likelihood = LIKELIHOODS[kind]
    solver = ProximalSolver(likelihood, Z[:, [9]], 1e-8)
    path, alpha = solver.lasso_path(Z, np.array([0.4]), 70), 0.4
    alpha *= np.linalg.norm(solver.base_scores.T @ Z, axis=0).max()
    (slopes,), (free,) = path.slopes, path.free
    predictor = Z[:, path.columns] @ slopes.T + free[:, 0] + Z[:, [9]] * free[:, 1]
    pulls = likelihood.value_and_scores(predictor)[1].T @ Z
    assert_allclose(
        pulls[:, path.columns], alpha * slopes / np.linalg.norm(slopes, axis=0), atol=1e-5
    )
    assert_allclose(pulls[:, 9], 0, atol=1e-5)
    assert np.linalg.norm(pulls, axis=0).max() < alpha + 1e-5


def test_the_held_out_deviance_is_the_partial_likelihoods():
    times, predictor = TIMES[:, 0] + RNG.random(50), Z[:, 0]
    found = score_held_out(EVENTS, predictor, [], times=times[:, None])
    events = np.flatnonzero(EVENTS)
    terms = [np.log(np.exp(predictor[times >= times[i]]).sum()) - predictor[i] for i in events]
    assert found.error == pytest.approx(2 * np.mean(terms))
    assert found.baseline_error == pytest.approx(
        2 * np.log((times >= times[events, None]).sum(1)).mean()
    )
    pairs = [predictor[i] > predictor[j] for i in events for j in np.flatnonzero(times > times[i])]
    assert found.concordance == pytest.approx(np.mean(pairs))


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_sparse_columns_act_as_the_standardised_ones(dtype):
    X = (Z * (Z > 1)).astype(dtype)
    X[:, 3], shares = 2, WEIGHTS / WEIGHTS.sum()
    spreads = np.sqrt(shares @ np.square(X - shares @ X))
    expected = (X - shares @ X) / np.where(spreads > 1e-6, spreads, np.inf)
    view = SparseColumns.of(sparse.csr_array(X), WEIGHTS)
    assert_allclose(view[:, np.array([5, 3])], expected[:, [5, 3]], atol=1e-6)
    assert_allclose(view @ Z.T[:, :2], expected @ Z.T[:, :2], atol=1e-4)
    assert_allclose(Z.T[:2] @ view, Z.T[:2] @ expected, atol=1e-4)
