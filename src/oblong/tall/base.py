"""What the estimators for tall tables offer for new rows."""

from typing import Any

from sklearn.metrics import r2_score

from oblong.core.options import check_choice
from oblong.core.records import Array
from oblong.linear.estimator import LinearModel
from oblong.linear.records import LinearFit


class TallRegressor(LinearModel):
    """Adds what needs a mean that is linear in the columns."""

    result_: LinearFit

    @property
    def sigma_(self) -> float:
        """The residual standard deviation."""
        return self.result_.uncertainty.sigma

    def score(self, X: Any, y: Any, sample_weight: Any = None, *, absorb: Any = None) -> float:
        """The R² of the predictions."""
        return float(r2_score(y, self.predict(X, absorb=absorb), sample_weight=sample_weight))

    def predict_interval(
        self, X: Any, level: float = 0.95, *, kind: str = "observation", sample_weight: Any = None
    ) -> Array:
        """Lower and upper limits, of shape (n_samples, 2).

        Parameters
        ----------
        X : array or frame of shape (n_samples, n_features)
        level : float, default=0.95
        kind : {"observation", "mean"}, default="observation"
            Cover a new response, or only its mean. The noise's variance is divided by the row's
            weight. Under ``cov_type="auto"`` it follows the fitted value where the residuals do,
            and has their shape if they are not normal. Named types take it as even and normal.
        sample_weight : array of shape (n_samples,), optional
            The new rows' weights, on the scale of those in the fit. Without them, a row's noise is
            that of the fit's rows taken together.
        """
        check_choice("kind", kind, ("observation", "mean"))
        return self._limits(X, level, kind, weights=sample_weight)
