"""Penalised logistic regression."""

import numpy as np
from scipy.special import expit

from oblong.core.errors import Caution
from oblong.core.records import Array
from oblong.linear.losses import LOGISTIC
from oblong.linear.penalized import ScaledColumns, alpha_max, penalized_path
from oblong.wide.records import LogisticFit

_SEPARATED_SHARE = 0.05


def fit_logistic(
    Z: Array,
    events: Array,
    counts: Array | None = None,
    *,
    penalty: str = "scad",
    alpha: float | None = None,
    n_alphas: int = 50,
    eps: float = 0.05,
    tol: float = 1e-7,
    max_iter: int = 1000,
) -> LogisticFit:
    """Fit a path of penalties to ``events`` (0 or 1), in the units of Z.

    With ``alpha`` the path runs down to it. Otherwise the path ends once it has more than one
    slope for five rows of the rarer class or separates the classes, and its best fit is chosen.
    """
    design = ScaledColumns.of(Z, counts)
    # Weights count rows, unless they sum to less than the rows that have any.
    n_rows = len(Z) if counts is None else max(counts.sum(), np.count_nonzero(counts))
    share = float(design.weights @ events)
    null_loss = -share * np.log(share) - (1 - share) * np.log1p(-share)
    least_loss = _SEPARATED_SHARE * null_loss
    top = alpha_max(design, events, loss=LOGISTIC) or 1.0
    alphas = np.geomspace(top, eps * top if alpha is None else alpha, n_alphas)
    path = penalized_path(
        design,
        events,
        alphas,
        penalty=penalty,
        loss=LOGISTIC,
        tol=tol,
        max_iter=max_iter,
        max_nonzero=None if alpha else max(1, int(n_rows * min(share, 1 - share) / 5 + 1e-9)),
        min_loss=0.0 if alpha else least_loss,
    )
    sizes = np.count_nonzero(path.coefs, axis=1)
    criteria = 2 * n_rows * path.losses + sizes * np.log(n_rows * Z.shape[1])
    # Once SCAD stops shrinking, several penalties give one fit. Rounding must not pick among them.
    best = np.argmax(criteria <= criteria.min() + 1e-6)
    columns = np.flatnonzero(path.coefs.any(axis=0))
    cautions = []
    if not path.converged:
        message = f"The logistic fit did not converge in {max_iter:,} steps. Raise max_iter."
        cautions.append(Caution("convergence", message))
    separated = path.saturated or bool(path.losses[-1] < least_loss)
    if separated:
        message = (
            "The columns separate the two classes almost perfectly, so the data do not determine "
            "the size of the slopes or how near the probabilities are to 0 and 1."
        )
        cautions.append(Caution("model", message))
    return LogisticFit(
        n_obs=len(Z),
        n_columns=Z.shape[1],
        event_share=share,
        alphas=path.alphas,
        columns=columns,
        path_slopes=path.coefs[:, columns],
        path_intercepts=path.intercepts,
        deviances=2 * n_rows * path.losses,
        criteria=criteria,
        chosen=len(alphas) - 1 if alpha else int(best),
        n_iter=int(path.n_iter.max()),
        separated=separated,
        cautions=tuple(cautions),
    )


def ridge_logistic(Z: Array, events: Array) -> tuple[Array, float]:
    """Slopes and intercept that minimise the summed negative log-likelihood plus |slopes|² / 2."""
    design, penalties = np.c_[np.ones(len(Z)), Z], np.r_[0.0, np.ones(Z.shape[1])]

    def objective(coefs: Array) -> float:
        return np.logaddexp(0, (1 - 2 * events) * (design @ coefs)).sum() + penalties @ coefs**2 / 2

    coefs = np.zeros(len(penalties))
    for _ in range(100):
        fitted = expit(design @ coefs)
        hessian = (design.T * (fitted * (1 - fitted))) @ design + np.diag(penalties)
        step = np.linalg.solve(hessian, (events - fitted) @ design - penalties * coefs)
        while objective(coefs + step) > objective(coefs) * (1 + 1e-12):
            step /= 2
        coefs += step
        if np.abs(step).max() < 1e-8:
            break
    return coefs[1:], float(coefs[0])
