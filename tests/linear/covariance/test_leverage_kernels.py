"""Scores and partial leverages from the kernels, beside their definitions."""

import numpy as np
import pytest
from hypothesis import given, settings, strategies as st
from numpy.testing import assert_allclose

from oblong.core.linalg import tiles
from oblong.core.linalg.r_factor import factorise
from oblong.core.rows.block import Block
from oblong.core.rows.matrix import Matrix
from oblong.core.rows.memory import MemoryRows
from oblong.linear.covariance.groups import project_by_group, sum_by_group
from oblong.linear.covariance.leverage import Leverage
from oblong.linear.solution import solve

LAYOUTS = [np.ascontiguousarray, np.asfortranarray, lambda X: list(X.T.astype(np.uint16))]


@settings(max_examples=60)
@given(st.integers(1, 30), st.sampled_from(LAYOUTS), *[st.booleans()] * 4)
def test_kernels_match_the_definitions(width, layout, weighted, counted, far, intercept):
    rng, n, n_groups = np.random.default_rng(width), 611, 9
    X = rng.integers(50, size=(n, width)) + 30_000.0 * (far and intercept)
    y, codes = rng.normal(size=n), rng.integers(n_groups, size=n)
    w, f = rng.uniform(size=n) ** weighted, rng.integers(1, 4, size=n) ** (1.0 * counted)
    block = Block(Matrix(layout(X), n), y, w if weighted else None, f if counted else None)
    solution = solve(factorise(MemoryRows(block)), intercept)
    leverage, kept = Leverage.of(solution), solution.kept
    A = np.c_[np.ones(n), X][:, kept]
    roots = np.linalg.pinv(A * np.sqrt(w * f)[:, None]).T / np.sqrt(w * f)[:, None]
    residuals = y - A @ (roots.T @ (w * f * y))
    shares = w[:, None] * np.square(roots / (1 if leverage.is_inverse else leverage.errors[kept]))
    scored = shares * (w * np.square(residuals / solution.residual_norm))[:, None]
    shifted, dummies = np.c_[np.ones(n), X - solution.shift[:-1]], np.eye(n_groups)[codes].T
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(tiles, "_MIN_KERNEL_CELLS", 0)
        patch.setattr(tiles, "_FEW_KERNEL_CELLS", 0)
        moments = leverage.moments(block, own := np.empty(n))
        sums, by_group = sum_by_group(solution, leverage, block, codes, n_groups)
    expected = [[f @ shares**power, f @ scored**power] for power in (1, 2)]
    assert_allclose(moments[..., kept], expected, rtol=1e-6)
    assert_allclose(own, np.vecdot(A, roots), rtol=1e-6, atol=1e-9)
    assert_allclose(by_group[:, kept], dummies @ (shares * f[:, None]), rtol=1e-6)
    scores = np.c_[shifted * residuals[:, None], np.ones(n)] * (w * f)[:, None]
    assert_allclose(sums, dummies @ scores, rtol=1e-6, atol=1e-6)

    vectors = rng.normal(size=(n_groups, width + 1))
    found, _ = project_by_group(block, solution.shift, vectors, codes, n_groups)
    factors = w * f * np.vecdot(shifted, vectors[codes])
    assert_allclose(found[:, :-1], dummies @ (shifted * factors[:, None]), rtol=1e-8, atol=1e-6)
