"""The regressions of the response on the filled columns.

Each head fits some directions freely (the intercept, and for all but ``"ridge"`` the factors), and
then gives the columns penalised slopes on what those directions leave.
"""

import numpy as np

from oblong.blocks.patterns import spans
from oblong.blocks.records import FactorHead
from oblong.core.errors import InputError
from oblong.core.folds import split_folds
from oblong.core.records import Array
from oblong.core.threads import map_threads
from oblong.linear.penalized import ScaledColumns, alpha_max, penalized_path
from oblong.linear.ridge import Ridge

HEADS = ("ridge", "factor", "sparse", "ols")

_LARGEST_RIDGE = 15_000
_RIDGE_PENALTIES = np.logspace(-1, 6, 29)
_RELATIVE_VARIANCES = np.logspace(-3, 2, 26)
_LASSO_STEPS = 30
_LASSO_TOL = 1e-5
_RANK_TOLERANCE = 1e-10


def check_head_size(kind: str, n_rows: int, n_columns: int) -> None:
    if kind in ("ridge", "factor") and min(n_rows, n_columns) > _LARGEST_RIDGE:
        raise InputError(
            f"The {kind!r} head takes at most {_LARGEST_RIDGE:,} rows or as many columns, and the "
            f"table is {n_rows:,} × {n_columns:,}. Screen the columns, or use head='ols'."
        )


def fit_head(
    kind: str, filled: Array, y: Array, score_weights: Array, n_folds: int, rng: np.random.Generator
) -> FactorHead:
    """Fit on the rows whose y is not NaN. ``filled @ score_weights`` are the factors."""
    answered = ~np.isnan(y)
    columns, y = filled[answered], y[answered]
    column_means, y_mean = columns.mean(axis=0), y.mean()
    columns -= column_means
    unit = np.abs(y - y_mean).max() or 1.0
    y = (y - y_mean) / unit
    total = y @ y or 1.0

    weights = score_weights[:, :0] if kind == "ridge" else score_weights
    basis, to_slopes = _orthonormal_factors(columns, weights)
    y_on_basis, columns_on_basis = basis.T @ y, basis.T @ columns
    y = y - basis @ y_on_basis
    if basis.size and kind != "ols":
        for span in spans(*columns.shape):
            columns[span] -= basis[span] @ columns_on_basis

    slopes, penalty, left_out = np.zeros(columns.shape[1]), None, None
    if kind == "ridge":
        ridge = Ridge.of(columns, y)
        errors = ridge.left_out_errors(_RIDGE_PENALTIES)
        penalty, left_out = _RIDGE_PENALTIES[errors.argmin()], 1 - errors.min() / total
        slopes = ridge.slopes(penalty)
    elif kind != "ols" and _is_anything_left(columns, y):
        if kind == "factor":
            slopes, penalty = _likeliest_ridge(columns, y, len(y) - 1 - basis.shape[1])
        else:
            slopes, penalty = _cross_validated_lasso(columns, y * unit, n_folds, rng)
            slopes /= unit
    residual = y - columns @ slopes
    slopes = unit * (slopes + to_slopes @ (y_on_basis - columns_on_basis @ slopes))
    return FactorHead(
        kind,
        slopes,
        float(y_mean - column_means @ slopes),
        float(penalty) if penalty else None,
        float(1 - residual @ residual / total),
        None if left_out is None else float(left_out),
    )


def _orthonormal_factors(columns: Array, weights: Array) -> tuple[Array, Array]:
    """An orthonormal basis of the factors, and the slopes on the columns that give it."""
    basis, lengths, turn = np.linalg.svd(columns @ weights, full_matrices=False)
    real = lengths > _RANK_TOLERANCE * max(lengths.max(initial=0.0), 1.0)
    return basis[:, real], weights @ turn[real].T / lengths[real]


def _is_anything_left(columns: Array, y: Array) -> bool:
    """Whether the factors left more than rounding error of the columns and of the response."""
    return bool(min(np.linalg.norm(columns), np.linalg.norm(y)) > _RANK_TOLERANCE * len(y))


def _likeliest_ridge(columns: Array, y: Array, df: int) -> tuple[Array, float | None]:
    """Ridge slopes at the penalty of highest restricted likelihood, which may be infinite."""
    ridge = Ridge.of(columns, y)
    values = ridge.spectrum.values
    variances = np.append(0.0, _RELATIVE_VARIANCES * df / values.sum())
    growth = variances[:, None] * values
    explained = (variances[:, None] / (1 + growth)) @ ridge.alignments**2
    remaining = np.maximum(y @ y - explained, np.finfo(float).tiny)
    best = variances[np.argmin(df * np.log(remaining) + np.log1p(growth).sum(axis=1))]
    return (ridge.slopes(1 / best), 1 / best) if best else (np.zeros(columns.shape[1]), None)


def _cross_validated_lasso(
    columns: Array, y: Array, n_folds: int, rng: np.random.Generator
) -> tuple[Array, float | None]:
    columns = np.asfortranarray(columns)
    design = ScaledColumns.of(columns, standardize=False)
    smallest = 1e-3 if len(y) > 4 * columns.shape[1] else 2e-2
    alphas = alpha_max(design, y) * np.geomspace(1, smallest, _LASSO_STEPS)

    def held_out_errors(fold: tuple[Array, Array]) -> Array:
        training, held_out = fold
        own = ScaledColumns.of(columns, np.bincount(training, minlength=len(y)), standardize=False)
        path = penalized_path(own, y, alphas, tol=_LASSO_TOL)
        used = np.flatnonzero(path.coefs.any(axis=0))
        fitted = columns[np.ix_(held_out, used)] @ path.coefs[:, used].T + path.intercepts
        return ((y[held_out, None] - fitted) ** 2).sum(axis=0)

    best = int(np.argmin(sum(map_threads(held_out_errors, split_folds(len(y), n_folds, rng)))))
    if best == 0:
        return np.zeros(columns.shape[1]), None
    return penalized_path(design, y, alphas[: best + 1]).coefs[-1], alphas[best]
