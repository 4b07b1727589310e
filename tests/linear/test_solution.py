import numpy as np
from hypothesis import given, strategies as st
from numpy.testing import assert_allclose

from oblong.core.linalg.r_factor import factorise
from oblong.core.rows.block import Block
from oblong.core.rows.matrix import Matrix
from oblong.core.rows.memory import MemoryRows
from oblong.linear.solution import solve


@given(st.integers(0, 10**6), st.integers(1, 70), st.sampled_from([100, 900]), st.booleans())
def test_planted_redundant_columns_are_exactly_those_dropped(seed, width, n_rows, fit_intercept):
    rng = np.random.default_rng(seed)
    X, y = rng.normal(size=(n_rows, width)), rng.normal(size=n_rows)
    redundant = rng.random(width) < 0.2
    for j in np.flatnonzero(redundant):
        X[:, j] = X[:, :j] @ (rng.normal(size=j) * (rng.random(j) < 0.3)) + fit_intercept
    design = np.c_[np.ones((n_rows, int(fit_intercept))), X[:, ~redundant]]
    X *= 10 ** rng.uniform(-9, 9, width)
    solution = solve(factorise(MemoryRows(Block(Matrix(X, n_rows), y))), fit_intercept)
    assert list(solution.kept) == [fit_intercept, *~redundant]
    assert_allclose(
        X @ solution.slopes + solution.intercept, design @ np.linalg.lstsq(design, y)[0], atol=1e-9
    )
