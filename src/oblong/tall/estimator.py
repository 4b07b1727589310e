"""The estimators for tall tables."""

from copy import copy
from typing import Any, Self

from sklearn.utils.metaestimators import available_if
from sklearn.utils.validation import check_is_fitted

from oblong.core.errors import InputError, warn_all
from oblong.core.inference import HypothesisTest
from oblong.core.linalg.triangle import Triangle, factorise
from oblong.core.records import Array
from oblong.linear import hypotheses
from oblong.linear.exact import fit_triangle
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
    cov_type : {"classical", "hc0", "hc1", "hc2", "hc3", "cluster"}, default="classical"
        With n rows, k coefficients, residuals e and leverages h, the robust types weigh each row
        by e², e² n/(n - k), e²/(1 - h) and e²/(1 - h)². Clustered errors, for G clusters, carry
        the factor G/(G - 1) × (n - 1)/(n - k). Tests use Student's t on n - k degrees of freedom,
        or G - 1 when clustered.
    """

    def fit(self, X: Any, y: Any, sample_weight: Any = None, *, clusters: Any = None) -> Self:
        """Fit to all rows.

        Parameters
        ----------
        X : array, frame or Dask collection of shape (n_samples, n_features)
        y : array of shape (n_samples,)
        sample_weight : array of shape (n_samples,), optional
            Inverse variances, up to a factor. Rows of weight zero do not count as observations.
        clusters : array of shape (n_samples,), optional
            Each row's cluster, for ``cov_type="cluster"``.
        """
        return self._fit(X, y, weights=sample_weight, clusters=clusters)

    def _check_mergeable(self) -> bool:
        if self.cov_type not in ("auto", "classical"):
            raise InputError(
                f"{self.cov_type!r} errors need a second pass over all the rows, which partial_fit "
                "and merge do not have. Use cov_type='classical', or give oblong.fit the files."
            )
        return True

    @available_if(_check_mergeable)
    def partial_fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Add rows to the fit so far. The result equals one fit on all the rows."""
        if not self.__sklearn_is_fitted__():
            return self.fit(X, y, sample_weight)
        return self._join(factorise(self._rows(X, y, {"weights": sample_weight})))

    def merge(self, other: "LeastSquares") -> Self:
        """Return a new model fitted to the rows of both. Neither is changed."""
        check_is_fitted(self)
        check_is_fitted(other)
        self._check_mergeable()
        if not isinstance(other, LeastSquares) or other.result_.triangle is None:
            raise InputError("Only a LeastSquares model can be merged.")
        if sorted(other.labels) != sorted(self.labels):
            raise InputError(
                "The two models were fitted on different columns, so cannot be merged."
            )
        position = {label: j for j, label in enumerate(other.labels)}
        triangle = other.result_.triangle.reordered([position[label] for label in self.labels])
        return copy(self)._join(triangle)

    def _join(self, triangle: Triangle) -> Self:
        fit = self.result_
        assert fit.triangle is not None
        self.result_ = fit_triangle(fit.triangle.merge(triangle), fit.labels, self.fit_intercept)
        warn_all(self.result_.cautions, stacklevel=4)
        return self

    @property
    def r_squared_(self) -> float | None:
        """R², taken about zero when there is no intercept."""
        return self.result_.r_squared

    @property
    def adjusted_r_squared_(self) -> float:
        """R² adjusted for the number of coefficients."""
        return adjusted_r_squared(self.result_)

    @property
    def f_test_(self) -> HypothesisTest | None:
        """The F test that every slope is zero; None if their covariance is singular."""
        return hypotheses.overall_test(self.result_)


class DataAveragingRegressor(TallRegressor, DataAveragingMethod):
    """Least squares by data averaging (Wang, Ouyang, Yu and Xu, 2023).

    The published estimator sorts the rows into two groups per column and fits their means. It
    agrees with least squares only if the mean is linear, so by default it is refined to that fit.

    Parameters
    ----------
    refine : bool, default=True
        Reach the least-squares answer. False gives the published estimator.
    cov_type : str, optional
        Refined: any type of ``LeastSquares``, by default "classical". Unrefined: "hc0" (the
        default) or "hc1" for the sandwich, "classical", or "means", which uses the group means
        alone and saves a pass.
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

    def fit(self, X: Any, y: Any, *, clusters: Any = None) -> Self:
        """Fit to X of shape (n_samples, n_features) and y; ``clusters`` is for clustered errors."""
        return self._fit(X, y, clusters=clusters)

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
    cov_type : {"classical", "hc0", "hc1", "hc2", "hc3"}, default="classical"
        The errors are those of the sketched estimate, not of the fit on all rows. "srht" and
        "vanilla" mix all rows, which evens out their variances, and take only "classical".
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
