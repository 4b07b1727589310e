"""What the estimators for tall tables offer for new rows."""

from typing import Any

import numpy as np

from oblong.core.linalg.products import linear_predictor
from oblong.core.options import check_choice
from oblong.core.records import Array
from oblong.core.rows.arguments import check_aligned
from oblong.core.rows.inputs import as_vector, as_weights
from oblong.linear.estimator import CoefficientInference
from oblong.linear.prediction import (
    blank_inestimable,
    check_has_intervals,
    mean_half_widths,
    response_half_widths,
)
from oblong.linear.records import LinearFit


class TallRegressor(CoefficientInference):
    """Adds what needs a mean that is linear in the columns."""

    result_: LinearFit

    @property
    def sigma_(self) -> float:
        """The residual standard deviation."""
        return self.result_.uncertainty.sigma

    def predict(self, X: Any) -> Array:
        """Predict the response; NaN, with a warning, for a cell that the fit never saw."""
        matrix = self._new_matrix(X)
        fitted = linear_predictor(matrix, self.coef_, self.intercept_)
        return blank_inestimable(self.result_, self.variables_.terms, matrix, fitted)

    def residuals(self, X: Any, y: Any) -> Array:
        """y less the prediction, one value per row of X."""
        check_aligned(X, y=y)
        fitted = self.predict(X)
        return as_vector(y, "y", len(fitted)) - fitted

    def predict_interval(
        self, X: Any, level: float = 0.95, *, kind: str = "observation", sample_weight: Any = None
    ) -> Array:
        """Lower and upper limits, of shape (n_samples, 2).

        Parameters
        ----------
        X : array or frame of shape (n_samples, n_features)
        level : float, default=0.95
        kind : {"observation", "mean"}, default="observation"
            Cover a new response, or only its mean. The noise is taken as normal, with a variance
            that is divided by the row's weight, and under ``cov_type="auto"`` follows the fitted
            value where the residuals do.
        sample_weight : array of shape (n_samples,), optional
            The new rows' weights, on the scale of those in the fit. Without them, a row's noise is
            that of the fit's rows taken together.
        """
        check_choice("kind", kind, ("observation", "mean"))
        matrix = self._new_matrix(X)
        check_has_intervals(self.result_)
        centre = self.predict(X)
        if kind == "mean":
            widths = mean_half_widths(self.result_, matrix, level)
        else:
            weights = as_weights(sample_weight, matrix.n_rows)
            widths = response_half_widths(self.result_, matrix, centre, level, weights)
        return centre[:, None] + np.outer(widths, [-1, 1])
