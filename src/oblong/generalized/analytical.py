"""The analytical correction of a logit or probit with absorbed effects.

Each level's effect has a variance of about 1 / Σw over its rows. With v the sum of those for a
row's levels and F the inverse link, the first-order bias of all the parameters is the weighted
regression of -½ v F''(η) / F'(η) on the columns and the effects. The slopes lose theirs, and the
effects and errors are then found again (Fernández-Val 2009; Fernández-Val and Weidner 2016).
With many columns, v also gains the variance that the slopes bring to the row's predictor.
"""

import operator
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from oblong.core.errors import Caution, quote_names
from oblong.core.losses import Loss
from oblong.core.records import Array
from oblong.core.rows.block import Block, weighted
from oblong.generalized.absorbed import AbsorbedLikelihood
from oblong.generalized.estimate import Estimate
from oblong.generalized.likelihood import Predictor
from oblong.generalized.newton import maximise
from oblong.generalized.start import Start
from oblong.linear.absorb.levels import LevelCodes
from oblong.linear.estimates import coefficient_df, standard_errors
from oblong.linear.records import LinearFit
from oblong.linear.solution import column_norms

# With T rows for each effect, a correction that takes the share s off the slopes leaves about
# max(0.5 / T, 2s²) of itself. That follows the table of "What the correction leaves" in
# docs/studies/generalized-linear-models.md.
_REMAINDER_BY_ROWS, _REMAINDER_BY_SHARE = 0.5, 2.0
# The bias is found at inflated slopes, so a larger share would overshoot, even past zero. Taking it
# at the corrected slopes instead, as if it were proportional to them, divides it by 1 + s.
_MOST_SHARE = 0.4
_MOST_REMAINDER = 0.5  # In standard errors. A 95% interval then covers 92.1%.
_FEWEST_ROWS = 3.5  # For each effect. With three, the same table has errors of up to a sixth.


@dataclass(frozen=True)
class Bias:
    """That of the ``slopes``, that of the ``effects`` at the true slopes, and their variances."""

    slopes: Array
    effects: Array
    variances: Array


def find_bias(estimate: Estimate, has_sampling_weights: bool, root: Array | None = None) -> Bias:
    """Sampling weights s make a level's variance Σs²w / (Σsw)², which is free of their scale.

    Given a ``root`` of the coefficients' covariance, their own noise counts too.
    """
    likelihood, parameters = estimate.likelihood, estimate.fit.parameters
    assert isinstance(likelihood, AbsorbedLikelihood)
    given = likelihood.family.loss, likelihood.predictor, parameters, likelihood.levels.codes
    sums, squares = likelihood.rows.reduce(
        partial(_level_information, *given, has_sampling_weights),
        operator.add,
        "Reducing bias",
        longest=likelihood.longest_block,
    )
    variances = np.divide(squares, sums**2, out=np.zeros(len(sums)), where=sums**2 > 0)
    effects_of = estimate.fit.factor.effect_values
    steps = [
        np.append(step, effects_of(step[1:]) - effects_of(0 * step[1:]))
        for step in (() if root is None else root.T)
    ]
    rows = likelihood.rows.map(partial(_bias_rows, *given, variances, steps))
    factor = likelihood.effects.factorise(rows)
    slopes = factor.solve().slopes
    return Bias(slopes, factor.effect_values(np.zeros_like(slopes)), variances)


def _level_information(
    loss: Loss, of: Predictor, parameters: Array, codes: LevelCodes, squared: bool, block: Block
) -> Array:
    weights = weighted(loss.curvatures(of.values(block, parameters)[0]), block.total_weights)
    both = (weights, weighted(weights, block.weights if squared else None))
    levels = codes.of(block)
    return np.array([sum(np.bincount(at, each, codes.n_levels) for at in levels) for each in both])


def _bias_rows(
    loss: Loss,
    of: Predictor,
    parameters: Array,
    codes: LevelCodes,
    variances: Array,
    steps: list[Array],
    block: Block,
) -> Block:
    predictor, *moves = of.values(block, parameters, *steps)
    noise = variances[codes.of(block)].sum(axis=0) + sum(map(np.square, moves))
    y = -noise * loss.link.log_slope_derivative(predictor) / 2
    weights = weighted(loss.curvatures(predictor), block.weights)
    return replace(block, y=y, weights=weights, offset=None)


def corrected(estimate: Estimate, bias: Bias) -> Estimate:
    """The estimate without its bias, and with the effects that suit the new slopes."""
    likelihood, fit = estimate.likelihood, estimate.fit
    assert isinstance(likelihood, AbsorbedLikelihood)
    errors = column_norms(fit.solution.root[1:].T)
    removed, plain = (
        np.linalg.norm(each[errors > 0] / errors[errors > 0])
        for each in (bias.slopes, fit.solution.slopes)
    )
    share = float(removed / plain) if plain else 0.0
    damping = 1 + share if share > _MOST_SHARE else 1.0
    coefficients = np.append(0.0, fit.solution.slopes - bias.slopes / damping)
    start = Start(likelihood.held_at(fit, coefficients).parameters, np.inf, False, fit)
    _, step = maximise(replace(likelihood, held=coefficients), start, None)
    levels = likelihood.levels
    return replace(
        estimate,
        plain=estimate,
        fit=step.fit,
        assessment=step.assessment,
        with_intervals=partial(
            _where_reliable, bias.slopes, min(share, 1.0), levels.n_rows / sum(levels.sizes)
        ),
    )


def _where_reliable(
    bias: Array, share: float, rows_per_effect: float, fit: LinearFit, _: bool
) -> LinearFit:
    """Without the errors of the slopes whose remaining bias would spoil their intervals."""
    errors = standard_errors(fit)[1:]
    left = max(_REMAINDER_BY_ROWS / rows_per_effect, _REMAINDER_BY_SHARE * share**2)
    spoilt = left * np.abs(bias) > _MOST_REMAINDER * errors
    if rows_per_effect < _FEWEST_ROWS:
        spoilt = fit.estimated[1:]
    if not spoilt.any():
        return fit
    df = np.where(np.append(False, spoilt) | np.isnan(df := coefficient_df(fit.uncertainty)), 0, df)
    message = (
        f"No standard error, interval or p-value for "
        f"{quote_names([fit.labels[j] for j in np.flatnonzero(spoilt)], 4)}: with "
        f"{rows_per_effect:.3g} rows for each absorbed effect, the bias that the correction leaves "
        "is too large beside the error, and the estimate may be far off. A logit that absorbs one "
        "category, with any other written as C(name), is fitted conditionally and has no such bias."
    )
    return replace(
        fit,
        uncertainty=replace(fit.uncertainty, term_df=df),
        cautions=(*fit.cautions, Caution("model", message)),
    )
