"""Estimators for many columns and a partly missing response."""

from typing import Any, Self

import numpy as np
from scipy.special import expit
from sklearn.base import ClassifierMixin
from sklearn.feature_selection import SelectorMixin
from sklearn.metrics import r2_score
from sklearn.utils.validation import check_is_fitted

from oblong.core.estimator import Estimator, LinearRegressor
from oblong.core.linalg.products import linear_predictor
from oblong.core.options import (
    check_choice,
    check_fraction,
)
from oblong.core.records import Array
from oblong.core.rows.inputs import as_vector, as_weights
from oblong.wide.inference import half_widths
from oblong.wide.inputs import (
    check_propensity,
    observed_rows,
)
from oblong.wide.method import ModelAveragingMethod, PenalizedLogisticMethod, ScreenMethod
from oblong.wide.records import ColumnScreen, LogisticFit, MeanEstimate, ModelAverage


class ModelAveragingRegressor(LinearRegressor, ModelAveragingMethod):
    """A weighted average of linear models, for many columns and a response with gaps.

    NaN in y means missing. Whether y is missing may depend on X, but not on y itself.

    Parameters
    ----------
    method : {"crossfit", "jackknife"}
        ``"crossfit"`` averages lasso, SCAD, ridge and subset models by their error on held-out
        rows. ``"jackknife"`` is the procedure of Xie, Yan and Tang (2021): least squares on
        groups of screened columns, weighted by delete-one cross-validation.
    constraint : {"box", "simplex"}
        For ``"jackknife"``: each weight lies between 0 and 1, or the weights also sum to 1.
        The weights of ``"crossfit"`` always sum to 1.
    n_groups : int
        For ``"jackknife"``: the number of candidates.
    group_size : int, optional
        For ``"jackknife"``: columns per candidate. By default 10, or a quarter of the observed
        rows if that is less.
    n_imputations : int, optional
        Draws per missing response in screening. None is the limit of infinitely many.
    propensity_penalty : {"scad", "mcp", "lasso"}
        The penalty of the logistic model for whether y is observed.
    propensity_columns : list of str or int, optional
        The columns of X that may drive missingness. By default, all.
    n_folds : int
        Folds for cross-fitting.
    n_outer_folds : int, optional
        Repeat the whole fit on this many folds to measure its error, ``cv_error_``.
    random_state : int, optional
        The seed of the folds and the draws.
    """

    result_: ModelAverage

    def fit(self, X: Any, y: Any, propensity: Any = None) -> Self:
        """Fit the average.

        Parameters
        ----------
        X : (n_samples, n_features)
            Complete and finite.
        y : (n_samples,)
            NaN where missing. At least 10 values must be present.
        propensity : (n_samples,), optional
            Each row's known chance that y is observed, used as given instead of a model.
        """
        return self._fit(X, y, propensity=propensity)

    @property
    def weights_(self) -> Array:
        """The weight of each candidate. Near-identical candidates share theirs arbitrarily."""
        return self.result_.weights

    @property
    def candidates_(self) -> list[str]:
        """The kind of each candidate."""
        return self.result_.kinds

    @property
    def propensity_(self) -> Array:
        """Each training row's chance that y is observed, of shape (n_samples,)."""
        return self.result_.missingness.propensity

    @property
    def effective_sample_size_(self) -> float:
        """(sum w)² / sum w² for the weights w = 1 / propensity of the observed rows."""
        return self.result_.missingness.effective_size

    @property
    def scores_(self) -> Array:
        """The screening score of each column, as in ``MissingResponseScreen``."""
        return np.abs(self.result_.covariances)

    @property
    def cv_error_(self) -> float | None:
        """The mean squared error from the outer cross-validation, or None without one."""
        return self.result_.cv_error

    def population_mean(self, level: float = 0.95) -> MeanEstimate:
        """The doubly robust mean of y over all rows, observed or not.

        The result has ``estimate``, ``std_error``, ``conf_low`` and ``conf_high``.
        """
        check_is_fitted(self)
        return self.result_.population_mean(level)

    def predict_interval(
        self, X: Any, level: float = 0.95, *, kind: str = "observation", propensity: Any = None
    ) -> Array:
        """Lower and upper limits for y, of shape (n_samples, 2).

        The limits are infinite for a row so unlike the observed ones that they cannot support
        this level.

        Parameters
        ----------
        level
            The share of responses to cover, on average over rows.
        kind : {"observation", "missing"}
            Whether these are new rows from the population, or rows whose y went missing.
        propensity : (n_samples,), optional
            These rows' known chances that y is observed.
        """
        check_fraction("level", level)
        check_choice("kind", kind, ["observation", "missing"])
        matrix = self._new_matrix(X)
        missingness = self.result_.missingness
        if propensity is not None:
            propensity = as_vector(propensity, "propensity", matrix.n_rows)
            check_propensity(propensity, False)
        elif missingness.refitted_model is not None:
            propensity = missingness.refitted_model.probabilities(matrix)
        widths = half_widths(self.result_.residuals, missingness, propensity, level, kind)
        centres = linear_predictor(matrix, self.coef_, self.intercept_)
        return np.column_stack([centres - widths, centres + widths])

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """R² over the rows whose y is not missing."""
        predictions = self.predict(X)
        y = as_vector(y, "y", len(predictions), allow_nan=True)
        rows, weights = observed_rows(y, 1), as_weights(sample_weight, len(y))
        weights = None if weights is None else weights[rows]
        return float(r2_score(y[rows], predictions[rows], sample_weight=weights))


