"""One Bayesian regression of a chain, from a Gram matrix, with random effects for groups."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import linalg

from oblong.core.records import Array

# Of the rows' count: it settles collinear columns, and moves no fit that the data determine.
JITTER = 1e-7
_BACKFITS = 3  # Gibbs sweeps over several groupings. Balanced ones need only one.
# A floor on 1 - leverage. Below it, a residual is too nearly zero to be scaled back up.
_LEAST_RESIDUAL_SHARE = 0.2


@dataclass(frozen=True)
class GramRegression:
    """``root`` is the Cholesky factor of the Gram matrix of the predictors and then the targets."""

    predictors: Array
    targets: Array
    n_columns: int
    root: Array
    df: float

    def solve(self, sides: Array) -> Array:
        """Apply the inverse of the predictors' transposed factor, with zeros for other columns."""
        size, solution = len(self.predictors), np.zeros((self.n_columns, sides.shape[1]))
        solution[self.predictors] = linalg.lapack.dtrtrs(self.root[:size, :size].T, sides)[0]
        return solution

    @cached_property
    def slopes(self) -> Array:
        size = len(self.predictors)
        return self.solve(self.root[size:, :size].T)

    def draw_errors(self, rng: np.random.Generator) -> tuple[Array, float]:
        """A posterior draw of the slopes less their estimate, and of the noise over its own."""
        size, scale = len(self.predictors), 1 / np.sqrt(rng.chisquare(self.df))
        noise = rng.standard_normal((size, len(self.targets))) @ self.root[size:, size:].T
        return self.solve(noise * scale), scale * np.sqrt(self.df)


def is_thin(n_rows: int, n_predictors: int) -> bool:
    """Whether least squares would leave too few residuals to draw from."""
    return n_rows < n_predictors + max(3, n_predictors // 4)


def regress(gram: Array, predictors: Array, targets: Array) -> GramRegression:
    """Regress some columns of a Gram matrix on others, of which the first is the constant.

    With too few rows for that, a ridge prior expects them to explain half.
    """
    n_rows, size = round(gram[0, 0]), len(predictors)
    used, thin = np.concatenate([predictors, targets]), is_thin(n_rows, size)
    system = gram.take(used, axis=0).take(used, axis=1)
    diagonal = system.ravel()[:: len(used) + 1]
    diagonal[1:] += JITTER * n_rows
    diagonal[1:size] += size * thin
    df = n_rows - (1 if thin else size)
    return GramRegression(predictors, targets, len(gram), np.linalg.cholesky(system), df)


@dataclass(frozen=True)
class Prediction:
    """A regression's view of one numeric column.

    Attributes
    ----------
    donors, recipients
        The fitted means of the rows that give values, and of those that take them.
    shifts
        How far a draw of the coefficients moves each recipient's mean.
    noise_scale
        What takes the donors' residuals to the size of a draw of the noise.
    weights
        Each donor's relative chance of being picked, with mean 1.
    """

    donors: Array
    recipients: Array
    shifts: Array
    noise_scale: float
    weights: Array | None = None


@dataclass(frozen=True)
class Step:
    """One regression of a chain: some columns of Z on others, in the donors' rows."""

    Z: Array
    predictors: Array
    targets: Array
    donors: Array | slice
    recipients: Array | slice
    groups: Sequence[Array]
    rng: np.random.Generator

    def predict(self, gram: Array, own_rows: Array) -> Prediction:
        """``gram`` is that of the donors' rows, and ``own_rows`` are the recipients'."""
        fit = regress(gram, self.predictors, self.targets)
        errors, ratio = fit.draw_errors(self.rng)
        fitted, noise_scale = self._fitted(fit), ratio * np.sqrt(gram[0, 0] / fit.df)
        shifts = own_rows @ errors[:, 0]
        return Prediction(fitted[self.donors], fitted[self.recipients], shifts, noise_scale)

    def predict_weighted(self, weights: Array, own_rows: Array) -> Prediction:
        """The weights are no inverse variances, so the slopes' error is a Bayesian bootstrap's."""
        roots = np.sqrt(weights)
        scaled = self.Z[self.donors] * roots[:, None]
        fit = regress(scaled.T @ scaled, self.predictors, self.targets)
        inverse_root = fit.solve(np.eye(len(self.predictors)))
        whitened = scaled @ inverse_root
        one_minus_leverage = np.maximum(1 - np.vecdot(whitened, whitened), _LEAST_RESIDUAL_SHARE)
        fitted = self._fitted(fit)
        left_out = (scaled[:, self.targets[0]] - roots * fitted[self.donors]) / one_minus_leverage
        counts = self.rng.standard_exponential(len(one_minus_leverage))
        errors = inverse_root @ ((left_out * (counts - 1)) @ whitened)
        # The same bootstrap sizes the noise, which heavy tails and weights leave very uncertain.
        squares = np.square(left_out) + JITTER
        ratio = (counts @ squares / squares.sum()) / (counts @ weights / len(one_minus_leverage))
        noise_scale = np.sqrt(ratio * len(one_minus_leverage) / (weights @ one_minus_leverage))
        means = fitted[self.donors], fitted[self.recipients]
        return Prediction(*means, own_rows @ errors, noise_scale, weights)

    def effects(self, fitted: Array) -> Array:
        residuals = self.Z[:, self.targets] - fitted
        return draw_effects(residuals, self.donors, self.groups, self.rng)

    def _fitted(self, fit: GramRegression) -> Array:
        fitted = self.Z @ fit.slopes[:, 0]
        return fitted + self.effects(fitted[:, None])[:, 0] if self.groups else fitted


def draw_effects(
    residuals: Array, known: Array | slice, groups: Sequence[Array], rng: np.random.Generator
) -> Array:
    """Each row's sum of its groups' random effects, drawn given the residuals of the known rows."""
    total, effects = np.zeros(residuals.shape), np.zeros((len(groups), *residuals.shape))
    for _ in range(_BACKFITS if len(groups) > 1 else 1):
        for group, effect in zip(groups, effects, strict=True):
            total -= effect
            for k, left in enumerate((residuals - total)[known].T):
                effect[:, k] = _one_way_effects(left, group[known], group.max() + 1, rng)[group]
            total += effect
    return total


def _one_way_effects(values: Array, group: Array, n_groups: int, rng: np.random.Generator) -> Array:
    """The two variances come from the analysis of variance, each with a draw of its own error."""
    counts = np.bincount(group, minlength=n_groups)
    means = np.bincount(group, values, n_groups) / np.maximum(counts, 1)
    n_rows, n_seen = len(values), np.count_nonzero(counts)
    if n_seen in (1, n_rows):
        return np.zeros(n_groups)
    within = np.square(values - means[group]).sum() / rng.chisquare(n_rows - n_seen) + JITTER
    spread = counts @ np.square(means - values.mean()) / rng.chisquare(n_seen - 1)
    between = max(spread - within, 0.0) * (n_seen - 1) / (n_rows - counts @ counts / n_rows)
    reliability = counts * between / (counts * between + within)
    deviations = np.sqrt(between * (1 - reliability))
    return reliability * means + deviations * rng.standard_normal(n_groups)
