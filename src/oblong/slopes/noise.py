"""Tests of a random slope against plain heteroskedasticity, which also spreads the residuals.

There are three rivals, each with the slope fixed: noise whose standard deviation is linear in the
regressors, noise whose log variance is, and noise whose variance is a power of the mean. The last
two meet Davidson and MacKinnon's (1981) J test: in a gamma regression of the squared residuals,
log E[z] = (the rival's terms) + λ log x'Σx, and the slope wins if λ is clearly above 0.
"""

from dataclasses import dataclass, replace
from itertools import count

import numpy as np

from oblong.core.records import Array
from oblong.core.rows.block import Block
from oblong.linear.solution import column_norms, solve
from oblong.slopes.entries import entries_of
from oblong.slopes.influence import VarianceFit, bread_of
from oblong.slopes.moments import r_factor_of
from oblong.slopes.sample import Tiles, WeightedColumns, WeightedRows
from oblong.slopes.units import VARIANCE_FLOOR, row_variances

_MAX_STEPS = 8  # A cap on the passes of one J test.
# A step that changes the log variances by less, in root mean square, leaves only its square.
_SHORT_STEP = 0.15
# A residual of zero, as in a category of one row, would send its log variance to minus infinity.
_LEAST_SQUARE = 1e-3
_LEAST_MEAN = 0.05  # Of the average. A fitted mean can dip below zero where the true one is small.
_STAND_IN_SHARE = 0.5  # A squared partial correlation. `studies.ablation` varies it.


def typical_row(sample: WeightedRows) -> Array:
    """The random columns at their means, but each two-valued one at its commoner value."""
    random = sample.regressors.random
    low, high = sample.ranges[random].T
    commoner = np.where(high < -low - 1e-9, high, low)
    return np.where(sample.is_two_valued[random] | (random == 0), commoner, 0.0)


def spread_contrasts(sample: WeightedRows, fit: VarianceFit, slopes: Array) -> Array:
    """The bread of two functions for each slope, along its regressor from the typical row.

    The first is the variance's rate of change. The second is the slope's variance beyond what its
    correlation with the level explains, which is zero if the standard deviation is linear.
    """
    entries, row = entries_of(len(fit.valid)), typical_row(sample)
    functions = np.empty((len(slopes), 2, len(entries.rows)))
    level = max(row @ fit.valid @ row, VARIANCE_FLOOR)
    for function, k in zip(functions, slopes, strict=True):
        axis = np.eye(len(row))[k]
        beyond = axis - row * (fit.valid[k] @ row) / level
        rate = np.outer(axis, row) + np.outer(row, axis)
        function[:] = entries.counts * entries.vector(np.stack([rate, np.outer(beyond, beyond)]))
    terms = np.union1d(0, np.flatnonzero(fit.valid.any(axis=0)))
    return bread_of(fit.block_fit(terms), functions.reshape(-1, len(entries.rows)))


