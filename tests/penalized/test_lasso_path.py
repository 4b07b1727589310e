import numpy as np
import pytest
from hypothesis import given, strategies as st
from scipy.special import expit
from sklearn.linear_model import Lasso, LogisticRegression, lasso_path

from oblong.core.losses import LOGISTIC, SQUARED
from oblong.penalized.lasso_path import ScaledColumns, alpha_max, penalized_path

PENALTIES = ["lasso", "scad", "mcp"]
LOSSES = [SQUARED, LOGISTIC]


def problem(n_rows=60, n_columns=150, loss=SQUARED, seed=0):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(n_rows, n_columns)) + 0.7 * rng.normal(size=(n_rows, 1))
    y = X[:, :3] @ [1.5, -1.0, 0.5] + rng.normal(size=n_rows)
    return X, y if loss is SQUARED else (y > 0).astype(float)


def path_of(design, y, last=0.03, **options):
    shared = {key: options[key] for key in ("loss", "column_weights") if key in options}
    alphas = alpha_max(design, y, **shared) * np.geomspace(1, last, 15)
    return penalized_path(design, y, alphas, **{"tol": 1e-10} | options)


def derivative(size, level, penalty):
    if penalty == "scad":
        return np.where(size <= level, level, np.maximum(3.7 * level - size, 0) / 2.7)
    return level if penalty == "lasso" else np.maximum(level - size / 3, 0)


def worst_violation(X, y, path, penalty="lasso", loss=SQUARED, weights=None, costs=1.0):
    a = np.ones(len(y)) / len(y) if weights is None else weights / weights.sum()
    scale = np.sqrt(a @ (X - a @ X) ** 2)
    worst = 0.0
    for alpha, coef, intercept in zip(path.alphas, path.coefs, path.intercepts, strict=True):
        fitted = X @ coef + intercept
        residual = a * (y - (expit(fitted) if loss is LOGISTIC else fitted))
        gradient = residual @ X / scale
        size = np.abs(coef) * scale / (4 if loss is LOGISTIC else 1)
        pull = derivative(size, alpha * costs, penalty)
        gap = np.where(coef == 0, np.abs(gradient) - pull, np.abs(gradient - np.sign(coef) * pull))
        worst = max(worst, gap.max(), abs(residual.sum()))
    return worst


@pytest.mark.parametrize("loss", LOSSES)
@pytest.mark.parametrize("penalty", PENALTIES)
@given(seed=st.integers(0, 1000), n_columns=st.sampled_from([5, 40, 200]))
def test_optimality_conditions_hold(penalty, loss, seed, n_columns):
    X, y = problem(n_columns=n_columns, loss=loss, seed=seed)
    rng = np.random.default_rng(seed)
    X = X * rng.lognormal(size=n_columns) + rng.normal(size=n_columns)
    weights = rng.exponential(size=len(y)) * (rng.random(len(y)) > 0.1)
    costs = rng.uniform(0.5, 2, n_columns)
    costs[4] = 0.0
    path = path_of(
        ScaledColumns.of(X, weights), y, penalty=penalty, loss=loss, column_weights=costs
    )
    assert path.converged
    assert worst_violation(X, y, path, penalty, loss, weights, costs) < 1e-8


@pytest.mark.parametrize("loss", LOSSES)
def test_alpha_max_is_where_the_first_penalised_column_enters(loss):
    X, y = problem(loss=loss)
    costs = np.r_[0.0, np.inf, np.linspace(0.5, 2, 148)]
    options = {"loss": loss, "column_weights": costs}
    top = alpha_max(ScaledColumns.of(X), y, **options)
    path = penalized_path(ScaledColumns.of(X), y, top * np.array([1.0001, 0.999, 0.1]), **options)
    assert np.flatnonzero(path.coefs[0]).tolist() == [0]
    assert np.count_nonzero(path.coefs[1]) == 2
    assert not path.coefs[:, 1].any()


def test_lasso_matches_scikit_learn_without_intercept_or_scaling():
    X, y = problem()
    X = (X + 0.3) * np.linspace(0.5, 3, 150)
    X[:, 7] = 2.0
    path = path_of(ScaledColumns.of(X, fit_intercept=False, standardize=False), y + 3)
    expected = lasso_path(X, y + 3, alphas=path.alphas, tol=1e-14, max_iter=100_000)[1].T
    np.testing.assert_allclose(path.coefs, expected, atol=1e-8)
    assert not path.intercepts.any()


def test_weighted_lasso_matches_scikit_learn():
    X, y = problem()
    weights = np.random.default_rng(1).exponential(size=60)
    path = penalized_path(
        ScaledColumns.of(X, weights, standardize=False), y, np.array([0.05]), tol=1e-11
    )
    peer = Lasso(0.05, tol=1e-14, max_iter=100_000).fit(X, y, weights)
    np.testing.assert_allclose(path.coefs[0], peer.coef_, atol=1e-8)
    assert path.intercepts[0] == pytest.approx(peer.intercept_)
    assert path.losses[0] == pytest.approx(np.average((y - peer.predict(X)) ** 2, 0, weights) / 2)


