"""The one rule: keep maximum likelihood where its bias is small beside its errors.

Otherwise the design chooses the remedy: Firth's penalty without absorbed effects, the conditional
likelihood for a logit in small groups, and the analytical correction for other absorbed fits.
"""

from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np

from oblong.core.errors import Caution, quote_names
from oblong.core.records import Array
from oblong.generalized.estimate import Estimate, maximum_likelihood
from oblong.generalized.firth import first_order_bias, fit_firth
from oblong.generalized.likelihood import Likelihood
from oblong.generalized.records import BiasReduction
from oblong.generalized.separation import CompleteSeparationError
from oblong.generalized.totals import ResponseTotals
from oblong.linear.solution import column_norms

if TYPE_CHECKING:
    from oblong.generalized.conditional import Groups

# In standard errors. A bias of this size costs a 95% interval one point of its coverage.
MOST_BIAS = 0.3
_CHEAP_PASS_CELLS = 2**18  # A pass over so few takes about a millisecond.
# With T rows a group, maximum likelihood inflates slopes by about 1 / T: here a tenth or more.
_FEW_ROWS = 10
# Groups are small while their rarer response has this many rows on average. The conditional
# likelihood's work for a row grows with that count, and is capped at twenty times as much.
_FEW_RARER, _MOST_RARER = 10, 200
_MOST_HELD_CELLS = 2**26  # The conditional likelihood holds three copies of them, or 1.6 GB.
_ASKED = "it was asked for"


def reduce_bias(likelihood: Likelihood, totals: ResponseTotals, always: bool) -> Estimate:
    if likelihood.rows.variables.roles.absorb:
        return _with_effects(likelihood, totals, always)
    reason, cautions, is_separated = _ASKED, [], False
    if not always:
        try:
            plain = maximum_likelihood(likelihood, totals)
        except CompleteSeparationError as error:
            reason, is_separated = "the columns predict every response perfectly", True
            message = (
                f"Complete separation, chiefly by {error.names}: the sizes of the coefficients "
                "rest on Firth's penalty. Leave out any column that gives the response away."
            )
            cautions.append(Caution("data", message))
        else:
            if not (reason := _separation(plain) or _few_events(plain, totals)):
                return plain
            is_separated = plain.separated is not None
    details = {"reduction": BiasReduction("firth", reason, is_separated)}
    return replace(fit_firth(likelihood, totals), cautions=tuple(cautions), details=details)


def _separation(plain: Estimate) -> str:
    if plain.separated is None:
        return ""
    labels = plain.likelihood.rows.labels
    names = quote_names([labels[j] for j in np.flatnonzero(plain.separated.unbounded[1:])], 4)
    return f"separation leaves maximum likelihood no finite estimate for {names or 'some terms'}"


def _few_events(plain: Estimate, totals: ResponseTotals) -> str:
    solution, errors = plain.fit.solution, _errors(plain, totals)
    if totals.n_cells > _CHEAP_PASS_CELLS:
        # A slope's relative bias is less than the columns over Σw, and a dummy's bias is less than
        # its variance. A large table that passes both bounds is spared the pass.
        information = plain.fit.factor.r_factor.total_weight / totals.mean_weight
        bounds = np.abs(solution.slopes) * solution.rank / information + errors**2
        if (bounds <= MOST_BIAS * errors).all():
            return ""
    bias = first_order_bias(plain.likelihood, plain.fit, totals.mean_weight)
    return _if_large(bias, plain, totals)


def _errors(plain: Estimate, totals: ResponseTotals) -> Array:
    """The slopes' classical ones, so that the estimate does not depend on the kind of errors."""
    return column_norms(plain.fit.solution.root[1:].T) * totals.mean_weight**0.5


def _if_large(bias: Array, plain: Estimate, totals: ResponseTotals) -> str:
    errors = _errors(plain, totals)
    ratios = np.divide(np.abs(bias), errors, out=np.zeros(len(bias)), where=errors > 0)
    if not ratios.max(initial=0.0) > MOST_BIAS:
        return ""
    name = plain.likelihood.rows.labels[int(ratios.argmax())]
    return f"maximum likelihood's bias in {name!r} is about {ratios.max():.2g} standard errors"


def _with_effects(likelihood: Likelihood, totals: ResponseTotals, always: bool) -> Estimate:
    from oblong.generalized.absorbed import AbsorbedLikelihood
    from oblong.generalized.analytical import corrected, find_bias
    from oblong.generalized.conditional import fit_conditional

    assert isinstance(likelihood, AbsorbedLikelihood)
    is_sampled = bool(likelihood.rows.variables.roles.weights) and totals.is_whole
    groups, estimate, method = _small_groups(likelihood, totals), None, "conditional"
    reason = _ASKED if always else ""
    if groups is not None and not always and (size := groups.sizes.mean()) <= _FEW_ROWS:
        reason = f"maximum likelihood is biased in groups of {size:.3g} rows"
    if groups is not None and reason:
        estimate = fit_conditional(likelihood, groups)
    if estimate is None:
        plain = maximum_likelihood(likelihood, totals)
        bias = find_bias(plain, is_sampled)
        reason = reason or _if_large(bias.slopes, plain, totals)
        reason = reason or ("" if groups is None else _separation(plain))
        if not reason or not (plain.fit.solution.rank or plain.separated):
            return replace(plain, effect_errors=(np.zeros_like(bias.effects),) * 2)
        estimate = groups and fit_conditional(likelihood, groups)
        if estimate is None:
            estimate, method = corrected(plain, bias), "analytical"
    if method == "conditional" and estimate.with_intervals:
        method, reason = "conditional-firth", f"{reason}, and some columns separate the responses"
    bias = find_bias(estimate, is_sampled)
    details = {**estimate.details, "reduction": BiasReduction(method, reason)}
    return replace(estimate, details=details, effect_errors=(bias.effects, bias.variances))


def _small_groups(likelihood: Likelihood, totals: ResponseTotals) -> "Groups | None":
    """The rows in their groups, if the conditional likelihood exists and is cheap."""
    from oblong.generalized.absorbed import AbsorbedLikelihood
    from oblong.generalized.conditional import Groups

    assert isinstance(likelihood, AbsorbedLikelihood)
    rows, levels = likelihood.rows, likelihood.levels
    is_logit = likelihood.family.link_name == "logit" and totals.is_whole
    n_cells = max(totals.n_rows, levels.n_rows) * (len(rows.labels) + 1)
    if not is_logit or len(levels.sizes) > 1 or n_cells > _MOST_HELD_CELLS:
        return None
    n_rarer = likelihood.rarer_counts()
    work = np.average(n_rarer, weights=levels.counts)
    if n_rarer.sum() > _FEW_RARER * levels.sizes[0] or work > _MOST_RARER:
        return None
    groups = Groups.of(likelihood)
    return None if groups.weights is None else groups
