"""The choice among candidate clusters, when none were named.

The first candidate stays, unless another gives some term a clearly larger variance by an F test of
the two estimates. That one replaces it, or joins it if the first is larger for another term.
The study of placebo laws in docs/studies/fixed-effects.md has the rates that this reaches.
"""

from collections.abc import Sequence

import numpy as np
from scipy import special

from oblong.core.records import Array
from oblong.linear.covariance.heteroskedasticity import TOLERANCE
from oblong.linear.scores import Scores

# Lenient: a needless change costs a little width, and a missed one costs the test its level.
_LEVEL = 0.15


def choose_candidates(
    scores: Scores, whitened: Sequence[Array], effective: Array, most: int
) -> list[int]:
    """The positions of at ``most`` so many, given each one's scores by cluster.

    ``effective`` counts the first one's clusters behind each term.
    """
    terms = scores.deciding_terms & (effective >= 2)  # With fewer, its variance is too small.
    root = scores.solution.root[terms]
    counts = [effective[terms], *(np.full(len(root), len(each)) for each in whitened[1:])]
    variances = [
        np.vecdot(root @ (each.T @ each), root) * count / (count - 1)
        for each, count in zip(whitened, counts, strict=True)
    ]
    excesses = [
        excess(variance, count - 1, variances[0], counts[0] - 1).max(initial=0.0)
        for variance, count in zip(variances[1:], counts[1:], strict=True)
    ]
    alternative = 1 + int(np.argmax(excesses))
    if excesses[alternative - 1] <= 1:
        return [0]
    if (variances[alternative] >= (1 - TOLERANCE) * variances[0]).all():
        return [alternative]
    return [0, alternative][:most]


def excess(variances: Array, df: Array, others: Array, other_df: Array) -> Array:
    """Each ratio of variances, over the most that chance explains among so many terms."""
    critical = special.fdtri(df, other_df, 1 - _LEVEL / max(len(variances), 1))
    allowed = others * np.maximum(critical, 1 + TOLERANCE)
    return np.divide(variances, allowed, np.zeros(len(variances)), where=allowed > 0)
