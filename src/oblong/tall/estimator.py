"""The estimators for tall tables."""

from copy import copy
from dataclasses import replace
from typing import Any, Self

from sklearn.utils.metaestimators import available_if
from sklearn.utils.validation import check_is_fitted

from oblong.core.errors import Caution, InputError, warn_all
from oblong.core.inference import HypothesisTest
from oblong.core.records import Array
from oblong.linear import hypotheses
from oblong.linear.covariance.choice import read_cov_type
from oblong.linear.least_squares import fit_least_squares, join_fits
from oblong.linear.records import LinearFit
from oblong.tall.base import TallRegressor
from oblong.tall.method import DataAveragingMethod, ExactMethod, SketchMethod
from oblong.tall.summary import adjusted_r_squared


class LeastSquares(TallRegressor, ExactMethod):
    """Exact least squares, with weights and classical, robust or clustered errors.

    One pass forms the Gram matrix. If that is too ill conditioned to keep the digits, a second
    pass uses QR. Constant and collinear columns are dropped and named.

    Parameters
    ----------
    fit_intercept : bool, default=True
    cov_type : str, default="auto"
        "auto" keeps "classical" errors only where robust ones agree with them, and otherwise picks
        one of the rest and gives each term its own degrees of freedom. With n rows, k coefficients,
        residuals e and leverages h, "hc0" to "hc3" weigh each row by e², e² n/(n - k), e²/(1 - h)
        and e²/(1 - h)². "cluster", for G clusters, carries the factor G/(G - 1) × (n - 1)/(n - k).
        "jackknife" leaves out each cluster in turn, and "wild" is the wild cluster bootstrap. "hac"
        is Newey-West or Driscoll-Kraay. Spellings such as "HC1" and "robust" are accepted. Named
        types use Student's t on n - k degrees of freedom, or G - 1 for clusters or periods.
    lags : int, optional
        How many periods apart the scores of "hac" are paired.
    """

    def fit(
        self,
        X: Any,
        y: Any,
        sample_weight: Any = None,
        *,
        frequencies: Any = None,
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
            Inverse variances or survey weights, on any scale. Rows of weight zero do not count.
        frequencies : array of shape (n_samples,), optional
            How many identical rows each one stands for.
        clusters : array of shape (n_samples,) or (n_samples, n_kinds), optional
            Each row's cluster, or its cluster of each kind.
        time : array or frame of shape (n_samples,) or (n_samples, n_parts), optional
            Each row's period: a number, a date, a label such as "2020Q1", or its year and month.
        absorb : array or frame of shape (n_samples,) or (n_samples, n_categories), optional
            Each row's level of the categories whose effects are absorbed.
        """
        keys = {"clusters": clusters, "time": time, "absorb": absorb}
        return self._fit(X, y, weights=sample_weight, frequencies=frequencies, **keys)

    def _check_mergeable(self) -> bool:
        if read_cov_type(self.cov_type) not in ("auto", "classical"):
            raise InputError(
                f"{self.cov_type!r} errors need a second pass over all the rows, which partial_fit "
                "and merge do not have. Use cov_type='classical', or give oblong.fit the files."
            )
        return True

    @available_if(_check_mergeable)
    def partial_fit(
        self, X: Any, y: Any, sample_weight: Any = None, *, frequencies: Any = None
    ) -> Self:
        """Add rows to the fit so far. The result equals one fit on all, with classical errors."""
        rows = self._rows(X, y, {"weights": sample_weight, "frequencies": frequencies})
        part = fit_least_squares(rows, fit_intercept=self.fit_intercept, cov_type="classical")
        if self.__sklearn_is_fitted__():
            return self._keep_classical(self._joined(part))
        self.variables_ = rows.variables
        return self._keep_classical(part)

    def merge(self, other: "LeastSquares") -> Self:
        """Return a new model of the rows of both, with classical errors. Neither is changed."""
        check_is_fitted(self)
        check_is_fitted(other)
        self._check_mergeable()
        if not isinstance(other, LeastSquares):
            raise InputError("Only a LeastSquares model can be merged.")
        if sorted(other.labels) != sorted(self.labels):
            raise InputError(
                "The two models were fitted on different columns, so cannot be merged."
            )
        return copy(self)._keep_classical(self._joined(other.result_))

    def _joined(self, other: LinearFit) -> LinearFit:
        if self.result_.r_factor is None or other.r_factor is None:
            raise InputError(
                "A fit with absorbed effects or instruments cannot be extended or merged. Give "
                "oblong.fit the files."
            )
        errors = [self.result_.uncertainty, other.uncertainty]
        if any(error.groups for error in errors):
            raise InputError(
                "A fit with clusters or periods cannot be extended or merged, because its errors "
                "need a second pass over all the rows. Give oblong.fit the files."
            )
        fit = join_fits(self.result_, other, self.variables_, self.fit_intercept)
        if self.cov_type == "classical" or all(error.cov_type == "classical" for error in errors):
            return fit
        message = "A part of these rows had robust errors, but the combined errors are classical."
        return replace(fit, cautions=(*fit.cautions, Caution("model", message)))

    def _keep_classical(self, fit: LinearFit) -> Self:
        reason = "partial_fit and merge see each row once, so they cannot check the noise"
        uncertainty = replace(fit.uncertainty, reason=reason if self.cov_type == "auto" else "")
        self.result_ = replace(fit, uncertainty=uncertainty)
        warn_all(fit.cautions, stacklevel=4)
        return self

    @property
    def r_squared_(self) -> float | None:
        """R², taken about zero unless there is an intercept or the columns add up to one."""
        return self.result_.r_squared

    @property
    def within_r_squared_(self) -> float | None:
        """The R² of what the absorbed effects leave; None if there are none."""
        return None if self.result_.absorbed is None else self.result_.absorbed.within_r_squared

    @property
    def adjusted_r_squared_(self) -> float:
        """R² adjusted for the number of coefficients."""
        return adjusted_r_squared(self.result_)

    @property
    def f_test_(self) -> HypothesisTest | None:
        """The F test of the slopes that have errors; None if their covariance is singular."""
        return hypotheses.overall_test(self.result_)


class DataAveragingRegressor(TallRegressor, DataAveragingMethod):
    """Least squares by data averaging (Wang, Ouyang, Yu and Xu, 2023).

    The published estimator sorts the rows into two groups per column and fits their means. It
    agrees with least squares only if the mean is linear, so by default it is refined to that fit.

    Parameters
    ----------
    refine : bool, default=True
        Reach the least-squares answer. False gives the published estimator.
    cov_type : str, default="auto"
        Refined: any type of ``LeastSquares``. Unrefined: "hc0" or "hc1" for the sandwich, "auto"
        for "hc0" with each term's own degrees of freedom, "classical", or "means", which uses the
        group means alone and saves a pass.
    lags : int, optional
        As for ``LeastSquares``.
    solver : {"auto", "iterative", "exact"}, default="auto"
        How to refine. "iterative" starts from averaged rows and takes conjugate-gradient steps; its
        standard errors are approximate. "auto" does so where that is faster than the exact solver.
        Robust errors, weights, few rows and ill conditioning always take the exact solver.
    tol : float, default=0.05
        Iterate until every coefficient is within about this many standard errors of least squares.
    pilot_size : int or "all", optional
        Unrefined: about how many rows set the groups' cuts. The default is 16 to 64 per group.
        "all" gives the exact partition, which copies X.
    sparse_first : bool, default=True
        Unrefined: let dummies and mostly-zero columns claim their rare rows first. False visits the
        columns as given, as the paper does. Continuous columns are not affected.
    random_state : int or None, default=0
        Seeds the pilot, the order of tied rows and the averaged rows.
    """

    def fit(
        self, X: Any, y: Any, *, frequencies: Any = None, clusters: Any = None, time: Any = None
    ) -> Self:
        """Fit to X of shape (n_samples, n_features) and y. The rest are as for ``LeastSquares``."""
        return self._fit(X, y, frequencies=frequencies, clusters=clusters, time=time)

    @property
    def n_iter_(self) -> int:
        """Conjugate-gradient steps taken: 0 when unrefined or solved exactly."""
        return self.result_.n_iter

    @property
    def lack_of_fit_(self) -> HypothesisTest | None:
        """Unrefined: the chi-square test that the group means lie on a plane."""
        return self.result_.lack_of_fit

    @property
    def column_order_(self) -> Array | None:
        """Unrefined: the order in which columns chose their rows. Early ones are most precise."""
        return self.result_.column_order


class SketchedRegressor(TallRegressor, SketchMethod):
    """Least squares on a small sketch of the rows.

    If the sketch misses a column that the data has, such as a rare dummy, the exact fit is
    returned with a warning.

    Parameters
    ----------
    sketch : {"iboss", "iboss-independent", "uniform", "leverage", "srht", "vanilla"}
        "iboss" (the default) takes each column's extremes among the rows not yet taken, and
        "iboss-independent" among all rows. "uniform" samples without replacement, and "leverage"
        with replacement in proportion to leverage. "srht" samples a randomised Hadamard transform.
        "vanilla" averages random groups.
    sketch_size : int, optional
        Rows in the sketch. The default is n_samples / n_features, but at least 6 per coefficient
        and at most 2²⁴ cells; for "vanilla" it is two groups per column.
    cov_type : {"auto", "classical", "hc0", "hc1", "hc2", "hc3"}, default="auto"
        The errors are those of the sketched estimate, not of the fit on all rows. "srht" and
        "vanilla" mix all rows, which evens out their variances, so theirs are "classical".
    random_state : int or None, default=0
    """

    def fit(self, X: Any, y: Any) -> Self:
        """Fit to X of shape (n_samples, n_features) and y."""
        return self._fit(X, y)

    @property
    def rows_(self) -> Array | None:
        """The positions of the chosen rows, once each; None for sketches that mix rows."""
        return self.result_.chosen_rows

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.regressor_tags.poor_score = self.sketch == "vanilla"
        return tags
