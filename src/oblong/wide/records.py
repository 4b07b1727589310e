"""What the fits keep. Slopes and intercepts are in the units of X and y."""

from dataclasses import dataclass

import numpy as np
from scipy.special import expit

from oblong.core.errors import Caution
from oblong.core.inference import critical_value
from oblong.core.linalg.products import linear_predictor
from oblong.core.records import Array, Record
from oblong.core.rows.matrix import Matrix
from oblong.penalized.held_out import HeldOut, wilson_limits
from oblong.wide.shapes import Shapes

PROPENSITY_FLOOR = 0.05


def predictor_of(X: Matrix, slopes: Array, intercept: float, shapes: Shapes | None) -> Array:
    straight = linear_predictor(X, slopes, intercept)
    return straight + shapes.predictor(X) if shapes else straight


@dataclass(frozen=True)
class LogisticFit(Record):
    """A path of logistic fits. ``path_slopes`` covers only the ``columns`` that ever enter.

    ``criteria`` are held-out deviances if there is ``held_out``, and otherwise extended BICs.
    """

    n_obs: int
    n_columns: int
    event_share: float
    alphas: Array
    columns: Array
    path_slopes: Array
    path_intercepts: Array
    deviances: Array
    criteria: Array
    chosen: int
    n_iter: int
    separated: bool
    cautions: tuple[Caution, ...]
    classes: Array | None = None
    held_out: HeldOut | None = None

    @property
    def all_path_slopes(self) -> Array:
        slopes = np.zeros((len(self.alphas), self.n_columns))
        slopes[:, self.columns] = self.path_slopes
        return slopes

    @property
    def slopes(self) -> Array:
        slopes = np.zeros(self.n_columns)
        slopes[self.columns] = self.path_slopes[self.chosen]
        return slopes

    @property
    def intercept(self) -> float:
        return float(self.path_intercepts[self.chosen])


@dataclass(frozen=True)
class ColumnScreen(Record):
    """Each standardised column's covariance with the completed response, or that of its shape."""

    n_obs: int
    n_missing: int
    covariances: Array
    selected: Array

    @property
    def support(self) -> Array:
        return np.isin(np.arange(len(self.covariances)), self.selected)


@dataclass(frozen=True)
class ResponseModel(Record):
    """The log-odds that y is observed, from a few columns and shapes."""

    columns: Array
    slopes: Array
    intercept: float
    shapes: Shapes | None = None

    def probabilities(self, X: Matrix) -> Array:
        slopes = np.zeros(X.n_columns)
        slopes[self.columns] = self.slopes
        log_odds = predictor_of(X, slopes, self.intercept, self.shapes)
        return np.maximum(expit(log_odds), PROPENSITY_FLOOR)


@dataclass(frozen=True)
class Missingness(Record):
    """Which training rows had a response, and their chances of having one.

    ``model`` gave ``propensity``, which weights the fits. ``refitted_model``, which is shrunk
    less, gave ``refitted_propensity``, which weights the mean and the intervals. Both models are
    None if nothing was missing or the probabilities were supplied. ``weights`` are the rows' own,
    or None for equal ones.
    """

    observed: Array
    propensity: Array
    refitted_propensity: Array
    model: ResponseModel | None = None
    refitted_model: ResponseModel | None = None
    n_floored: int = 0
    cautions: tuple[Caution, ...] = ()
    weights: Array | None = None

    @property
    def used(self) -> Array:
        """Which rows have a response and some weight."""
        return self.observed if self.weights is None else self.observed & (self.weights > 0)

    @property
    def used_weights(self) -> Array:
        return np.ones(self.observed.sum()) if self.weights is None else self.weights[self.used]

    @property
    def row_weights(self) -> Array:
        """Each used row's weight over its propensity, scaled to sum to 1."""
        inverse = self.used_weights / self.propensity[self.used]
        return inverse / inverse.sum()

    @property
    def effective_size(self) -> float:
        return float(1 / (self.row_weights**2).sum())


@dataclass(frozen=True)
class MeanEstimate:
    """A mean with its standard error and confidence interval."""

    estimate: float
    std_error: float
    conf_low: float
    conf_high: float


@dataclass(frozen=True)
class ModelAverage(Record):
    """An average of candidate models.

    Attributes
    ----------
    weights, kinds
        Each candidate's weight, and what sort of model it is.
    covariances, scales
        The screening statistic and the standard deviation of each column.
    criterion
        The weighted mean squared error, or deviance, that chose the weights. It is optimistic.
    residuals
        The residual of each observed row, from candidates and weights fitted without it.
    mean, mean_std_error, mean_df, observed_mean
        The doubly robust mean of y, and the plain mean of its observed values.
    cv_error, cv_std_error
        The error from an outer cross-validation, or None.
    classes
        The two labels, if the model gives the log-odds of the second.
    shapes, shape_spreads
        Any terms that are not straight lines, and how far those on the same columns move y.
    unpenalized, beats_unpenalized
        The columns in every candidate, and whether the average clearly beats them alone.
    """

    method: str
    slopes: Array
    intercept: float
    weights: Array
    kinds: list[str]
    covariances: Array
    scales: Array
    criterion: float
    missingness: Missingness
    residuals: Array
    mean: float
    mean_std_error: float
    observed_mean: float
    cautions: tuple[Caution, ...]
    cv_error: float | None = None
    cv_std_error: float | None = None
    mean_df: float | None = None
    classes: Array | None = None
    shapes: Shapes | None = None
    shape_spreads: Array | None = None
    unpenalized: Array | None = None
    held_out: HeldOut | None = None
    beats_unpenalized: bool | None = None

    def predictor(self, X: Matrix) -> Array:
        return predictor_of(X, self.slopes, self.intercept, self.shapes)

    def population_mean(self, level: float) -> MeanEstimate:
        mean, std_error = self.mean, self.mean_std_error
        critical = critical_value(level, self.mean_df or np.inf)
        if self.classes is None:
            margin = critical * std_error
            return MeanEstimate(mean, std_error, mean - margin, mean + margin)
        # An adjusted share can stray past 0 or 1. Half a row inside is as near as a sample shows.
        edge = 0.5 / len(self.missingness.observed)
        share = min(max(mean, edge), 1 - edge)
        low, high = wilson_limits(share, share * (1 - share) / std_error**2, critical)
        return MeanEstimate(share, std_error, float(low), float(high))
