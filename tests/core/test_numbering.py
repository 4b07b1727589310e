"""Labels and ids are numbered as a dictionary would number them, by whichever route."""

from datetime import datetime

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal

from oblong.core.rows.key_index import KeyIndex
from oblong.core.rows.label_text import lookalikes, spell
from oblong.core.rows.labels import encode_labels


@pytest.mark.parametrize("n_levels", [3, 60_000, 150_000])
def test_hashed_ids_are_numbered_in_order_of_appearance(n_levels):
    rng = np.random.default_rng(n_levels)
    ids = rng.integers(-(2**62), 2**62, n_levels)[rng.integers(n_levels, size=200_000)]
    index, codes = KeyIndex.of(ids)
    assert_array_equal(codes, pd.factorize(ids)[0])
    found = np.empty(len(ids) + 1, dtype=np.int64)
    assert not index.find(np.append(ids, 7), found)
    assert_array_equal(found, np.append(codes, -1))


@pytest.mark.parametrize("n_rows", [50, 5000, 140_000])
@pytest.mark.parametrize("dtype", [object, "string[python]"])
def test_equal_text_at_other_addresses_is_one_label(n_rows, dtype):
    pool = np.array(["ab", "".join("ab"), " ab", "b", None, np.nan, "7"], dtype=object)
    picks = np.random.default_rng(0).integers(len(pool), size=2 * n_rows)
    labels = encode_labels(pd.Series(pool[picks], dtype=dtype)[::2])
    assert_array_equal(labels.text(), np.array(["ab", "ab", "ab", "b", "", "", "7"])[picks[::2]])


def test_levels_that_look_alike_are_named():
    [caution] = lookalikes("state", ["N. Y.", "Ohio", "n.y", "Utah"])
    assert "'N. Y.', 'n.y'" in caution.message
    assert not lookalikes("state", ["N. Y.", "NY"])


@pytest.mark.parametrize("time", ["T00:00", " 00:00:00.000", "T00:00Z", " 09:05:07.120-0530"])
def test_a_moment_is_spelled_as_python_writes_it(time):
    expected = str(datetime.fromisoformat(f"2024-02-29{time}")).removesuffix(" 00:00:00")
    assert spell(f"2024-02-29{time}") == expected
    for other in (f"2023-02-29{time}", f"2024-W09-4{time}", f"2024-02-29{time} ward"):
        assert spell(other) == other
