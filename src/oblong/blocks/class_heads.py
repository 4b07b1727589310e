"""The heads for more than two classes: a multinomial logit, with a cross-validated penalty.

The lasso penalises the length of a column's slopes across the classes, so that a column is in or
out for all (Simon, Friedman and Hastie, 2013).
"""

import numpy as np

from oblong.blocks.records import FactorHead
from oblong.blocks.tuned_heads import TunedHead
from oblong.core.records import Array
from oblong.penalized.likelihoods import MultinomialLikelihood
from oblong.penalized.proximal import ProximalSolver
from oblong.penalized.ridge_path import RidgeProblem

# Of the mean variance of the principal components: from next to no slope, to next to no penalty.
_RIDGE_GRID = np.geomspace(3, 3e-5, 11)
_LASSO_GRID = np.geomspace(1, 0.01, 14)  # It ends where glmnet's does in a wide table.
_ROUGH, _FINE = 0.05, 0.002  # Tolerances for choosing the penalty, and for the fit that is kept.


def multinomial_head(tuned: TunedHead, kind: str) -> tuple[FactorHead, float]:
    """The fit, and its loss on held-out rows."""
    design, free = tuned.design, tuned.free
    whole = MultinomialLikelihood(tuned.y, tuned.weights, tuned.n_classes)
    filled = design[:, len(free) :]
    problem = RidgeProblem.of(design, free) if kind in ("ridge", "factor") else None
    grid = _LASSO_GRID if problem is None else _RIDGE_GRID * max(filled.shape[1] / len(filled), 1)

    def path(weights: Array, penalties: Array, tol: float) -> Array:
        """The intercept and the design's slopes, for each penalty and class."""
        solver = ProximalSolver(whole.weighted(weights), design[:, free], tol)
        if problem is not None:
            fits = solver.ridge_fits(problem, penalties)
            rows = [problem.slopes(fit) for fit in fits.reshape(-1, fits.shape[-1])]
            return np.reshape([np.append(b0, b) for b, b0 in rows], (*fits.shape[:2], -1))
        is_sparse = kind == "sparse"
        found = (
            solver.lasso_path(filled, penalties, len(filled)) if is_sparse else solver.base_fit()
        )
        slopes = np.zeros((*found.free.shape[:2], filled.shape[1]))
        slopes[..., found.columns] = found.slopes
        return np.concatenate([found.free, slopes], axis=-1)

    def predictors(weights: Array, rows: Array) -> list[Array]:
        return [design[rows] @ fit[:, 1:].T + fit[:, 0] for fit in path(weights, grid, _ROUGH)]

    losses = tuned.held_out_losses(predictors).sum(axis=0)
    best = int(losses.argmin())
    fit = path(tuned.weights, grid[: best + 1], _FINE)[-1].T
    fit -= fit.mean(axis=1, keepdims=True)  # Only differences between classes matter.
    slopes = fit[1 + len(free) :] + tuned.directions @ fit[1 : 1 + len(free)]
    penalty = None if kind == "ols" else float(grid[best] * (len(filled) if problem else 1))
    return FactorHead(kind, slopes, fit[0], penalty, np.nan, None), float(losses[best])
