"""The default procedure against plain implementations, statsmodels and published data."""

from dataclasses import astuple
from itertools import combinations_with_replacement

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from hypothesis import given, strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy.optimize import minimize
from statsmodels.stats.diagnostic import het_white

from oblong import RandomCoefficientRegressor
from oblong.core.rows.block import Block
from oblong.core.rows.inputs import as_matrix
from oblong.core.rows.memory import MemoryRows
from oblong.simulate import random_slopes
from oblong.slopes.barrier import nearest_semidefinite
from oblong.slopes.entries import entries_of
from oblong.slopes.means import fit_means
from oblong.slopes.moments import NormalEquations, squared_residuals
from oblong.slopes.pilot import fit_pilot
from oblong.slopes.sample import WeightedRows
from oblong.slopes.stepwise import Criterion, df_corrections, search
from oblong.slopes.units import StandardUnits


def fit(X, y, **options):
    return RandomCoefficientRegressor(**options).fit(X, y)


def products(design):
    rows, columns = np.tril_indices(design.shape[1])
    return design[:, rows] * design[:, columns] * np.where(rows == columns, 1, 2)


def standard_design(X):
    return sm.add_constant((X - X.mean(axis=0)) / X.std(axis=0))


@pytest.mark.parametrize("n_features", [1, 2, 7])
def test_moments_equal_the_explicit_design(n_features):
    rng = np.random.default_rng(0)
    X, y = rng.normal(3, 2, (777, n_features)), rng.normal(size=777)
    design, size = standard_design(X), n_features + 1
    root = rng.normal(size=(size, size)) / size
    h = np.maximum(np.square(design @ root).sum(axis=1), 0.1)
    units = StandardUnits(np.append(X.mean(axis=0), 0), np.append(X.std(axis=0), 1))

    rows = MemoryRows(Block(as_matrix(X), y))
    sample = WeightedRows.of(rows, fit_pilot(rows), units, np.arange(size))
    fitted = fit_means(sample, rng.normal(size=size) / 10, root @ root.T).coefficients
    found = squared_residuals(sample, fitted, root @ root.T)

    means = sm.WLS(y, design, 1 / h).fit()
    V, ratios = products(design) / h[:, None], means.resid**2 / h
    assert_allclose(found.means, means.params, atol=1e-12)
    assert_allclose(found.equations.gram, V.T @ V, rtol=1e-11, atol=1e-9)
    assert_allclose(found.equations.target, V.T @ ratios, rtol=1e-11, atol=1e-9)
    assert found.dispersion == pytest.approx(np.mean((ratios - 1) ** 2))


@pytest.mark.parametrize("seed", range(6))
def test_no_single_move_improves_on_the_search(seed):
    data = random_slopes(4000, 5, pattern="dense", random_state=seed)
    X = data.X + 0.5 * data.X[:, :1]
    X[:, 4] = X[:, 4] > 0
    design = standard_design(X)
    V, z = products(design), sm.OLS(data.y, design).fit().resid ** 2
    z, index = z / z.std(), entries_of(6).index

    def plain_score(support):
        solution, _, rank, _ = np.linalg.lstsq(V[:, support], z, rcond=1e-9)
        size = rank - support[index.diagonal()[1:5]].sum() / 2
        return np.sum((z - V[:, support] @ solution) ** 2) + np.log(len(z)) * size

    equations = NormalEquations(V.T @ V, V.T @ z)
    criterion = Criterion(equations, np.log(len(z)), df_corrections(np.arange(6) == 5))
    support = search(criterion, np.arange(21) == 0 if seed % 2 else np.ones(21, dtype=bool))

    assert criterion.score(support) + z @ z == pytest.approx(plain_score(support))
    for k, m in combinations_with_replacement(range(1, 6), 2):
        more, fewer = support.copy(), support.copy()
        more[index[[k, k, m, m, k], [0, k, 0, m, m]]] = True
        fewer[index[k] if k == m else index[k, m]] = False
        assert min(plain_score(more), plain_score(fewer)) > plain_score(support) - 1e-5


def test_refit_without_weights_clips_the_eigenvalues():
    entries, matrix = entries_of(4), np.random.default_rng(0).normal(size=(4, 4))
    values, axes = np.linalg.eigh(matrix + matrix.T)
    gram, support = 1e4 * np.diag(entries.counts), np.ones(10, dtype=bool)
    found = nearest_semidefinite(gram, entries.vector(matrix + matrix.T), support)
    assert_allclose(entries.matrix(found), axes * values.clip(0) @ axes.T, atol=1e-6)


def test_refit_with_a_zero_matches_a_general_optimiser():
    entries, rng = entries_of(3), np.random.default_rng(1)
    support = np.arange(6) != entries.index[2, 1]
    root, free = rng.normal(size=(30, 5)), np.array([1, 1.2, 1, 0.7, 0.3])

    def distance(theta):
        return np.sum((root @ (theta - free)) ** 2)

    def least_eigenvalue(theta):
        return np.linalg.eigvalsh(entries.matrix(np.insert(theta, 4, 0)))[0]

    limit = {"type": "ineq", "fun": least_eigenvalue}
    expected = minimize(distance, [2, 0, 2, 0, 2], constraints=limit, tol=1e-12).x
    assert_allclose(nearest_semidefinite(root.T @ root, free, support), expected, atol=1e-5)


