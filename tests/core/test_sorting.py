import numpy as np
import pytest
from numpy.testing import assert_array_equal

from oblong.core.sorting import dense_ranks, sort_with_order


@pytest.mark.parametrize("n_rows", [0, 1, 2, 64, 1000])
def test_ties_signs_and_last_bits_sort_as_in_numpy(n_rows):
    rng = np.random.default_rng(n_rows)
    near = 1 + np.arange(9) * 2.0**-52
    values = rng.choice([*near, *-near, 0.0, -0.0, 5e-324, np.inf, -np.inf, 1e300, -3.0], n_rows)
    ascending, order = sort_with_order(values)
    assert_array_equal(ascending, np.sort(values))
    assert_array_equal(values[order], ascending)
    assert_array_equal(np.sort(order), np.arange(n_rows))
    assert_array_equal(dense_ranks(values), np.unique(values, return_inverse=True)[1])


def test_ties_keep_their_order():
    values = np.random.default_rng(0).integers(-5, 5, 3000).astype(np.float32)
    assert sort_with_order(values)[1].tolist() == sorted(range(3000), key=values.__getitem__)