@dataclass(frozen=True)
class _LogVariance:
    """Newton's step for a log variance that is linear in a rival's columns and the slopes' curves.

    The rival has [1, X], or with ``of_mean`` a constant and the log of the fitted mean. A slope's
    curve is the log of the fitted variance along its regressor, from the typical row. With several
    slopes, one more column holds what their curves leave of the whole log variance.
    """

    columns: WeightedColumns
    means: Array
    covariance: Array
    row: Array
    slopes: Array
    of_mean: bool
    coefficients: Array | None = None

    @property
    def n_rival(self) -> int:
        return 2 if self.of_mean else len(self.columns.regressors.units.centres)

    def tiles(self, block: Block) -> Tiles:
        regressors, row, slopes = self.columns.regressors, self.row, self.slopes
        n_rival, covariance, units = self.n_rival, self.covariance, regressors.units
        has_rest = np.count_nonzero(covariance[1:].any(axis=1)) > 1
        rates, squares = 2 * covariance[slopes] @ row, covariance[slopes, slopes]
        for Z, weights in self.columns.tiles(block, self.means):
            random = regressors.random_part(Z)
            variances = np.maximum(row_variances(random, covariance), VARIANCE_FLOOR)
            A = np.empty((n_rival + len(slopes) + has_rest + 1, Z.shape[1]))
            A[:n_rival], curves = Z[:n_rival], A[n_rival : n_rival + len(slopes)]
            if self.of_mean:
                relative = 1 + units.scales[-1] / units.centres[-1] * (self.means @ Z[:-1])
                A[1] = np.log(np.maximum(relative, _LEAST_MEAN))
            along = random[slopes]
            profiles = row @ covariance @ row + along * (rates[:, None] + along * squares[:, None])
            np.log(np.maximum(profiles, VARIANCE_FLOOR), out=curves)
            logs = np.log(variances)
            if has_rest:
                A[-2] = logs - curves.sum(axis=0)
            if self.coefficients is not None:
                logs = self.coefficients @ A[:-1]
            ratios = (Z[-1] ** 2 + _LEAST_SQUARE * variances) * np.exp(-logs)
            # Halfway between the observed and the expected information, no step can overshoot.
            information = (1 + ratios) / 2
            A[-1] = logs + (ratios - 1) / information
            yield A, weights * information


def j_test(
    sample: WeightedRows, fit: VarianceFit, slopes: Array, *, of_mean: bool
) -> tuple[Array, Array] | None:
    """The coefficient of each slope's curve beside a rival's log variance, and its standard error.

    This is Davidson and MacKinnon's J test. The coefficient is 1 if the random slope is the truth
    and 0 if the rival is, so the slope fits better when it is above one half. A power of the mean
    is no rival if the variance falls as the mean rises.
    """
    row = typical_row(sample)
    model = _LogVariance(sample.columns, fit.squares.means, fit.valid, row, slopes, of_mean)
    gram = sample.gram(model.tiles, "Trying uneven noise")
    if of_mean and gram[1, -1] * gram[0, 0] < gram[0, 1] * gram[0, -1]:
        return None
    before = (np.arange(len(gram) - 1) >= model.n_rival).astype(float)
    offered = None if of_mean else ~_stand_ins(sample, gram, slopes)
    for n_steps in count(1):
        solution = solve(r_factor_of(gram, sample.n_rows, offered))
        step, before = solution.coefficients - before, solution.coefficients
        if n_steps == _MAX_STEPS or step @ gram[:-1, :-1] @ step < _SHORT_STEP**2 * gram[0, 0]:
            break
        model = replace(model, coefficients=before)
        gram = sample.gram(model.tiles, "Trying uneven noise")
    root = sample.sandwich(model.tiles, solution)[0].root
    own = slice(model.n_rival, model.n_rival + len(slopes))
    return solution.coefficients[own], column_norms(root[own].T)


def _stand_ins(sample: WeightedRows, gram: Array, slopes: Array) -> Array:
    """Mark the columns that would let log-linear noise copy a slope's curve, as its square can.

    They are the formula's transforms that enter only the mean, and any other column that explains
    most of what is not linear in a curve.
    """
    n_own, random = len(sample.ranges), sample.regressors.random
    marks = np.zeros(len(gram) - 1, dtype=bool)
    for span in sample.rows.variables.terms:
        marks[span.start + 1 : span.stop + 1] = len(span.factors) > 1 or (
            not span.categories and span.stop - span.start > 1
        )
    for curve, k in enumerate(random[slopes], start=n_own):
        line = gram[[0, k]]
        loadings = np.linalg.solve(np.linalg.cholesky(line[:, [0, k]]), line)
        left = gram.diagonal() - np.square(loadings).sum(axis=0)
        shared = gram[curve] - loadings[:, curve] @ loadings
        marks[1:n_own] |= (shared**2 > _STAND_IN_SHARE * left * left[curve])[1:n_own]
    marks[random[slopes]] = False
    return marks
