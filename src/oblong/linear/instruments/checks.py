"""Whether instruments are strong, and whether they agree, under the fit's own kind of errors.

Strength is the first stage's F for the excluded instruments, and with several instrumented columns
the conditional F of Sanderson and Windmeijer (2016). Agreement is J = e'Z V⁻¹ Z'e, with V the
covariance of Z'e. It is chi-square on the number of surplus instruments (Sargan, 1958; Hansen,
1982). Endogeneity is the test of the first stages' residuals beside X (Wu, 1973; Hausman, 1978).
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from oblong.core.errors import Caution, quote_names
from oblong.core.inference import HypothesisTest
from oblong.core.records import Array
from oblong.linear.covariance.choice import ROBUST_TYPES
from oblong.linear.covariance.same_kind import SameKind, with_clusters_of
from oblong.linear.estimates import coefficient_columns, degrees_of_freedom
from oblong.linear.factor import JointFactor, fitted
from oblong.linear.finish import finish
from oblong.linear.hypotheses import joint_test
from oblong.linear.instruments.anderson_rubin import confidence_set
from oblong.linear.instruments.records import (
    InstrumentChecks,
    ReducedForm,
    StageEstimates,
    WeakSlopes,
)
from oblong.linear.records import LinearFit, Uncertainty, unshifted
from oblong.linear.scores import Scores
from oblong.linear.solution import Solution

# Above this F, the usual interval from one instrument keeps its level (Lee, McCrary, Moreira and
# Porter, 2022). With k instruments the bias is up to √(k / F) errors, so F must also grow with k.
_STRONG_F, _STRONG_F_PER_INSTRUMENT = 104.7, 10
_WEAK_F = 10  # Staiger and Stock's (1997) rule of thumb.
_EXACT_F = 1e12  # The instruments then explain a million standard errors: an exact fit.
_REJECTION_LEVEL = 0.05


@dataclass(frozen=True)
class FirstStage:
    """The regression of one ``column`` of X on the exogenous ones and then the ``instruments``."""

    column: int
    instruments: tuple[str, ...]
    design: Array
    solution: Solution

    @property
    def residual(self) -> Array:
        return self.design[:, -1] - fitted(self.design, self.solution)

    @property
    def basis(self) -> Array:
        """Orthonormal combinations that span what the instruments add to the exogenous columns."""
        # The root is triangular.
        return whitened_by(self.design, self.solution)[:, -len(self.instruments) :]


def whitened_by(design: Array, solution: Solution) -> Array:
    """The combinations whose coefficients are those of a solution's root."""
    combinations = design[:, :-1] @ solution.root[1:]
    combinations[0] += solution.root[0]
    return combinations


@dataclass(frozen=True)
class _Auxiliary:
    """Other regressions on a fit's rows, with errors of the same kind."""

    factor: JointFactor
    base: Scores
    like: Uncertainty

    @property
    def kind(self) -> str:
        return self.like.cov_type

    def fit(self, design: Array, solution: Solution, cov_type: str | None = None) -> LinearFit:
        scores = self.factor.design_scores(design, solution, self.base)
        return finish("exact", scores, SameKind(self.like, cov_type or self.kind))


def check_instruments(
    fit: LinearFit, factor: JointFactor, base: Scores, stages: Sequence[FirstStage], residual: Array
) -> LinearFit:
    """The fit with its ``InstrumentChecks`` and their warnings."""
    base = with_clusters_of(fit.uncertainty, base)
    errors, k = _Auxiliary(factor, base, fit.uncertainty), len(stages[0].instruments)
    fits = [errors.fit(stage.design, stage.solution) for stage in stages]
    tests = tuple(joint_test(first, np.arange(len(first.slopes))[-k:]) for first in fits)
    coordinates = factor.products(
        stages[0].basis, np.array([stage.design[:, -1] for stage in stages]).T
    )
    has_noise = fit.uncertainty.sigma > 0
    overidentifying = np.linalg.qr(coordinates, mode="complete")[0][:, len(stages) :]
    checks = InstrumentChecks(
        tuple(stage.column for stage in stages),
        stages[0].instruments,
        tests,
        _overidentification(errors, stages[0].basis @ overidentifying, residual)
        if has_noise
        else None,
    )
    checks = replace(
        checks,
        stages=tuple(map(partial(_stage_estimates, fit, factor), stages, fits)),
        endogeneity=_endogeneity(errors, fit, stages) if has_noise else None,
    )
    # A first stage that fits exactly has no test, and could not be stronger.
    plain = _conditional_f(factor, base, stages, coordinates)
    strengths = plain if len(stages) > 1 else np.full(1, np.inf)
    own = [
        test.statistic if test else np.inf if f > _EXACT_F else 0.0
        for test, f in zip(tests, plain, strict=True)
    ]
    strengths = np.minimum(strengths, own)
    df = degrees_of_freedom(fit)[1 + stages[0].column]
    is_strong = strengths.min() >= max(_STRONG_F, _STRONG_F_PER_INSTRUMENT * k)
    if len(stages) == 1 and not is_strong and has_noise and df > 0:
        form = _reduced_form(errors, stages[0], fits[0].uncertainty, residual, fit, float(df))
        checks = replace(checks, reduced_form=form)
    if not is_strong and has_noise:
        checks = replace(checks, weak_slopes=_weak_slopes(factor, base, stages, residual, fit))
    weak = [
        fit.labels[stage.column] for stage, f in zip(stages, strengths, strict=True) if f < _WEAK_F
    ]
    return replace(fit, instruments=checks, cautions=(*fit.cautions, *_cautions(checks, weak)))


