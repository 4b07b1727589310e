"""The public estimators: random coefficient regression and the adaptive lasso."""

from typing import Any, Self

import numpy as np
from sklearn.utils.validation import check_is_fitted

from oblong.core.errors import InputError
from oblong.core.estimator import LinearRegressor
from oblong.core.inference import HypothesisTest
from oblong.core.linalg.products import linear_predictor
from oblong.core.records import Array
from oblong.core.rows.inputs import as_vector
from oblong.slopes import prediction, verdicts, white
from oblong.slopes.method import AdaptiveLassoMethod, RandomCoefficientMethod
from oblong.slopes.records import (
    AdaptiveLassoFit,
    AdaptivePath,
    RandomCoefficientFit,
    Variation,
)


class RandomCoefficientRegressor(LinearRegressor, RandomCoefficientMethod):
    """Linear regression in which each row has its own coefficients, and which of them vary.

    With y = x'A and A independent of x, the mean of y is x'μ and its variance is x'Σx. The fit
    estimates μ and a sparse Σ from one cross-section. The usual error is part of the intercept.
    Vectors and matrices over the coefficients list the intercept first; below, p is
    ``n_features + 1``. Where the mean is curved, ``coef_`` holds the slopes averaged over the rows.

    Parameters
    ----------
    method : {"weighted", "adaptive-lasso"}, default="weighted"
        "weighted" selects by weighted stepwise BIC. Its Σ is positive semidefinite, and its
        selection ignores the units and origins of the regressors. "adaptive-lasso" is Hermann and
        Holzmann's procedure, which has neither property and needs all of Σ to be identified.
    random : list of str or int, optional
        The regressors whose slopes may vary, at most 100: columns by name or position, or terms of
        a formula, such as a whole category. The others enter only the mean. By default all may,
        but for a formula's powers and interactions of variables that it also has alone.
    curvature : bool, default=True
        Give the mean the powers, logarithms and products that it needs. Without this, and under
        ``method="adaptive-lasso"``, they are only named, and their slopes get no verdict.
    sparse_means : bool, default=False
        Also set some of the mean slopes to zero, by the adaptive lasso with BIC.
    alpha : float, optional
        The penalty on Σ under ``method="adaptive-lasso"``. By default BIC chooses it.
    """

    result_: RandomCoefficientFit

    def fit(self, X: Any, y: Any, sample_weight: Any = None, *, clusters: Any = None) -> Self:
        """Fit the means and their variation.

        Parameters
        ----------
        X : array, frame or Dask collection of shape (n_samples, n_features)
        y : array of shape (n_samples,)
        sample_weight : array of shape (n_samples,), optional
            Sampling weights: how much of the population each row stands for, up to a factor.
        clusters : array of shape (n_samples,), optional
            Each row's cluster. Errors, intervals and verdicts then allow for dependence within it.
        """
        return self._fit(X, y, weights=sample_weight, clusters=clusters)

    @property
    def _variation(self) -> Variation:
        check_is_fitted(self)
        return self.result_.require_variation()

    @property
    def _judged(self) -> Variation:
        if verdicts.NO_VERDICT in self._variation.verdicts and self._variation.alpha is None:
            raise InputError(verdicts.TWO_VALUED)
        return self._variation

    @property
    def _means(self) -> Array:
        return np.append(self.intercept_, self.result_.slopes)

    @property
    def coef_(self) -> Array:
        """The slopes, of shape (n_features,), averaged over the rows where the mean is curved."""
        return self.result_.average_slopes

    @property
    def covariance_(self) -> Array:
        """Σ, of shape (p, p). Entries that the data cannot identify are NaN."""
        return self._variation.padded(self._variation.covariance, n_axes=2)

    @property
    def covariance_std_errors_(self) -> Array:
        """Sandwich errors of the selected, identified entries of Σ, of shape (p, p); else NaN."""
        variation = self._variation
        errors = np.where(np.isnan(variation.covariance), np.nan, variation.errors.std_errors)
        return variation.padded(errors, np.nan, n_axes=2)

    @property
    def variance_bounds_(self) -> Array:
        """95% bounds on each variance, of shape (p, 2), or twice its estimate if it has one."""
        return self._variation.padded(self._variation.variance_bounds)

    @property
    def support_(self) -> Array:
        """Whether each slope was given a variance, of shape (n_features,).

        Uneven noise can earn it one too. The verdicts in ``tidy()`` tell the two apart.
        """
        return self._variation.padded(self._variation.selected, False)[1:]

    @property
    def added_terms_(self) -> list[str]:
        """The terms that the fit gave the mean, as a formula would write them."""
        return list(self._variation.added.names)

    @property
    def omitted_terms_(self) -> list[str]:
        """The terms that the mean needs but was not given, which can pass for random slopes."""
        return [term.name for term in self._variation.omitted_terms]

    def test_random_slopes(self) -> HypothesisTest:
        """White's test that all rows have one variance, with ``statistic``, ``df`` and ``p_value``.

        With weights or clusters it is the robust score test of the same hypothesis.
        """
        if (test := self._variation.test) is None:
            raise InputError(f"There is no test: {white.TOO_MANY_TERMS}.")
        return test

    def covariance_interval(self, level: float = 0.95) -> Array:
        """Confidence limits for the identified entries of Σ, of shape (p, p, 2).

        The weighted method gives them for unselected entries too, and they do not rely on the
        selection being right. The adaptive lasso gives Wald limits for its selected entries.
        """
        return self._variation.padded(verdicts.limits(self._variation, level), n_axes=2)

    def covariance_bounds(self) -> Array:
        """Bounds on every entry of Σ, of shape (p, p, 2), which allow for sampling error.

        An identified entry has its estimate twice. Each other takes two semidefinite programs.
        """
        variation = self._judged
        estimate, units = variation.covariance, variation.regressors.random_units
        is_variance = np.eye(len(estimate), dtype=bool)
        bounds = variation.identified_set.limits(units, estimate, np.isnan(estimate) & ~is_variance)
        bounds[is_variance] = variation.variance_bounds
        return variation.padded(bounds, n_axes=2)

    def predict(self, X: Any) -> Array:
        """Predict the response, one value per row of X, with any terms that the mean was given."""
        check_is_fitted(self)
        variation = self.result_.variation
        if variation is None or not variation.added.size:
            return linear_predictor(self._new_matrix(X), self.result_.slopes, self.intercept_)
        return prediction.curved_prediction(variation, self._means, self._new_matrix(X))

    def predict_interval(
        self, X: Any, level: float = 0.95, *, distribution: str = "normal"
    ) -> Array:
        """Limits for a new response, of shape (n_samples, 2), that follow the fitted variance.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
        level : float, default=0.95
        distribution : {"normal", "empirical", "any"}, default="normal"
            The law of a residual over its standard deviation: normal, as in the training rows, or
            any at all, by Chebyshev's inequality.
        """
        matrix = self._new_matrix(X)
        return prediction.prediction_interval(
            self._variation, self._means, matrix, level, distribution
        )

    def predict_coefficients(self, X: Any, y: Any) -> Array:
        """The best linear predictor of each row's own coefficients, of shape (n_samples, p).

        They reproduce y exactly, since the intercept takes any added terms of the mean. One that
        depends on an unidentified entry of Σ is NaN.
        """
        matrix = self._new_matrix(X)
        response = as_vector(y, "y", matrix.n_rows)
        return prediction.row_coefficients(self._judged, self._means, matrix, response)

    def predict_coefficient_errors(self, X: Any) -> Array:
        """The root mean squared errors of ``predict_coefficients``, of shape (n_samples, p)."""
        return prediction.row_coefficient_errors(self._judged, self._means, self._new_matrix(X))


