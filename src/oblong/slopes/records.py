"""What the fits of this family keep and save. Vectors and matrices list the intercept first."""

from dataclasses import dataclass, field

import numpy as np

from oblong.core.errors import Caution, InputError
from oblong.core.inference import HypothesisTest
from oblong.core.records import Array, Record
from oblong.slopes.identification import IdentifiedSet
from oblong.slopes.terms import AddedTerms
from oblong.slopes.units import Regressors, StandardUnits


@dataclass(frozen=True)
class AdaptivePath(Record):
    """Adaptive lasso fits at falling penalties, one row of ``coefs`` each, and the one chosen."""

    alphas: Array
    coefs: Array
    bic: Array
    chosen: int
    converged: bool


@dataclass(frozen=True)
class AdaptiveLassoFit(Record):
    """The chosen fit. ``std_errors`` is NaN for a slope that was set to zero."""

    slopes: Array
    intercept: float
    std_errors: Array
    path: AdaptivePath
    n_rows: int
    cautions: tuple[Caution, ...]


@dataclass(frozen=True)
class OmittedTerm(Record):
    """A term that the mean lacks, and the slopes whose variance it may explain."""

    name: str
    p_value: float
    affected: tuple[int, ...]


@dataclass(frozen=True)
class CovarianceErrors(Record):
    """Sandwich errors of the selected entries, and each entry's interval as centre and scale.

    ``accelerations`` says how fast each variance's scale grows towards its upper limit. With
    ``df`` finite, the limits come from Student's t.
    """

    std_errors: Array
    centres: Array
    scales: Array
    accelerations: Array | None = None
    df: float = np.inf


@dataclass(frozen=True)
class Variation(Record):
    """How the coefficients vary between rows.

    Attributes
    ----------
    random
        The positions in [1, X] of the coefficients that may vary. The next five cover only those.
    covariance, errors, variance_bounds
        In the user's units. ``covariance`` is NaN where the design cannot identify it.
    selected, verdicts
        Whether each coefficient was given a variance, and what may be said of it.
    identified_set
        In standard units: one covariance that fits, and the ways it can change unseen.
    added, added_means, curve_limits
        The terms that the fit gave the mean. In standard units, their columns' coefficients, and
        the least and the most that they may add to a prediction.
    mean_covariance, averaging_covariance
        In standard units: the sampling covariance of all the means given X, and what those of
        [1, X] gain from averaging a curve over a sample.
    mean_df
        Student's degrees of freedom for each mean, NaN if it has no error; None for the normal law.
    residual_counts
        A histogram of the residuals over their fitted standard deviations.
    rank, test_statistic
        The rank of the design of squares and products, and White's statistic on it, or NaN.
    constraint_cost
        The chi-square that the fit lost to keep the covariance positive semidefinite.
    alpha
        The published procedure's penalty.
    derived_rates
        The average derivative of each of the formula's own powers and products in each column.
    """

    random: Array
    covariance: Array
    errors: CovarianceErrors
    variance_bounds: Array
    selected: Array
    verdicts: tuple[str, ...]
    units: StandardUnits
    identified_set: IdentifiedSet
    mean_covariance: Array
    residual_counts: Array
    omitted_terms: tuple[OmittedTerm, ...]
    rank: int
    test_statistic: float
    constraint_cost: float
    alpha: float | None
    added: AddedTerms = field(default_factory=AddedTerms)
    added_means: Array = field(default_factory=lambda: np.zeros(0))
    curve_limits: Array | None = None
    averaging_covariance: Array | None = None
    mean_df: Array | None = None
    n_clusters: tuple[int, ...] = ()
    derived_rates: Array | None = None

    @property
    def regressors(self) -> Regressors:
        return Regressors(self.units, self.random, self.added)

    @property
    def test(self) -> HypothesisTest | None:
        if np.isnan(self.test_statistic):
            return None
        return HypothesisTest.chi_square(self.test_statistic, self.rank - 1)

    @property
    def mean_std_errors(self) -> Array:
        origin = self.units.to_origin
        covariance = self.mean_covariance[: len(origin), : len(origin)]
        if self.averaging_covariance is not None:
            covariance = covariance + self.averaging_covariance
        scales = self.units.coefficient_scales
        gradients = self.averaged(scales[:, None] * origin) / scales[:, None]
        variances = np.vecdot(gradients @ covariance, gradients)
        is_known = (variances > 0) & (self.mean_df is None or ~np.isnan(self.mean_df))
        return self.units.coefficient_scales * np.sqrt(np.where(is_known, variances, np.nan))

    def averaged(self, means: Array) -> Array:
        """From the coefficients of [1, X] to slopes through each column's powers and products."""
        rates = self.derived_rates
        return means if rates is None else means + np.pad(rates, (1, 0)) @ means

    def padded(self, values: Array, fill: object = 0.0, n_axes: int = 1) -> Array:
        """Values for all of [1, X] along the first axes, with ``fill`` where only means enter."""
        shape = (len(self.units.centres),) * n_axes + values.shape[n_axes:]
        whole = np.full(shape, fill, dtype=values.dtype)
        whole[np.ix_(*[self.random] * n_axes)] = values
        return whole


@dataclass(frozen=True)
class RandomCoefficientFit(Record):
    """The means and their variation, which is None for a toy table that cannot show any."""

    slopes: Array
    intercept: float
    variation: Variation | None
    method: str
    n_rows: int
    cautions: tuple[Caution, ...]

    @property
    def average_slopes(self) -> Array:
        if self.variation is None:
            return self.slopes
        return self.variation.averaged(np.append(0.0, self.slopes))[1:]

    def require_variation(self) -> Variation:
        if self.variation is None:
            raise InputError(self.cautions[0].message)
        return self.variation
