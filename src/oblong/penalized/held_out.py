"""How well a fit predicts rows that it never saw, and whether that beats their mean."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.special import expit, logit

from oblong.core.folds import number_clusters
from oblong.core.losses import LOGISTIC
from oblong.core.records import Array, Record

# Folds lend each other their chance patterns, so on pure noise the statistic has a standard
# deviation of up to 1.9, not 1. Noise passes this in 1% to 11% of small, wide tables.
_CLEAR_EVIDENCE = 3.0


@dataclass(frozen=True)
class HeldOut(Record):
    """Responses beside their predictions by fits that left them out.

    Attributes
    ----------
    y, predictor, weights : (n_rows,)
        For two classes, y is 0 or 1 and ``predictor`` holds log-odds. The weights sum to 1.
    error, std_error, baseline_error
        The mean squared error, or the log loss; and that of the baseline, usually the mean.
    evidence
        The z statistic of the predictions' covariance with what the baseline leaves of y.
    """

    y: Array
    predictor: Array
    weights: Array
    two_classes: bool
    error: float
    std_error: float
    baseline_error: float
    evidence: float

    @property
    def predictions(self) -> Array:
        """On the scale of y: probabilities for two classes."""
        return expit(self.predictor) if self.two_classes else self.predictor

    @property
    def beats_baseline(self) -> bool:
        return self.error < self.baseline_error and self.evidence > _CLEAR_EVIDENCE

    @property
    def r_squared(self) -> float:
        """The share of the baseline's error that the fit removes."""
        return 1 - self.error / self.baseline_error if self.baseline_error else 0.0

    @property
    def auc(self) -> float:
        false, true = roc_curve(self.y, self.predictor, self.weights)
        return float(np.diff(false) @ (true[1:] + true[:-1]) / 2)

    def finding(self) -> str:
        """The sentence that a summary starts with."""
        verb = "does not clearly beat" if self.error < self.baseline_error else "does not beat"
        verb = "beats" if self.beats_baseline else verb
        if self.two_classes:
            return (
                f"The model {verb} the mean (the prevalence) on held-out rows: AUC {self.auc:.3f}, "
                f"and log loss {self.error:.3g} against {self.baseline_error:.3g}."
            )
        return (
            f"The model {verb} the mean on held-out rows: R² {self.r_squared:.3f}, and mean "
            f"squared error {self.error:.3g} against {self.baseline_error:.3g}."
        )

    def facts(self) -> dict[str, Any]:
        """Lines for a summary."""
        error = f"{self.error:.6g} (standard error {self.std_error:.3g})"
        if self.two_classes:
            return {"Held-out AUC": round(self.auc, 4), "Held-out log loss": error}
        return {"Held-out R²": round(self.r_squared, 4), "Held-out mean squared error": error}

    def figures(self) -> dict[str, Any]:
        """The same as plain numbers, for a summary's JSON."""
        if self.two_classes:
            own = {"auc": self.auc, "log_loss": self.error}
        else:
            own = {"r_squared": self.r_squared, "mean_squared_error": self.error}
        return own | {
            "std_error": self.std_error,
            "error_of_mean": self.baseline_error,
            "beats_mean": self.beats_baseline,
        }


def score_held_out(
    y: Array,
    predictor: Array,
    folds: Sequence[Array],
    *,
    two_classes: bool = False,
    weights: Array | None = None,
    clusters: Array | None = None,
    baseline: Array | None = None,
) -> HeldOut:
    """Score a linear predictor whose value on each of ``folds`` comes from the other rows.

    ``baseline`` is a rival held-out predictor. By default it is the mean of the other folds.
    """
    weights = np.ones(len(y)) if weights is None else weights / weights.max()
    weights = weights / weights.sum()
    if baseline is None:
        baseline = _means_without(y, weights, folds)
        if two_classes:
            baseline = logit(baseline.clip(0.5 * weights.min(), 1 - 0.5 * weights.min()))
    losses, baseline_losses = (
        LOGISTIC.values(y, fitted_by) if two_classes else (y - fitted_by) ** 2
        for fitted_by in (predictor, baseline)
    )
    fitted, rival = (
        expit(fitted_by) if two_classes else fitted_by for fitted_by in (predictor, baseline)
    )
    error = float(weights @ losses)
    return HeldOut(
        y,
        predictor,
        weights,
        two_classes,
        error,
        float(np.hypot.reduce(cluster_totals(weights * (losses - error), clusters))),
        float(weights @ baseline_losses),
        _evidence(y - rival, fitted - rival, weights, clusters),
    )


def _evidence(residuals: Array, changes: Array, weights: Array, clusters: Array | None) -> float:
    """Their covariance over its standard error if unrelated, widened by any clustering."""
    residuals, changes = (
        changed / (np.abs(changed).max() or 1.0) for changed in (residuals, changes)
    )
    products = weights * residuals * changes
    variance = (weights @ np.square(residuals)) * np.square(weights * changes).sum()
    if (centred := products - weights * products.sum()).any():
        variance *= max(np.square(cluster_totals(centred, clusters)).sum() / (centred @ centred), 1)
    return float(products.sum() / np.sqrt(variance)) if variance else 0.0


def without_tuning_bias(tuned_on_all: Array, tuned_on_others: Array) -> Array:
    """Held-out predictions that are fair although the same folds also tuned the fit.

    A row sways the tuning twice, about equally: as a held-out row, and as a training row of the
    other folds. Tuning without its fold removes the first, so that change is applied once more.
    """
    return 2 * tuned_on_others - tuned_on_all


def cluster_totals(values: Array, clusters: Array | None) -> Array:
    return values if clusters is None else np.bincount(number_clusters(clusters), values)


def _means_without(y: Array, weights: Array, folds: Sequence[Array]) -> Array:
    means = np.empty(len(y))
    for rows in folds:
        means[rows] = np.average(np.delete(y, rows), weights=np.delete(weights, rows))
    return means


def roc_curve(events: Array, scores: Array, weights: Array | None = None) -> tuple[Array, Array]:
    """The false and true positive rates as the threshold falls through each distinct score."""
    weights = np.ones(len(events)) if weights is None else weights
    ranks = np.unique(-scores, return_inverse=True)[1]
    false, true = (
        np.append(0.0, np.bincount(ranks, weights * share).cumsum())
        for share in (1 - events, events)
    )
    return false / false[-1], true / true[-1]


def wilson_limits(share: Any, size: Any, critical: float = 1.96) -> tuple[Any, Any]:
    """Wilson's interval for a share, which stays within 0 and 1 and keeps some width there."""
    pull = critical**2 / size
    margin = np.sqrt(pull * np.maximum(share * (1 - share), 0) + pull**2 / 4)
    return (share + pull / 2 - margin) / (1 + pull), (share + pull / 2 + margin) / (1 + pull)


def conformal_half_widths(
    residuals: Array,
    level: float,
    weights: Array | None = None,
    new_weights: Array | None = None,
) -> Array:
    """The half-width of a prediction interval: a quantile of the sizes of held-out residuals.

    With ``new_weights`` there is one for each new row. Otherwise the new row weighs as much as one
    drawn in proportion to ``weights``. It is infinite if the rows are too few for the level.
    """
    weights = np.ones(len(residuals)) if weights is None else weights
    new = weights @ weights / weights.sum() if new_weights is None else new_weights
    order = np.argsort(np.abs(residuals))
    cumulative = np.cumsum(weights[order])
    needed = level * (cumulative[-1] + new) * (1 - 1e-12)
    return np.append(np.abs(residuals[order]), np.inf)[np.searchsorted(cumulative, needed)]
