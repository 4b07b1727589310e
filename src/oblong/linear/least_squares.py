"""Least squares on any source of rows, with any instruments and absorbed effects.

The slopes minimise Σ w (y - x'b - effects)². Row i's score is w e x, with e its residual and x its
columns less their effects.
"""

from dataclasses import replace
from functools import partial
from operator import add

from oblong.core.errors import InputError
from oblong.core.linalg.r_factor import Gram, check_width, factorise
from oblong.core.rows.alongside import Alongside, merge_pairs
from oblong.core.rows.block import Block
from oblong.core.rows.memory import MemoryRows
from oblong.core.rows.passes import Rows
from oblong.core.rows.variables import Variables
from oblong.core.threads import blas_threads_for
from oblong.linear.covariance.automatic import Automatic
from oblong.linear.covariance.choice import choose_covariance
from oblong.linear.covariance.heteroskedasticity import (
    MIN_SAMPLED_ROWS,
    NoiseSample,
    can_sample_with_gram,
    gram_and_sample,
)
from oblong.linear.covariance.sandwich import Classical, Covariance
from oblong.linear.effects import Effects
from oblong.linear.factor import JointFactor
from oblong.linear.finish import finish, r_squared
from oblong.linear.instruments.two_stage import TwoStage, with_instruments
from oblong.linear.noise import NoiseBins, inverse_weights, with_noise
from oblong.linear.records import LinearFit
from oblong.linear.scores import KnownSums, Scores
from oblong.linear.solution import Solution, checked_solve, precedence, with_implicit_constant

# With even, normal noise and columns, a variance's gap then has a standard deviation of √(4 / n),
# about a fifth of what is tolerated. Fewer rows cannot foretell the whole table's errors.
_TELLING_ROWS = 4000


class FactoredRows(Rows):
    """Rows that come with the ``factor`` of their columns, instruments and response.

    With absorbed effects, they may also come with their ``sums`` by cluster.
    """

    def __init__(self, rows: Rows, factor: JointFactor, sums: KnownSums | None = None) -> None:
        self.sums = sums
        self.factor, self.variables, self.in_memory = factor, rows.variables, rows.in_memory
        self.reduce = rows.reduce  # type: ignore[method-assign]


def _factored(rows: Rows) -> FactoredRows | None:
    if isinstance(rows, Alongside):
        return _factored(rows.rows)
    return rows if isinstance(rows, FactoredRows) else None


def fit_least_squares(
    rows: Rows, *, fit_intercept: bool, cov_type: str, lags: int | None = None
) -> LinearFit:
    with blas_threads_for(len(rows.labels)):
        return _fit(rows, fit_intercept, cov_type, lags)


def _fit(rows: Rows, fit_intercept: bool, cov_type: str, lags: int | None) -> LinearFit:
    variables, roles = rows.variables, rows.variables.roles
    covariance = choose_covariance(cov_type, roles, lags)
    if not (rows.labels or fit_intercept or roles.absorb):
        raise InputError("There is nothing to fit: no columns and no intercept.")
    check_width(len(rows.labels))
    weighing = Alongside(rows, inverse_weights, add)
    source = with_instruments(weighing if roles.weights else rows)
    is_plain = not (roles.absorb or variables.instruments)
    if is_plain and cov_type == "classical":
        rows.expect_one_pass()
    checks_rows = cov_type == "auto" and not (roles.clusters or roles.time)
    if (known := _factored(rows)) is not None:
        source.reduce(Block.count, add)  # For the summaries that go alongside a first pass.
        factor = replace(known.factor, source=source)
    elif is_plain and checks_rows and can_sample_with_gram(variables) and not _is_short(rows):
        rows.expect_one_pass_if(partial(_keeps_classical, variables, fit_intercept))
        merge = partial(merge_pairs, Gram.merge, NoiseSample.merge)
        gram, sample = source.reduce(gram_and_sample, merge, "Summing the rows")
        factor = JointFactor(source, factorise(source, gram), fit_intercept)
        covariance = Automatic(sample=sample)
    else:
        factor = find_effects(source, fit_intercept).factorise(source)
    fit = fit_factor(factor, variables, covariance, known.sums if known else None)
    return replace(fit, typical_weight=factor.n_rows / weighing.found) if weighing.found else fit


