"""The estimator for a response of several classes."""

from typing import TYPE_CHECKING, Any, Self

import numpy as np

from oblong.core.classifier import Classifier
from oblong.core.linalg.products import linear_predictor
from oblong.core.records import Array
from oblong.core.rows.arguments import as_block, check_aligned
from oblong.core.rows.memory import MemoryRows
from oblong.core.rows.variables import TermSpan
from oblong.linear.estimator import CoefficientModel
from oblong.linear.marginal import column_effects
from oblong.linear.prediction import blank_inestimable
from oblong.multinomial.method import MultinomialMethod
from oblong.multinomial.records import MultinomialFit, class_variables

if TYPE_CHECKING:
    import pandas as pd


class MultinomialClassifier(Classifier, CoefficientModel, MultinomialMethod):
    """The multinomial logit by maximum likelihood, with standard errors. It streams its rows.

    Each class's log odds against the reference are linear in X. ``tidy()`` has a row for each class
    and column, named as in ``"bus: income"``. In ``wald_test``, ``"income"`` is all of its rows.

    Parameters
    ----------
    reference : label, optional
        The class that the others are compared with. By default the first, in declared or sorted
        order.
    fit_intercept : bool, default=True
    cov_type : {"auto", "classical", "hc0", "hc1", "hc3", "cluster", "jackknife"}, default="auto"
        "auto" is "classical" unless rows have weights ("hc0") or clusters, or "hc3" is clearly
        larger.
    bias_reduction : {"auto", True, False}, default="auto"
        Whether to use Firth's penalised likelihood. "auto" does so only if a coefficient would
        otherwise be infinite, as when a class is absent from a group. With False, that one is NaN.
    """

    result_: MultinomialFit

    def fit(
        self,
        X: Any,
        y: Any,
        sample_weight: Any = None,
        *,
        frequencies: Any = None,
        clusters: Any = None,
    ) -> Self:
        """Fit to all rows.

        Parameters
        ----------
        X : array, frame or Dask collection of shape (n_samples, n_features)
        y : array of shape (n_samples,)
            Labels of up to 100 classes. With a Dask collection they must be whole numbers.
        sample_weight : array of shape (n_samples,), optional
            Multiplies each row's log-likelihood.
        frequencies : array of shape (n_samples,), optional
            How many rows each one stands for.
        clusters : array or frame with n_samples rows, optional
            As in ``LeastSquares``.
        """
        return self._fit(X, y, weights=sample_weight, frequencies=frequencies, clusters=clusters)

    def _log_odds(self, X: Any) -> Array:
        matrix, fit = self._new_matrix(X), self.result_
        table = fit.by_class(fit.linear.slopes)
        scores = np.column_stack([linear_predictor(matrix, row[1:], row[0]) for row in table])
        scores = blank_inestimable(
            fit.one_class(self.labels), self.variables_.terms, matrix, scores
        )
        return scores[:, 1] if len(table) == 2 else scores

    def marginal_effects(
        self,
        X: Any,
        sample_weight: Any = None,
        *,
        level: float = 0.95,
        discrete: bool = True,
        frequencies: Any = None,
    ) -> "pd.DataFrame":
        """Each column's effect on each class's probability, averaged over the rows of X.

        The arguments and the frame are those of ``LeastSquares``, with a further column ``class``.
        """
        import pandas as pd

        roles = {"weights": sample_weight, "frequencies": frequencies}
        check_aligned(X, **roles)
        rows = MemoryRows(as_block(self._new_matrix(X), np.empty(0), roles), self.variables_)
        return pd.DataFrame(column_effects(self.average_effects, rows, level, discrete))

    @property
    def _terms(self) -> tuple[TermSpan, ...]:
        return class_variables(self.variables_, self.result_.classes, self.fit_intercept).terms

    @property
    def _table(self) -> Array:
        fit = self.linear_fit
        slopes = np.where(fit.infinite[1:], np.nan, fit.slopes)
        return self.result_.by_class(slopes)[np.argsort(self.result_.classes)]

    @property
    def coef_(self) -> Array:
        """The slopes, of shape (n_classes, n_features) as in ``classes_``; 0 for the reference."""
        return self._table[:, 1:]

    @property
    def intercept_(self) -> Array:
        """The intercepts, of shape (n_classes,)."""
        return self._table[:, 0]

    @property
    def reference_(self) -> Any:
        """The class that the others are compared with."""
        return self.result_.classes[0]

    @property
    def log_likelihood_(self) -> float:
        """The log-likelihood at the estimate."""
        return self.result_.log_likelihood

    @property
    def aic_(self) -> float:
        """Twice the number of estimated coefficients, less twice the log-likelihood."""
        return self.result_.aic
