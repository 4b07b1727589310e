"""Wide tables, dense and sparse: a valley must be borne out by several columns."""

import tracemalloc

import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from sklearn.datasets import load_digits
from sklearn.metrics import adjusted_rand_score

import oblong
from oblong import ErrorControlledKMeans, InputError
from oblong.clusters import solver
from oblong.clusters.sparse_rows import sparse_axes, sparse_scales
from oblong.clusters.training import bounded_influence, principal_axes
from oblong.simulate import sparse_cells
from studies import cluster_designs as designs

CELLS = sparse_cells(900, 600, n_types=3, density=0.2)


@pytest.fixture
def kept_sparse(monkeypatch):
    """Take the route of a large matrix with a small one."""
    monkeypatch.setattr(solver, "_SMALL_CELLS", 0)


@pytest.mark.parametrize("design", [*designs.EXPRESSION, *designs.SUBTYPES], ids=lambda d: d[0])
def test_expression_data_get_their_true_count(design):
    _, truth, draw = design
    assert ErrorControlledKMeans().fit(draw(np.random.default_rng(0))).n_clusters_ == truth


def test_shuffled_columns_leave_no_groups():
    X = np.random.default_rng(0).permuted(load_digits().data[:700], axis=0)
    assert ErrorControlledKMeans().fit(X).n_clusters_ == 1


def test_one_column_among_many_makes_no_groups():
    model = ErrorControlledKMeans().fit(
        designs.few_markers(300, 40, 1, 12, np.random.default_rng(0))
    )
    assert model.n_clusters_ == 1
    assert "only one or two" in str(model.summary())


def test_columns_that_do_not_dominate_an_edge_stay_in_it():
    _, truth, draw = designs.groups(600, 30, 3, 4)
    fits = [ErrorControlledKMeans().fit(draw(np.random.default_rng(k))) for k in range(5)]
    assert [fit.n_clusters_ for fit in fits] == [truth] * 5


def test_two_sets_of_three_replicates_are_found_with_any_folds():
    X = designs.groups(6, 500, 2, 30)[2](np.random.default_rng(0))
    assert {ErrorControlledKMeans(random_state=k).fit(X).n_clusters_ for k in range(10)} == {2}


def test_axes_a_little_above_the_noise_are_found():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(600, 800)) + 0.055 * rng.normal(size=(600, 5)) @ rng.normal(size=(5, 800))
    exact = np.linalg.svd(X, full_matrices=False)[2][:5]
    assert np.linalg.svd(exact @ principal_axes(X, 48, rng)[:, :5])[1].min() > 0.99


def test_shallow_cells_of_many_types_are_told_apart():
    cells = sparse_cells(1500, 3000, n_types=10)
    assert adjusted_rand_score(cells.labels, ErrorControlledKMeans().fit_predict(cells.X)) > 0.9


def test_rows_without_an_assay_do_not_group_around_their_donors():
    X = designs.absent_assay(lambda rng: rng.normal(size=(200, 500)), np.random.default_rng(0))
    assert ErrorControlledKMeans().fit(X).n_clusters_ == 1


def test_a_third_assay_keeps_the_subtypes(public_data):
    frame = pd.read_csv(public_data / "breast_tcga.csv")
    labels = ErrorControlledKMeans().fit_predict(frame.filter(like=":"))
    assert adjusted_rand_score(labels, frame["subtype"]) > 0.5


def test_sparse_statistics_and_axes_against_dense_ones():
    X = CELLS.X.toarray().astype(float)
    centre, scale, ranges = sparse_scales(CELLS.X)
    np.testing.assert_allclose([centre, scale, ranges], [X.mean(0), X.std(0), np.ptp(X, axis=0)])
    scale += 0.1
    Z = (X - centre) / scale
    weighted = np.sqrt(bounded_influence(Z))[:, None] * Z
    points, basis, total = sparse_axes(CELLS.X, centre, scale, 10, np.random.default_rng(0))
    leading = np.linalg.eigh(weighted.T @ weighted)[1][:, :-3:-1]
    np.testing.assert_allclose(np.abs(np.sum(basis[:, :2] * leading, axis=0)), 1, atol=0.01)
    np.testing.assert_allclose(points, Z @ basis, atol=1e-3)  # The products are in float32.
    assert total == pytest.approx(np.sum(weighted**2), rel=1e-5)


def test_a_small_sparse_matrix_is_fitted_as_a_dense_one():
    models = [ErrorControlledKMeans().fit(X) for X in (CELLS.X[:200], CELLS.X[:200].toarray())]
    np.testing.assert_array_equal(models[0].p_values_, models[1].p_values_)
    np.testing.assert_array_equal(models[0].predict(CELLS.X), models[1].predict(CELLS.X.toarray()))


def test_a_sparse_fit_labels_saves_and_reports(kept_sparse, tmp_path):
    model, dense = ErrorControlledKMeans().fit(CELLS.X.tocsc()), CELLS.X.toarray().astype(float)
    assert adjusted_rand_score(model.labels_, CELLS.labels) > 0.98
    means = pd.DataFrame(dense).groupby(model.labels_).mean().to_numpy()
    np.testing.assert_allclose(model.cluster_centers_, means)
    assert model.score(CELLS.X) == pytest.approx(-np.sum((dense - means[model.labels_]) ** 2))
    assert "at least 3 separated groups" in str(model.summary())
    oblong.save(model, tmp_path / "cells.oblong")
    np.testing.assert_array_equal(
        oblong.load(tmp_path / "cells.oblong").predict(dense), model.labels_
    )


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({"n_clusters": 2}, 2),
        ({"n_clusters": 5}, 5),
        ({"max_clusters": 2}, None),
        ({"standardize": False}, 3),
    ],
)
def test_options_of_a_sparse_fit(kept_sparse, options, expected):
    model = ErrorControlledKMeans(**options).fit(CELLS.X)
    assert model.n_clusters_ == expected
    assert set(model.labels_) == (set(range(expected)) if expected else {-1})


@pytest.mark.parametrize(
    "X",
    [
        sparse.csr_array((300, 100)),
        sparse.csr_array(np.eye(60)[np.random.default_rng(0).integers(60, size=900)]),
        sparse_cells(600, 600, n_types=1).X,
    ],
    ids=["zeros", "one-hot", "one type"],
)
def test_sparse_rows_without_groups(kept_sparse, X):
    assert ErrorControlledKMeans().fit(X).n_clusters_ == 1


def test_a_large_sparse_matrix_is_never_dense():
    X = sparse_cells(1500, 20_000, n_types=1, density=0.005).X
    ErrorControlledKMeans().fit(X[:250])  # Compiling takes memory too.
    tracemalloc.start()
    ErrorControlledKMeans().fit(X)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 8 * 1500 * 20_000 / 3


def test_what_a_sparse_fit_refuses(kept_sparse):
    with pytest.raises(InputError, match="needs it dense"):
        ErrorControlledKMeans(test="residual").fit(sparse.csr_array((100_000, 20_000)))
    X = CELLS.X.copy()
    X.data[0] = np.nan
    with pytest.raises(InputError, match="holds NaN at row 0"):
        ErrorControlledKMeans().fit(X)
