import numpy as np
from hypothesis import given, strategies as st
from numpy.testing import assert_array_equal

from oblong.core.rows.hashing import equal_rows


@given(st.integers(0, 3000), st.integers(1, 3000), st.sampled_from([1, 16, 2**32, 2**51]))
def test_rows_share_a_peer_exactly_when_they_share_an_id(n_rows, n_ids, step):
    ids = np.random.default_rng(n_rows).integers(-n_ids, n_ids, size=n_rows) * step
    peers = equal_rows(ids)
    assert_array_equal(ids[peers], ids)
    assert len(set(peers.tolist())) == len(set(ids.tolist()))
