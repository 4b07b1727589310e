"""How well a generalised linear model fits: its deviance, log-likelihood and calibration.

The deviance is twice the loss beyond that of a mean equal to each response.
"""

import operator
from functools import partial

import numpy as np

from oblong.core.calibration import binned_roc, join_bins
from oblong.core.rows.passes import Rows
from oblong.generalized.assessment import Assessment
from oblong.generalized.families import Binomial, Family
from oblong.generalized.records import GeneralizedFit
from oblong.generalized.totals import ResponseTotals, likelihood_constant
from oblong.linear.records import LinearFit


def with_goodness(
    linear: LinearFit, df: int, family: Family, rows: Rows, totals: ResponseTotals, at: Assessment
) -> GeneralizedFit:
    """``totals`` are those of the ``rows``, and ``df`` their residual degrees of freedom."""
    roles = rows.variables.roles
    has_null = linear.is_centred and not roles.offset
    n_trials = totals.count if totals.has_trials(family, roles) else None
    log_likelihood = totals.constant - at.loss
    if family.dispersion is None:
        log_likelihood = np.nan
        if df > 0 and (dispersion := at.pearson / df) > 0:
            summarise = partial(likelihood_constant, family, dispersion)
            log_likelihood = rows.reduce(summarise, operator.add) - at.loss / dispersion
    has_roc = isinstance(family, Binomial) and (totals.is_whole or n_trials is not None)
    return GeneralizedFit(
        linear,
        family.name,
        family.link_name,
        max(0.0, 2 * (at.loss - totals.least_loss)),
        2 * (totals.null_loss(family) - totals.least_loss) if has_null else None,
        log_likelihood,
        at.pearson,
        linear.n_rows - df,
        join_bins(at.bins, n_trials or linear.n_rows),
        n_trials,
        roc=binned_roc(at.bins) if has_roc else None,
    )
