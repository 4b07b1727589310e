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
    from oblong.generalized.analytical import Bias
    from oblong.generalized.conditional import Groups

# In standard errors. A bias of this size costs a 95% interval one point of its coverage.
MOST_BIAS = 0.3
# With absorbed effects, the published methods ignore the columns' own bias. They are kept as they
# are up to this size, at which a 95% interval covers 92.1%.
_MOST_COLUMN_BIAS = 0.5
_CHEAP_PASS_CELLS = 2**16  # A pass over so few takes about a millisecond.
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
    names = quote_names(
        [labels[j] for j in np.flatnonzero(plain.separated.unbounded[1:]).tolist()], 4
    )
    return f"separation leaves maximum likelihood no finite estimate for {names or 'some terms'}"


def _few_events(plain: Estimate, totals: ResponseTotals) -> str:
    errors = _errors(plain, totals)
    bounds = _bias_bounds(plain, totals) + errors**2  # A rare dummy's is less than its variance.
    if totals.n_cells > _CHEAP_PASS_CELLS and (bounds <= MOST_BIAS * errors).all():
        return ""
    bias = first_order_bias(plain.likelihood, plain.fit, totals.mean_weight)
    return _if_large(bias, plain, totals)


def _bias_bounds(plain: Estimate, totals: ResponseTotals) -> Array:
    """The columns inflate a slope by less than their number over Σw, for |tanh(η/2)| < |η|."""
    solution, information = plain.fit.solution, plain.fit.factor.r_factor.total_weight
    return np.abs(solution.slopes) * solution.rank * totals.mean_weight / information


def _errors(plain: Estimate, totals: ResponseTotals) -> Array:
    """The slopes' classical ones, so that the estimate does not depend on the kind of errors."""
    return column_norms(plain.fit.solution.root[1:].T) * totals.mean_weight**0.5


def _if_large(bias: Array, plain: Estimate, totals: ResponseTotals, most: float = MOST_BIAS) -> str:
    errors = _errors(plain, totals)
    ratios = np.divide(np.abs(bias), errors, out=np.zeros(len(bias)), where=errors > 0)
    if not ratios.max(initial=0.0) > most:
        return ""
    name = plain.likelihood.rows.labels[int(ratios.argmax())]
    return f"maximum likelihood's bias in {name!r} is about {ratios.max():.2g} standard errors"


def _with_effects(likelihood: Likelihood, totals: ResponseTotals, always: bool) -> Estimate:
    from oblong.generalized.analytical import corrected

    groups, reason = _small_groups(likelihood, totals), _ASKED if always else ""
    if groups is not None and not always and (size := groups.sizes.mean()) <= _FEW_ROWS:
        reason = f"maximum likelihood is biased in groups of {size:.3g} rows"
    if groups is not None and reason:
        if found := _conditional(likelihood, groups, totals, reason):
            return found
        groups = None  # It would fail again.
    plain = maximum_likelihood(likelihood, totals)
    bias, _ = _absorbed_bias(plain, totals)
    reason = reason or _if_large(bias.slopes, plain, totals)
    reason = reason or ("" if groups is None else _separation(plain))
    if (
        groups is not None
        and reason
        and (found := _conditional(likelihood, groups, totals, reason))
    ):
        return found
    if not (reason and plain.fit.solution.rank):
        return replace(plain, effect_errors=(np.zeros_like(bias.effects),) * 2)
    estimate = corrected(plain, bias)
    bias, _ = _absorbed_bias(estimate, totals)
    details = {"reduction": BiasReduction("analytical", reason)}
    return replace(estimate, details=details, effect_errors=(bias.effects, bias.variances))


def _conditional(
    likelihood: Likelihood, groups: "Groups", totals: ResponseTotals, reason: str
) -> Estimate | None:
    from oblong.generalized.absorbed import AbsorbedLikelihood
    from oblong.generalized.conditional import fit_conditional

    assert isinstance(likelihood, AbsorbedLikelihood)
    if (estimate := fit_conditional(likelihood, groups)) is None:
        return None
    bias, has_few_events = _absorbed_bias(estimate, totals)
    reduction = BiasReduction("conditional", reason)
    if estimate.with_intervals:
        reduction = BiasReduction("conditional-firth", f"{reason}, and there is separation", True)
    elif has_few_events:
        reduction = BiasReduction("conditional-firth", f"{reason}, and events are few")
        estimate = fit_conditional(likelihood, groups, is_penalised=True) or estimate
    details = {**estimate.details, "reduction": reduction}
    return replace(estimate, details=details, effect_errors=(bias.effects, bias.variances))


def _absorbed_bias(estimate: Estimate, totals: ResponseTotals) -> tuple["Bias", bool]:
    """That from the effects, with that from the columns if it is large too, and whether it is."""
    from oblong.generalized.analytical import find_bias

    is_sampled = bool(estimate.likelihood.rows.variables.roles.weights) and totals.is_whole
    bias, errors = find_bias(estimate, is_sampled), _errors(estimate, totals)
    if (_bias_bounds(estimate, totals) <= _MOST_COLUMN_BIAS * errors).all():
        return bias, False
    both = find_bias(estimate, is_sampled, estimate.fit.solution.root * totals.mean_weight**0.5)
    is_large = bool(_if_large(both.slopes - bias.slopes, estimate, totals, _MOST_COLUMN_BIAS))
    return replace(bias, slopes=both.slopes) if is_large else bias, is_large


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
