"""What may be said of each slope, from its selection, its interval and the rival noises."""

from collections.abc import Sequence

import numpy as np

from oblong.core.inference import critical_value
from oblong.core.records import Array
from oblong.slopes.influence import Estimates, VarianceFit
from oblong.slopes.intervals import covariance_interval
from oblong.slopes.noise import j_test
from oblong.slopes.records import OmittedTerm, Variation
from oblong.slopes.sample import WeightedRows

VARIES, AMBIGUOUS, BOUNDED, NOT_SHOWN = "varies", "ambiguous", "only bounded", "not shown to vary"
ERROR, MEAN_ONLY, NO_VERDICT = "includes the error", "mean only", "no verdict"
PLAIN = (VARIES, AMBIGUOUS, BOUNDED, NOT_SHOWN, NO_VERDICT)  # Any other names a missing term.
TWO_VALUED = (
    "The response takes only two values, so its variance is fixed by its mean and cannot show "
    "whether any slope varies. Only the average slopes can be read."
)

# One-sided levels. Each is shared among the selected slopes. That of the J tests is stricter,
# because the curves that they test were fitted to the same rows.
_LEVEL, _J_LEVEL = 0.025, 0.01


def judge_slopes(
    sample: WeightedRows, fit: VarianceFit, slopes: Array, contrasts: Estimates, is_clear: Array
) -> list[str]:
    """Verdicts on the selected slopes whose regressors have three or more values.

    ``contrasts`` estimates their ``spread_contrasts``, and ``is_clear`` marks those whose interval
    leaves out zero.
    """
    if not len(slopes):
        return []
    rate, beyond = (contrasts.values / np.maximum(contrasts.sandwich, 1e-200)).reshape(-1, 2).T
    critical = critical_value(1 - 2 * _LEVEL / len(slopes), contrasts.df)
    strict = critical_value(1 - 2 * _J_LEVEL / len(slopes), contrasts.df)
    varies = is_clear & (beyond > critical)
    # Only a response that is never negative, such as a count, ties its variance to its mean.
    for of_mean in (False, True) if sample.least_response >= 0 else (False,):
        if varies.any() and (found := j_test(sample, fit, slopes, of_mean=of_mean)):
            shares, errors = found
            varies &= (shares > 0.5) & (shares > strict * errors)
    is_uneven = is_clear | (np.abs(rate) > strict)
    return np.where(varies, VARIES, np.where(is_uneven, AMBIGUOUS, NOT_SHOWN)).tolist()


def withheld(verdicts: Sequence[str], omitted: Sequence[OmittedTerm]) -> tuple[str, ...]:
    """The verdicts, less those on slopes that a missing term of the mean could pass for."""
    kept = list(verdicts)
    for term in reversed(omitted):
        for slope in term.affected:
            if verdicts[slope] not in (NOT_SHOWN, NO_VERDICT):
                kept[slope] = f"add {term.name} first"
    return tuple(kept)


def limits(variation: Variation, level: float) -> Array:
    """Confidence limits for each entry, which for a variance agree with its verdict."""
    found = covariance_interval(variation.errors, variation.covariance, level)
    if variation.alpha is None:  # The published procedure's intervals stay as they are.
        # Uneven noise could account for all of these variances.
        unconfirmed = np.flatnonzero(np.isin(variation.verdicts, (AMBIGUOUS, NOT_SHOWN)))
        found[unconfirmed, unconfirmed, 0] *= 0.0
    return found
