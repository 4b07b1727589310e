"""Intervals and tests from a likelihood itself, where it is too skewed for Wald's.

With L minus the log-likelihood, penalised or not, the profile of a combination c'β is
P(b) = min {L(β) : c'β = b}. Its signed root r(b) = ±√(2 (P(b) - min L)) is nearly standard normal
and nearly linear in b. So r(0) is the test, and Newton's method finds the limits at which |r| is
critical (Venzon and Moolgavkar 1988; Heinze and Schemper 2002 for Firth's penalty).
"""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from oblong.core.errors import InputError
from oblong.core.inference import HypothesisTest, critical_values, two_sided_p_values
from oblong.core.records import Array
from oblong.linear.estimates import degrees_of_freedom, standard_errors
from oblong.linear.records import LinearFit, ProfileIntervals

_MAX_STEPS, _MAX_SHORTENINGS, _MAX_TRIES = 500, 30, 60  # Only to end a search that has failed.
# A step that gains g in the loss is √(2g) standard errors long. So the estimate is good to 1e-7
# of its errors, and a profile's height, which the last step corrects, to better than 1e-7.
_GAIN_AT_ESTIMATE, _GAIN_ON_PROFILE = 1e-14, 1e-7
_ROOT_TOLERANCE = 1e-3  # Newton's last step leaves a limit within about its square.
_MAX_FAILURES = 3  # Of the searches for one limit's heights. Each may take all its steps.
_MEMORY = 8  # Pairs kept by L-BFGS, of the 3 to 20 that Nocedal and Wright (2006) advise.


@dataclass(frozen=True)
class Point:
    """The loss at some coefficients, the score (minus its gradient), and an inverse Hessian.

    That may be approximate, and has zeros for coefficients that are to stay put. Where the
    likelihood cannot be evaluated, the loss is infinite.
    """

    coefficients: Array
    loss: float
    score: Array
    inverse: Array

    @classmethod
    def infeasible(cls, coefficients: Array) -> "Point":
        return cls(coefficients, np.inf, np.empty(0), np.empty((0, 0)))

    def moved(self, combinations: Array, by: Array) -> Array:
        """The coefficients that raise the loss least, were it quadratic, with those moved so."""
        along = self.inverse @ combinations.T
        return self.coefficients + along @ np.linalg.solve(combinations @ along, by)


Objective = Callable[[Array], Point]


class _NotConvergedError(InputError):
    pass


def minimise(
    objective: Objective,
    at: Point,
    held: Array | None = None,
    least_gain: Callable[[float], float] = lambda loss: _GAIN_AT_ESTIMATE,
) -> Point:
    """Descend, with the combinations in the rows of ``held`` fixed, until a step gains too little.

    This is Newton's method, with L-BFGS for what the Hessian leaves out of a penalty. The last step
    is taken in the coefficients and the loss, but is not evaluated.
    """
    pairs: list[tuple[Array, Array]] = []
    for _ in range(_MAX_STEPS if np.isfinite(at.loss) else 0):
        step = _quasi_newton_step(at, held, pairs)
        gain = float(step @ at.score) / 2
        if gain <= least_gain(at.loss):
            return replace(at, coefficients=at.coefficients + step, loss=at.loss - max(gain, 0.0))
        if (found := _line_search(objective, at, step, gain)) is None:
            if not pairs:
                break
            pairs = []
            continue
        moved, change = found.coefficients - at.coefficients, at.score - found.score
        # Curvature met more than a standard error away misleads.
        is_useful = 0 < moved @ change < 1
        at, pairs = found, [*pairs[1 - _MEMORY :], (moved, change)] if is_useful else []
    raise _NotConvergedError(
        "The fit did not converge, so there is no result. Look for nearly collinear columns and "
        "for extreme values."
    )


def _quasi_newton_step(at: Point, held: Array | None, pairs: list[tuple[Array, Array]]) -> Array:
    score, weights = at.score, []
    for moved, change in reversed(pairs):
        weights.append(moved @ score / (moved @ change))
        score = score - weights[-1] * change
    step = at.inverse @ score
    if held is not None:
        along = at.inverse @ held.T
        step -= along @ np.linalg.solve(held @ along, held @ step)
    for (moved, change), weight in zip(pairs, reversed(weights), strict=True):
        step += (weight - change @ step / (moved @ change)) * moved
    return step


