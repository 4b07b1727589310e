"""Panels: of workers and firms, from well to thinly connected, and of a staggered treatment."""

import numpy as np

from oblong.core.options import as_generator, check_choice, check_count
from oblong.core.records import Array

# These only shape the examples. The docstring of worker_firm_panel says what they stand for.
_YEARS, _ROWS_PER_FIRM = 10, 230
_MOVING, _MOVING_FAR, _MARKET_WIDTH = 0.1, 0.02, 8


def worker_firm_panel(
    n_samples: int, n_features: int = 2, *, moves: str = "random", random_state: int | None = 0
) -> dict[str, Array]:
    """Ten years of each worker, as the columns x0, x1..., y, worker, firm and year.

    The slopes fall evenly from 1 to 0.1, and every column is correlated with the effects.

    Parameters
    ----------
    n_samples, n_features : int
    moves : {"random", "ring", "local"}, default="random"
        Each year a worker goes to any firm, or to the next in a ring of firms, which is the hard
        case for solvers. With "local", a tenth of the workers move, and 98% of those to a firm
        nearby.
    random_state : int or None, default=0
    """
    check_count("n_samples", n_samples, _YEARS)
    check_count("n_features", n_features, 1)
    check_choice("moves", moves, ("random", "ring", "local"))
    rng, n_firms = as_generator(random_state), max(2, round(n_samples / _ROWS_PER_FIRM))
    worker, year = np.divmod(np.arange(n_samples), _YEARS)
    firm = np.arange(n_samples) if moves == "ring" else rng.integers(n_firms, size=n_samples)
    if moves == "local":
        steps = np.rint(rng.normal(0, _MARKET_WIDTH, n_samples)).astype(np.int64)
        steps = np.where(rng.random(n_samples) < _MOVING_FAR, firm, steps)
        walked = np.cumsum(steps * (rng.random(n_samples) < _MOVING))
        firm = (firm - walked)[worker * _YEARS] + walked
    keys = {"worker": worker, "firm": firm % n_firms, "year": year}
    effects = sum(rng.normal(size=key.max() + 1)[key] for key in keys.values())
    y, columns = effects + rng.normal(size=n_samples), {}
    for j, slope in enumerate(np.linspace(1, 0.1, n_features)):
        columns[f"x{j}"] = rng.normal(size=n_samples) + 0.3 * effects
        y += slope * columns[f"x{j}"]
    return {**columns, "y": y, **keys}


def staggered_panel(
    n_units: int, n_periods: int = 20, *, random_state: int | None = 0
) -> dict[str, Array]:
    """A balanced panel, as the columns y, treated, unit and period, and the true ``effect``.

    Cohorts start in every other period from the fifth, and two shares of the units never do. The
    effect is 0.1 in the first treated period, and grows by as much in each later one.

    Parameters
    ----------
    n_units, n_periods : int
    random_state : int or None, default=0
    """
    check_count("n_units", n_units, 2)
    check_count("n_periods", n_periods, 7)
    rng = as_generator(random_state)
    unit, period = np.divmod(np.arange(n_units * n_periods), n_periods)
    start = rng.choice([*range(4, n_periods - 2, 2), n_periods, n_periods], n_units)[unit]
    effect = 0.1 * np.maximum(period - start + 1, 0)
    y = rng.normal(size=n_units)[unit] + np.sin(period) + effect + rng.normal(size=len(unit))
    treated = 1.0 * (period >= start)
    return {"y": y, "treated": treated, "unit": unit, "period": period, "effect": effect}
