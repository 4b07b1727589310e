"""What the fits keep. Slopes and intercepts are in the units of X and y."""

from dataclasses import dataclass

import numpy as np
from scipy.special import expit

from oblong.core.errors import Caution
from oblong.core.inference import critical_value
from oblong.core.linalg.products import linear_predictor
from oblong.core.records import Array, Record
from oblong.core.rows.matrix import Matrix

PROPENSITY_FLOOR = 0.05


@dataclass(frozen=True)
class LogisticFit(Record):
    """A path of logistic fits. ``path_slopes`` covers only the ``columns`` that ever enter."""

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
    """Each standardised column's covariance with the completed response."""

    n_obs: int
    n_missing: int
    covariances: Array
    selected: Array

    @property
    def support(self) -> Array:
        return np.isin(np.arange(len(self.covariances)), self.selected)


@dataclass(frozen=True)
class ResponseModel(Record):
    """The log-odds that y is observed, as a linear function of a few columns."""

    columns: Array
    slopes: Array
    intercept: float

    def probabilities(self, X: Matrix) -> Array:
        slopes = np.zeros(X.n_columns)
        slopes[self.columns] = self.slopes
        return np.maximum(expit(linear_predictor(X, slopes, self.intercept)), PROPENSITY_FLOOR)


@dataclass(frozen=True)
class Missingness(Record):
    """Which training rows had a response, and their chances of having one.

    ``model`` gave ``propensity``, which weights the fits. ``refitted_model``, which is shrunk
    less, gave ``refitted_propensity``, which weights the mean and the intervals. Both models are
    None if nothing was missing or the probabilities were supplied.
    """

    observed: Array
    propensity: Array
    refitted_propensity: Array
    model: ResponseModel | None = None
    refitted_model: ResponseModel | None = None
    n_floored: int = 0
    cautions: tuple[Caution, ...] = ()

    @property
    def row_weights(self) -> Array:
        """One over the propensity of each observed row, scaled to sum to 1."""
        inverse = 1 / self.propensity[self.observed]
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
        The weighted mean squared error that chose the weights. It is optimistic.
    residuals
        The residual of each observed row, from candidates and weights fitted without it.
    mean, mean_std_error, observed_mean
        The doubly robust mean of y, and the plain mean of its observed values.
    cv_error, cv_std_error
        The mean squared error from an outer cross-validation, or None.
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

    def population_mean(self, level: float) -> MeanEstimate:
        margin = critical_value(level) * self.mean_std_error
        return MeanEstimate(self.mean, self.mean_std_error, self.mean - margin, self.mean + margin)
