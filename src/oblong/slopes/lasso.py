"""The adaptive lasso, from the triangular factor of a least-squares problem.

It minimises |y - Xb|² / n + 2 alpha Σ |bⱼ| / |b̃ⱼ|, where b̃ is least squares (Zou, 2006).
"""

import numpy as np
from scipy.linalg import solve_triangular

from oblong.core.errors import Caution
from oblong.core.records import Array
from oblong.penalized.lasso_path import ScaledColumns, penalized_path
from oblong.slopes.records import AdaptivePath

_N_ALPHAS = 100  # As in glmnet.


def adaptive_path(
    factor: Array,
    effects: Array,
    initial: Array,
    residual_squares: float,
    n_rows: float,
    alpha: float | None = None,
) -> AdaptivePath:
    """Minimise RSS / 2n + alpha Σ |b_j| / |initial_j|, where RSS = residual_squares + |e - F b|².

    Without ``alpha``, BIC chooses among penalties from the one that zeroes every coefficient down
    to a tenth of the noise variance over n. With it, the path ends there.
    """
    size, explained = len(initial), float(effects @ effects)
    columns = factor * np.abs(initial)
    residual_squares = max(residual_squares, 1e-24 * explained, 1e-300)
    lowest = 0.1 * residual_squares / max(n_rows - size, 1) / n_rows if alpha is None else alpha
    highest = max(np.abs(effects @ columns).max() / n_rows * (1 + 1e-12), lowest)
    alphas = np.geomspace(highest, lowest, _N_ALPHAS)
    design = ScaledColumns.of(columns, fit_intercept=False, standardize=False)
    path = penalized_path(design, effects, alphas * n_rows / size, tol=1e-13)
    squares = residual_squares + np.square(effects - path.coefs @ columns.T).sum(axis=1)
    bic = n_rows * np.log(squares / n_rows) + np.log(n_rows) * np.count_nonzero(path.coefs, axis=1)
    chosen = int(bic.argmin()) if alpha is None else _N_ALPHAS - 1
    return AdaptivePath(alphas, path.coefs * np.abs(initial), bic, chosen, path.converged)


def slope_path(r_factor: Array, n_rows: float, alpha: float | None = None) -> AdaptivePath:
    """The path for the factor of [1, X, y], with the intercept left unpenalised."""
    factor, effects = r_factor[1:-1, 1:-1], r_factor[1:-1, -1]
    initial = solve_triangular(factor, effects)
    return adaptive_path(factor, effects, initial, r_factor[-1, -1] ** 2, n_rows, alpha)


def with_unpenalised(r_factor: Array, slopes: Array) -> Array:
    """The coefficients of the first columns that best suit the slopes of the rest, then those."""
    n_free = len(r_factor) - 1 - len(slopes)
    rest = r_factor[:n_free, -1] - r_factor[:n_free, n_free:-1] @ slopes
    return np.append(solve_triangular(r_factor[:n_free, :n_free], rest), slopes)


def path_cautions(path: AdaptivePath) -> list[Caution]:
    message = (
        "The adaptive lasso stopped at its cap on steps, because the columns are nearly "
        "collinear. Centre the regressors, or drop one of any that nearly repeat another."
    )
    return [] if path.converged else [Caution("convergence", message)]
