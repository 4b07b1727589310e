"""The regressor and the classifier for tables in which whole sources of columns are missing."""

from typing import Any, Self

import numpy as np
from sklearn.base import (
    ClassNamePrefixFeaturesOutMixin,
    RegressorMixin,
    TransformerMixin,
)

from oblong.blocks import regression, summary
from oblong.blocks.filling import row_scores
from oblong.blocks.method import FactorClassificationMethod, FactorRegressionMethod
from oblong.blocks.options import head_kind
from oblong.blocks.possible import with_dummies
from oblong.blocks.records import FactorRegression, Imputation
from oblong.core.classifier import Classifier
from oblong.core.errors import InputError
from oblong.core.estimator import Estimator
from oblong.core.options import check_fraction
from oblong.core.records import Array
from oblong.penalized.held_out import HeldOut, conformal_half_widths


class FactorEstimator(Estimator):
    """The attributes of the factor model that an estimator has fitted."""

    @property
    def _imputation(self) -> Imputation:
        raise NotImplementedError

    @property
    def n_factors_(self) -> int:
        """The number of factors."""
        return self._imputation.filler.factors.loadings.shape[1]

    @property
    def loadings_(self) -> Array:
        """Loadings of the standardised columns, (n_features, n_factors_). Zero if unused."""
        filler = self._imputation.filler
        return summary.for_every_column(filler, filler.factors.loadings)

    @property
    def n_iter_(self) -> int:
        """The rounds of EM that the factors took, or 1 for ``method="complete-rows"``."""
        return self._imputation.n_iter

    def factor_scores(self, X: Any) -> Array:
        """The factor scores of each row, (n_samples, n_factors_)."""
        X, possible = self._new_array(X), self._imputation.possible
        X = X if possible is None else with_dummies(X, possible.n_levels)
        return row_scores(self._imputation.filler, X)


class _FactorPredictor(ClassNamePrefixFeaturesOutMixin, TransformerMixin, FactorEstimator):
    result_: FactorRegression

    def fit(self, X: Any, y: Any, sample_weight: Any = None, *, clusters: Any = None) -> Self:
        """Fit the factor model, fill the gaps and regress.

        Parameters
        ----------
        X : array or data frame of shape (n_samples, n_features)
            Numbers, with NaN or null in the gaps.
        y : array of shape (n_samples,)
            The response, with NaN or null where it is unknown.
        sample_weight : array of shape (n_samples,), optional
            Each row's weight in the head and in the held-out error. The filling is not weighted.
        clusters : array of shape (n_samples,), optional
            Each row's cluster, such as its patient. Rows of one are always held out together.
        """
        return self._fit(X, y, weights=sample_weight, clusters=clusters)

    def _predictor(self, X: Any) -> Array:
        X = self._new_array(X)  # This checks that there is a fit, so it comes first.
        return regression.predictor(self.result_, X)

    @property
    def held_out_(self) -> HeldOut | None:
        """How the whole procedure predicts rows whose y it did not see; None for too few rows."""
        return self.result_.held_out

    def transform(self, X: Any) -> Array:
        """The factor scores of each row, (n_samples, n_factors_)."""
        return self.factor_scores(X)

    @property
    def coef_(self) -> Array:
        """The slope of each column in its own units, (n_features,). Unused columns have zero.

        For more than two classes, there is a row for each of ``classes_``.
        """
        return self._by_class(summary.coefficients(self.result_)[0])

    @property
    def intercept_(self) -> Any:
        """The prediction for a row of zeros."""
        return self._by_class(summary.coefficients(self.result_)[1])

    def _by_class(self, values: Array) -> Any:
        return values[0] if len(values) == 1 else values[np.argsort(np.array(self.result_.classes))]

    @property
    def _n_features_out(self) -> int:
        return self.n_factors_

    @property
    def _imputation(self) -> Imputation:
        return self.result_.imputation


