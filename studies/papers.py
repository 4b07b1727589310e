"""How often the default interval of a marginal effect covers it, under absorbed effects.

``python -m studies.papers 1000`` sets the number of runs.
"""

import sys
import warnings

import numpy as np
import pandas as pd
from scipy.special import expit

import oblong
from studies.runner import show

DESIGNS = [("poisson", 100, 8), ("binomial", 60, 40)]


def covers(family, n_units, n_periods, seed):
    """The truth is the average over this table's rows and effects."""
    rng, unit = np.random.default_rng(seed), np.arange(n_units * n_periods) // n_periods
    effects = rng.normal(size=n_units)[unit] / 2
    x = rng.normal(size=len(unit)) + effects
    if family == "poisson":
        y, truth = rng.poisson(mean := np.exp(effects + 0.6 * x)), 0.6 * mean.mean()
    else:
        mean = expit(effects + 0.6 * x)
        y, truth = 1 * (rng.random(len(x)) < mean), 0.6 * np.mean(mean * (1 - mean))
    table = pd.DataFrame({"y": y, "x": x, "unit": unit})
    found = oblong.fit("y ~ x | unit", table, family=family).marginal_effects(table).iloc[0]
    return found.conf_low <= truth <= found.conf_high


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    runs = int(sys.argv[1]) if len(sys.argv) > 1 else 1000
    rows = [
        dict(zip(["family", "units", "periods"], design, strict=True))
        | {"coverage": np.mean([covers(*design, seed) for seed in range(runs)])}
        for design in DESIGNS
    ]
    show("Marginal effects under absorbed effects", rows)
