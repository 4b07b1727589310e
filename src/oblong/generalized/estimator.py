"""The estimator for yes/no, count and positive responses."""

from dataclasses import replace
from typing import Any, Self

import numpy as np
from sklearn.utils import ClassifierTags
from sklearn.utils.metaestimators import available_if

from oblong.core.errors import InputError, quote_names
from oblong.core.options import check_choice
from oblong.core.records import Array
from oblong.core.rows.arguments import as_classes, check_aligned
from oblong.core.rows.classes import declared_levels
from oblong.core.rows.inputs import as_vector
from oblong.generalized import prediction
from oblong.generalized.families import is_binomial
from oblong.generalized.method import GeneralizedMethod
from oblong.generalized.records import GeneralizedFit
from oblong.linear.estimator import LinearModel


class GeneralizedLinearRegressor(LinearModel, GeneralizedMethod):
    """Logit, probit, Poisson, negative binomial and gamma regression, with standard errors.

    The mean is the link's inverse of ``intercept_ + X @ coef_ + offset``. A coefficient that has
    no finite estimate is NaN, and is named in a warning. A fit that does not converge raises an
    ``InputError``. With the binomial family it is also a classifier for scikit-learn's scorers and
    calibration, but ``predict`` still gives the probability of yes.

    Parameters
    ----------
    family : {"poisson", "binomial", "negative-binomial", "gamma"}, default="poisson"
        "binomial" takes 0 and 1, booleans, two levels, or shares. "gamma" takes a positive
        response, and the others any that is not negative. Names such as "logit" work too.
    link : {"logit", "probit", "log"}, optional
        The default is "logit" for the binomial family. The others have only "log".
    fit_intercept : bool, default=True
    cov_type : str, default="auto"
        Any type of ``LeastSquares``. "classical" takes the family's own variance, and gamma's
        dispersion from Pearson's residuals. "auto" is "classical" for an unweighted yes/no response
        in independent rows, unless "hc3" is clearly larger. Otherwise it chooses as for least
        squares, so it allows for overdispersion.
    lags : int, optional
        How many periods apart rows may be correlated, for "hac" errors.
    event : label, optional
        Which of two levels counts as yes. By default the later, in declared or sorted order.
    bias_reduction : {"auto", True, False}, default="auto"
        "auto" removes the bias of a logit or probit where that is large beside its errors: by
        Firth's penalty or, with absorbed effects, by the conditional likelihood or an analytical
        correction. True always does, and False gives plain maximum likelihood.
    """

    result_: GeneralizedFit

    def fit(
        self,
        X: Any,
        y: Any,
        sample_weight: Any = None,
        *,
        frequencies: Any = None,
        offset: Any = None,
        clusters: Any = None,
        time: Any = None,
        absorb: Any = None,
    ) -> Self:
        """Fit to all rows.

        Parameters
        ----------
        X : array, frame or Dask collection of shape (n_samples, n_features)
        y : array of shape (n_samples,)
        sample_weight : array of shape (n_samples,), optional
            Multiplies each row's loss. Rows of weight zero do not count as observations.
        frequencies : array of shape (n_samples,), optional
            How many rows each one stands for, or the number of trials behind a share.
        offset : array of shape (n_samples,), optional
            Added to the linear predictor, such as the log of each row's exposure.
        clusters, time, absorb : array or frame with n_samples rows, optional
            As in ``LeastSquares``.
        """
        keys = {"clusters": clusters, "time": time, "absorb": absorb}
        return self._fit(
            X, y, weights=sample_weight, frequencies=frequencies, offset=offset, **keys
        )

    def predict_interval(
        self, X: Any, level: float = 0.95, *, kind: str = "mean", offset: Any = None
    ) -> Array:
        """Lower and upper limits for the mean, of shape (n_samples, 2). There is no other kind."""
        check_choice("kind", kind, ("mean",))
        return self._limits(X, level, kind, offset=offset)

    @property
    def _is_binomial(self) -> bool:
        return is_binomial(self.family)

    @property
    def _classes(self) -> Array:
        """No, and then yes."""
        if not self._is_binomial:
            raise AttributeError("Only the binomial family has classes.")
        return np.arange(2) if (classes := self.variables_.classes) is None else classes

    @property
    def classes_(self) -> Array:
        """The two labels, sorted, as scikit-learn's scorers need."""
        return np.sort(self._classes)

    @property
    def event_(self) -> Any:
        """The label that counts as yes."""
        return self._classes[1]

    @available_if(lambda self: self._is_binomial)
    def predict_proba(self, X: Any, *, offset: Any = None, absorb: Any = None) -> Array:
        """The probability of each of ``classes_``, of shape (n_samples, 2)."""
        yes = self.predict(X, offset=offset, absorb=absorb)
        return np.column_stack([1 - yes, yes])[:, np.argsort(self._classes)]

    @available_if(lambda self: self._is_binomial)
    def decision_function(self, X: Any, *, offset: Any = None, absorb: Any = None) -> Array:
        """The linear predictor, with the sign that favours ``classes_[1]``."""
        block = self._new_block(X, absorb, offset=offset)
        predictor = self._estimable(block, self.mean_model.predictor(block))
        return predictor if self.event_ == self.classes_[1] else -predictor

    def score(
        self,
        X: Any,
        y: Any,
        sample_weight: Any = None,
        *,
        frequencies: Any = None,
        offset: Any = None,
        absorb: Any = None,
    ) -> float:
        """D², the share of the deviance about the response's mean that the predictions explain."""
        check_aligned(X, y=y)
        block = self._new_block(
            X, absorb, weights=sample_weight, frequencies=frequencies, offset=offset
        )
        block = replace(block, y=self.response_values(y, block.X.n_rows))
        return prediction.explained_deviance(self.result_, block)

    def response_values(self, y: Any, n_rows: int, *, allow_nan: bool = False) -> Array:
        """A response on the scale of the predictions: text levels become 0 and 1."""
        if (classes := self.variables_.classes) is None:
            return as_vector(y, "y", n_rows, allow_nan=allow_nan)
        levels, codes = as_classes(y, n_rows, allow_nan=allow_nan)
        if unknown := sorted(set(levels) - set(classes)):
            raise InputError(
                f"y holds {quote_names(unknown)}, but the model knows only "
                f"{quote_names(classes.tolist())}."
            )
        return np.abs(codes - (len(levels) > 0 and levels[0] == classes[1]))

    def _has_classes(self, y: Any) -> bool:
        is_named = self.event is not None or len(declared_levels(y) or ()) == 2
        return (is_named and self._is_binomial) or super()._has_classes(y)

    @property
    def coef_(self) -> Array:
        """The slopes on the link's scale; NaN where there is no finite estimate."""
        return self._coefficients[1:]

    @property
    def intercept_(self) -> float:
        """The intercept on the link's scale; NaN if it has no finite estimate."""
        return float(self._coefficients[0])

    @property
    def _coefficients(self) -> Array:
        fit = self.linear_fit
        return np.where(fit.infinite, np.nan, np.append(fit.intercept, fit.slopes))

    @property
    def separated_(self) -> list[str]:
        """The columns that separation leaves without a finite estimate."""
        return [self.labels[j] for j in np.flatnonzero(np.isnan(self.coef_))]

    @property
    def deviance_(self) -> float:
        """Twice the log-likelihood lost against a perfect fit, at a dispersion of 1."""
        return self.result_.deviance

    @property
    def log_likelihood_(self) -> float:
        """The log-likelihood at the estimate."""
        return self.result_.log_likelihood

    @property
    def aic_(self) -> float:
        """Twice the number of estimated coefficients, less twice the log-likelihood."""
        return self.result_.aic

    @property
    def dispersion_(self) -> float:
        """Pearson's chi-square over its degrees of freedom. Above 1, counts are overdispersed."""
        return self.result_.dispersion

    @property
    def theta_(self) -> float | None:
        """The negative binomial's shape: the variance is mean + mean² / ``theta_``."""
        return self.result_.theta

    @property
    def bias_reduction_(self) -> str | None:
        """What the fit used: "firth", "conditional", "conditional-firth", "analytical" or None."""
        return None if self.result_.reduction is None else self.result_.reduction.method

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.target_tags.positive_only = True
        if self._is_binomial:
            tags.estimator_type, tags.regressor_tags = "classifier", None
            tags.classifier_tags = ClassifierTags(multi_class=False)
        return tags
