"""What the estimators for tall tables offer for new rows."""

from typing import Any

import numpy as np

from oblong.core.inference import critical_value
from oblong.core.options import check_choice
from oblong.core.records import Array
from oblong.core.rows.arguments import check_aligned
from oblong.core.rows.inputs import as_vector, as_weights
from oblong.linear import estimates
from oblong.linear.estimator import CoefficientInference
from oblong.linear.records import LinearFit


class TallRegressor(CoefficientInference):
    """Adds what needs a mean that is linear in the columns."""

    result_: LinearFit

    @property
    def sigma_(self) -> float:
        """The residual standard deviation."""
        return self.result_.uncertainty.sigma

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
            Cover a new response, whose noise is taken as normal with variance ``sigma_ ** 2``
            divided by its weight, or only its mean.
        sample_weight : array of shape (n_samples,), optional
            The new rows' weights, on the scale of those in the fit. The default is 1.
        """
        check_choice("kind", kind, ("observation", "mean"))
        matrix = self._new_matrix(X)
        quantile = critical_value(level, self.result_.uncertainty.df)
        centre = self.predict(X)
        variances = estimates.fitted_variances(self.result_, matrix)
        if kind == "observation":
            weights = as_weights(sample_weight, matrix.n_rows)
            variances += self.sigma_**2 / (1.0 if weights is None else weights)
        return centre[:, None] + np.outer(np.sqrt(variances), [-quantile, quantile])
