"""Wide regressions whose response is missing at random."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from scipy.special import expit, ndtr

from oblong.core.options import check_choice, check_count
from oblong.core.records import Array

# Rows, columns, correlation of neighbouring columns, noise, and log-odds of observing y at x = 0.
WIDE_DESIGNS = {
    "sparse": (200, 1000, 0.5, 1.5, 1.0),
    "small": (60, 1000, 0.5, 1.0, 1.7),
    "andoli": (60, 1000, 0.6, 0.2, 1.7),
    "dense": (200, 1000, 0.5, 1.0, 1.0),
    "decay": (120, 2000, 0.8, 1.0, 1.0),
    "factor": (100, 1000, 0.0, 1.0, 0.5),
    "misspec": (400, 1000, 0.0, 1.0, 0.0),
    "null": (100, 1000, 0.5, 1.0, 1.0),
    "harsh": (300, 1000, 0.5, 1.5, 0.0),
    "heavy": (150, 2000, 0.3, 1.0, 1.0),
}
# A shape of the columns with its mean, and its slopes in y and in the log-odds of observing y.
CURVED_DESIGNS: dict[str, tuple[Callable[[Array], Array], float, float, float]] = {
    "square": (lambda x: x[0] ** 2, 1.0, 0.5, -0.7),
    "product": (lambda x: x[0] * x[1], 0.0, 0.7, -1.0),
    "step": (lambda x: 1.0 * (x[0] > 0.5), ndtr(-0.5), 2.0, -2.0),
    "tails": (lambda x: 1.0 * (np.abs(x[0]) > 1), 2 * ndtr(-1), 1.5, -2.0),
    "lone square": (lambda x: x[-1] ** 2, 1.0, 0.5, -0.7),
    "lone product": (lambda x: x[-1] * x[-2], 0.0, 0.7, -1.0),
}
_CURVED_SIZES = (500, 50, 0.0, 1.0, 1.5)


@dataclass(frozen=True)
class WideData:
    """A sample and the truth behind it. The population mean of y is 0.

    Attributes
    ----------
    X : (n_samples, n_features)
    y : (n_samples,)
        NaN where the response is missing.
    y_complete, signal, propensity : (n_samples,)
        The response before any was hidden, its mean given X, and the chance of observing it.
    """

    X: Array
    y: Array
    y_complete: Array
    signal: Array
    propensity: Array


def missing_responses(
    n_samples: int | None = None,
    n_features: int | None = None,
    *,
    design: str = "sparse",
    random_state: int | None = 0,
) -> WideData:
    """Gaussian columns and a response that is missing more often where x0 and x1 are low.

    Parameters
    ----------
    n_samples, n_features
        The shape of X, if not the design's own.
    design
        ``"sparse"``, ``"small"`` and ``"harsh"`` have a few strong slopes; ``"heavy"`` has 15 and
        heavy-tailed noise; ``"andoli"``, ``"dense"`` and ``"decay"`` have many; ``"factor"`` has
        ten latent factors; ``"misspec"`` is not linear; ``"null"`` has no signal. In
        ``"square"``, ``"product"``, ``"step"`` and ``"tails"``, one such shape moves both y and its
        chance of being observed. In ``"lone square"`` and ``"lone product"`` that shape is of
        columns that have no slope.
    random_state
        The seed.
    """
    check_choice("design", design, WIDE_DESIGNS | CURVED_DESIGNS)
    n_rows, n_columns, correlation, noise, log_odds = WIDE_DESIGNS.get(design, _CURVED_SIZES)
    n_rows = n_rows if n_samples is None else n_samples
    n_columns = n_columns if n_features is None else n_features
    check_count("n_samples", n_rows)
    check_count("n_features", n_columns, 3)
    rng = np.random.default_rng(random_state)
    columns = rng.standard_normal((n_columns, n_rows))
    if design == "factor":
        columns += rng.standard_normal((10, n_rows))[np.arange(n_columns) % 10]
        columns /= np.sqrt(2)
    for j in range(1, n_columns if correlation else 0):
        columns[j] = correlation * columns[j - 1] + np.sqrt(1 - correlation**2) * columns[j]
    x0, x1 = columns[:2]
    signal = _slopes(design, max(n_columns, 1000))[:n_columns] @ columns
    if design == "misspec":
        signal += 0.75 * (x0**2 - 1 + x0 * x1)
    lean = (2 if design == "harsh" else 1) * (x0 + 0.5 * x1)
    if design in CURVED_DESIGNS:
        shape, mean, slope, log_odds_slope = CURVED_DESIGNS[design]
        signal += np.dot([1, 0.7, 0.5], columns[:3]) + slope * (shape(columns) - mean)
        lean = log_odds_slope * shape(columns)
    errors = rng.standard_t(3, n_rows) / 3**0.5 if design == "heavy" else rng.normal(size=n_rows)
    y = signal + noise * errors
    propensity = expit(log_odds + lean)
    hidden = rng.random(n_rows) >= propensity
    return WideData(
        np.ascontiguousarray(columns.T), np.where(hidden, np.nan, y), y, signal, propensity
    )


def _slopes(design: str, n_columns: int) -> Array:
    slopes, index = np.zeros(n_columns), np.arange(n_columns)
    match design:
        case "sparse" | "harsh":
            slopes[:50:10] = 1.5, -1.25, 1, -0.75, 0.5
        case "small":
            slopes[:3] = 1.5, 1, 1
        case "andoli":
            slopes[:1000:20] = 0.5 * np.sqrt(2) * np.cos(index[:50])
        case "dense":
            slopes[:200] = 0.1
        case "decay":
            slopes = 1 / (index + 1)
        case "factor":
            slopes[index % 10 < 3] = 0.006
            slopes[3:5] = 1, -1
        case "misspec":
            slopes[:3] = 1
        case "heavy":
            slopes[5:305:20] = 0.6 * (-1) ** index[:15]
    return slopes