class MissingResponseScreen(SelectorMixin, Estimator, ScreenMethod):
    """Keep the columns that covary most with a response that has gaps.

    For each column in turn, a missing y is imputed from the rows that are near in that column
    (Xie, Yan and Tang, 2021). NaN in y means missing.

    Parameters
    ----------
    n_features : int, optional
        How many columns to keep. By default n / log(n), for n rows.
    n_imputations : int, optional
        Draws per missing response. None is the limit of infinitely many, which is not random.
    random_state : int, optional
        The seed of the draws.
    """

    result_: ColumnScreen

    def fit(self, X: Any, y: Any) -> Self:
        """Score the columns of X, of shape (n_samples, n_features)."""
        return self._fit(X, y)

    def transform(self, X: Any) -> Array:
        """The kept columns, in their original order."""
        return self._new_array(X)[:, self.get_support()]

    @property
    def scores_(self) -> Array:
        """Each standardised column's absolute covariance with the completed response."""
        return np.abs(self.result_.covariances)

    def _get_support_mask(self) -> Array:
        check_is_fitted(self)
        return self.result_.support


class PenalizedLogistic(ClassifierMixin, Estimator, PenalizedLogisticMethod):
    """Logistic regression for two classes that selects a few of many columns.

    The penalty applies to standardised columns. Coefficients are in the units of X.

    Parameters
    ----------
    penalty : {"scad", "mcp", "lasso"}
        SCAD and MCP leave large slopes unshrunk.
    alpha : float, optional
        The strength of the penalty. By default, the one on the path that minimises
        deviance + (nonzero slopes) (log n_samples + log n_features).
    n_alphas : int
        The length of the path, which starts where every slope is zero.
    eps : float
        The path's last alpha over its first, if ``alpha`` is None. That path ends sooner once it
        has more than one slope for five rows of the rarer class, or separates the classes.
    tol : float
        The tolerance of the optimality conditions.
    max_iter : int
        The most steps for each alpha.
    """

    result_: LogisticFit

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Fit the path. ``sample_weight`` counts how many rows each one stands for."""
        return self._fit(X, y, weights=sample_weight)

    @property
    def classes_(self) -> Array:
        """The two labels. The model gives the log-odds of the second."""
        return np.asarray(self.result_.classes)

    @property
    def coef_(self) -> Array:
        """The slopes, of shape (1, n_features)."""
        return self.result_.slopes[None]

    @property
    def intercept_(self) -> Array:
        """The intercept, of shape (1,)."""
        return np.array([self.result_.intercept])

    @property
    def alpha_(self) -> float:
        """The strength of the penalty in the chosen fit."""
        return float(self.alphas_[self.result_.chosen])

    @property
    def alphas_(self) -> Array:
        """The strengths along the path."""
        return self.result_.alphas

    @property
    def coef_path_(self) -> Array:
        """The slopes along the path, of shape (len(alphas_), n_features)."""
        return self.result_.all_path_slopes

    @property
    def n_iter_(self) -> int:
        """The most steps that any alpha took."""
        return self.result_.n_iter

    def decision_function(self, X: Any) -> Array:
        """The log-odds of the second class, one per row."""
        return linear_predictor(self._new_matrix(X), self.result_.slopes, self.result_.intercept)

    def predict_proba(self, X: Any) -> Array:
        """The probability of each class, of shape (n_samples, 2)."""
        return expit(np.outer(self.decision_function(X), [-1, 1]))

    def predict(self, X: Any) -> Array:
        """The likelier class of each row."""
        second = self.decision_function(X) > 0
        return self.classes_[second.astype(np.intp)]

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_class = False
        return tags
