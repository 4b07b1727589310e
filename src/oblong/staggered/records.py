"""What the imputation estimator returns."""

from dataclasses import dataclass

from oblong.core.errors import Caution
from oblong.core.inference import HypothesisTest
from oblong.core.records import Array, Record
from oblong.linear.records import LinearFit


@dataclass(frozen=True)
class TreatmentEffects(Record):
    """Some averages of effects. Where the data support no error, it and its ``df`` are NaN."""

    values: Array
    std_errors: Array
    df: Array
    n_rows: Array


@dataclass(frozen=True)
class LeftOut(Record):
    """The treated rows whose outcome without treatment nothing shows, by the reason."""

    n_units: int = 0
    n_unit_rows: int = 0
    n_periods: int = 0
    n_period_rows: int = 0
    n_other_rows: int = 0


@dataclass(frozen=True)
class StaggeredFit(Record):
    """``by_time`` has the leads and then the effects, and ``covariance`` is theirs.

    ``untreated`` is the fit to the untreated rows. ``period`` says how long one of ``event_times``
    is. ``n_incomplete`` rows lacked a value, and served only to date the treatment.
    """

    average: TreatmentEffects
    by_time: TreatmentEffects
    event_times: Array
    covariance: Array
    by_cohort: TreatmentEffects
    cohorts: list[str]
    pre_trends: HypothesisTest | None
    untreated: LinearFit
    cov_type: str
    clusters: str
    n_clusters: int
    n_treated_units: int
    n_never_treated: int
    period: str
    left_out: LeftOut
    n_incomplete: int = 0
    cautions: tuple[Caution, ...] = ()
