"""What the fits keep. Slopes and intercepts are in the units of X and y."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import special

from oblong.core.errors import Caution
from oblong.core.inference import critical_values
from oblong.core.linalg.products import linear_predictor
from oblong.core.records import Array, Record
from oblong.core.rows.matrix import Matrix
from oblong.core.rows.passes import row_ranges
from oblong.penalized.held_out import HeldOut, wilson_limits
from oblong.wide.shapes import Shapes

PROPENSITY_FLOOR = 0.05  # A convention, not tuned: no row stands for more than 20.


def predictor_of(X: Matrix, slopes: Array, intercept: Any, shapes: Shapes | None) -> Array:
    """With a row of ``slopes`` for each class, it has a column for each."""
    if X.sparse is not None:  # By ranges, since SciPy copies float32 values to multiply them.
        X.check_finite()
        ranges = row_ranges(X.n_rows, 1 + X.sparse.nnz // X.n_rows)
        straight = np.concatenate([X.sparse[rows] @ slopes.T for rows in ranges]) + intercept
    elif slopes.ndim == 1:
        straight = linear_predictor(X, slopes, intercept)
    else:
        pairs = zip(slopes, intercept, strict=True)
        straight = np.column_stack([linear_predictor(X, *pair) for pair in pairs])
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
        return np.maximum(special.expit(log_odds), PROPENSITY_FLOOR)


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
    """A mean with its standard error and confidence interval; arrays for more than two classes."""

    estimate: Any
    std_error: Any
    conf_low: Any
    conf_high: Any


@dataclass(frozen=True)
class ModelAverage(Record):
    """An average of candidate models.

    Attributes
    ----------
    slopes, intercept
        For more than two classes, these have a first axis for the class, as the four figures of the
        mean do. For survival times, they give the log hazard over that of an average row.
    weights, kinds
        Each candidate's weight, and what sort of model it is.
    covariances, scales
        The screening statistic and the standard deviation of each column.
    criterion
        The weighted mean squared error, or deviance, that chose the weights. It is optimistic.
    residuals
        The residual of each observed row, from candidates and weights fitted without it. Empty
        for more than two classes and for survival times.
    mean, mean_std_error, mean_df, observed_mean
        The doubly robust mean of y, and the plain mean of its observed values. None for survival.
    cv_error, cv_std_error
        The error from an outer cross-validation, or None.
    classes
        The labels. Of two, the model gives the log-odds of the second.
    shapes, shape_spreads
        Any terms that are not straight lines, and how far those on the same columns move y.
    unpenalized, unpenalized_held_out, beats_unpenalized
        The columns in every candidate, their score alone, and whether the average clearly beats it.
    shortlist, full_held_out
        Under ``max_features``: the columns kept, and the score of the average of all columns.
    """

    method: str
    slopes: Array
    intercept: Any
    weights: Array
    kinds: list[str]
    covariances: Array
    scales: Array
    criterion: float
    missingness: Missingness
    residuals: Array
    mean: Any
    mean_std_error: Any
    observed_mean: Any
    cautions: tuple[Caution, ...]
    cv_error: float | None = None
    cv_std_error: float | None = None
    mean_df: Any = None
    classes: Array | None = None
    shapes: Shapes | None = None
    shape_spreads: Array | None = None
    unpenalized: Array | None = None
    held_out: HeldOut | None = None
    beats_unpenalized: bool | None = None
    unpenalized_held_out: HeldOut | None = None
    shortlist: Array | None = None
    full_held_out: HeldOut | None = None

    @property
    def is_survival(self) -> bool:
        return self.held_out is not None and self.held_out.kind == "survival"

    @property
    def influences(self) -> Array:
        """How far each column moves the predictor, alone or in a shape, in standard deviations."""
        sizes = np.abs(np.atleast_2d(self.slopes * self.scales)).max(axis=0)
        if self.shapes and self.shape_spreads is not None:
            np.maximum.at(sizes, self.shapes.columns, self.shape_spreads[:, None])
        return sizes

    def predictor(self, X: Matrix) -> Array:
        return predictor_of(X, self.slopes, self.intercept, self.shapes)

    def population_mean(self, level: float) -> MeanEstimate:
        mean, std_error = self.mean, self.mean_std_error
        critical = critical_values(level, np.inf if self.mean_df is None else self.mean_df)
        if self.classes is None:
            margin = float(critical) * std_error
            return MeanEstimate(mean, std_error, mean - margin, mean + margin)
        # An adjusted share can stray past 0 or 1. Half a row inside is as near as a sample shows.
        edge = 0.5 / len(self.missingness.observed)
        share = np.clip(mean, edge, 1 - edge)
        low, high = wilson_limits(share, share * (1 - share) / std_error**2, critical)
        figures = (share, std_error, low, high)
        return MeanEstimate(*(figures if np.ndim(mean) else map(float, figures)))