class AdaptiveLasso(LinearRegressor, AdaptiveLassoMethod):
    """The lasso with each slope's penalty divided by the size of its least-squares estimate.

    It minimises ``|y - b0 - Xb|² / 2n + alpha Σ |b_j| / |ols_j|``, so the slopes that it keeps do
    not depend on the units of X. It needs more rows than columns.

    Parameters
    ----------
    alpha : float, optional
        The penalty. By default BIC chooses it from 100 values.
    """

    result_: AdaptiveLassoFit

    def fit(self, X: Any, y: Any) -> Self:
        """Fit to X of shape (n_samples, n_features) and y of shape (n_samples,)."""
        return self._fit(X, y)

    @property
    def _path(self) -> AdaptivePath:
        return self.result_.path

    @property
    def alpha_(self) -> float:
        """The penalty that was used."""
        return float(self._path.alphas[self._path.chosen])

    @property
    def alphas_(self) -> Array:
        """The penalties along the path, in falling order, of shape (100,)."""
        return self._path.alphas

    @property
    def coef_path_(self) -> Array:
        """The slopes at each penalty, of shape (100, n_features)."""
        return self._path.coefs

    @property
    def bic_path_(self) -> Array:
        """BIC at each penalty, of shape (100,)."""
        return self._path.bic
