"""Coefficients close to the estimate, for a fraction of the cost of Newton's method.

A pilot of the rows gives a start and a Hessian, and quasi-Newton steps then read all rows with
no Hessian of their own. Nothing here has to succeed: ``newton`` decides when a fit has converged.
So the constants here set only the time. The steps are BFGS's (Nocedal and Wright 2006, ch. 6).
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from oblong.core.linalg.vector_products import transposed_product
from oblong.core.records import Array
from oblong.core.rows.block import Block
from oblong.core.rows.passes import Rows
from oblong.generalized.likelihood import Expansion, Likelihood, WorkingFit
from oblong.generalized.totals import ResponseTotals, draw_pilot

# With 300 rows a column, each quasi-Newton step leaves about 1 / √300 of the distance.
_PILOT_ROWS_PER_COLUMN, _LEAST_PILOT_ROWS_PER_COLUMN = 300, 40
_LEAST_PILOT = 6000
_ROWS_PER_PILOT_ROW = 8  # A pilot's own passes, about eight, then cost one pass over all rows.
# A long table's pilot is larger still: it costs less than one pass, and spares two.
_ROWS_PER_AMPLE_PILOT_ROW, _AMPLE_PILOT_CELLS = 40, 2**22
_MAX_NEWTON_STEPS, _MAX_QUASI_NEWTON_STEPS = 20, 12
# Distances are root mean square changes in the linear predictor. The largest row moves some seven
# times as far, so a close start is within Newton's tolerance. One step from quadratic gets there,
# and near is about the pilot's own error.
_CLOSE, _QUADRATIC, _NEAR = 2e-6, 5e-4, 0.05
_SINGLE_ROUNDING = 1e-6  # Of a loss that is summed in single precision: some ten roundings.
_RIDGE = 1e-11  # Above the rounding in a Hessian, so that collinear columns take no wild step.


@dataclass(frozen=True)
class Start:
    """Parameters whose loss is at most about ``loss``, and any working ``fit`` that led to them."""

    parameters: Array
    loss: float
    is_close: bool = True
    fit: WorkingFit | None = None


def find_start(likelihood: Likelihood, totals: ResponseTotals) -> Start:
    width = len(shift := likelihood.predictor.shift) + 1
    ample = min(totals.n_rows // _ROWS_PER_AMPLE_PILOT_ROW, _AMPLE_PILOT_CELLS // width)
    size = max(_LEAST_PILOT, _PILOT_ROWS_PER_COLUMN * width, ample)
    size = min(size, totals.n_rows // _ROWS_PER_PILOT_ROW)
    if size < max(_LEAST_PILOT // 2, _LEAST_PILOT_ROWS_PER_COLUMN * width):
        coefficients, at, _ = _newton(likelihood, totals, _QUADRATIC, np.inf)
        return Start(coefficients, at.loss)
    pilot = draw_pilot(likelihood.rows, likelihood.family, totals, size)
    if not np.isfinite(transposed_product(pilot.block.X, shift, pilot.block.y + 1).sum()):
        _check_finite(likelihood.rows)
    coefficients, rough, inverse = _newton(replace(likelihood, rows=pilot), totals, _NEAR, size)
    coefficients, at = _no_worse_than_null(likelihood, totals, coefficients, hessian=False)
    return Start(*_quasi_newton(likelihood, coefficients, at, inverse, rough.hessian[0, 0]))


def shares_of_a_step() -> Iterator[float]:
    """1, 1/2, 1/8, 1/64...: under a log link a step can be too long by many orders."""
    return (0.5 ** (k * (k + 1) // 2) for k in range(14))


def _newton(
    likelihood: Likelihood, totals: ResponseTotals, distance: float, n_sampled: float
) -> tuple[Array, Expansion, Array]:
    """Stop after a step shorter than ``distance``. Also gives the last Hessian's inverse."""
    products = likelihood.starting_products()
    if not np.isfinite(products.diagonal()[:-1].sum()):
        _check_finite(likelihood.rows)
    penalty = _penalty(products[:-1, :-1], n_sampled)
    first = _inverse(products[:-1, :-1], penalty, likelihood.fit_intercept) @ products[:-1, -1]
    coefficients, at = _no_worse_than_null(likelihood, totals, first, hessian=True)
    last = np.inf
    for _ in range(_MAX_NEWTON_STEPS):
        hessian = at.hessian
        penalty = _penalty(hessian, n_sampled)
        inverse = _inverse(hessian, penalty, likelihood.fit_intercept)
        score = at.score - penalty * coefficients
        step = inverse @ score
        length = np.sqrt(abs(step @ score) / hessian[0, 0])
        # Short steps that shrink slowly are a sign of separation, which is not for here.
        if length < distance or last / 2 < length < _NEAR:
            return coefficients + step, at, inverse
        slack = penalty @ np.square(coefficients) / 2
        if (found := _descend(likelihood, coefficients, step, at.loss + slack, True)) is None:
            break
        (coefficients, at), last = found, length
    return coefficients, at, inverse