class ImputedFactorRegressor(RegressorMixin, _FactorPredictor, FactorRegressionMethod):
    """Regression on a table whose rows lack whole sources of columns.

    A factor model fills the gaps, and a linear head predicts from the filled row. New rows may have
    any pattern. Rows whose response is NaN inform the factor model alone.

    Parameters
    ----------
    method : {"em", "complete-rows"}
        ``"em"`` fits the factors to all observed cells and needs no complete row.
        ``"complete-rows"`` is the procedure of Zhang, Tang and Qu (2020).
    n_factors : int or {"auto", "ic1", "ic2", "ic3", "ratio", "cv"}
        As in `BlockImputer`. ``"cv"`` tries up to 15, redoing every step in each fold.
    head : {"auto", "ridge", "factor", "sparse", "ols"}
        ``"ridge"`` penalises all filled columns alike, by leave-one-out. ``"ols"`` is least squares
        on the factors. ``"factor"`` adds to that a ridge, and ``"sparse"`` a lasso, on what the
        leading factors leave of the columns. ``"auto"`` is ``"ridge"``, or ``"ols"`` under
        ``"complete-rows"``.
    fill : {"auto", "factor", "neighbours", "gaussian"}
        What the head sees in the gaps: the factor model's values; for an absent source, its values
        in the five rows nearest on the factors; or the Gaussian filling of `BlockImputer`. With
        ``"em"`` and the ridge head, ``"auto"`` takes whichever of the first two has the lower
        leave-one-out error. Otherwise it is ``"factor"``.
    screen : int, float or {"auto", "cv"}, optional
        Keep only the columns most correlated with the response: this many, this share of them,
        n / ln n of them, or a number chosen by cross-validation.
    screen_score : {"auto", "weighted", "correlation"}
        ``"weighted"`` allows for the number of rows on which a column is seen. ``"auto"`` uses it,
        except under ``"complete-rows"``.
    unpenalized : list of str or int, optional
        Columns, such as age and sex, that are never screened out or shrunk.
    n_folds
        The folds of the held-out error, and of any other cross-validation.
    max_iter, tol
        As in `BlockImputer`.
    random_state
        Seeds the start of EM, the folds and the choice of neighbours to keep.

    Attributes
    ----------
    result_ : FactorRegression
        Everything that the fit found.
    """

    def predict(self, X: Any) -> Array:
        """Predict the response, (n_samples,), as ``intercept_ + coef_ @`` each filled row."""
        return self._predictor(X)

    def predict_interval(self, X: Any, level: float = 0.95) -> Array:
        """Lower and upper limits for y, (n_samples, 2), from the sizes of held-out residuals.

        They cover the share ``level`` on average over rows with gaps like the training rows', and
        are infinite if those were too few for the level.
        """
        check_fraction("level", level)
        centres = self._predictor(X)
        if (held_out := self.held_out_) is None:
            raise InputError(
                "This model has no held-out residuals to give intervals from. Fit it again, with "
                "at least 10 responses."
            )
        width = conformal_half_widths(held_out.y - held_out.predictor, level, held_out.weights)
        return np.column_stack([centres - width, centres + width])

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        # The factors alone cannot follow a response that depends on one unrelated column.
        tags.regressor_tags.poor_score = head_kind(self.head, self.method) == "ols"
        return tags


class ImputedFactorClassifier(Classifier, _FactorPredictor, FactorClassificationMethod):
    """Classes, from a table whose rows lack whole sources of columns.

    This is `ImputedFactorRegressor` with a logistic head, whose penalty is cross-validated.
    ``coef_`` and ``intercept_`` give the log-odds of ``event_`` from a filled row. For more
    than two classes the head is multinomial, and they give a score for each.

    Parameters
    ----------
    method, n_factors, head, fill, screen, screen_score, unpenalized
        As in `ImputedFactorRegressor`. ``head="ols"`` is a logit on the factors alone.
    n_folds, max_iter, tol, random_state
        Likewise.
    event : label, optional
        Of two classes, the one whose log-odds are modelled. By default the later, in declared or
        sorted order.

    Attributes
    ----------
    result_ : FactorRegression
        Everything that the fit found.
    """

    def _log_odds(self, X: Any) -> Array:
        return self._predictor(X)