def _stage_estimates(
    fit: LinearFit, factor: JointFactor, stage: FirstStage, first: LinearFit
) -> StageEstimates:
    exogenous = stage.design[1:, : -1 - len(stage.instruments)].argmax(axis=0)
    labels = [*(fit.labels[j] for j in exogenous), *stage.instruments]
    columns = coefficient_columns(replace(first, labels=labels))
    return StageEstimates(columns, first.uncertainty.cov_type, float(factor.means[stage.column]))


def _endogeneity(
    errors: _Auxiliary, fit: LinearFit, stages: Sequence[FirstStage]
) -> HypothesisTest | None:
    """Whether the first stages' residuals add to least squares (Wu, 1973; Hausman, 1978)."""
    factor, own = errors.factor, [*np.flatnonzero(fit.kept[1:]).tolist(), -1]
    design = factor.columns(own)
    stage_residuals = [stage.residual for stage in stages]
    design = np.column_stack([design[:, :-1], *stage_residuals, design[:, -1]])
    solution = factor.regress(design)
    if not solution.kept[-len(stages) :].any():
        return None
    return joint_test(errors.fit(design, solution), len(own) - 1 + np.arange(len(stages)))


def _conditional_f(
    factor: JointFactor, base: Scores, stages: Sequence[FirstStage], coordinates: Array
) -> Array:
    """Sanderson and Windmeijer's classical F, for each column given the other instrumented ones."""
    stage_residuals = np.array([stage.residual for stage in stages]).T
    df = base.n_rows - base.n_absorbed - stages[0].solution.rank
    statistics = np.empty(len(stages))
    for j in range(len(stages)):
        others = np.arange(len(stages)) != j
        mix = np.ones(len(stages))
        mix[others] = -np.linalg.lstsq(coordinates[:, others], coordinates[:, j])[0]
        explained = np.square(coordinates @ mix).sum() / (len(coordinates) - len(stages) + 1)
        with np.errstate(divide="ignore", invalid="ignore"):
            statistics[j] = explained * df / np.square(factor.norm(stage_residuals @ mix))
    return statistics


def _overidentification(
    errors: _Auxiliary, overidentifying: Array, residual: Array
) -> HypothesisTest | None:
    """The score test of the ``overidentifying`` directions: Sargan's test, or Hansen's J."""
    factor, base, kind, df = errors.factor, errors.base, errors.kind, overidentifying.shape[1]
    if not df:
        return None
    gaps, norm = factor.products(overidentifying, residual), factor.norm(residual)
    n_free = base.n_rows - base.n_absorbed
    if kind == "classical":
        return HypothesisTest.chi_square(float(n_free * np.square(gaps / norm).sum()), df)
    if kind in (*ROBUST_TYPES, "jackknife"):
        kind = "cluster" if base.rows.variables.roles.clusters else "hc0"
    zeros, kept = np.zeros(df + 1), np.arange(df + 1) > 0
    under_null = Solution(zeros, np.eye(df + 1)[:, 1:], kept, zeros, norm, norm, 1.0)
    spread = errors.fit(np.column_stack([overidentifying, residual]), under_null, kind).uncertainty
    whitened, _, rank, _ = np.linalg.lstsq(spread.root[1:], gaps)
    if rank < df or spread.df < df:
        return None
    correction = n_free / base.n_rows  # Absorbed effects shrink the residuals.
    if spread.n_groups:  # Hansen's J has no small-sample factor.
        n_groups = spread.n_groups[-1] if kind == "hac" else min(spread.n_groups)
        counted = base.clustered_by(()) if kind == "hac" else base
        correction = replace(counted, solution=under_null).group_factor(n_groups)
    return HypothesisTest.chi_square(float(correction * whitened @ whitened), df)


