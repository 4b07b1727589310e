"""Newton's method with step halving, for a loss of a linear predictor under a ridge penalty.

    minimise  Σ w loss(y, offset + x'b) + Σ precisionⱼ bⱼ² / 2

The objective is convex, so the halved steps converge from any start (Boyd and Vandenberghe,
Convex Optimization, section 9.5).
"""

from collections.abc import Callable

import numpy as np

from oblong.core.losses import Loss
from oblong.core.records import Array

_MAX_STEPS, _MAX_HALVINGS = 50, 30  # Safeguards only: fits take fewer than ten steps.


def minimise(
    start: Array,
    objective: Callable[[Array], float],
    newton_step: Callable[[Array], tuple[Array, bool]],
) -> Array:
    """``newton_step`` also says whether its step is so short that it is the last."""
    at, value = start, None
    for _ in range(_MAX_STEPS):
        step, is_last = newton_step(at)
        if is_last:
            return at + step
        before = objective(at) if value is None else value
        for _ in range(_MAX_HALVINGS):
            if (value := objective(at + step)) <= before + 1e-12 * abs(before):
                break
            step = step / 2
        at = at + step
    return at


def posterior_mode(
    loss: Loss,
    X: Array,
    y: Array,
    start: Array,
    precisions: Array,
    *,
    weights: Array | float = 1.0,
    offset: Array | float = 0.0,
    tol: float,
) -> Array:
    """The coefficients of a few columns under independent normal priors about zero.

    The last step moves the linear predictor by less than ``tol``, in mean square.
    """

    def objective(at: Array) -> float:
        with np.errstate(over="ignore", invalid="ignore"):
            return np.sum(weights * loss.values(y, X @ at + offset)) + precisions @ at**2 / 2

    def newton_step(at: Array) -> tuple[Array, bool]:
        predictor = X @ at + offset
        curvatures = weights * loss.curvatures(predictor)
        scaled = X * np.sqrt(curvatures)[:, None]
        gradient = (weights * loss.residuals(y, predictor)) @ X - precisions * at
        step = np.linalg.solve(scaled.T @ scaled + np.diag(precisions), gradient)
        return step, gradient @ step < tol * curvatures.sum()

    return minimise(start, objective, newton_step)
