"""How large the noise is at each fitted value, which prediction intervals need."""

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
# Following noise that is even costs a little width, and the reverse costs coverage.
_TEST_LEVEL = 0.2


@dataclass(frozen=True)
class NoiseBins:
    """Fixed bins of the fitted value, narrow near its centre, so that blocks add up."""

    solution: Solution
    centre: float
    spread: float

    @classmethod
    def of(cls, solution: Solution, r_factor: RFactor) -> "NoiseBins":
        explained = max(solution.total_norm**2 - solution.residual_norm**2, 0.0)
        spread = (explained / r_factor.total_weight) ** 0.5
        return cls(solution, float(r_factor.means[-1]), spread or 1.0)

    def sums(self, block: Block) -> Array:
        """By bin: rows, fitted values, squared residuals times weights, and the same without."""
        residuals = self.solution.residuals(block)
        return self.sums_of(block.y - residuals, residuals, block.weights, block.frequencies)

    def sums_of(
        self,
        fitted: Array,
        residuals: Array,
        weights: Array | None = None,
        counts: Array | None = None,
    ) -> Array:
        gaps = fitted - self.centre
        gaps /= np.abs(gaps) + self.spread
        # The odd offset keeps the centre, where a dummy's fitted value may lie, off an edge.
        bins = (gaps * (_N_BINS / 2 - 1) + (_N_BINS / 2 + 0.3183)).astype(np.intp)
        squares = np.square(residuals)
        if weights is not None:
            counts = (weights > 0) * (1.0 if counts is None else counts)
        if counts is not None:
            fitted, squares = fitted * counts, squares * counts
        sums = [np.bincount(bins, summed, _N_BINS) for summed in (counts, fitted, squares)]
        if weights is None:
            return np.array([*sums, sums[2]])
        return np.array([*sums[:2], np.bincount(bins, squares * weights, _N_BINS), sums[2]])

    def alongside(self, rows: Rows) -> Alongside[Array]:
        return Alongside(rows, self.sums, add)


def with_noise(fit: LinearFit, sums: Array | None, *, may_vary: bool) -> LinearFit:
    """The fit with the noise that ``NoiseBins.sums`` show. Classical errors say that it is even."""
    if sums is None or fit.uncertainty.cov_type == "classical":
        return fit
    counts, fitted, weighted, plain = _grouped(sums[:, sums[0] > 0])
    curve = partial(_curve, counts, fitted, 1 - fit.kept.sum() / counts.sum(), may_vary)
    return replace(
        fit,
        noise=curve(weighted) if may_vary else None,
        unweighted_noise=curve(plain) if fit.weighted else None,
    )


def _grouped(sums: Array) -> Array:
    """Join neighbouring bins into groups of about equal size: 3 for 50 rows, 18 for 2,000."""
    counts, n_rows = sums[0], sums[0].sum()
    n_groups = np.clip(round(0.4 * n_rows**0.5), 1, _MAX_GROUPS)
    group = ((counts.cumsum() - counts / 2) * n_groups // n_rows).astype(np.intp)
    starts = [0]
    for start in np.flatnonzero(np.diff(group)) + 1:
        if min(counts[starts[-1] : start].sum(), counts[start:].sum()) >= _MIN_GROUP_ROWS:
            starts.append(int(start))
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


def inverse_weights(block: Block) -> float:
    """Their sum over the observations. A row's noise variance is proportional to its own."""
    weights = np.ones(block.X.n_rows) if block.weights is None else block.weights
    counts = 1.0 if block.frequencies is None else block.frequencies
    return float(np.divide(counts, weights, np.zeros(len(weights)), where=weights > 0).sum())
