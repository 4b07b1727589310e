"""``scipy.sparse`` input: held as it is, or made dense where that fits."""

import numpy as np
import pytest
from scipy import sparse

import oblong
from oblong.core.errors import InputError
from oblong.core.rows.inputs import as_matrix

VALUES = np.random.default_rng(0).poisson(0.4, (40, 5))


@pytest.mark.parametrize("form", [sparse.csr_matrix, sparse.csc_array, sparse.coo_array])
@pytest.mark.parametrize("dtype", [bool, np.uint8, np.int64, np.float32, np.float64])
def test_every_form_holds_the_same_numbers(form, dtype):
    values = VALUES.astype(dtype)
    matrix = as_matrix(form(values))
    assert matrix.sparse.format == "csr"
    np.testing.assert_array_equal(matrix.to_numpy(), values)
    np.testing.assert_array_equal(matrix.select(np.array([7, 2])).to_numpy(), values[[7, 2]])


def test_csr_is_not_copied_and_duplicates_are_summed_in_a_copy():
    given = sparse.csr_matrix(VALUES.astype(np.float32))
    assert np.shares_memory(as_matrix(given).sparse.data, given.data)
    repeated = sparse.csr_array(([1.0, 2.0, 4.0], [1, 0, 1], [0, 3]), shape=(1, 2))
    np.testing.assert_array_equal(as_matrix(repeated).sparse.data, [2, 5])
    np.testing.assert_array_equal(repeated.data, [1, 2, 4])


def test_a_cell_that_is_not_finite_is_named():
    values = VALUES.astype(float)
    values[6, 3] = np.nan
    with pytest.raises(InputError, match="'x3' holds NaN at row 6"):
        as_matrix(sparse.csr_array(values)).check_finite()


def test_a_dense_method_takes_a_small_matrix_and_refuses_a_large_one():
    X, y = sparse.csr_array(VALUES), np.arange(40.0)
    expected = oblong.LeastSquares().fit(VALUES, y).predict(VALUES)
    np.testing.assert_allclose(oblong.LeastSquares().fit(X, y).predict(X), expected)
    with pytest.raises(InputError, match=r"would take 16\.0 GB"):
        oblong.LeastSquares().fit(sparse.csr_array((100_000, 20_000)), np.zeros(100_000))
