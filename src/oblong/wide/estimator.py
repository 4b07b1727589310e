"""Model averages for many columns and a partly missing response."""

from dataclasses import astuple
from typing import Any, Self

import numpy as np
from sklearn.base import RegressorMixin
from sklearn.metrics import r2_score
from sklearn.utils.validation import check_is_fitted

from oblong.core.classifier import Classifier
from oblong.core.errors import InputError
from oblong.core.estimator import Estimator
from oblong.core.options import check_choice, check_fraction
from oblong.core.records import Array
from oblong.core.risk_sets import RiskSets
from oblong.core.rows.inputs import as_vector, as_weights
from oblong.core.rows.survival import as_survival
from oblong.penalized.held_out import HeldOut
from oblong.wide.inference import half_widths
from oblong.wide.method import (
    ClassAveragingMethod,
    ModelAveragingMethod,
    SurvivalAveragingMethod,
)
from oblong.wide.records import MeanEstimate, ModelAverage
from oblong.wide.sample import check_propensity, observed_rows
from oblong.wide.screening import leading_columns


class _Average(Estimator):
    """What the averages share."""

    result_: ModelAverage

    def fit(
        self,
        X: Any,
        y: Any,
        propensity: Any = None,
        *,
        sample_weight: Any = None,
        clusters: Any = None,
    ) -> Self:
        """Fit the average.

        Parameters
        ----------
        X : (n_samples, n_features)
            Complete and finite, and dense or sparse. `oblong.fit` fills gaps first.
        y : (n_samples,)
            NaN or None where missing. At least 10 values must be present. Survival times come as in
            scikit-survival, or as the columns (time, event) or (start, stop, event).
        propensity : (n_samples,), optional
            Each row's known chance that y is observed, used as given instead of a model.
        sample_weight : (n_samples,), optional
            How much of the population each row stands for. Only their ratios matter.
        clusters : (n_samples,), optional
            Labels, such as subjects. A cluster's rows share a fold, and count as one draw in
            standard errors.
        """
        return self._fit(X, y, propensity=propensity, weights=sample_weight, clusters=clusters)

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
        """(sum w)² / sum w² for the weights w = sample weight / propensity of the observed rows."""
        return self.result_.missingness.effective_size

    @property
    def scores_(self) -> Array:
        """The screening score of each column, as in ``MissingResponseScreen``."""
        return np.abs(self.result_.covariances)

    @property
    def cv_error_(self) -> float | None:
        """The held-out error from ``n_outer_folds``, or None without them."""
        return self.result_.cv_error

    @property
    def held_out_(self) -> HeldOut | None:
        """How well rows were predicted when they were left out, weighted to stand for all rows.

        It has ``error`` (mean squared error, log loss, or deviance per event), ``std_error``,
        ``baseline_error`` (that of the mean), ``beats_baseline``, ``y`` and ``predictions``; and
        ``r_squared``, ``auc``, ``accuracy``, ``confusion`` or ``concordance``, as suits y.
        """
        return self.result_.held_out

    @property
    def unpenalized_held_out_(self) -> HeldOut | None:
        """The same for the ``unpenalized`` columns alone, if there are any."""
        return self.result_.unpenalized_held_out

    @property
    def full_held_out_(self) -> HeldOut | None:
        """The same for the average of all the columns, if ``max_features`` was set."""
        return self.result_.full_held_out

    @property
    def selected_features_(self) -> Array:
        """The names of the columns that predictions use, with the most influential first."""
        sizes = self.result_.influences
        return np.array(self.labels, dtype=object)[leading_columns(sizes, int((sizes > 0).sum()))]


class _AverageWithMean(_Average):
    def population_mean(self, level: float = 0.95) -> MeanEstimate:
        """The doubly robust mean of y over all rows, observed or not.

        For two classes it is the prevalence of the event. For more, each figure is an array that
        follows ``classes_``. The result has ``estimate``, ``std_error``, ``conf_low`` and
        ``conf_high``.
        """
        check_is_fitted(self)
        found, classes = self.result_.population_mean(level), self.result_.classes
        if classes is None or len(classes) == 2:
            return found
        return MeanEstimate(*(figure[np.argsort(classes)] for figure in astuple(found)))


