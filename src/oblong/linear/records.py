"""What the solvers of linear models return."""

from dataclasses import dataclass

import numpy as np

from oblong.core.errors import Caution
from oblong.core.inference import HypothesisTest
from oblong.core.linalg.r_factor import RFactor
from oblong.core.records import Array, Record
from oblong.linear.absorb.records import AbsorbedEffects
from oblong.linear.instruments.records import InstrumentChecks

# A relation among columns holds if it is met to this share of the terms that cancel in it.
RELATION_TOLERANCE = 1e-8


@dataclass(frozen=True)
class Bootstrap(Record):
    """What the wild cluster bootstrap draws from.

    ``root`` maps whitened coefficients to the intercept and slopes. ``moments`` has a matrix for
    each cluster: the products of the whitened columns and any crossed effects, with those columns
    and the residual. ``placebo`` has the p-values of terms that rest on one cluster, or NaN.
    """

    root: Array
    moments: Array
    placebo: Array


@dataclass(frozen=True)
class Uncertainty(Record):
    """``root`` times its transpose is the covariance of the coefficients of [1, X - origin].

    Kept so, variances are sums of squares, which lose no digits on ill-conditioned designs.
    ``sigma`` is the residual standard deviation, and ``df`` belongs to Student's t.

    ``term_df`` replaces ``df`` for each coefficient, the intercept first, and is 0 for one that
    rests on a single cluster. ``design_root`` is a root of the inverse Gram matrix whose first
    ``n_confined`` columns each move one row or cluster alone. The residuals are zero along those,
    so they say nothing of the noise there.

    ``groups`` names the columns of the clusters, then that of the periods, and ``n_groups`` counts
    their levels. ``default_clusters`` were not named by the user. ``variant`` names the kind of
    "hac", or marks an approximate jackknife. ``reason`` says why "auto" chose this type.
    ``adjusted`` errors have both ``term_df`` and ``design_root``, to make tests hold their level.

    In a fit pooled over ``n_imputations`` tables, that many last columns of ``root`` hold the
    spread between them.
    """

    cov_type: str
    root: Array
    origin: Array
    sigma: float
    df: float
    groups: tuple[str, ...] = ()
    n_groups: tuple[int, ...] = ()
    lags: int | None = None
    variant: str = ""
    reason: str = ""
    term_df: Array | None = None
    design_root: Array | None = None
    n_confined: int = 0
    adjusted: bool = False
    n_imputations: int = 0
    default_clusters: bool = False
    bootstrap: Bootstrap | None = None

    @property
    def cluster_names(self) -> tuple[str, ...]:
        return self.groups[:-1] if self.cov_type == "hac" else self.groups

    @property
    def coefficient_root(self) -> Array:
        """The root for the intercept and slopes themselves."""
        return unshifted(self.root, self.origin)


def unshifted(root: Array, origin: Array) -> Array:
    """From rows for the coefficients of [1, X - origin] to rows for those of [1, X]."""
    return np.vstack([root[0] - origin @ root[1:], root[1:]])


@dataclass(frozen=True)
class Noise(Record):
    """The noise's standard deviation at some fitted values, and the degrees of freedom of each.

    Unless it is normal, ``quantiles`` are its own over that deviation, at fixed normal scores.
    """

    fitted: Array
    deviations: Array
    df: Array
    quantiles: Array | None = None


@dataclass(frozen=True)
class ColumnRelations(Record):
    """For each dropped column, a vector that [1, X] maps to zero, give or take its ``slack``."""

    vectors: Array
    slack: Array


@dataclass(frozen=True)
class ProfileIntervals(Record):
    """Tests and 95% limits from a likelihood, for the intercept and each column.

    They replace Wald's, except where they are NaN. ``statistics`` are signed roots of the ratio
    that ``name`` describes, and ``overall`` tests all the slopes.
    """

    name: str
    statistics: Array
    p_values: Array
    lower: Array
    upper: Array
    overall: HypothesisTest | None = None


@dataclass(frozen=True)
class LinearFit(Record):
    """A linear fit by any method. ``kept`` has an entry for the intercept, then one per column.

    ``constant`` holds the slopes that give 1 on every row, if they stand in for the intercept.
    ``unbounded`` marks, as ``kept`` does, the coefficients that have no finite estimate.
    ``noise`` is for a row of weight 1, and None if it is ``sigma`` throughout. A row of unknown
    weight has ``unweighted_noise``, or else ``typical_weight``: the weights' harmonic mean.
    A response that was ``never_negative`` gets no negative prediction limit.
    """

    method: str
    labels: list[str]
    slopes: Array
    intercept: float
    kept: Array
    n_rows: int
    uncertainty: Uncertainty
    cautions: tuple[Caution, ...] = ()
    r_squared: float | None = None
    weighted: bool = False
    n_iter: int = 0
    sketch_size: int | None = None
    chosen_rows: Array | None = None
    column_order: Array | None = None
    lack_of_fit: HypothesisTest | None = None
    r_factor: RFactor | None = None
    constant: Array | None = None
    unbounded: Array | None = None
    relations: ColumnRelations | None = None
    noise: Noise | None = None
    unweighted_noise: Noise | None = None
    typical_weight: float = 1.0
    absorbed: AbsorbedEffects | None = None
    instruments: InstrumentChecks | None = None
    never_negative: bool = False
    profile: ProfileIntervals | None = None
    response_mean: float | None = None

    @property
    def estimated(self) -> Array:
        return self.kept if self.unbounded is None else self.kept & ~self.unbounded

    @property
    def infinite(self) -> Array:
        """The kept coefficients that have no finite estimate."""
        return self.kept & ~self.estimated

    @property
    def is_centred(self) -> bool:
        return bool(self.kept[0]) or self.constant is not None or self.absorbed is not None
