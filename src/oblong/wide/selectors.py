"""Estimators that keep a few of many columns."""

from typing import Any, Self

import numpy as np
from sklearn.feature_selection import SelectorMixin
from sklearn.utils.validation import check_is_fitted

from oblong.core.classifier import BinaryClassifier
from oblong.core.estimator import Estimator
from oblong.core.linalg.products import linear_predictor
from oblong.core.records import Array
from oblong.penalized.held_out import HeldOut
from oblong.wide.estimator import LogOddsClassifier
from oblong.wide.method import (
    PenalizedLogisticMethod,
    ScreenMethod,
)
from oblong.wide.records import ColumnScreen, LogisticFit


class MissingResponseScreen(SelectorMixin, Estimator, ScreenMethod):
    """Keep the columns that covary most with a response that has gaps.

    For each column in turn, a missing y is imputed from the rows that are near in that column
    (Xie, Yan and Tang, 2021). NaN in y means missing.

    Parameters
    ----------
    n_features : int, optional
        How many columns to keep. By default n / log(n), for n rows.
    shapes : bool
        Whether a column may also rank by a square, product, step or bend that clearly predicts y.
        False gives the published ranking.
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


class PenalizedLogistic(LogOddsClassifier, BinaryClassifier, PenalizedLogisticMethod):
    """Logistic regression for two classes that selects a few of many columns.

    The penalty applies to standardised columns. Coefficients are in the units of X.

    Parameters
    ----------
    penalty : {"auto", "lasso", "scad", "mcp"}
        SCAD and MCP leave large slopes unshrunk. ``"auto"`` is the lasso if cross-validation
        chooses alpha, and otherwise SCAD.
    alpha : float, optional
        The strength of the penalty. By default, ``criterion`` chooses it.
    criterion : {"cv", "ebic"}
        ``"cv"`` takes the least held-out log loss, and suits prediction. ``"ebic"`` takes the least
        deviance + (nonzero slopes) (log n_samples + log n_features), which keeps only the columns
        with clear evidence. Its path ends once it has more than one slope for five rows of the
        rarer class, or separates the classes.
    n_folds : int, optional
        For ``"cv"``. By default 10; 5 from 2,000 rows, and one a row below 20.
    n_alphas : int
        The length of the path, which starts where every slope is zero.
    eps : float, optional
        The path's last alpha over its first, if ``alpha`` is None. By default 0.001, or 0.01 with
        more columns than rows, or 0.05 under ``"ebic"``.
    tol : float
        The tolerance of the optimality conditions.
    max_iter : int
        The most steps for each alpha.
    random_state : int, optional
        The seed of the folds.
    event : label, optional
        The class whose log-odds are modelled. By default the later, in declared or sorted order.
    """

    result_: LogisticFit

    def fit(self, X: Any, y: Any, sample_weight: Any = None, *, clusters: Any = None) -> Self:
        """Fit the path.

        ``sample_weight`` counts how many rows each one stands for. Rows with the same label in
        ``clusters`` share a fold.
        """
        return self._fit(X, y, weights=sample_weight, clusters=clusters)

    @property
    def held_out_(self) -> HeldOut | None:
        """As in `ModelAveragingClassifier`, if cross-validation chose alpha."""
        return self.result_.held_out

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

    def _log_odds(self, X: Any) -> Array:
        """The log-odds of the second class, one per row."""
        return linear_predictor(self._new_matrix(X), self.result_.slopes, self.result_.intercept)
