"""The doubly robust mean of y, and prediction intervals, from cross-fitted residuals.

The mean is Σ aᵢ (fᵢ + tᵢ'g) over all rows, for predictions f and the regression g of y - f on a few
terms t with weights 1 / π. That is augmented inverse-probability weighting (Robins, Rotnitzky and
Zhao, 1994). The intervals are weighted conformal (Tibshirani, Barber, Candès and Ramdas, 2019).
"""

from dataclasses import replace

import numpy as np

from oblong.core.records import Array
from oblong.penalized.held_out import cluster_totals, conformal_half_widths
from oblong.penalized.unpenalized import free_basis
from oblong.wide.missingness import few_terms, refit_response
from oblong.wide.records import Missingness
from oblong.wide.sample import Sample
from oblong.wide.shapes import Shapes

_MOST_LEVERAGE = 0.9  # A safeguard: no residual is enlarged more than tenfold.


def balancing_terms(
    sample: Sample, missingness: Missingness, columns: Array, shapes: list[Shapes]
) -> tuple[Missingness, Array]:
    """The terms whose imbalance would bias the mean, and the response model refitted on them.

    They are the response model's own, and these ``columns`` and ``shapes`` of the outcome.
    """
    model = missingness.model
    if missingness.observed[sample.weights > 0].all():
        return missingness, np.empty((len(sample.y), 0))
    parts = [own for own in (model.shapes if model else None, *shapes) if own]
    parts = [replace(own, slopes=np.ones(len(own))) for own in parts]
    both = Shapes.stacked(parts).merged() if parts else None
    if model is None:
        return missingness, few_terms(sample, columns, both)[0]
    refitted, chances, terms = refit_response(sample, np.union1d(model.columns, columns), both)
    return replace(missingness, refitted_model=refitted, refitted_propensity=chances), terms


def doubly_robust_mean(
    sample: Sample, predictions: Array, propensity: Array, terms: Array
) -> tuple[float, float, float]:
    """The estimate, its standard error and their degrees of freedom.

    The residuals are first regressed on ``terms``, which undoes the shrinkage of the predictions
    where it matters. That is the same as adjusting the weights until the observed rows match all
    rows in those terms, so the standard error pays for any extrapolation.
    """
    used, shares = sample.used, sample.weights / sample.weights.sum()
    inverse = shares[used] / propensity[used]
    roots = np.sqrt(inverse / inverse.sum())
    basis, to_slopes = free_basis(terms[used], roots**2)
    coordinates = np.column_stack([np.ones(len(terms)), terms]) @ to_slopes
    predictions = predictions + coordinates @ (roots * (sample.y - predictions)[used] @ basis)
    estimate, balancing = shares @ predictions, roots * (basis @ (shares @ coordinates))
    residuals = (sample.y - predictions)[used]
    # A row pulls the regression towards itself, and its residual must be enlarged to match.
    leverages = np.minimum(np.square(basis).sum(axis=1) - roots**2, _MOST_LEVERAGE)
    influence = shares * (predictions - estimate)
    expected = np.square(shares) * (shares @ np.square(predictions - estimate))
    influence[used] += balancing * residuals / (1 - leverages)
    expected[used] += np.square(balancing) * np.mean(np.square(residuals))
    # Satterthwaite's rule: a variance that rests on a few heavy rows is itself uncertain.
    parts = cluster_totals(expected, sample.clusters)
    count = max(parts.sum() ** 2 / (parts @ parts), 2.0) if parts.any() else len(used)
    variance = np.square(cluster_totals(influence, sample.clusters)).sum() * count / (count - 1)
    return float(estimate), float(np.sqrt(variance)), float(count - 1)


def half_widths(
    residuals: Array,
    missingness: Missingness,
    propensity: Array | None,
    level: float,
    kind: str,
) -> Array:
    """Weighted conformal quantiles of the absolute residuals, for rows of given propensity.

    The weights move the observed rows to the population, or to its rows without y. A new
    row of unknown propensity gets the mean weight of that group.
    """
    own, sizes = missingness.refitted_propensity[missingness.used], missingness.used_weights
    # If every response was certain, rows without one are no different from the rest.
    shift = 1.0 if kind == "missing" and own.min() < 1 else 0.0
    with np.errstate(divide="ignore"):
        new = (
            None if propensity is None else (1 / propensity - shift) * (sizes @ sizes / sizes.sum())
        )
    return conformal_half_widths(residuals, level, sizes * (1 / own - shift), new)
