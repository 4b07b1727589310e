"""What the fit of Cox's model returns."""

from dataclasses import dataclass

from oblong.core.errors import Caution
from oblong.core.inference import HypothesisTest
from oblong.core.records import Array, Record
from oblong.linear.records import LinearFit


@dataclass(frozen=True)
class Baseline(Record):
    """The cumulative hazard of a row whose columns are ``centre`` and whose offset is ``offset``.

    Attributes
    ----------
    strata, ends : (n_strata,)
        Their labels, and the last time at which each has a row at risk.
    edges : (n_strata + 1,)
        Where each one's steps begin.
    times, hazards, variances : (n_steps,)
        The variances take the slopes as known.
    drifts : (n_steps, n_columns)
        Minus the hazards' gradients in the slopes.
    """

    centre: Array
    offset: float
    strata: tuple[str, ...]
    ends: Array
    edges: Array
    times: Array
    hazards: Array
    variances: Array
    drifts: Array


@dataclass(frozen=True)
class Proportionality(Record):
    """The tests that each of the ``terms``, and that all together, have slopes constant in time.

    ``slopes`` and ``errors``, of shape (n_periods, n_columns), estimate the slopes within periods
    of about equally many events, whose median ``times`` are given.
    """

    terms: tuple[str, ...]
    tests: tuple[HypothesisTest, ...]
    overall: HypothesisTest
    times: Array
    slopes: Array
    errors: Array


@dataclass(frozen=True)
class CoxFit(Record):
    """``linear`` is the fit of the log hazard ratio against the baseline's centre.

    Its intercept only moves the predictor there. If ``is_penalised``, the estimate is Firth's.
    """

    linear: LinearFit
    baseline: Baseline
    proportionality: Proportionality | None
    n_events: int
    log_likelihood: float
    concordance: float
    is_penalised: bool = False

    @property
    def cautions(self) -> tuple[Caution, ...]:
        return self.linear.cautions

    @property
    def aic(self) -> float:
        return 2 * int(self.linear.kept.sum()) - 2 * self.log_likelihood
