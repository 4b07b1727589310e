"""What the solvers of linear models return."""

from dataclasses import dataclass

import numpy as np

from oblong.core.errors import Caution
from oblong.core.inference import HypothesisTest
from oblong.core.linalg.triangle import Triangle
from oblong.core.records import Array, Record


@dataclass(frozen=True)
class Uncertainty(Record):
    """``root`` times its transpose is the covariance of the coefficients of [1, X - origin].

    Kept so, variances are sums of squares, which lose no digits on ill-conditioned designs.
    ``sigma`` is the residual standard deviation, and ``df`` belongs to Student's t.
    """

    cov_type: str
    root: Array
    origin: Array
    sigma: float
    df: float
    n_clusters: int | None = None

    @property
    def coefficient_root(self) -> Array:
        """The root for the intercept and slopes themselves."""
        return np.vstack([self.root[0] - self.origin @ self.root[1:], self.root[1:]])


@dataclass(frozen=True)
class LinearFit(Record):
    """A linear fit by any method. ``kept`` has an entry for the intercept, then one per column."""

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
    triangle: Triangle | None = None
