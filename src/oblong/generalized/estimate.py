"""An estimate by any of the methods, and plain maximum likelihood."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

from oblong.core.errors import Caution
from oblong.core.records import Array
from oblong.core.rows.passes import Rows
from oblong.generalized.assessment import Assessment
from oblong.generalized.families import Family
from oblong.generalized.likelihood import Likelihood, Predictor, WorkingFit
from oblong.generalized.newton import NewtonStep, Separated, SeparationWatch, maximise
from oblong.generalized.separation import ProgrammeWatch
from oblong.generalized.start import Start, find_start
from oblong.generalized.totals import ResponseTotals
from oblong.linear.effects import Effects
from oblong.linear.records import LinearFit


@dataclass(frozen=True)
class Estimate:
    """``fit`` is the working fit at the estimate, on the rows that ``likelihood`` still has.

    ``with_intervals`` amends the finished record where Wald's intervals will not do, and is told
    whether profiles are wanted. ``why_classical`` is a method's reason to take its own variance by
    default, and ``details`` are further fields of the ``GeneralizedFit``. A corrected estimate
    keeps the ``plain`` one. ``effect_errors`` are each absorbed effect's bias and variance.
    """

    likelihood: Likelihood
    fit: WorkingFit
    assessment: Assessment
    n_steps: int = 0
    separated: Separated | None = None
    cautions: tuple[Caution, ...] = ()
    with_intervals: Callable[[LinearFit, bool], LinearFit] | None = None
    why_classical: str | None = None
    details: Mapping[str, Any] = field(default_factory=dict)
    plain: "Estimate | None" = None
    effect_errors: tuple[Array, Array] | None = None

    @classmethod
    def of(
        cls, likelihood: Likelihood, step: NewtonStep, watch: SeparationWatch[Any]
    ) -> "Estimate":
        return cls(likelihood, step.fit, step.assessment, step.count, watch.separated(step.fit))


def likelihood_of(
    rows: Rows, family: Family, totals: ResponseTotals, fit_intercept: bool
) -> Likelihood:
    if rows.variables.roles.absorb:  # Numba loads only for the fits that use it.
        from oblong.generalized.absorbed import AbsorbedLikelihood

        return AbsorbedLikelihood.of(rows, family, totals.mean)
    predictor = Predictor(totals.shift * fit_intercept)
    return Likelihood(rows, family, predictor, Effects(fit_intercept), totals.mean)


def prepare(likelihood: Likelihood, totals: ResponseTotals) -> tuple[Start, SeparationWatch[Any]]:
    """A start, and the search for separation that suits the number of parameters."""
    if likelihood.rows.variables.roles.absorb:
        from oblong.generalized.absorbed import AbsorbedLikelihood, DriftWatch

        assert isinstance(likelihood, AbsorbedLikelihood)
        return likelihood.start(totals.mean_offset), DriftWatch()
    return find_start(likelihood, totals), ProgrammeWatch()


def maximum_likelihood(likelihood: Likelihood, totals: ResponseTotals) -> Estimate:
    start, watch = prepare(likelihood, totals)
    return Estimate.of(*maximise(likelihood, start, watch), watch)