def _reduced_form(
    errors: _Auxiliary,
    stage: FirstStage,
    spread: Uncertainty,
    residual: Array,
    fit: LinearFit,
    df: float,
) -> ReducedForm:
    """The covariance is quadratic in the slope, so two more passes give it for every slope."""
    factor, k = errors.factor, len(stage.instruments)
    unit = factor.norm(residual) / stage.solution.total_norm
    roots, slopes = [unit * spread.root[-k:]], []
    for response in (residual, residual - unit * stage.design[:, -1]):
        design = np.column_stack([stage.design[:, :-1], response])
        solution = factor.regress(design, np.append(stage.solution.shift[:-1], 0.0))
        roots.append(errors.fit(design, solution).uncertainty.root[-k:])
        slopes.append(solution.slopes[-k:])
    scales = unit * np.hypot.reduce(stage.solution.root[-k:], axis=1) * stage.solution.total_norm
    square, constant, at_one = (
        (root / scales[:, None]) @ (root / scales[:, None]).T for root in roots
    )
    is_classical = spread.cov_type == "classical"
    return ReducedForm(
        float(fit.slopes[stage.column]),
        unit,
        slopes[0] / scales,
        unit * stage.solution.slopes[-k:] / scales,
        np.array([constant, at_one - constant - square, square]),
        min(df, spread.df),
        is_classical,
    )


def _weak_slopes(
    factor: JointFactor, base: Scores, stages: Sequence[FirstStage], residual: Array, fit: LinearFit
) -> WeakSlopes | None:
    from scipy.linalg import eigh

    first, k, m = stages[0], len(stages[0].instruments), len(stages)
    df = base.n_rows - base.n_absorbed - first.solution.rank
    if df <= 0:
        return None
    controls = whitened_by(first.design, first.solution)[:, :-k]
    positions = [1 + stage.column for stage in stages]
    own = np.column_stack([*(stage.design[:, -1] for stage in stages), residual])
    explained = controls @ factor.products(controls, own)
    own -= explained
    norms = np.array([factor.norm(column) for column in own.T])
    coordinates = factor.products(first.basis, own / norms)
    products, total = coordinates.T @ coordinates, factor.products(own / norms, own / norms)
    least = max(float(eigh(products, total, eigvals_only=True)[0]), 0.0)
    axes = np.eye(m + 1)
    axes[:m, :m] = eigh(products[:m, :m], total[:m, :m])[1]
    units = axes[:m, :m] * (norms[-1] / norms[:m, None])
    # A rise in an instrumented slope lowers the controls' by its column's regression on them.
    changes = -explained[: len(fit.kept), :m]
    changes[positions] = np.eye(m)
    changes = unshifted(changes, factor.shift[: len(fit.slopes)])
    reading = np.zeros((m, len(fit.kept)))
    reading[:, positions] = np.linalg.inv(units)
    return WeakSlopes(
        changes @ units,
        reading,
        axes.T @ products @ axes,
        axes.T @ (total - products) @ axes / df,
        df * least / (1 - least),
        float(fit.uncertainty.sigma / norms[-1]) ** 2,
        k,
        float(df),
    )


def _cautions(checks: InstrumentChecks, weak: Sequence[str]) -> list[Caution]:
    found, form, test = [], checks.reduced_form, checks.overidentification
    if weak:
        found.append(
            f"The instruments are weak for {quote_names(weak)} (F below {_WEAK_F}). The estimates "
            "and errors mislead, also of the columns that move with it, but the intervals and "
            "p-values allow for this."
        )
    # With one instrument, the estimate itself is always in the set.
    if form is not None and len(checks.instruments) > 1 and not confidence_set(form):
        found.append(
            "No slope makes the residuals unrelated to the instruments, so there is no interval. "
            "Some instrument may be invalid."
        )
    elif test is not None and test.p_value < _REJECTION_LEVEL:
        found.append(
            "The instruments disagree about the slopes (the test of overidentification rejects). "
            "Some may be invalid, or the effect may differ among rows."
        )
    return [Caution("model", message) for message in found]