def _penalty(hessian: Array, n_sampled: float) -> Array:
    """A ridge of one row's worth on dummies, since a pilot sees few of a rare one's rows."""
    squares = hessian.diagonal()
    is_dummy = np.abs(squares - hessian[0]) <= 1e-12 * squares
    is_dummy[0] = False
    return is_dummy * (hessian[0, 0] / n_sampled)


def _inverse(hessian: Array, penalty: Array, fit_intercept: bool) -> Array:
    """With zeros for the columns that the rows say nothing about, so that those stay put."""
    squares = hessian.diagonal()
    is_free = (squares > 0) & np.isfinite(squares)
    is_free[0] &= fit_intercept
    scales = is_free / np.sqrt(np.where(is_free, squares + penalty, 1.0))
    outer = scales * scales[:, None]
    scaled = np.where(outer > 0, hessian, 0.0) * outer
    np.fill_diagonal(scaled, 1 + _RIDGE)
    return np.linalg.inv(scaled) * outer


def _no_worse_than_null(
    likelihood: Likelihood, totals: ResponseTotals, coefficients: Array, *, hessian: bool
) -> tuple[Array, Expansion]:
    """Draw back towards a constant if need be: one far row can make a mean overflow."""
    at = likelihood.expand(coefficients, hessian=hessian)
    if at.loss <= totals.null_loss(likelihood.family) and np.isfinite(at.score).all():
        return coefficients, at
    if not np.isfinite(at.score).all():
        _check_finite(likelihood.rows)
    null = np.zeros_like(coefficients)
    if likelihood.fit_intercept:
        null[0] = likelihood.centre - totals.mean_offset
    at_null = likelihood.expand(null, hessian=hessian)
    if at.loss <= at_null.loss or not np.isfinite(at_null.loss):
        return coefficients, at
    found = _descend(likelihood, null, (coefficients - null) / 2, at_null.loss, hessian)
    return found or (null, at_null)


def _descend(
    likelihood: Likelihood, coefficients: Array, step: Array, most: float, hessian: bool
) -> tuple[Array, Expansion] | None:
    """The longest share of a step that leaves the loss below ``most``, but for rounding."""
    for share in shares_of_a_step():
        at = likelihood.expand(moved := coefficients + share * step, hessian=hessian)
        if at.loss <= most + 1e-13 * abs(most):
            return moved, at
    return None


def _quasi_newton(
    likelihood: Likelihood, coefficients: Array, at: Expansion, inverse: Array, information: float
) -> tuple[Array, float]:
    """BFGS, from the pilot's inverse Hessian. ``information`` is the rows' summed curvature."""
    last = 0.0
    for _ in range(_MAX_QUASI_NEWTON_STEPS):
        step = inverse @ at.score
        length = np.sqrt(abs(step @ at.score) / information)
        # The distance left after this step shrinks about as the last one did.
        if length * length <= _CLOSE * last or length < _CLOSE:
            return coefficients + step, at.loss
        most = at.loss + _SINGLE_ROUNDING * (abs(at.loss) + information)
        if (found := _descend(likelihood, coefficients, step, most, False)) is None:
            break
        moved, change = found[0] - coefficients, at.score - found[1].score
        (coefficients, at), last = found, length
        inverse = updated_inverse(inverse, moved, change)
    return coefficients, at.loss


def updated_inverse(inverse: Array, moved: Array, change: Array) -> Array:
    """BFGS's update, after a move that changed the gradient so."""
    if not (curvature := moved @ change) > 0:
        return inverse
    image = inverse @ change
    mixed = ((1 + change @ image / curvature) / 2 * moved - image) / curvature
    return inverse + np.array([moved, mixed]).T @ np.array([mixed, moved])


def _check_finite(rows: Rows) -> None:
    rows.reduce(_check_block, max, "Checking the columns")


def _check_block(block: Block) -> int:
    block.X.check_finite(block.start)
    return 0
