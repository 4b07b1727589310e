"""The size and shape of the noise at each fitted value, which prediction intervals need.

A new response is its mean plus σ(mean) u. σ is interpolated between groups of fitted values, and
u is normal unless the scaled residuals show otherwise, when it has their quantiles.
"""

from dataclasses import dataclass, replace
from functools import partial
from operator import add

import numpy as np
from scipy import special

from oblong.core.linalg.r_factor import RFactor
from oblong.core.records import Array
from oblong.core.rows.alongside import Alongside
from oblong.core.rows.block import Block
from oblong.core.rows.passes import Rows
from oblong.linear.records import LinearFit, Noise
from oblong.linear.solution import Solution

_N_BINS = 1024
_MAX_GROUPS = 40
_MIN_GROUP_ROWS = 4
# Following noise that is even costs a little width, and the reverse costs coverage. "Prediction
# intervals" in docs/studies/least-squares.md has what this and the next three reach.
_TEST_LEVEL = 0.2
_NORMALITY_LEVEL = 0.01
_SKEWED_GROUP_ROWS, _MAX_SKEWED_GROUPS = 75, 20
# So many rows place a quantile to within 0.6 of a point.
SAMPLE_ROWS = 2**13
# Only so many rows are binned, if the table is four times as long. They give each group's deviation
# to 2.5%.
_BINNED_ROWS = 2**15
_GOLDEN = (5**0.5 - 1) / 2  # Its multiples fall in step with no period in the rows.
NORMAL_SCORES = np.linspace(-4, 4, 129)  # Where a ``Noise`` has its quantiles.


@dataclass(frozen=True)
class NoiseSums:
    """By bin: rows, fitted values, squared residuals times weights, and the same without.

    The rows of ``sample`` hold fitted values, residuals, weights, and how many each stands for.
    """

    bins: Array
    sample: Array
    is_never_negative: bool

    def __add__(self, other: "NoiseSums") -> "NoiseSums":
        sample = np.hstack([self.sample, other.sample])
        if sample.shape[1] > 2 * SAMPLE_ROWS:
            picks, counts = _thinned(sample[3])
            sample = np.vstack([sample[:3, picks], counts])
        is_never_negative = self.is_never_negative and other.is_never_negative
        return NoiseSums(self.bins + other.bins, sample, is_never_negative)

    def unweighted(self) -> "NoiseSums":
        sample = self.sample.copy()
        sample[2] = 1.0
        return replace(self, bins=self.bins[[0, 1, 3, 3]], sample=sample)


def _thinned(counts: Array) -> tuple[Array, Array]:
    """Rows drawn in proportion to their counts, one from each equal stretch, and new counts."""
    totals = counts.cumsum()
    return totals.searchsorted(_SPREAD * totals[-1]), np.full(SAMPLE_ROWS, totals[-1] / SAMPLE_ROWS)


def _spread(count: int) -> Array:
    """A point in each of so many equal stretches from 0 to 1."""
    steps = np.arange(count)
    places = (steps + 1) * _GOLDEN
    return (steps + (places - np.floor(places))) / count


_SPREAD = _spread(SAMPLE_ROWS)


