"""Lasso, SCAD and MCP paths for squared and logistic loss.

With row weights ``a`` that sum to 1 and column weights ``c``, it minimises

    sum_i a_i loss(y_i, b0 + x_i'b) + sum_j penalty(|b_j|; alpha c_j)

where the loss is half the squared residual, or the negative log-likelihood. The lasso's ``alpha``
is therefore scikit-learn's. SCAD has shape 3.7 (Fan and Li, 2001) and MCP shape 3 (Zhang, 2010).
Under logistic loss the penalty is
``4 penalty(|b_j| / 4)``, which keeps each coordinate's problem convex; the lasso is unchanged.

    design = ScaledColumns.of(X)
    path = penalized_path(design, y, alpha_max(design, y) * np.geomspace(1, 0.01, 50))

To minimise ``b'Gb / 2 - t'b + alpha sum_j c_j |b_j|`` for a q × q matrix ``G = R'R``, pass
``ScaledColumns.of(R, fit_intercept=False, standardize=False)``, ``y = solve(R', t)`` and
``alpha / q``.
"""

from dataclasses import dataclass

import numpy as np

from oblong.core.linalg.scaling import Scaling, fit_scaling
from oblong.core.losses import SQUARED, Loss
from oblong.core.records import Array
from oblong.core.rows.matrix import read_only
from oblong.core.threads import one_blas_thread, stop_if_abandoned
from oblong.penalized import lasso_kernels as kernels

# Where each penalty starts to level off, in units of alpha, and how fast.
PENALTIES = {"scad": (1.0, 1 / 2.7), "mcp": (0.0, 1 / 3), "lasso": (0.0, 0.0)}
_ROUNDS_PER_CALL = 20  # Between checks of the residuals. The solution does not depend on it.
_LEAST_VARIANCE = 1e-20  # Keeps the Hessian of separated rows from being exactly zero.
# The Hessian is rebuilt once the curvatures have moved by this share, times the root of ``tol``.
_STALE_HESSIAN = 5.0


@dataclass(frozen=True)
class ScaledColumns:
    """Columns and row weights, ready for any number of paths.

    Columns are centred and scaled as they are read, so a column-major X is never copied, and the
    folds of a cross-validation can share it by giving their held-out rows weight zero.
    """

    columns: Array
    weights: Array
    scaling: Scaling
    spreads: Array
    fit_intercept: bool

    @classmethod
    def of(
        cls,
        X: Array,
        row_weights: Array | None = None,
        *,
        fit_intercept: bool = True,
        standardize: bool = True,
    ) -> "ScaledColumns":
        """``standardize`` penalises the slopes of columns scaled to weighted mean square 1."""
        columns = read_only(np.ascontiguousarray(X.T, dtype=np.float64))
        weights = np.ones(len(X)) if row_weights is None else np.asarray(row_weights, np.float64)
        weights = weights / weights.sum()
        scaling = fit_scaling(columns.T, weights)
        centres, spreads = scaling.mean, np.where(scaling.constant, 0.0, scaling.scale)
        if not fit_intercept:
            centres, spreads = np.zeros_like(centres), np.hypot(centres, spreads)
        scales = np.where((spreads > 0) & standardize, spreads, 1.0)
        scaling = Scaling(centres, scales, spreads == 0)
        return cls(columns, weights, scaling, spreads / scales, fit_intercept)


@dataclass(frozen=True)
class PenalizedPath:
    """The fits along a path, in the units of X.

    Attributes
    ----------
    alphas, intercepts : (n_fits,)
    columns, slopes : (n_used,), (n_fits, n_used)
        The sorted columns that ever have a slope, and their slopes. ``coefs`` has every column.
    losses : (n_fits,)
        The weighted mean loss, without the penalty.
    n_iter : (n_fits,)
        The steps that each fit took.
    converged
        Whether every fit met the tolerance.
    saturated
        Whether the path ended because the loss fell below ``min_loss``.
    """

    alphas: Array
    n_columns: int
    columns: Array
    slopes: Array
    intercepts: Array
    losses: Array
    n_iter: Array
    converged: bool
    saturated: bool

    @property
    def coefs(self) -> Array:
        coefs = np.zeros((len(self.alphas), self.n_columns))
        coefs[:, self.columns] = self.slopes
        return coefs


@one_blas_thread()
def alpha_max(
    design: ScaledColumns, y: Array, *, loss: Loss = SQUARED, column_weights: Array | None = None
) -> float:
    """The smallest alpha at which every penalised slope is zero."""
    return _Solver(design, y, "lasso", loss, column_weights, 1e-10).start()