@pytest.mark.filterwarnings("ignore")
def test_unpenalised_logistic_matches_scikit_learn():
    X, y = problem(300, 6, LOGISTIC)
    path = penalized_path(ScaledColumns.of(X), y, np.zeros(1), loss=LOGISTIC, tol=1e-11)
    peer = LogisticRegression(C=np.inf, solver="newton-cholesky", tol=1e-12).fit(X, y)
    np.testing.assert_allclose(path.coefs[0], peer.coef_[0], atol=1e-8)


def test_mcp_matches_skglm_where_the_problem_is_convex():
    X, y = problem(400, 12)
    X = (X - X.mean(axis=0)) / X.std(axis=0)
    assert np.linalg.eigvalsh(X.T @ X / 400)[0] > 1 / 3
    path = penalized_path(ScaledColumns.of(X), y, np.array([0.15]), penalty="mcp", tol=1e-11)
    # From skglm 0.5: MCPRegression(alpha=0.15, gamma=3, tol=1e-12).fit(X, y).coef_
    peer = [1.8767542635884369, -1.2466894242273323, 0.6189257812107266, *[0.0] * 9]
    np.testing.assert_allclose(path.coefs[0], peer, atol=1e-8)


@pytest.mark.parametrize("loss", LOSSES)
@pytest.mark.parametrize("penalty", PENALTIES)
def test_integer_weights_equal_repeated_rows(penalty, loss):
    X, y = problem(100, 30, loss)
    counts = np.random.default_rng(2).integers(0, 4, 100)
    options = {"penalty": penalty, "loss": loss, "last": 0.15}
    weighted = path_of(ScaledColumns.of(X, counts), y, **options)
    repeated = path_of(ScaledColumns.of(X.repeat(counts, axis=0)), y.repeat(counts), **options)
    np.testing.assert_allclose(weighted.coefs, repeated.coefs, atol=1e-7)


@pytest.mark.parametrize("penalty", PENALTIES)
def test_duplicate_columns_and_a_saturated_fit_converge(penalty):
    X, y = problem(15, 25)
    X = np.c_[X, X, -X[:, :3]]
    path = path_of(ScaledColumns.of(X), y, penalty=penalty, last=1e-5)
    assert path.converged
    assert worst_violation(X, y, path, penalty) < 1e-8


def test_a_column_constant_on_the_weighted_rows_gets_no_slope():
    X, y = problem()
    X[:, 0] = np.r_[5.0, np.full(59, 0.1)]
    assert not path_of(ScaledColumns.of(X, np.r_[0.0, np.ones(59)]), y).coefs[:, 0].any()


def test_a_gram_matrix_can_be_given_by_its_factor():
    X, y = problem(200, 8)
    R = np.linalg.cholesky(X.T @ X).T
    design = ScaledColumns.of(R, fit_intercept=False, standardize=False)
    coef = penalized_path(design, np.linalg.solve(R.T, X.T @ y), np.array([30 / 8])).coefs[0]
    peer = Lasso(30 / 200, fit_intercept=False, tol=1e-14).fit(X, y)
    np.testing.assert_allclose(coef, peer.coef_, atol=1e-9)


def test_the_path_ends_at_its_limits_and_reports_a_cap_on_steps():
    X, y = problem()
    whole = path_of(ScaledColumns.of(X), y)
    sizes = np.count_nonzero(whole.coefs, axis=1)
    assert len(path_of(ScaledColumns.of(X), y, max_nonzero=10).alphas) == np.argmax(sizes > 10)
    assert len(path_of(ScaledColumns.of(X), y, min_loss=whole.losses[5] * 1.001).alphas) == 5
    assert not penalized_path(ScaledColumns.of(X), y, whole.alphas[-1:], max_iter=1).converged


def test_a_huge_offset_changes_only_the_intercept():
    X, y = problem()
    X = np.round(X * 64) / 64
    near, far = (path_of(ScaledColumns.of(X + offset), y) for offset in (0.0, 2.0**36))
    assert far.converged
    np.testing.assert_allclose(far.coefs, near.coefs, atol=1e-7)


def test_logistic_converges_beside_a_far_outlier():
    X, y = problem(200, 3, LOGISTIC)
    expected = penalized_path(ScaledColumns.of(X[1:]), y[1:], np.zeros(1), loss=LOGISTIC, tol=1e-12)
    X[0, 0], y[0] = 1e7, 1.0
    path = penalized_path(
        ScaledColumns.of(X), y, np.zeros(1), loss=LOGISTIC, tol=1e-12, max_iter=100
    )
    assert path.converged
    np.testing.assert_allclose(path.coefs, expected.coefs, rtol=1e-4)