@dataclass(frozen=True)
class NoiseBins:
    """Fixed bins of the fitted value, narrow near its centre, so that blocks add up."""

    solution: Solution
    centre: float
    spread: float
    share: float  # Of the rows that are enough to bin.

    @classmethod
    def of(cls, solution: Solution, r_factor: RFactor) -> "NoiseBins":
        explained = max(solution.total_norm**2 - solution.residual_norm**2, 0.0)
        spread = (explained / r_factor.total_weight) ** 0.5
        return cls(
            solution, float(r_factor.means[-1]), spread or 1.0, _BINNED_ROWS / r_factor.n_rows
        )

    def sums(self, block: Block) -> NoiseSums:
        is_never_negative = bool(block.y.min(initial=0.0) >= 0)
        if self.share < 0.25 and block.frequencies is None:
            picks = _spread(int(block.X.n_rows * self.share) + 1) * block.X.n_rows
            block = Block(block.X, block.y, block.weights).select(picks.astype(np.intp))
        y, residuals, weights = block.y, self.solution.residuals(block), block.weights
        sums = self.sums_of(y, residuals, weights, counts := block.frequencies)
        if counts is not None and sums.bins[0].sum() > SAMPLE_ROWS:
            # Copies are drawn as other rows are. Unequal counts would pass for a small sample.
            picks, counts = _thinned(counts if weights is None else counts * (weights > 0))
            weights = None if weights is None else weights[picks]
            drawn = self.sums_of(y[picks], residuals[picks], weights, counts)
            sums = replace(sums, sample=drawn.sample)
        return replace(sums, is_never_negative=is_never_negative)

    def sums_of(
        self, y: Array, residuals: Array, weights: Array | None = None, counts: Array | None = None
    ) -> NoiseSums:
        fitted = y - residuals
        if weights is not None:
            counts = (weights > 0) * (1.0 if counts is None else counts)
        n_rows = len(y)
        picks = (_SPREAD * n_rows).astype(np.intp) if n_rows > SAMPLE_ROWS else np.arange(n_rows)
        sample = np.ones((4, len(picks)))
        for row, values in zip(sample, (fitted, residuals, weights, counts), strict=True):
            row[:] = 1.0 if values is None else values[picks]
        sample[3] *= n_rows / max(len(picks), 1)
        sums = self._binned(fitted, np.square(residuals), weights, counts)
        return NoiseSums(sums, sample[:, sample[3] > 0], bool(y.min(initial=0.0) >= 0))

    def _binned(
        self, fitted: Array, squares: Array, weights: Array | None, counts: Array | None
    ) -> Array:
        gaps = fitted - self.centre
        gaps /= np.abs(gaps) + self.spread
        # The odd offset keeps the centre, where a dummy's fitted value may lie, off an edge.
        bins = (gaps * (_N_BINS / 2 - 1) + (_N_BINS / 2 + 0.3183)).astype(np.intp)
        if counts is not None:
            fitted, squares = fitted * counts, squares * counts
        sums = [np.bincount(bins, summed, _N_BINS) for summed in (counts, fitted, squares)]
        if weights is None:
            return np.array([*sums, sums[2]])
        return np.array([*sums[:2], np.bincount(bins, squares * weights, _N_BINS), sums[2]])

    def alongside(self, rows: Rows) -> Alongside[NoiseSums]:
        return Alongside(rows, self.sums, add)


def with_noise(fit: LinearFit, sums: NoiseSums | None, *, is_default: bool) -> LinearFit:
    """The fit with the noise that the sums show. Named errors keep it even and normal."""
    is_classical = fit.uncertainty.cov_type == "classical"
    if sums is None or (is_classical and not is_default) or not fit.uncertainty.sigma > 0:
        return fit
    counts, fitted, weighted, plain = _grouped(sums.bins[:, sums.bins[0] > 0])
    n_fitted = fit.n_rows if fit.chosen_rows is None else len(fit.chosen_rows)
    free, may_vary = 1 - fit.kept.sum() / n_fitted, is_default and not is_classical
    curve = partial(_curve, counts, fitted, free, may_vary)
    if not is_default:
        return replace(fit, unweighted_noise=curve(plain) if fit.weighted else None)

    def noise(squares: Array, sample: Array) -> Noise | None:
        normal = curve(squares)
        return _skewed(normal, sample, free, may_vary) or (normal if may_vary else None)

    return replace(
        fit,
        noise=noise(weighted, sums.sample),
        unweighted_noise=noise(plain, sums.unweighted().sample) if fit.weighted else None,
        never_negative=sums.is_never_negative,
    )


def _grouped(sums: Array, n_groups: int | None = None) -> Array:
    """Join neighbouring bins into groups of about equal size: 3 for 50 rows, 18 for 2,000."""
    counts, n_rows = sums[0], sums[0].sum()
    n_groups = n_groups or int(np.clip(round(0.4 * n_rows**0.5), 1, _MAX_GROUPS))
    group = ((counts.cumsum() - counts / 2) * n_groups / n_rows).astype(np.intp)
    starts, ends, done = [0], np.flatnonzero(group[1:] != group[:-1]), 0.0
    for end, so_far in zip(ends.tolist(), counts.cumsum()[ends].tolist(), strict=True):
        if min(so_far - done, n_rows - so_far) >= _MIN_GROUP_ROWS:
            starts, done = [*starts, end + 1], so_far
    return np.add.reduceat(sums, starts, axis=1)


def _curve(counts: Array, fitted: Array, free: float, may_vary: bool, squares: Array) -> Noise:
    """``free`` is the share of the rows' degrees of freedom that the fit leaves."""
    df = counts * free
    pooled = squares.sum() / df.sum()
    if may_vary and len(df) > 1 and pooled > 0:
        ratios = np.maximum(squares / df / pooled, 1e-300)
        if special.chdtrc(len(df) - 1, -df @ np.log(ratios)) < _TEST_LEVEL:  # Bartlett's test.
            return Noise(fitted / counts, np.sqrt(squares / df), np.maximum(df, 1.0))
    return Noise(np.zeros(1), np.sqrt([pooled]), df.sum(keepdims=True))