@one_blas_thread()
def penalized_path(
    design: ScaledColumns,
    y: Array,
    alphas: Array,
    *,
    penalty: str = "lasso",
    loss: Loss = SQUARED,
    column_weights: Array | None = None,
    tol: float = 1e-7,
    max_iter: int = 1000,
    max_nonzero: int | None = None,
    min_loss: float = 0.0,
    relative: bool = False,
) -> PenalizedPath:
    """Fit each alpha in turn, starting from the fit before it.

    Parameters
    ----------
    y : (n_rows,)
        Finite numbers; 0 or 1 for logistic loss.
    alphas : (n_alphas,)
        Not negative, and best in falling order.
    penalty : {"lasso", "scad", "mcp"}
    column_weights : (n_columns,), optional
        Multiply alpha. Zero leaves a column unpenalised, and infinity leaves it out.
    tol
        The optimality conditions hold to ``tol`` times the spreads of y and of the column. Values
        down to about 1e-13 can be met, and cost little more.
    max_iter
        The most steps for one alpha. A step enlarges the working set or solves on it.
    max_nonzero, min_loss
        End the path, without that fit, once one has more nonzero slopes or a smaller loss.
    relative
        Take ``alphas`` as multiples of `alpha_max`.
    """
    solver = _Solver(design, y, penalty, loss, column_weights, tol)
    alphas = np.asarray(alphas, dtype=np.float64)
    alphas = alphas * (solver.start() or 1.0) if relative else alphas
    fits, losses, steps, saturated = [], [], [], False
    for alpha, previous in zip(alphas.tolist(), [*alphas[:1], *alphas], strict=False):
        stop_if_abandoned()
        n_iter = solver.solve(alpha, 2 * alpha - previous, max_iter)
        fit, mean_loss = solver.slopes[: solver.size].copy(), solver.mean_loss()
        saturated = mean_loss < min_loss
        if saturated or (max_nonzero is not None and np.count_nonzero(fit[1:]) > max_nonzero):
            break
        fits.append(fit)
        losses.append(mean_loss)
        steps.append(n_iter)
    by_slot = np.zeros((len(fits), solver.size))
    for row, fit in zip(by_slot, fits, strict=True):
        row[: len(fit)] = fit
    slots = 1 + np.flatnonzero(by_slot[:, 1:].any(axis=0))
    slots = slots[np.argsort(solver.members[slots])]
    columns, counts = solver.members[slots], np.array(steps, dtype=np.int64)
    slopes = by_slot[:, slots] / design.scaling.scale[columns]
    return PenalizedPath(
        alphas[: len(fits)],
        len(design.columns),
        columns,
        slopes,
        solver.offset + by_slot[:, 0] - slopes @ design.scaling.mean[columns],
        np.array(losses),
        np.minimum(counts, max_iter),
        bool((counts <= max_iter).all()),
        saturated,
    )


