"""The maximum of a concave log-likelihood L, or of Firth's L + ½ log det I where L has none.

Newton's step is I⁻¹U, for the score U and the information I. Its decrement U'I⁻¹U is the squared
length of the step in standard errors. Near a maximum that falls quadratically. If the likelihood
only levels off at infinity, as -exp(-t) does, it falls by a factor e in each step. Firth's penalty
(Biometrika, 1993) then gives a finite estimate, with the first-order bias removed.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Generic, Protocol, TypeVar

import numpy as np

from oblong.core.errors import InputError
from oblong.core.linalg.r_factor import invert_triangle
from oblong.core.records import Array
from oblong.linear.covariance.sandwich import cholesky
from oblong.linear.profile import Point, Profile, minimise

# Decrements. The last step is still taken, which leaves about the square of its length as error.
EXACT = 1e-14
CLOSE = 1e-6  # A thousandth of a standard error: enough where a further pass would be felt.
_LINEAR_FALL = 0.1  # Between the 1 / e of a likelihood that levels off, and about CLOSE otherwise.
_MAX_STEPS, _MAX_HALVINGS = 200, 60  # Safeguards only.
_ROUNDING = 1e-13


class Expansion(Protocol):
    """A log-likelihood and its derivatives at one point."""

    @property
    def log_likelihood(self) -> float: ...
    @property
    def gradient(self) -> Array: ...
    @property
    def information(self) -> Array: ...

    def penalty_gradient(self, root: Array) -> Array:
        """That of ½ log det I, given a root of I⁻¹."""


At = TypeVar("At", bound=Expansion)


@dataclass(frozen=True)
class Maximum(Generic[At]):
    """``at`` is the expansion just before the last step, and ``root`` that of its I⁻¹.

    ``unbounded`` marks the coefficients that plain maximum likelihood sends to infinity. Firth's
    estimate comes with the ``profile`` of its likelihood.
    """

    estimate: Array
    at: At
    root: Array
    n_steps: int
    unbounded: Array
    profile: Profile | None = None

    @property
    def is_penalised(self) -> bool:
        return self.profile is not None


def inverse_root(information: Array) -> Array | None:
    """The upper triangle that times its transpose is the inverse; None if there is no inverse."""
    lower = cholesky(information) if np.isfinite(information).all() else None
    return None if lower is None else invert_triangle(lower.T)


def maximise(
    expand: Callable[[Array], At], point: Array, tolerance: float = EXACT, at: At | None = None
) -> Maximum[At] | None:
    """Newton's method from a point, which may be expanded already. None if I is singular there."""
    at, found, before = at or expand(point), None, np.inf
    if not np.isfinite(at.log_likelihood):
        return None
    for count in range(1, _MAX_STEPS + 1):
        if (root := inverse_root(at.information)) is None:
            break
        whitened = at.gradient @ root
        step, decrement = root @ whitened, float(whitened @ whitened)
        if found is None:
            sizes = np.sqrt(at.information.diagonal())
        # The other coefficients' steps are by now of the order of the decrement itself.
        moves = np.abs(step) * sizes
        found = Maximum(point, at, root, count, moves > CLOSE**0.5 * moves.max(initial=0.0))
        if _LINEAR_FALL * before < decrement < CLOSE and decrement > EXACT:
            break
        if decrement < tolerance:
            return Maximum(point + step, at, root, count, np.zeros(len(point), dtype=bool))
        floor = at.log_likelihood - _ROUNDING * (1 + abs(at.log_likelihood))
        for _ in range(_MAX_HALVINGS):
            if (at := expand(point + step)).log_likelihood >= floor:
                break
            step /= 2
        else:
            break
        point, before = point + step, decrement
    return found


def penalised_point(expand: Callable[[Array], Expansion], coefficients: Array) -> Point:
    """Minus Firth's likelihood, as an objective to minimise or to profile."""
    at = expand(coefficients)
    if not np.isfinite(at.log_likelihood) or (root := inverse_root(at.information)) is None:
        return Point.infeasible(coefficients)
    loss = float(np.log(root.diagonal()).sum()) - at.log_likelihood
    return Point(coefficients, loss, at.gradient + at.penalty_gradient(root), root @ root.T)


def with_bias_reduction(
    expand: Callable[[Array], At], plain: Maximum[At] | None, bias_reduction: bool | str
) -> Maximum[At]:
    """Firth's estimate if it is asked for, or if "auto" finds that the plain one is infinite."""
    if plain is None:
        raise InputError(
            "The likelihood cannot tell the columns apart, so there is no result. Look for nearly "
            "collinear columns, for extreme values, and for more columns than the events can bear."
        )
    is_infinite = plain.unbounded.any()
    if bias_reduction is False or (bias_reduction == "auto" and not is_infinite):
        return plain
    objective = partial(penalised_point, expand)
    try:
        least = minimise(objective, objective(plain.estimate * (not is_infinite)))
    except InputError as error:
        if not is_infinite:
            raise
        raise InputError(
            "The columns predict the response so perfectly that even Firth's estimate is too large "
            "to compute. Look for a column that is made from the response."
        ) from error
    root = inverse_root((at := expand(least.coefficients)).information)
    assert root is not None
    profile = Profile(objective, least)
    return Maximum(least.coefficients, at, root, plain.n_steps, plain.unbounded, profile)
