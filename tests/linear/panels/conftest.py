import numpy as np
import pandas as pd
import pytest

from oblong.simulate.panels import worker_firm_panel
from tests.tables.conftest import small_chunks  # noqa: F401


@pytest.fixture
def panel():
    """Unbalanced and shuffled, with singletons, keyed by numbers, text and dates."""
    frame = pd.DataFrame(worker_firm_panel(2300, 2)).sample(frac=0.35, random_state=0)
    rng, n = np.random.default_rng(1), len(frame)
    return frame.reset_index(drop=True).assign(
        firm=lambda it: "firm " + it.firm.astype(str),
        day=lambda it: pd.Timestamp("2020-01-01") + pd.to_timedelta(it.year, "D"),
        region=lambda it: it.worker % 7,
        w=rng.uniform(0.5, 2, n),
        z0=lambda it: it.x0 + rng.normal(size=n),
        z1=lambda it: 0.1 * it.x0 + rng.normal(size=n),
    )
