"""Categories held as codes give the same products as their dummies."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import oblong
from oblong.core.linalg import tiles
from oblong.core.linalg.buckets import bucket_sums
from oblong.core.linalg.gram import gram_products, score_products
from oblong.core.linalg.products import linear_predictor
from oblong.core.linalg.vector_products import product_tiles, quadratic_forms, transposed_product
from oblong.core.rows.block import Block, stack_blocks
from oblong.core.rows.matrix import Matrix, join_columns
from oblong.tables.formula import coded

FORMULAS = [
    "y ~ C(g)",
    "y ~ x + C(g, Treatment(4)) + z + C(h)",
    "y ~ 0 + C(g):x + C(k) * C(h) + poly(z, 2):C(k)",
    "y ~ C(g, contr.sum) + C(h) * log(w)",
]


@pytest.fixture(scope="module")
def frame():
    rng, n = np.random.default_rng(0), 1500
    keys = {"g": rng.integers(25, size=n), "h": rng.geometric(0.2, n) % 18, "k": np.arange(n) % 3}
    keys["g"][rng.random(n) < 0.6] = 7  # Its dummy is then typically 1, and so is shifted.
    numbers = {"x": rng.normal(50, 1, n), "z": rng.normal(size=n), "w": rng.uniform(1, 2, n)}
    return pd.DataFrame(keys | numbers | {"y": rng.normal(size=n), "count": rng.poisson(3, n)})


def matrix(formula, frame):
    model, blocks = oblong.fit(formula, frame, cov_type="classical"), []
    source = model.open(frame, oblong.tables.read.cells.ReadOptions())
    for chunk in model.new_rows(source, []).apply(lambda block: block):
        blocks += chunk.results
    return stack_blocks(blocks * 2).X


@pytest.mark.parametrize("with_kernels", [False, True])
@pytest.mark.parametrize("formula", FORMULAS)
def test_products_equal_those_of_dummies(formula, frame, with_kernels, monkeypatch):
    X = matrix(formula, frame)
    monkeypatch.setattr(coded, "_MIN_CODED_COLUMNS", np.inf)
    dummies = matrix(formula, frame)
    assert X.coded is not None
    assert dummies.coded is None
    assert_array_equal(X.to_numpy(), dummies.to_numpy())
    if with_kernels:
        monkeypatch.setattr(tiles, "_MIN_KERNEL_CELLS", 0)

    rng, (n, p) = np.random.default_rng(1), X.to_numpy().shape
    shift, b = rng.normal(size=p + 1) * (rng.random(p + 1) < 0.5), rng.normal(size=p + 1)
    y, w, buckets = rng.normal(size=n), rng.random(n), rng.integers(9, size=(2, n))
    M = np.cov(rng.normal(size=(p + 1, 5)))
    A = np.column_stack([np.ones(n), dummies.to_numpy() - shift[:-1]])
    for product in (
        lambda X: gram_products(X, shift, y, w),
        lambda X: gram_products(X.select(np.arange(0, n, 3)), shift, None),
        lambda X: score_products(X, shift, y, w, b),
        lambda X: bucket_sums(Block(X, y), buckets, w, shift, 9),
        lambda X: linear_predictor(X, b[1:], 2.0),
        lambda X: transposed_product(X, shift[:-1], y),
        lambda X: np.vstack([it.times(M) for _, it in product_tiles(X, shift[:-1], 700)]),
        lambda X: np.vstack([it.copy() for _, it in tiles.design_tiles(X, shift, y, w)]),
        lambda X: np.vstack([it.copy() for _, it in tiles.row_major_tiles(X)]),
        lambda X: join_columns(join_columns(Matrix(A[:, :2], n), X), X).to_numpy(),
    ):
        expected = product(dummies)
        assert_allclose(product(X), expected, rtol=0, atol=1e-12 * np.abs(expected).max())
    assert_allclose(quadratic_forms(X.coded, shift[:-1], M), ((A @ M) * A).sum(axis=1), 1e-9)


@pytest.mark.parametrize(
    ("formula", "keywords"),
    [
        (FORMULAS[1], {}),
        (FORMULAS[1], {"cov_type": "hc3", "weights": "w"}),
        (FORMULAS[2], {"cov_type": "hc1"}),
        ("y ~ x + C(g)", {"clusters": "h"}),
        ("y ~ x + C(g) | h", {"cov_type": "hc1"}),
        ("y ~ C(g) + [x ~ C(h)]", {"cov_type": "classical"}),
        ("count ~ x + C(g) + C(h)", {"family": "poisson"}),
    ],
)
def test_fits_equal_those_of_dummies(formula, keywords, frame, monkeypatch):
    model = oblong.fit(formula, frame, **keywords)
    predictions = model.predict(frame)
    monkeypatch.setattr(coded, "_MIN_CODED_COLUMNS", np.inf)
    expected = oblong.fit(formula, frame, **keywords)
    found, wanted = (it.tidy()[["term", "estimate", "std_error"]] for it in (model, expected))
    pd.testing.assert_frame_equal(found, wanted, rtol=1e-7)
    assert_allclose(predictions, expected.predict(frame), atol=1e-9)


def test_a_bad_cell_is_named_beside_codes(frame):
    X = matrix(FORMULAS[1], frame)
    X.coded.dense.data[5, 1] = np.inf
    with pytest.raises(oblong.InputError, match="'z' holds infinity at row 5"):
        linear_predictor(X, np.ones(X.n_columns), 0.0)