def test_three_rounds_match_statsmodels_on_the_true_support():
    data = random_slopes(20_000, 4)
    model, design = fit(data.X, data.y), sm.add_constant(data.X)
    V, h = products(design[:, :3]), np.ones(len(design))
    for _ in range(3):
        squares = sm.WLS(data.y, design, 1 / h).fit().resid ** 2
        second = sm.WLS(squares, V, 1 / h**2).fit(cov_type="HC0")
        whole = sm.WLS(squares, products(design), 1 / h**2).fit()
        h = second.fittedvalues
    means = sm.WLS(data.y, design, 1 / h).fit(cov_type="HC0")

    block = np.tril_indices(3)
    assert_allclose(model.covariance_[block], second.params, rtol=1e-8)
    assert_allclose(model.covariance_std_errors_[block], second.bse, rtol=1e-8)
    assert_array_equal(model.covariance_[3:], 0)
    assert np.isnan(model.covariance_std_errors_[3:]).all()
    assert_allclose(model.tidy().estimate, means.params, rtol=1e-8)
    assert_allclose(model.tidy().std_error, means.bse, rtol=1e-8)
    # The intervals are those of the fit on every entry, with a little more room above.
    expected = whole.conf_int()
    expected[entries_of(5).index.diagonal()] = expected[entries_of(5).index.diagonal()].clip(0)
    found = model.covariance_interval()[np.tril_indices(5)]
    assert_allclose(found[:, 0], expected[:, 0], atol=0.005)
    assert_allclose(found[:, 1], expected[:, 1] + 0.005, atol=0.01)


@pytest.mark.parametrize("two_valued", [False, True])
def test_the_test_of_no_random_slopes_is_whites(two_valued):
    data = random_slopes(500, 3, pattern="none")
    X = np.column_stack([data.X, data.coefficients[::-1, 0] > 1]) if two_valued else data.X
    design = sm.add_constant(X)
    statistic, p_value, _, _ = het_white(sm.OLS(data.y, design).fit().resid, design)
    expected = (statistic, 13 if two_valued else 9, p_value)
    assert astuple(fit(X, data.y).test_random_slopes())[:3] == pytest.approx(expected, rel=1e-9)


def test_cps1988(public_data):
    wages = pd.read_csv(public_data / "CPS1988.csv")
    X = wages[["education", "experience"]].assign(parttime=wages.parttime == "yes")
    model = fit(X, np.log(wages.wage), curvature=False)

    assert astuple(model.test_random_slopes())[:2] == pytest.approx((650.9607, 8))
    assert_allclose(model.tidy().estimate, [4.63551, 0.100184, 0.018673, -1.05310], rtol=1e-4)
    expected = [
        [0.0012775, 0.00034350, 0],
        [0.00034350, 0.00028711, 0.0066760],
        [0, 0.0066760, np.nan],
    ]
    assert_allclose(model.covariance_[1:, 1:], expected, rtol=1e-4)
    low, high = model.variance_bounds_[3]  # Around the sharp bounds of the estimate.
    assert 0 < low < 0.23222
    assert 1.30200 < high < 1.6
    assert model.summary().extras["constraint_cost"] == 0
    assert list(model.tidy().verdict[2:]) == ["add I(experience^2) first", "only bounded"]


@given(st.integers(0, 10_000))
def test_the_estimate_is_a_covariance_with_zero_rows(seed):
    data = random_slopes(300, 4, shocks="t", regressors="lognormal", random_state=seed)
    model = fit(data.X, data.y)
    assert np.linalg.eigvalsh(model.covariance_)[0] > -1e-12
    assert_array_equal(model.covariance_[1:].any(axis=1), model.support_)
    low, high = np.moveaxis(model.covariance_interval(), -1, 0)
    assert ((low <= model.covariance_) & (model.covariance_ <= high) & (low < high)).all()


@given(st.integers(0, 10_000))
def test_results_follow_shifts_and_scales(seed):
    rng = np.random.default_rng(seed)
    data = random_slopes(1500, 4, random_state=seed)
    scales = rng.choice([-1, 1], 4) * 10 ** rng.uniform(-6, 6, 4)
    shifts, unit = rng.normal(0, 100, 4), 10 ** rng.uniform(-6, 6)
    before, after = fit(data.X, data.y), fit((data.X + shifts) * scales, (data.y + 1e4) * unit)

    change = np.diag(unit / np.append(1, scales))
    change[0, 1:] = -unit * shifts
    assert_array_equal(after.support_, before.support_)
    assert_allclose(after.coef_, unit * before.coef_ / scales, rtol=1e-5)
    assert_allclose(after.covariance_, change @ before.covariance_ @ change.T, rtol=1e-5)
    assert after.test_random_slopes().statistic == pytest.approx(
        before.test_random_slopes().statistic, rel=1e-6
    )


def test_a_steep_mean_costs_no_accuracy():
    data = random_slopes(5000, 3)
    steep = fit(data.X, data.y + 1e8 * data.X[:, 2])
    assert_allclose(steep.covariance_, fit(data.X, data.y).covariance_, atol=1e-6)


def test_a_variance_that_falls_away_from_the_centre_is_no_random_slope():
    rng = np.random.default_rng(0)
    W = rng.uniform(-1, 1, (5000, 3))
    model = fit(W, W[:, 0] + np.sqrt(1 - 0.8 * W[:, 0] ** 2) * rng.normal(size=5000))
    assert model.test_random_slopes().p_value < 1e-10
    assert not model.support_.any()


def test_a_slope_without_an_error_term_lies_on_the_boundary():
    rng = np.random.default_rng(0)
    W = rng.uniform(4, 6, (20_000, 1))
    model = fit(W, (W[:, 0] - 5) ** 3 * rng.normal(size=20_000))
    assert model.summary().extras["constraint_cost"] > 0
    assert 0 <= np.linalg.eigvalsh(model.covariance_)[0] < 1e-6


def test_five_random_slopes_are_found():
    data = random_slopes(60_000, 7, pattern="dense")
    assert_array_equal(
        np.sign(fit(data.X, data.y).covariance_[1:, 1:]), np.sign(data.covariance[1:, 1:])
    )
