import numpy as np
import pandas as pd
import pytest

from oblong.tables.read import cache, delimited, edges, typed


@pytest.fixture
def frame():
    rng = np.random.default_rng(0)
    n = 600
    table = pd.DataFrame(
        {
            "a": rng.normal(size=n).round(4),
            "b": rng.uniform(1, 3000, n).round(2),
            "k": rng.integers(0, 4, n),
            "g": rng.choice(["east", "north", "south"], n),
            "h": rng.choice(["no", "yes"], n),
            "w": rng.uniform(0.5, 2, n).round(3),
            "firm": rng.integers(0, 40, n),
        }
    )
    noise = rng.normal(size=n)
    return table.assign(y=(9 + table.a + table.b / 1000 + (table.g == "north") + noise).round(5))


@pytest.fixture
def small_chunks(monkeypatch):
    """Make a small file many chunks, which wait on disk between passes."""
    monkeypatch.setattr(delimited, "CHUNK_BYTES", 4200)
    monkeypatch.setattr(delimited, "_BYTES_PER_COLUMN", 1)
    monkeypatch.setattr(delimited, "_SAMPLE_BYTES", 1024)
    monkeypatch.setattr(delimited, "PART_BYTES", 6000)
    monkeypatch.setattr(edges, "_EDGE_BYTES", 4096)
    monkeypatch.setattr(typed, "CHUNK_CELLS", 1)
    monkeypatch.setattr(typed, "_MIN_CHUNK_ROWS", 130)
    monkeypatch.setattr(typed, "PART_ROWS", 250)
    monkeypatch.setattr(cache, "CACHE_BYTES", 0)
