"""The jackknife beside effects that cross the clusters, whose sums are merged over blocks."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import oblong
from oblong.core.rows import passes
from oblong.linear.absorb.crossing import Crossing

pytestmark = pytest.mark.filterwarnings("ignore::oblong.core.errors.DataWarning")


@pytest.fixture(scope="module")
def table():
    """Units lie in one region each, but for rows that count for nothing."""
    rng, n = np.random.default_rng(0), 900
    unit, year, trade = (rng.integers(size, size=n) for size in (20, 30, 4))
    w = rng.uniform(size=n) * (rng.uniform(size=n) > 0.1) * (unit != 7)
    region = np.where(w > 0, unit % 5, rng.integers(6, size=n))
    year[0], w[0], region[0] = 30, 1.0, (unit[0] + 1) % 5  # A singleton.
    x, z, y = rng.normal(size=(3, n))
    keys = {"unit": unit, "year": year, "trade": trade, "region": region}
    return pd.DataFrame({"y": y, "x": x + year / 9, "z": z, "w": w, **keys})


@pytest.mark.parametrize("effects", ["unit", "unit + year", "unit + year + trade", "year + trade"])
def test_the_jackknife_over_many_blocks_equals_refitting(table, effects, monkeypatch):
    table = table if "year" in effects else table[1:]

    def fit(rows, **options):
        return oblong.fit(f"y ~ x + z | {effects}", rows, weights="w", **options)

    whole = fit(table, clusters="region", cov_type="jackknife")
    refits = [fit(table[table.region != k], cov_type="classical").coef_ for k in range(5)]
    expected = np.sqrt(np.square(refits - whole.coef_).sum(axis=0) * 4 / 5)
    assert_allclose(whole.std_errors_, expected, rtol=1e-6)

    starts, summarise = set(), Crossing._summarise
    spy = lambda *arguments: starts.add(arguments[-1].start) or summarise(*arguments)  # noqa: E731
    monkeypatch.setattr(Crossing, "_summarise", spy)
    monkeypatch.setattr(passes, "_MIN_BLOCK_ROWS", 120)
    monkeypatch.setattr(passes, "_BLOCK_CELLS", 1)
    cut = fit(table, clusters="region", cov_type="jackknife")
    assert len(starts) == (0 if effects == "unit" else 8)
    assert_allclose(cut.std_errors_, whole.std_errors_, rtol=1e-8)