def _is_short(rows: Rows) -> bool:
    """Whether the rows are known to be too few for a sample to tell anything."""
    return rows.is_expanded and rows.count() < MIN_SAMPLED_ROWS


def _keeps_classical(variables: Variables, fit_intercept: bool, block: Block) -> bool:
    """Whether a fit to the first rows does. Only robust errors need a second pass."""
    if block.X.n_rows < _TELLING_ROWS:
        return False
    rows = MemoryRows(block, variables)
    try:
        fit = fit_least_squares(rows, fit_intercept=fit_intercept, cov_type="auto")
    except InputError:  # It may not hold for all the rows.
        return False
    return fit.uncertainty.cov_type == "classical"


def find_effects(rows: Rows, fit_intercept: bool, *, drop_singletons: bool = True) -> Effects:
    if not rows.variables.roles.absorb:
        return Effects(fit_intercept)
    from oblong.linear.absorb.effects import Absorbed  # Numba loads only for the fits that use it.
    from oblong.linear.absorb.levels import find_levels

    return Absorbed.of(find_levels(rows, drop_singletons=drop_singletons))


def fit_factor(
    factor: JointFactor,
    variables: Variables,
    covariance: Covariance,
    known: KnownSums | None = None,
) -> LinearFit:
    """The fit from a factor of the ``variables``' columns, then their instruments and response."""
    if factor.explains_response and variables.labels:
        raise InputError(
            "The absorbed effects explain the response entirely, so nothing is left for the "
            "columns to explain. Absorb fewer categories."
        )
    if variables.instruments:
        stages = TwoStage.of(factor, variables, covariance.name)
        fit = finish(
            "two-stage", stages.scores, covariance, stages.structural, cautions=stages.cautions
        )
        return _with_goodness(stages.checked(fit), factor, stages.scores.solution)
    solution = factor.solve() if known is None else known.solution
    scores = replace(factor.scores(solution, covariance.name), known_sums=known)
    is_auto = covariance.name == "auto"
    bins = NoiseBins.of(solution, factor.r_factor)
    binning = bins.alongside(scores.rows)
    if not scores.n_absorbed and (is_auto or variables.roles.weights):
        scores = replace(scores, rows=binning)
    r_factor = None if scores.n_absorbed else factor.r_factor
    fit = finish("exact", scores, covariance, factor, r_factor=r_factor)
    sums = binning.found
    if sums is None and isinstance(covariance, Automatic) and covariance.sample:
        sums = covariance.sample.noise_sums(bins)
    return with_noise(_with_goodness(fit, factor, solution), sums, is_default=is_auto)


def _with_goodness(fit: LinearFit, factor: JointFactor, solution: Solution) -> LinearFit:
    """With R², both overall and within any effects."""
    within = r_squared(solution.residual_norm, solution.total_norm)
    return replace(
        fit,
        weighted=factor.r_factor.weighted,
        response_mean=float(factor.means[-1]),
        r_squared=r_squared(solution.residual_norm, factor.total_norm(solution)),
        absorbed=fit.absorbed and replace(fit.absorbed, within_r_squared=within),
    )


def join_fits(
    fit: LinearFit, other: LinearFit, variables: Variables, fit_intercept: bool
) -> LinearFit:
    """The fit to the rows of both, from their factors alone, which give only classical errors."""
    assert fit.r_factor is not None
    assert other.r_factor is not None
    position = {label: j for j, label in enumerate(other.labels)}
    aligned = other.r_factor.reordered([position[label] for label in fit.labels])
    r_factor, unread = fit.r_factor.merge(aligned), Rows()
    unread.variables = variables
    solution = checked_solve(r_factor, fit_intercept, order=precedence(variables))
    solution = solution if fit_intercept else with_implicit_constant(solution, r_factor)
    inverses = sum(part.n_rows / part.typical_weight for part in (fit, other))
    joined = finish(
        "exact",
        Scores(unread, solution, r_factor.n_rows),
        Classical(),
        r_factor=r_factor,
        typical_weight=r_factor.n_rows / inverses,
    )
    return _with_goodness(joined, JointFactor(unread, r_factor, fit_intercept), solution)
