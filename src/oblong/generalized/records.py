"""What the fit of a generalised linear model returns."""

from dataclasses import dataclass

from oblong.core.calibration import Calibration
from oblong.core.errors import Caution
from oblong.core.records import Array, Record
from oblong.generalized.families import Family, NegativeBinomial, choose_family
from oblong.linear.absorb.records import AbsorbedEffects
from oblong.linear.records import LinearFit


@dataclass(frozen=True)
class Separation(Record):
    """``directions`` are coefficients of [1, X - shift] that move ``n_rows`` rows to a bound.

    With absorbed effects, ``level_moves`` holds the rest of each direction.
    """

    directions: Array
    shift: Array
    n_rows: int
    level_moves: tuple[AbsorbedEffects, ...] = ()


@dataclass(frozen=True)
class BiasReduction(Record):
    """``method`` is "firth", "conditional", "conditional-firth" or "analytical"."""

    method: str
    reason: str
    is_separated: bool = False


@dataclass(frozen=True)
class GeneralizedFit(Record):
    """``linear`` is the fit of the linear predictor.

    Where coefficients are unbounded it holds finite stand-ins, which are right for the rows that
    are not separated. ``pearson`` is the sum of squared Pearson residuals. ``n_trials`` sums the
    frequencies of a response of shares, whose rows count once each. The constant groups are the
    absorbed levels that were dropped because their responses all lie on one bound.

    ``theta`` is the negative binomial's shape. ``roc`` holds false and true positive rates.
    Marginal effects are corrected for the absorbed effects' biases and variances, if it has those.
    """

    linear: LinearFit
    family_name: str
    link: str
    deviance: float
    null_deviance: float | None
    log_likelihood: float
    pearson: float
    n_parameters: int
    calibration: Calibration
    n_trials: int | None = None
    separation: Separation | None = None
    n_constant_groups: int = 0
    n_constant_rows: int = 0
    reduction: BiasReduction | None = None
    effect_biases: AbsorbedEffects | None = None
    effect_variances: AbsorbedEffects | None = None
    theta: float | None = None
    theta_error: float | None = None
    roc: Array | None = None

    @property
    def family(self) -> Family:
        if self.theta is not None:
            return NegativeBinomial(self.link, self.theta)
        return choose_family(self.family_name, self.link)

    @property
    def cautions(self) -> tuple[Caution, ...]:
        return self.linear.cautions

    @property
    def aic(self) -> float:
        return 2 * (self.n_parameters + (self.theta is not None)) - 2 * self.log_likelihood

    @property
    def dispersion(self) -> float:
        df = self.linear.n_rows - self.n_parameters
        return self.pearson / df if df > 0 else float("nan")
