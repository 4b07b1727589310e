"""Newton's method on all rows, until it has converged or has shown that it cannot.

Each step is β + H⁻¹ score, found by weighted least squares as in ``likelihood``, and shortened
until the loss falls (McCullagh and Nelder 1989, section 2.5).
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Protocol

import numpy as np

from oblong.core.errors import InputError
from oblong.core.records import Array
from oblong.generalized.assessment import Assessment, assess
from oblong.generalized.likelihood import Kind, Likelihood, WorkingFit
from oblong.generalized.start import Start, shares_of_a_step
from oblong.linear.absorb.records import AbsorbedEffects
from oblong.linear.records import ColumnRelations

# The last step moves no row's predictor by more than this. The weights before it, and so the
# variances, are then right to this share, and the coefficients to about its square. A step below 1
# also proves that nothing is separated: its residuals solve the score equations with right signs.
TOLERANCE = 1.5e-5
_MAX_STEPS = 100  # Only to end a search that has failed. R's glm allows 25.
# A move of d changes a row's curvature by about exp(d) at most, and Newton's step lowers the loss
# while that is under 2. So a short one does, even if rounding hides that, and a wild one may not.
_SHORT, _WILD = 0.25, 1.0
_FAR = 0.1  # After a longer step the next cannot be the last, so it may be rough.


@dataclass(frozen=True)
class NewtonStep:
    """The ``count``th step, which ``moved`` the estimate to ``parameters``, unless it is stuck."""

    count: int
    fit: WorkingFit
    parameters: Array
    moved: Array
    assessment: Assessment
    is_stuck: bool


@dataclass(frozen=True)
class Separated:
    """The ``directions`` in the coefficients, and those that they leave ``unbounded``.

    ``relations`` hold among the columns of all the rows. ``level_moves`` gives the rest of each
    direction, in the form of the fitted effects.
    """

    directions: Array
    unbounded: Array
    relations: ColumnRelations | None
    level_moves: Callable[[AbsorbedEffects], tuple[AbsorbedEffects, ...]] | None = None


class SeparationWatch(Protocol[Kind]):
    def examine(self, likelihood: Kind, step: NewtonStep) -> Kind | None:
        """The likelihood without some rows, if a step has shown them to be separated."""

    def separated(self, fit: WorkingFit) -> Separated | None:
        """What was found, given the last working fit."""


def maximise(
    likelihood: Kind, start: Start, watch: SeparationWatch[Kind] | None
) -> tuple[Kind, NewtonStep]:
    """The likelihood of the rows that are not separated, and the last step."""
    parameters, loss, fit, is_rough = start.parameters, start.loss, start.fit, not start.is_close
    is_damped, last = False, np.inf
    for count in range(1, _MAX_STEPS + 1):
        working = likelihood.working_rows(parameters, damped=is_damped)
        fit = likelihood.least_squares(working, fit, rough=is_rough)
        # Shortening a wild step would hold back every coefficient for the sake of a few.
        step, share = take_step(likelihood, parameters, loss, fit, count, shorten=is_damped)
        if not (share or is_damped):
            is_damped = is_rough = True
            continue
        found, parameters = step.assessment, step.parameters
        # A step this short should have been squared. If the next is no shorter, it is rounding.
        is_noise = last <= found.change < TOLERANCE**0.5
        last = found.change if share == 1 and not is_rough else np.inf
        if last < TOLERANCE or (is_noise and np.isfinite(last)):
            if not likelihood.family.loss.is_canonical:  # Errors use the expected information.
                working = likelihood.working_rows(parameters, expected=True)
                fit = likelihood.least_squares(working, fit)
            return likelihood, NewtonStep(count, fit, fit.parameters, step.moved, found, False)
        remaining = watch.examine(likelihood, step) if watch else None
        if remaining is not None:
            likelihood, fit = remaining, None
        elif step.is_stuck:
            break
        loss = found.loss if share else loss
        is_damped &= share < 1 or found.inward > _WILD
        is_rough = is_damped or found.inward > _FAR
    raise InputError(
        f"The fit did not converge in {count} steps, so there is no result. Look for nearly "
        "collinear columns, for extreme values, and for an offset that is not on the link's scale."
    )


def take_step(
    likelihood: Likelihood,
    parameters: Array,
    loss: float,
    fit: WorkingFit,
    count: int,
    *,
    shorten: bool = True,
) -> tuple[NewtonStep, float]:
    """Go as far towards a working fit as lowers the loss. Also gives that share of the way."""
    for share in shares_of_a_step() if shorten else [1.0]:
        moved = share * (fit.parameters - parameters)
        found = assess(likelihood, parameters + moved, moved)
        if found.loss <= loss or (found.change < _SHORT and np.isfinite(found.loss)):
            is_stuck = share < 1 and found.change < TOLERANCE
            return NewtonStep(count, fit, parameters + moved, moved, found, is_stuck), share
    return NewtonStep(count, fit, parameters, moved, found, True), 0.0
