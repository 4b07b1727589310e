"""The default factor model, the Gaussian filling and the heads, against plain implementations."""

import numpy as np
import pytest
from hypothesis import given, strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy.spatial.distance import cdist
from sklearn.linear_model import Lasso, LinearRegression, RidgeCV

from oblong import BlockImputer, ConvergenceWarning, ImputedFactorRegressor
from oblong.blocks import patterns
from oblong.blocks.filling import filled_columns
from oblong.blocks.kernels import invert_packed
from oblong.blocks.packed import unpack
from oblong.simulate import missing_blocks


def standardised(X):
    return (X - np.nanmean(X, axis=0)) / np.nanstd(X, axis=0)


def plain_variational_em(Z):
    """One row and one column at a time. Returns the filled table, noise, factors and rounds."""
    seen, (n, q) = ~np.isnan(Z), Z.shape
    r = max(1, min(20, n // 3, q // 2))
    _, d, vt = np.linalg.svd(np.nan_to_num(Z), full_matrices=False)
    L, psi, m, C = vt[:r].T * d[:r] / np.sqrt(n), np.full(q, 0.5), np.zeros(q), np.zeros((q, r, r))
    v, before = (L**2).mean(axis=0), np.inf

    def scores():
        second = (L[:, :, None] * L[:, None] + C) / psi[:, None, None]
        V = np.array([np.linalg.inv(np.eye(len(v)) + second[o].sum(axis=0)) for o in seen])
        return np.einsum("ijk,ik->ij", V, np.nan_to_num((Z - m) / psi) @ L), V

    for rounds in range(1, 201):  # noqa: B007
        W, V = scores()
        for j, rows in enumerate(seen.T):
            z = Z[rows, j] - m[j]
            A, h = W[rows].T @ W[rows] + V[rows].sum(axis=0), z @ W[rows]
            C[j] = np.linalg.inv(A / psi[j] + np.diag(1 / v))
            L[j] = C[j] @ h / psi[j]
            squares = z @ z - 2 * L[j] @ h + np.trace(A @ (np.outer(L[j], L[j]) + C[j]))
            psi[j] = max((squares + 1) / (rows.sum() + 2), 0.005)
            m[j] = np.mean(Z[rows, j] - W[rows] @ L[j])
        fit = m + W @ L.T
        m = m + L @ W.mean(axis=0)
        T = np.linalg.cholesky(np.cov(W.T, bias=True) + V.mean(axis=0))
        v, R = np.linalg.eigh(T.T @ (L.T @ L / q + C.mean(axis=0)) @ T)
        kept = ((L @ T @ R) ** 2 / psi[:, None]).sum(axis=0) > 0.01
        basis = (T @ R)[:, kept]
        L, C, v = L @ basis, basis.T @ C @ basis, v[kept]
        if kept.all() and np.sqrt(np.mean((fit - before) ** 2)) < 1e-3:
            break
        before = fit
    return np.where(seen, Z, m + scores()[0] @ L.T), psi, len(v), rounds


def plain_gaussian_em(F, gaps):
    F, (n, q) = F.copy(), F.shape
    C = np.zeros((q, q))
    for _ in range(10):
        m, S, C = F.mean(axis=0), np.cov(F.T, bias=True) + C / n, np.zeros((q, q))
        for u in np.unique(gaps, axis=0):
            o, rows = ~u, (gaps == u).all(axis=1)
            B = np.linalg.solve(S[o][:, o] + o.sum() / n * np.eye(o.sum()), S[o][:, u])
            F[np.ix_(rows, u)] = m[u] + (F[rows][:, o] - m[o]) @ B
            C[np.ix_(u, u)] += rows.sum() * (S[u][:, u] - S[u][:, o] @ B)
    return F


def unbounded(method):
    return BlockImputer(method=method, possible_values=False)


@given(st.integers(1, 24), st.integers(1, 70))
def test_packed_inverses(size, count):
    roots = np.random.default_rng(size).normal(size=(count, size, size + 3))
    matrices = roots @ roots.mT
    packed = matrices[:, *np.tril_indices(size)].copy()
    invert_packed(packed, size)
    assert_allclose(unpack(packed, size), np.linalg.inv(matrices), atol=1e-8)


@pytest.mark.parametrize("design", ["base", "none", "scatter"])
def test_variational_em_matches_a_plain_one(design):
    Z = standardised(missing_blocks(90, 8, design=design).X)
    filled, noise, n_factors, rounds = plain_variational_em(Z)
    model = unbounded("em").fit(Z)
    assert (model.n_factors_, model.n_iter_) == (n_factors, rounds)
    # The plain version ignores the doubt that recentring passes from loadings to means.
    assert_allclose(model.result_.filler.factors.noise, noise, rtol=1e-4)
    # A fitted model keeps the loadings' variances but not their small covariances.
    assert_allclose(model.transform(Z), filled, atol=0.02)


@pytest.mark.parametrize(
    ("n_samples", "source_size", "design"),
    [(80, 6, "base"), (60, 70, "base"), (60, 8, "none"), (150, 8, "scatter")],
)
def test_gaussian_filling_matches_a_plain_one(n_samples, source_size, design):
    Z = standardised(missing_blocks(n_samples, source_size, design=design).X)
    expected = plain_gaussian_em(unbounded("em").fit_transform(Z), np.isnan(Z))
    assert_allclose(unbounded("gaussian").fit_transform(Z), expected, atol=1e-9)


@pytest.mark.parametrize("shape", [(120, 10), (40, 30)])
def test_ridge_head_is_leave_one_out_ridge_on_the_filled_table(shape):
    data = missing_blocks(*shape)
    model = ImputedFactorRegressor(fill="factor").fit(data.X, data.y)
    filled = unbounded("em").fit_transform(standardised(data.X))
    peer = RidgeCV([model.result_.head.penalty]).fit(filled, data.y)
    assert peer.best_score_ > 1.02 * RidgeCV(np.logspace(-4, 6, 99)).fit(filled, data.y).best_score_
    assert_allclose(model.predict(data.X), peer.predict(filled), atol=1e-9)
    assert_allclose(model.result_.head.left_out_r_squared, 1 + peer.best_score_ / data.y.var())


def factors_and_remainder(model, X):
    """Of a complete table: the scores, and what a regression on them leaves of the columns."""
    W, Z = model.transform(X), standardised(X)
    return W, Z - LinearRegression().fit(W, Z).predict(W)


@pytest.mark.parametrize("shape", [(120, 10), (150, 60)])
def test_factor_head_maximises_the_restricted_likelihood(shape):
    data = missing_blocks(*shape, design="dense")
    model = ImputedFactorRegressor(head="factor", n_factors=3).fit(data.full, data.y)
    W, U = factors_and_remainder(model, data.full)
    others = np.linalg.svd(np.column_stack([np.ones(len(W)), W]))[0][:, 4:]
    e, vectors = np.linalg.eigh(others.T @ U @ U.T @ others)
    t = vectors.T @ others.T @ data.y
    k = min(
        np.append(0, np.logspace(-3, 2, 26)) / e.mean(),
        key=lambda k: len(e) * np.log(np.sum(t**2 / (1 + k * e))) + np.log1p(k * e).sum(),
    )
    assert_allclose(model.result_.head.penalty, 1 / k)
    own = U @ np.linalg.solve(U.T @ U + np.eye(U.shape[1]) / k, U.T @ data.y)
    expected = own + LinearRegression().fit(W, data.y - own).predict(W)
    assert_allclose(model.predict(data.full), expected, atol=1e-8)


def test_sparse_head_is_a_lasso_beside_the_factors_and_finds_the_columns_that_matter():
    data = missing_blocks(300, 20, design="sparse")
    model = ImputedFactorRegressor(head="sparse", n_factors=3).fit(data.full, data.y)
    W, U = factors_and_remainder(model, data.full)
    lasso = Lasso(model.result_.head.penalty, tol=1e-12).fit(U, data.y)
    expected = U @ lasso.coef_ + LinearRegression().fit(W, data.y).predict(W)
    assert_allclose(model.predict(data.full), expected, atol=1e-5)
    assert set(np.argsort(-model.coef_)[:5]) == {0, 1, 20, 21, 40}


def test_neighbours_fill_a_source_from_the_five_nearest_rows_that_have_it():
    data = missing_blocks(100, 10, design="none")
    model = ImputedFactorRegressor(fill="neighbours").fit(data.X, data.y)
    filler, lacks = model.result_.imputation.filler, np.isnan(data.X[:, 0])
    fitted = filler.factors.mean + model.transform(data.X) @ model.loadings_.T
    nearest = np.argsort(cdist(fitted[lacks], fitted[~lacks]))[:, :5]
    expected = fitted[~lacks][nearest].mean(axis=1)
    assert_allclose(filled_columns(filler, data.X)[lacks, :10], expected[:, :10], atol=1e-12)


def test_auto_fill_takes_the_lower_leave_one_out_error():
    winners = set()
    for seed in range(6):
        data = missing_blocks(80, 12, random_state=seed)
        X, y = data.X, data.y
        fits = {
            fill: ImputedFactorRegressor(fill=fill).fit(X, y) for fill in ["factor", "neighbours"]
        }
        winner = max(fits, key=lambda fill: fits[fill].result_.head.left_out_r_squared)
        assert_array_equal(ImputedFactorRegressor().fit(X, y).predict(X), fits[winner].predict(X))
        winners.add(winner)
    assert len(winners) == 2


@pytest.mark.parametrize("head", ["ridge", "factor", "sparse", "ols"])
def test_coefficients_apply_to_the_filled_row_in_its_own_units(head):
    data = missing_blocks(120, 10, design="scales")
    model = ImputedFactorRegressor(head=head, fill="gaussian").fit(data.X, data.y)
    filled = unbounded("gaussian").fit_transform(data.X)
    assert_allclose(model.predict(data.X), model.intercept_ + filled @ model.coef_, atol=1e-9)
    assert_array_equal(model.tidy()["estimate"], [model.intercept_, *model.coef_])


def test_rows_without_a_response_inform_only_the_factors():
    data = missing_blocks(150, 10)
    answered = np.arange(150) < 60
    model = ImputedFactorRegressor(fill="factor").fit(data.X, np.where(answered, data.y, np.nan))
    filled = unbounded("em").fit_transform(standardised(data.X))
    peer = RidgeCV([model.result_.head.penalty]).fit(filled[answered], data.y[answered])
    assert_allclose(model.predict(data.X), peer.predict(filled), atol=1e-9)


def test_caps_are_reported():
    rng = np.random.default_rng(0)
    rich = rng.normal(size=(150, 25)) @ rng.normal(size=(25, 100)) + rng.normal(size=(150, 100))
    assert "cap of 20" in str(BlockImputer(method="em").fit(rich).summary())
    assert "cap of" not in str(BlockImputer(method="em").fit(missing_blocks(2000, 15).X).summary())
    with pytest.warns(ConvergenceWarning, match="max_iter"):
        BlockImputer(method="em", max_iter=2).fit(rich)


@given(
    st.integers(0, 1000),
    st.sampled_from(["base", "none", "scatter"]),
    st.sampled_from(["em", "gaussian"]),
)
def test_filling_follows_units_signs_and_order_of_columns(seed, design, method):
    rng, X = np.random.default_rng(seed), missing_blocks(60, 5, design=design, random_state=seed).X
    scale = rng.choice([-1, 1], 15) * 10 ** rng.uniform(-100, 100, 15)
    shift, order = rng.uniform(-1e3, 1e3, 15), rng.permutation(15)
    moved = np.asfortranarray(((X + shift) * scale)[:, order])
    found = BlockImputer(method=method).fit_transform(moved) / scale[order] - shift[order]
    assert_allclose(found, BlockImputer(method=method).fit_transform(X)[:, order], atol=1e-8)


@given(st.floats(-100, 100), st.sampled_from(["ridge", "factor", "sparse", "ols"]))
def test_predictions_follow_the_units_of_the_response(power, head):
    data, model = missing_blocks(60, 5, design="sparse"), ImputedFactorRegressor(head=head)
    expected = model.fit(data.X, data.y).predict(data.X)
    found = model.fit(data.X, (data.y + 7) * 10**power).predict(data.X)
    assert_allclose(found / 10**power - 7, expected, atol=1e-6)


@pytest.mark.parametrize("fill", ["neighbours", "gaussian"])
def test_threads_and_the_size_of_their_parts_do_not_matter(fill, monkeypatch):
    data, model = missing_blocks(140, 12, design="scatter"), ImputedFactorRegressor(fill=fill)
    expected = model.fit(data.X, data.y).predict(data.X)
    monkeypatch.setattr(patterns, "_MAX_PART", 16)
    monkeypatch.setenv("OBLONG_NUM_THREADS", "3")
    assert_allclose(model.fit(data.X, data.y).predict(data.X), expected, atol=1e-9)