class _Solver:
    """Solves on a working set of columns, then admits any that break the optimality conditions.

    Slot 0 of the working set is the intercept. Its Gram matrix and the Cholesky factor of its
    nonzero slopes are updated rather than rebuilt, from one step and one alpha to the next.
    """

    def __init__(
        self,
        design: ScaledColumns,
        y: Array,
        penalty: str,
        loss: Loss,
        column_weights: Array | None,
        tol: float,
    ) -> None:
        n_columns, n_rows = design.columns.shape
        self.design, self.loss = design, loss
        inverse_curvature = 1 / loss.most_curvature
        flat, taper = PENALTIES[penalty]
        self.shape = (flat * inverse_curvature, taper / inverse_curvature)
        self.least_curvature = 1 / inverse_curvature if taper else 0.0
        centred = design.fit_intercept and loss.is_quadratic
        self.offset = float(design.weights @ y) if centred else 0.0
        self.y = np.asarray(y, dtype=np.float64) - self.offset
        tolerance = tol * np.sqrt(
            design.weights @ self.y**2 if loss.is_quadratic else loss.most_curvature
        )

        costs = np.ones(n_columns) if column_weights is None else np.asarray(column_weights, float)
        usable = np.isfinite(costs) & ~design.scaling.constant
        self.costs = np.where(usable, costs, 1.0)
        self.slack = tolerance * design.spreads
        # Zero marks a column that the scan skips: unusable, or in the working set already.
        self.inverse_scales = usable / design.scaling.scale
        self.gradients, self.violators = np.zeros(n_columns), np.empty(n_columns, np.int64)

        self.size, self.rank = 1, 0
        self.members, self.order = np.zeros((2, n_columns + 1), np.int64)
        self.slopes, self.slot_costs, self.slot_slack = np.zeros((3, n_columns + 1))
        self.slot_slack[0] = tolerance
        self.concavities = np.full(n_columns + 1, -1.0)
        self.basis = np.full((1, n_rows), float(design.fit_intercept))
        self.gram, self.factor = np.full((1, 1), float(design.fit_intercept)), np.zeros((1, 1))
        self.predictor, self.least_variance = np.zeros(n_rows), _LEAST_VARIANCE
        # The rows' weights in the Gram matrix, which lag behind those that the loss now asks for.
        self.gram_weights = design.weights
        self.drift = self.most_drift = _STALE_HESSIAN * np.sqrt(tol)
        self.known_loss: float | None = None
        self._update_residual()

    def start(self) -> float:
        """Fit only what is not penalised. Returns the smallest alpha that has this fit."""
        self.solve(1e200, 1e200, 1000)
        penalised = self.costs > 0
        return float(np.max(self.gradients[penalised] / self.costs[penalised], initial=0.0))

    def solve(self, alpha: float, likely: float, max_iter: int) -> int:
        """Move to the fit at alpha. Returns the steps taken: ``max_iter + 1`` if too few."""
        step = self._quadratic_step if self.loss.is_quadratic else self._reweighted_step
        self._admit(alpha)  # The last fit's gradients already show most of the columns to come.
        for n_iter in range(1, max_iter + 1):
            if step(alpha * self.slot_costs[: self.size]) and not self._scan(alpha, likely):
                return n_iter
        return max_iter + 1

    def mean_loss(self) -> float:
        if self.known_loss is None:
            self.known_loss = float(self.design.weights @ self.loss.values(self.y, self.predictor))
        return self.known_loss

    def _update_residual(self) -> None:
        kernels.combine(self.basis, self.slopes, self.size, self.predictor)
        self.residual = self.design.weights * self.loss.residuals(self.y, self.predictor)
        self.known_loss = None

    def _descend(self, gradient: Array, levels: Array) -> bool:
        self.rank, converged = kernels.descend(
            self.gram,
            gradient,
            self.slopes[: self.size],
            levels,
            self.slot_slack,
            *self.shape,
            self.least_curvature,
            self.factor,
            self.order,
            self.concavities,
            self.rank,
            _ROUNDS_PER_CALL,
        )
        self._update_residual()
        return converged

    def _quadratic_step(self, levels: Array) -> bool:
        return self._descend(self.basis[: self.size] @ self.residual, levels)

    def _reweighted_step(self, levels: Array) -> bool:
        """One step of reweighted least squares, unless the fit is optimal already.

        A step that fails is undone, and the next assumes more curvature. At the loss's bound,
        every step lowers the objective.
        """
        basis, slopes = self.basis[: self.size], self.slopes[: self.size]
        gradient = basis @ self.residual
        if kernels.is_optimal(gradient, slopes, levels, self.slot_slack, *self.shape):
            self.drift = self.most_drift
            return True
        variances = np.maximum(self.loss.curvatures(self.predictor), self.least_variance)
        weights = self.design.weights * variances
        is_fresh = np.abs(weights - self.gram_weights).sum() >= self.drift * weights.sum()
        if is_fresh:
            rooted = basis * np.sqrt(weights)
            self.gram[: self.size, : self.size], self.gram_weights = rooted @ rooted.T, weights
            self.rank, self.concavities[: self.size] = 0, -1.0
        # A second step on one working set shows that the Hessian is too old to serve.
        self.drift = 0.0

        def objective() -> float:
            return self.mean_loss() + kernels.total_penalty(slopes, levels, *self.shape)

        start, before = slopes.copy(), objective()
        self._descend(gradient, levels)
        is_cautious = is_fresh and self.least_variance >= self.loss.most_curvature
        if objective() <= before * (1 + 1e-13) or is_cautious:
            self.least_variance = max(self.least_variance / 4, _LEAST_VARIANCE)
            return False
        slopes[:] = start
        self._update_residual()
        if is_fresh:
            self.least_variance = min(max(8 * self.least_variance, 0.004), self.loss.most_curvature)
        return False

    def _scan(self, alpha: float, likely: float) -> bool:
        """Renew the gradients and admit any violators, trying first the columns near to it."""
        design, gradients = self.design, self.gradients
        shared = design.columns, design.scaling.mean, self.inverse_scales, self.residual, gradients
        # Scattered columns are slower to read, so a large share of them saves nothing.
        if kernels.renew_likely(*shared, self.costs, likely, len(gradients) // 8) and self._admit(
            alpha
        ):
            return True
        kernels.renew_all(*shared, design.spreads, design.columns @ self.residual)
        return self._admit(alpha)

    def _admit(self, alpha: float) -> bool:
        """Add the worst violators to the working set. Returns whether there were any."""
        design = self.design
        count = kernels.list_violators(
            self.gradients, self.inverse_scales, self.costs, self.slack, alpha, self.violators
        )
        if count == 0:
            return False
        new, most = self.violators[:count], 16 + self.size // 4
        if count > most:
            excess = (self.gradients[new] - alpha * self.costs[new]) / design.spreads[new]
            new = np.sort(new[np.argsort(-excess, kind="stable")[:most]])
        start, stop = self.size, self.size + len(new)
        if stop > len(self.gram):
            self._reserve(min(max(2 * stop, 100), len(self.members)))
        rows = self.basis[start:stop]
        kernels.gather(design.columns, design.scaling.mean, self.inverse_scales, new, rows)
        self.gram[start:stop, :stop] = block = (rows * self.gram_weights) @ self.basis[:stop].T
        self.gram[:stop, start:stop] = block.T
        self.members[start:stop] = new
        self.slot_costs[start:stop] = self.costs[new]
        self.slot_slack[start:stop] = self.slack[new]
        self.inverse_scales[new] = 0.0
        self.size = stop
        return True

    def _reserve(self, capacity: int) -> None:
        def enlarged(old: Array, width: int) -> Array:
            new = np.empty((capacity, width))
            new[: len(old), : old.shape[1]] = old
            return new

        self.basis = enlarged(self.basis, len(self.y))
        self.gram, self.factor = enlarged(self.gram, capacity), enlarged(self.factor, capacity)
