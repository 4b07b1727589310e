"""The compiled Gram matrix against plain NumPy, in every layout and for other processors."""

import os
import subprocess
import sys

import numpy as np
import pytest
from hypothesis import given, settings, strategies as st
from numpy.testing import assert_allclose, assert_array_equal

import oblong
from oblong.core.linalg import products, r_factor
from oblong.core.linalg.gram import kernel_products
from oblong.core.linalg.tiles import row_major_tiles
from oblong.core.linalg.vector_products import transposed_product
from oblong.core.rows.columns import KERNEL_TYPES, Columns
from oblong.core.rows.matrix import Matrix, read_only

LAYOUTS = {
    "rows": lambda X: X,
    "singles": lambda X: X.astype(np.float32),
    "integers": lambda X: X.astype(np.int32),
    "columns": np.asfortranarray,
    "beside gaps": lambda X: np.c_[X, np.full(len(X), np.nan)][:, :-1],
    "reversed": lambda X: X[::-1].copy()[::-1],
    "every type": lambda X: [it.astype(KERNEL_TYPES[j % 7]) for j, it in enumerate(X.T)],
    "chunks": lambda X: Columns.of(*(list(it.T.copy()) for it in np.array_split(X, 3) if len(it))),
}


@settings(max_examples=150)
@given(st.integers(1, 300), st.integers(1, 60), st.sampled_from(list(LAYOUTS)), st.integers(0, 3))
def test_kernel_matches_numpy(n_rows, n_columns, layout, options):
    rng = np.random.default_rng([n_rows, n_columns])
    X, y = rng.integers(100, size=(n_rows, n_columns)).astype(float), rng.normal(size=n_rows)
    shift = rng.normal(50, size=n_columns + 1)
    weights = rng.uniform(size=n_rows) if options % 2 else None
    to_residual = rng.normal(size=n_columns + 2) if options > 1 else None
    A = np.c_[np.ones(n_rows), np.c_[X, y] - shift]
    factors = np.ones(n_rows) if weights is None else weights
    factors = factors if to_residual is None else (factors * (A @ to_residual)) ** 2
    expected = A.T @ (A * factors[:, None])
    matrix = Matrix(LAYOUTS[layout](X), n_rows)
    found = kernel_products(matrix, shift, y, weights, to_residual)
    assert_allclose(found, expected, atol=1e-12 * expected.max())
    predicted = np.empty(n_rows)
    products._multiply_with_kernels(matrix, read_only(shift[1:]), predicted)
    assert_allclose(predicted, X @ shift[1:], rtol=1e-13)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("oblong.core.linalg.tiles._MIN_KERNEL_CELLS", 0)
        sums = transposed_product(matrix, np.zeros(n_columns), y)
    assert_allclose(sums, np.append(y.sum(), y @ X), atol=1e-9)
    assert_array_equal(np.vstack([tile.copy() for _, tile in row_major_tiles(matrix)]), X)


@pytest.mark.parametrize(
    ("name", "features", "width"), [("haswell", "+avx,+avx2,+fma", 4), ("generic", "", 2)]
)
def test_kernel_compiled_for_other_processors(name, features, width):
    from llvmlite.binding import get_host_cpu_features

    if not all(get_host_cpu_features().get(it[1:]) for it in features.split(",") if it):
        pytest.skip(f"this processor cannot run code for {name}")
    code = (
        f"import runpy; runpy.run_path({__file__!r})['test_kernel_matches_numpy']();"
        f"from oblong.core.linalg.vectors import WIDTH; assert WIDTH == {width}"
    )
    profile = "from hypothesis import settings as s; s.register_profile('p', deadline=None,"
    profile += " derandomize=True, database=None); s.load_profile('p');"
    environment = os.environ | {"NUMBA_CPU_NAME": name, "NUMBA_CPU_FEATURES": features}
    subprocess.run([sys.executable, "-c", profile + code], check=True, env=environment)


@pytest.mark.parametrize("weighted", [False, True])
def test_exact_repeats_need_no_second_factorisation(weighted, monkeypatch):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(3000, 4)) * [1, 1e3, 1e-3, 1] + [0, 1e6, 0, 5]
    y, weights = X @ [1, 1e-3, 1e3, 1] + rng.normal(size=3000), rng.uniform(size=3000) ** weighted
    wide = np.c_[X[:, :2], X[:, 0], np.full(3000, 7.0), X[:, 2:], 3 - X[:, 0] + 2 * X[:, 3]]
    expected = oblong.LeastSquares(cov_type="hc1").fit(X, y, weights)
    monkeypatch.delattr(r_factor, "_block_r_factor")
    model = oblong.LeastSquares(cov_type="hc1").fit(wide, y, weights)
    assert model.dropped_ == ["x2", "x3", "x6"]
    assert_allclose(model.coef_[[0, 1, 4, 5]], expected.coef_, rtol=1e-10)
    assert_allclose(model.std_errors_[[0, 1, 2, 5, 6]], expected.std_errors_, rtol=1e-9)


@pytest.mark.parametrize("gap", [1e-5, 1e-8, 1e-11])
def test_a_near_repeat_is_kept(gap):
    x, z = np.random.default_rng(0).normal(size=(2, 3000))
    model = oblong.LeastSquares().fit(np.c_[x, x + gap * z], z + np.sin(np.arange(3000)) / 100)
    assert_allclose(model.coef_, [-1 / gap, 1 / gap], rtol=1e-2)
