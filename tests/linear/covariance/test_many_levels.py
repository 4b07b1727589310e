"""A category of hundreds of uneven levels, some of one row, against the plain dense formulas."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import oblong


@pytest.mark.parametrize("cov_type", ["hc0", "hc2"])
def test_errors_equal_the_dense_sandwich(cov_type):
    rng = np.random.default_rng(0)
    sizes = np.append(9, rng.geometric(0.25, 399))
    f = np.repeat(np.arange(len(sizes)), sizes)
    table = pd.DataFrame({"f": f, "x": 50 + rng.normal(size=len(f))})
    table["y"] = table.x + rng.normal(size=len(f)) * (1 + f % 3)
    X = np.column_stack([np.ones(len(f)), table.x, np.eye(len(sizes))[f][:, 1:]])
    influence = np.linalg.pinv(X)
    squares = (table.y - X @ (influence @ table.y)).to_numpy() ** 2
    if cov_type == "hc2":
        squares = squares / np.where(sizes[f] > 1, 1 - (X * influence.T).sum(axis=1), np.inf)
    expected = np.where(np.r_[2, 2, sizes[1:]] > 1, np.sqrt(influence**2 @ squares), np.nan)
    found = oblong.fit("y ~ x + C(f)", table, cov_type=cov_type).tidy().std_error
    assert_allclose(found, expected, rtol=1e-6)