class ModelAveragingRegressor(RegressorMixin, _AverageWithMean, ModelAveragingMethod):
    """A weighted average of linear models, for many columns and a response with gaps.

    NaN in y means missing. Whether y is missing may depend on X, but not on y itself.

    Parameters
    ----------
    unpenalized : list of str or int, optional
        Columns, or a formula's terms, that enter every candidate and are never shrunk.
    max_features : int, optional
        Use at most this many columns besides the unpenalised, and no shapes. Each fold chooses its
        own list, so ``held_out_`` allows for the choice.
    shapes : bool
        Whether to search for squares, products, steps and bends, both in y and in whether y is
        observed. Without any, the prediction is ``intercept_ + X @ coef_``.
    method : {"crossfit", "jackknife"}
        ``"crossfit"`` averages lasso, ridge and subset models by their error on held-out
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
    n_folds : int, optional
        Folds for cross-fitting. By default 10; 5 from 2,000 responses, and one a row below 20.
    n_outer_folds : int, optional
        Repeat the whole fit on this many folds to measure ``held_out_`` and ``cv_error_``.
    random_state : int, optional
        The seed of the folds and the draws.
    """

    @property
    def coef_(self) -> Array:
        """The columns' slopes, of shape (n_features,). ``tidy()`` also lists any shapes."""
        return self.result_.slopes

    @property
    def intercept_(self) -> float:
        """The intercept."""
        return self.result_.intercept

    def predict(self, X: Any) -> Array:
        """Predict the response, one value per row of X."""
        matrix = self._new_matrix(X)
        return self.result_.predictor(matrix)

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
        centres = self.result_.predictor(matrix)
        return np.column_stack([centres - widths, centres + widths])

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """R² over the rows whose y is not missing."""
        predictions = self.predict(X)
        y = as_vector(y, "y", len(predictions), allow_nan=True)
        rows, weights = observed_rows(y, 1), as_weights(sample_weight, len(y))
        weights = None if weights is None else weights[rows]
        return float(r2_score(y[rows], predictions[rows], sample_weight=weights))


class LogOddsClassifier(Classifier):
    """The coefficients of a record that has slopes, intercepts and classes."""

    @property
    def coef_(self) -> Array:
        """The slopes: one row of log-odds for two classes, or a row for each of ``classes_``."""
        slopes = self.result_.slopes
        return slopes[None] if slopes.ndim == 1 else slopes[np.argsort(self.result_.classes)]

    @property
    def intercept_(self) -> Array:
        """One for each row of ``coef_``."""
        intercepts = np.atleast_1d(self.result_.intercept)
        return intercepts if len(intercepts) == 1 else intercepts[np.argsort(self.result_.classes)]


class ModelAveragingClassifier(LogOddsClassifier, _AverageWithMean, ClassAveragingMethod):
    """A weighted average of logistic or multinomial models, for many columns and any classes.

    It averages lasso, ridge and subset models by their held-out log loss, and calibrates the result
    on the same rows. NaN or None in y is a missing label. Whether a label is missing may depend on
    X, but not on the class itself.

    Parameters
    ----------
    unpenalized, max_features, shapes, n_imputations, propensity_penalty, propensity_columns
        As in `ModelAveragingRegressor`.
    n_folds, n_outer_folds, random_state
        As there too. Each fold gets its share of every class.
    event : label, optional
        Of two classes, the one whose log-odds are modelled. By default the later, in declared or
        sorted order.
    """

    def _log_odds(self, X: Any) -> Array:
        matrix = self._new_matrix(X)
        return self.result_.predictor(matrix)


class ModelAveragingSurvival(_Average, SurvivalAveragingMethod):
    """A weighted average of Cox models, for many columns and censored times.

    It averages lasso and ridge fits by the partial likelihood of their held-out predictions, and
    calibrates the result on the same rows.

    Parameters
    ----------
    unpenalized, max_features, shapes, n_imputations, propensity_penalty, propensity_columns
        As in `ModelAveragingRegressor`. Give clinical columns as ``unpenalized``, and the summary
        says whether the others add to them.
    n_folds, n_outer_folds, random_state
        As there too. Each fold gets its share of the events.
    """

    @property
    def coef_(self) -> Array:
        """The columns' log hazard ratios, of shape (n_features,)."""
        return self.result_.slopes

    def predict(self, X: Any) -> Array:
        """Each row's log hazard over that of an average training row. Higher means sooner."""
        matrix = self._new_matrix(X)
        return self.result_.predictor(matrix)

    def survival(self, X: Any, times: Any) -> Array:
        """Each row's chance of having no event by each time, of shape (n_samples, n_times).

        It is NaN after the last time at which any training row was at risk.
        """
        predictor, held_out = self.predict(X), self.result_.held_out
        assert held_out is not None
        times = as_vector(np.atleast_1d(times), "times", np.size(times))
        if (times < 0).any():
            raise InputError("times cannot be negative.")
        return held_out.survival(predictor, times)

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """Harrell's concordance."""
        predictor = self.predict(X)
        y, weights = as_survival(y, len(predictor)), as_weights(sample_weight, len(predictor))
        return RiskSets.of(y, weights=weights).concordance(predictor)