def _line_search(objective: Objective, at: Point, step: Array, gain: float) -> Point | None:
    """Armijo's rule, with room for the rounding in a sum of losses."""
    share, rounding = 1.0, 1e-12 * (abs(at.loss) + 1e3)
    for _ in range(_MAX_SHORTENINGS):
        found = objective(at.coefficients + share * step)
        if found.loss <= at.loss - share * gain / 5 + rounding:
            return found
        share /= 2 if found.loss < at.loss + share * gain else 8
    return None


class Profile:
    """The profiles of an ``objective`` about its least point, the ``estimate``."""

    def __init__(self, objective: Objective, estimate: Point) -> None:
        self.objective, self.estimate = objective, estimate
        self._origin = objective(np.zeros_like(estimate.coefficients))

    def likelihood_ratio(self, combinations: Array) -> float:
        """The chi-square statistic for all these rows being zero."""
        estimate = self.estimate
        near = self.objective(estimate.moved(combinations, -combinations @ estimate.coefficients))
        found = minimise(
            self.objective,
            near if near.loss < self._origin.loss else self._origin,
            combinations,
            lambda loss: _GAIN_ON_PROFILE * max(loss - estimate.loss, 1e-3),
        )
        return max(2 * (found.loss - estimate.loss), 0.0)

    def limit(self, combination: Array, critical: float) -> float:
        """Where the signed root is ``critical``, whose sign picks the side.

        Far into separation the information is singular to rounding, and the profile has no known
        height. The limit is then the nearest point known to be outside, which may be infinite.
        """
        held, last = combination[None], self.estimate
        side, size, least = np.sign(critical), abs(critical), last.loss
        centre, target = combination @ last.coefficients, least + size**2 / 2
        inside, outside, n_failures = 0.0, np.inf, 0
        distance = size * np.sqrt(combination @ last.inverse @ combination)

        def least_gain(loss: float) -> float:
            """Far from the limit, a rough height serves as well."""
            return _GAIN_ON_PROFILE + abs(loss - target) / 100

        for _ in range(_MAX_TRIES):
            gap = centre + side * distance - held @ last.coefficients
            at, proposed = self.objective(last.moved(held, gap)), np.inf
            if not np.isfinite(at.loss):
                distance = (distance + side * (combination @ last.coefficients - centre)) / 2
                continue
            try:
                last = minimise(self.objective, at, held, least_gain)
            except _NotConvergedError:
                if (n_failures := n_failures + 1) == _MAX_FAILURES:
                    break
                distance = (inside + distance) / 2
                continue
            root, along = np.sqrt(2 * max(last.loss - least, 0.0)), last.inverse @ combination
            if (slope := -side * (along @ last.score) / (along @ combination)) > 0:
                proposed = distance + (size - root) * root / slope
                if abs(root - size) < _ROOT_TOLERANCE:
                    return float(centre + side * proposed)
            inside, outside = (distance, outside) if root < size else (inside, distance)
            if not inside < proposed < min(outside, 3 * distance):
                proposed = min((inside + outside) / 2, 3 * distance)
            distance = proposed
        return float(centre + side * outside)


def profile_intervals(
    profile: Profile,
    fit: LinearFit,
    combinations: Array,
    terms: Array,
    name: str,
    classical_errors: Array | None = None,
) -> ProfileIntervals:
    """For the ``terms``, by their positions in ``fit.kept``, and for all the slopes together.

    ``combinations`` has a row for the intercept and each slope, in the objective's coefficients. If
    the fit's errors are robust, each root is divided by their ratio to the ``classical_errors``
    (Rao and Scott's first-order correction), and the overall test stays Wald's.
    """
    df, found = degrees_of_freedom(fit), np.full((4, len(fit.kept)), np.nan)
    for j in terms[~np.isnan(df[terms])]:
        ratio = 1.0 if classical_errors is None else standard_errors(fit)[j] / classical_errors[j]
        row, critical = combinations[j], ratio * float(critical_values(0.95, df[j]))
        root = np.sqrt(profile.likelihood_ratio(row[None])) / ratio
        root = np.copysign(root, row @ profile.estimate.coefficients)
        limits = (profile.limit(row, side * critical) for side in (-1, 1))
        found[:, j] = root, two_sided_p_values(root, df[j]), *limits
    slopes, overall = combinations[1:][fit.kept[1:]], None
    if classical_errors is None and len(slopes) and fit.constant is None:
        overall = HypothesisTest.chi_square(profile.likelihood_ratio(slopes), len(slopes))
    return ProfileIntervals(name, found[0], found[1], found[2], found[3], overall)
