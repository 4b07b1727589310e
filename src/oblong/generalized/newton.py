"""Newton's method on all rows, until it has converged or has shown that it cannot."""

from dataclasses import dataclass

import numpy as np

from oblong.core.errors import InputError
from oblong.core.records import Array
from oblong.generalized.assessment import Assessment, assess
from oblong.generalized.likelihood import Likelihood
from oblong.generalized.separation import Separator, Suspects
from oblong.generalized.start import shares_of_a_step
from oblong.linear.covariance.sandwich import Scores

# The last step moves no row's predictor by more than this. The weights before it, and so the
# variances, are then right to this share, and the coefficients to about its square. A step below 1
# also proves that nothing is separated: its residuals solve the score equations with right signs.
_TOLERANCE = 1.5e-5
_MAX_STEPS = 100
_SHORT = 0.25  # So short a Newton step lowers the loss, even if rounding hides that.
_ONE_SIDED = 0.05
_PATIENCE = 12  # Steps before the exhaustive search for separation, which can cost many passes.


@dataclass(frozen=True)
class Maximum:
    """The estimate, on the rows of ``likelihood``. ``separator`` is None if none was separated."""

    likelihood: Likelihood
    parameters: Array
    scores: Scores
    assessment: Assessment
    n_steps: int
    separator: Separator | None


def maximise(likelihood: Likelihood, parameters: Array, loss: float, mean: float) -> Maximum:
    """Start from parameters whose loss is at most about ``loss``. ``mean`` is the response's."""
    separator, next_search, is_settled = None, 1, False
    for n_steps in range(1, _MAX_STEPS + 1):
        target, scores = likelihood.least_squares(likelihood.working_rows(parameters), parameters)
        step, is_stuck = target - parameters, True
        for share in shares_of_a_step():
            found = assess(likelihood, parameters + share * step, share * step, mean)
            if found.loss <= loss or (found.change < _SHORT and np.isfinite(found.loss)):
                parameters, loss = parameters + share * step, found.loss
                is_stuck = share < 1 and found.change < _TOLERANCE
                break
        if share == 1 and found.change < _TOLERANCE:
            if not likelihood.family.loss.is_canonical:  # Errors use the expected information.
                working = likelihood.working_rows(parameters, expected=True)
                parameters, scores = likelihood.least_squares(working, parameters)
            separated = separator if separator and separator.directions else None
            return Maximum(likelihood, parameters, scores, found, n_steps, separated)
        is_last_resort = is_stuck or n_steps >= _PATIENCE
        is_one_sided = found.inward < _ONE_SIDED * found.outward and found.outward > _ONE_SIDED
        if not is_settled and (is_last_resort or (is_one_sided and n_steps >= next_search)):
            separator = separator or Separator(likelihood, parameters)
            suspects = Suspects(parameters, share * step, 2 * found.inward + _TOLERANCE, mean)
            is_settled, next_search = is_last_resort, 2 * n_steps + 1
            if separator.search(None if is_last_resort else suspects):
                likelihood, next_search = separator.likelihood, n_steps + 1
                continue
        if is_stuck:
            break
    raise InputError(
        f"The fit did not converge in {n_steps} steps, so there is no result. Look for nearly "
        "collinear columns, for extreme values, and for an offset that is not on the link's scale."
    )
