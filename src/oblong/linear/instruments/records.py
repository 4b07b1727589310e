"""What a fit with instruments keeps about them."""

from dataclasses import dataclass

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
class InstrumentChecks(Record):
    """``columns`` are the positions in X of the instrumented columns that were kept.

    ``first_stages`` tests the instruments for each; None if the errors cannot. ``reduced_form`` is
    there if one column is instrumented, and too weakly for the usual interval.
    """

    columns: tuple[int, ...]
    instruments: tuple[str, ...]
    first_stages: tuple[HypothesisTest | None, ...]
    overidentification: HypothesisTest | None
    reduced_form: ReducedForm | None = None
