"""What a fit with instruments keeps about them."""

from dataclasses import dataclass
from typing import Any

from oblong.core.inference import HypothesisTest
from oblong.core.records import Array, Record


@dataclass(frozen=True)
class ReducedForm(Record):
    """The instruments' coefficients for the residual, and for the one instrumented column.

    At a slope of ``estimate + t * unit``, those of the residual are ``residual - t * first_stage``,
    and their covariance is the polynomial in t with the coefficients ``covariances``. ``df`` is
    that of the covariance, which ``is_classical`` or else a sandwich.
    """

    estimate: float
    unit: float
    residual: Array
    first_stage: Array
    covariances: Array
    df: float
    is_classical: bool


@dataclass(frozen=True)
class WeakSlopes(Record):
    """What the subset Anderson-Rubin test needs, in coordinates δ of the instrumented slopes.

    ``changes`` says how each moves all the coefficients, and ``coordinates`` reads δ from those.
    The instruments leave the covariance ``unexplained``, on ``df``, of the instrumented columns and
    then the residual, and explain the products ``explained``. Both are diagonal in δ.
    ``least_statistic`` is the test's at LIML's estimate, and ``variance`` is the residual's.
    """

    changes: Array
    coordinates: Array
    explained: Array
    unexplained: Array
    least_statistic: float
    variance: float
    n_instruments: int
    df: float


@dataclass(frozen=True)
class StageEstimates(Record):
    """A first stage's ``columns`` of ``tidy()``, its kind of errors, and its response's mean."""

    columns: dict[str, Any]
    errors: str
    mean: float


@dataclass(frozen=True)
class InstrumentChecks(Record):
    """``columns`` are the positions in X of the instrumented columns that were kept.

    ``first_stages`` tests the instruments for each; None if the errors cannot. ``reduced_form`` is
    there if one column is instrumented, and too weakly for the usual interval. ``weak_slopes``
    is there if any is.
    """

    columns: tuple[int, ...]
    instruments: tuple[str, ...]
    first_stages: tuple[HypothesisTest | None, ...]
    overidentification: HypothesisTest | None
    reduced_form: ReducedForm | None = None
    weak_slopes: WeakSlopes | None = None
    stages: tuple[StageEstimates, ...] = ()
    endogeneity: HypothesisTest | None = None

    @property
    def are_weak(self) -> bool:
        return self.reduced_form is not None or self.weak_slopes is not None
