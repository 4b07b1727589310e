"""The estimators for tables in which whole sources of columns are missing."""

from typing import Any, Self

from sklearn.base import (
    ClassNamePrefixFeaturesOutMixin,
    OneToOneFeatureMixin,
    RegressorMixin,
    TransformerMixin,
)

from oblong.blocks import solver, summary
from oblong.blocks.filling import filled_table, row_scores
from oblong.blocks.method import FactorRegressionMethod, ImputerMethod
from oblong.blocks.options import head_kind
from oblong.blocks.records import FactorRegression, Imputation
from oblong.core.estimator import Estimator
from oblong.core.records import Array


class _FactorEstimator(Estimator):
    """The attributes of the factor model that both estimators fit."""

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


class BlockImputer(OneToOneFeatureMixin, TransformerMixin, _FactorEstimator, ImputerMethod):
    """Fill the NaN cells of a table whose rows lack whole sources of columns, or single cells.

    Sources and patterns are read from the NaNs, and no row needs to be complete. New rows may have
    any pattern. A column that is constant where observed is filled with that value, and one that
    was never observed with zero; both give a warning.

    Parameters
    ----------
    method : {"auto", "gaussian", "em", "complete-rows"}
        ``"em"`` fills from a factor model of all observed cells. ``"gaussian"`` refines that
        filling by regularised Gaussian EM. ``"auto"`` refines it where that is affordable, which
        rules out more than 2,000 columns and large tables with scattered gaps.
        ``"complete-rows"`` is the procedure of Zhang, Tang and Qu (2020).
    n_factors : int or {"auto", "ic1", "ic2", "ic3", "ratio"}
        The number of factors, or a rule for it. ``"auto"`` starts with up to 20 and drops those
        that fade; under ``"complete-rows"`` it means ``"ic2"``. Bai and Ng's three criteria and the
        eigenvalue ratio are computed on the complete rows.
    holdout : float, optional
        Measure the filling's error in a second fit, in which this share of the rows is also given
        the gaps of other rows.
    max_iter
        The most rounds of EM for the factors.
    tol
        EM stops when the fitted table moves by less than this, in root mean square of standard
        deviations.
    random_state
        Seeds the start of EM and the holdout.

    Attributes
    ----------
    result_ : Imputation
        Everything that the fit found.
    """

    result_: Imputation

    def fit(self, X: Any, y: Any = None) -> Self:
        """Learn how the columns move together.

        Parameters
        ----------
        X : array or data frame of shape (n_samples, n_features)
            Numbers, with NaN or null in the gaps.
        y
            Ignored.
        """
        return self._fit(X)

    def transform(self, X: Any) -> Array:
        """A filled copy of X, (n_samples, n_features), with its columns in the training order."""
        X = self._new_array(X)
        return filled_table(self.result_.filler, X)

    @property
    def method_(self) -> str:
        """The method used, which tells what ``"auto"`` chose."""
        return self.result_.method

    @property
    def holdout_error_(self) -> float | None:
        """The squared error on the hidden cells over that of column means, if any were hidden."""
        holdout = self.result_.holdout
        return None if holdout is None else summary.holdout_ratio(holdout)

    @property
    def _imputation(self) -> Imputation:
        return self.result_


class ImputedFactorRegressor(
    ClassNamePrefixFeaturesOutMixin,
    RegressorMixin,
    TransformerMixin,
    _FactorEstimator,
    FactorRegressionMethod,
):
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
        factors leave of the columns. ``"auto"`` is ``"ridge"``, or ``"ols"`` under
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
    n_folds
        The folds of any cross-validation.
    max_iter, tol
        As in `BlockImputer`.
    random_state
        Seeds the start of EM, the folds and the choice of neighbours to keep.

    Attributes
    ----------
    result_ : FactorRegression
        Everything that the fit found.
    """

    result_: FactorRegression

    def fit(self, X: Any, y: Any) -> Self:
        """Fit the factor model, fill the gaps and regress.

        Parameters
        ----------
        X : array or data frame of shape (n_samples, n_features)
            Numbers, with NaN or null in the gaps.
        y : array of shape (n_samples,)
            The response, with NaN where it is unknown.
        """
        return self._fit(X, y)

    def predict(self, X: Any) -> Array:
        """Predict the response, (n_samples,), as ``intercept_ + coef_ @`` each filled row."""
        X = self._new_array(X)
        return solver.predict(self.result_, X)

    def transform(self, X: Any) -> Array:
        """The factor scores of each row, (n_samples, n_factors_)."""
        X = self._new_array(X)
        return row_scores(self._imputation.filler, X)

    @property
    def coef_(self) -> Array:
        """The slope of each column in its own units, (n_features,). Unused columns have zero."""
        return summary.coefficients(self.result_)[0]

    @property
    def intercept_(self) -> float:
        """The prediction for a row of zeros."""
        return summary.coefficients(self.result_)[1]

    @property
    def _n_features_out(self) -> int:
        return self.n_factors_

    @property
    def _imputation(self) -> Imputation:
        return self.result_.imputation

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        # The factors alone cannot follow a response that depends on one unrelated column.
        tags.regressor_tags.poor_score = head_kind(self.head, self.method) == "ols"
        return tags
