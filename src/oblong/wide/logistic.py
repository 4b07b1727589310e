"""Penalised logistic regression, along the path of `oblong.penalized.lasso_path`.

The penalty is that of least held-out deviance, or of least deviance + df (log n + log p), which is
the extended BIC of Chen and Chen (2008).
"""

from collections.abc import Callable, Sequence
from functools import partial

import numpy as np

from oblong.core.errors import Caution
from oblong.core.folds import without_rows
from oblong.core.losses import LOGISTIC
from oblong.core.records import Array
from oblong.core.threads import map_threads
from oblong.penalized.held_out import HeldOut, score_held_out, without_tuning_bias
from oblong.penalized.lasso_path import PenalizedPath, ScaledColumns, alpha_max, penalized_path
from oblong.wide.records import LogisticFit

# Shares of the loss of the mean. Below the first, the classes count as separated. Held-out rows
# can still gain from a steeper fit, so cross-validation goes on to the second.
_SEPARATED_SHARE, _SATURATED_SHARE = 0.05, 0.002
_FOLD_TOL = 3e-4  # Folds only rank the penalties, so they need few digits.
_ALPHAS_PAST_BEST = 4  # So that a picture of the path shows what follows the choice.


def fit_logistic(
    Z: Array,
    events: Array,
    counts: Array | None = None,
    *,
    penalty: str = "scad",
    alpha: float | None = None,
    n_alphas: int = 50,
    eps: float | None = None,
    tol: float = 1e-7,
    max_iter: int = 1000,
    folds: Sequence[Array] = (),
    clusters: Array | None = None,
) -> LogisticFit:
    """Fit a path of penalties to ``events`` (0 or 1), in the units of Z.

    With ``alpha`` the path runs down to it, and with ``folds`` to just past the fit that predicts
    them best. Otherwise it ends once it has more than one slope for five rows of the rarer class or
    separates the classes, and the extended BIC chooses.
    """
    design = ScaledColumns.of(Z, counts)
    # Weights count rows, unless they sum to less than the rows that have any.
    n_rows = len(Z) if counts is None else max(counts.sum(), np.count_nonzero(counts))
    share = float(design.weights @ events)
    null_loss = -share * np.log(share) - (1 - share) * np.log1p(-share)
    least_loss = _SEPARATED_SHARE * null_loss
    top = alpha_max(design, events, loss=LOGISTIC) or 1.0
    eps = eps or (0.05 if not folds else 0.01 if n_rows < Z.shape[1] else 0.001)
    alphas = np.geomspace(top, alpha or eps * top, n_alphas)
    fit_path = partial(penalized_path, y=events, penalty=penalty, loss=LOGISTIC, max_iter=max_iter)
    held_out = None
    if folds:
        fit_fold = partial(
            fit_path, alphas=alphas, tol=max(tol, _FOLD_TOL), min_loss=_SATURATED_SHARE * null_loss
        )
        losses, held_out = _cross_validate(fit_fold, n_alphas, design, events, folds, clusters)
        alphas = alphas[: _first_best(losses) + 1 + _ALPHAS_PAST_BEST]
    if folds or alpha:
        path = fit_path(
            design, alphas=alphas, tol=tol, min_loss=0.0 if alpha else _SATURATED_SHARE * null_loss
        )
    else:
        most = max(1, int(n_rows * min(share, 1 - share) / 5 + 1e-9))
        path = fit_path(design, alphas=alphas, tol=tol, max_nonzero=most, min_loss=least_loss)
    if held_out is None:
        sizes = np.count_nonzero(path.slopes, axis=1)
        criteria = 2 * n_rows * path.losses + sizes * np.log(n_rows * Z.shape[1])
        separated = path.saturated or bool(path.losses[-1] < least_loss)
    else:
        criteria = 2 * n_rows * losses[: len(path.alphas)]
        separated = held_out.error < 2 * least_loss
    cautions = []
    if not path.converged:
        message = f"The logistic fit did not converge in {max_iter:,} steps. Raise max_iter."
        cautions.append(Caution("convergence", message))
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
        columns=path.columns,
        path_slopes=path.slopes,
        path_intercepts=path.intercepts,
        deviances=2 * n_rows * path.losses,
        criteria=criteria,
        chosen=len(alphas) - 1 if alpha else _first_best(criteria),
        n_iter=int(path.n_iter.max()),
        separated=separated,
        cautions=tuple(cautions),
        held_out=held_out,
    )


def _first_best(criteria: Array) -> int:
    """Once SCAD stops shrinking, several penalties give one fit. Rounding must not pick one."""
    return int(np.argmax(criteria <= criteria.min() * (1 + 1e-9)))


def _cross_validate(
    fit_path: Callable[[ScaledColumns], PenalizedPath],
    n_alphas: int,
    design: ScaledColumns,
    events: Array,
    folds: Sequence[Array],
    clusters: Array | None,
) -> tuple[Array, HeldOut]:
    """Each alpha's held-out loss, and a score in which no fold helps to choose its own alpha.

    ``folds`` are positions among the rows that have weight.
    """
    used, Z = np.flatnonzero(design.weights), design.columns.T

    def predict(rows: Array) -> Array:
        weights = without_rows(design.weights, used[rows])
        if not np.ptp(left := events[weights > 0]):  # The fold holds the whole of a class.
            return np.full((len(rows), n_alphas), (2 * left[0] - 1) * np.log(2 * len(left)))
        path = fit_path(ScaledColumns.of(Z, weights))
        predictors = Z[np.ix_(used[rows], path.columns)] @ path.slopes.T + path.intercepts
        return predictors[:, np.minimum(np.arange(n_alphas), len(path.alphas) - 1)]

    parts, y, weights = list(map_threads(predict, folds)), events[used], design.weights[used]
    pairs = list(zip(folds, parts, strict=True))
    losses = np.array(
        [weights[rows] @ LOGISTIC.values(y[rows, None], predictor) for rows, predictor in pairs]
    )
    tuned, total = np.empty((2, len(y))), losses.sum(axis=0)
    for (rows, part), own in zip(pairs, losses, strict=True):
        tuned[:, rows] = part.T[[_first_best(total), _first_best(total - own)]]
    fair = without_tuning_bias(*tuned)
    return total, score_held_out(
        y, fair, folds, two_classes=True, weights=weights, clusters=clusters
    )