def deviations_at(noise: Noise, fitted: Array) -> Array:
    deviations = np.interp(fitted, noise.fitted, noise.deviations)
    for end, inner in ((0, 1), (-1, -2)) if len(noise.fitted) > 1 else ():
        # Past the last group, noise that was rising goes on rising, and falling noise stays.
        steps = (fitted - noise.fitted[end]) / (noise.fitted[end] - noise.fitted[inner])
        deviations += np.maximum(steps, 0) * max(noise.deviations[end] - noise.deviations[inner], 0)
    return deviations


def _skewed(normal: Noise, sample: Array, free: float, may_vary: bool) -> Noise | None:
    """The noise with quantiles of its own; None if it passes Jarque and Bera's test of normality.

    Its size then follows the mean absolute residual in fewer groups, which outliers move less.
    """
    fitted, residuals, weights, counts = sample
    residuals, shares = residuals * np.sqrt(weights), counts / counts.sum()
    n_rows = counts.sum() if counts.sum() <= SAMPLE_ROWS else 1 / (shares @ shares)
    # Rows with one fitted value stay in one group, whatever their rounding.
    if not (step := (np.ptp(fitted) + shares @ np.abs(sample[1])) / SAMPLE_ROWS) > 0:
        return None
    ties = ((fitted - fitted.min()) / step + 0.5).astype(np.intp)
    sums = np.array(
        [np.bincount(ties, each) for each in (counts, counts * fitted, counts * np.abs(residuals))]
    )
    used = np.flatnonzero(sums[0] > 0)
    factors, sums = np.zeros(sums.shape[1]), sums.take(used, axis=1)

    def scaled_by(noise: Noise) -> Array:
        deviations = deviations_at(noise, sums[1] / sums[0])
        factors[used] = 1 / np.where(deviations > 0, deviations, np.inf)
        return residuals * factors.take(ties)

    scaled = scaled_by(normal)
    if not (variance := shares @ (squares := scaled * scaled)) > 0:
        return None
    skewness = shares @ (squares * scaled) / variance**1.5
    kurtosis = shares @ (squares * squares) / variance**2 - 3
    if special.chdtrc(2, n_rows * (skewness**2 + kurtosis**2 / 4) / 6) > _NORMALITY_LEVEL:
        return None
    n_groups = int(np.clip(n_rows // _SKEWED_GROUP_ROWS, 1, _MAX_SKEWED_GROUPS)) if may_vary else 1
    sizes, centres, absolute = _grouped(sums, n_groups)
    noise = Noise(centres / sizes, absolute / sizes, np.full(len(sizes), n_rows * free))
    scaled = scaled_by(noise)
    spread = np.sqrt(shares @ scaled**2)
    # No upper limit will fall below a zero.
    if (responses := fitted + sample[1]).min() == 0:
        ranked, widths = _sorted(scaled, shares)
        median = ranked[widths.cumsum().searchsorted(0.5)]
        scaled = np.where(responses == 0, np.minimum(scaled, median), scaled)
    quantiles = _quantiles(*_sorted(scaled / spread, shares * n_rows), n_rows)
    return replace(noise, deviations=noise.deviations * spread / free**0.5, quantiles=quantiles)


def _sorted(values: Array, counts: Array) -> tuple[Array, Array]:
    if counts.min() == counts.max():
        return np.sort(values), counts
    order = values.argsort()
    return values[order], counts[order]


def _quantiles(ranked: Array, widths: Array, n_rows: float) -> Array:
    """A new row falls below the i-th of n with the chance i / (n + 1). Repeats take more places."""
    centres = widths.cumsum() - widths / 2 + 0.5
    after = centres.searchsorted(special.ndtr(NORMAL_SCORES) * (n_rows + 1))
    near = np.unique(np.concatenate([after - 1, after]).clip(0, len(ranked) - 1))
    places = np.outer(np.maximum(widths[near] - 1, 0), [-0.5, 0.5]) + centres[near, None]
    scores = special.ndtri(places.ravel() / (n_rows + 1))
    return interpolate_quantiles(NORMAL_SCORES, scores, ranked[near].repeat(2))


def interpolate_quantiles(wanted: Array, scores: Array, quantiles: Array) -> Array:
    """At some normal scores. Past the last that is known, the tail is normal."""
    return np.interp(wanted, scores, quantiles) + wanted - np.clip(wanted, scores[0], scores[-1])


def inverse_weights(block: Block) -> float:
    """Their sum over the observations. A row's noise variance is proportional to its own."""
    weights = np.ones(block.X.n_rows) if block.weights is None else block.weights
    counts = 1.0 if block.frequencies is None else block.frequencies
    return float(np.divide(counts, weights, np.zeros(len(weights)), where=weights > 0).sum())
