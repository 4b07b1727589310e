"""How well a fit predicts rows that it never saw, and whether that beats a baseline.

The error is Σ aᵢ lossᵢ over the held-out predictions, for weights a that sum to 1. Survival times
are scored by one partial likelihood of all the folds' predictors together (the "pre-validation" of
Tibshirani and Efron, 2002). With r the baseline's residuals and d the fit's change to its
predictions, the evidence is Σ aᵢ rᵢ'dᵢ over its standard error if the two are unrelated.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import special

from oblong.core.folds import number_clusters
from oblong.core.inference import estimate_columns
from oblong.core.losses import LOGISTIC, SQUARED
from oblong.core.records import Array, Record
from oblong.core.rows.classes import level_name
from oblong.core.summary import Table
from oblong.penalized.likelihoods import (
    Likelihood,
    MultinomialLikelihood,
    RowwiseLikelihood,
    SurvivalLikelihood,
)

# Folds lend each other their chance patterns, so on pure noise the statistic has a standard
# deviation of up to 1.9, not 1. The study's section `held_out` gives how often noise passes this.
_CLEAR_EVIDENCE = 3.0
# For each kind of response: what the baseline, the headline figure and the error are called.
_WORDS = {
    "numbers": ("the mean", "R²", "mean squared error"),
    "two classes": ("the mean (the prevalence)", "AUC", "log loss"),
    "classes": ("the classes' shares", "accuracy", "log loss"),
    "survival": ("one curve for all", "concordance", "deviance per event"),
}


@dataclass(frozen=True)
class HeldOut(Record):
    """Responses beside their predictions by fits that left them out.

    Attributes
    ----------
    y, predictor, weights : (n_rows,)
        For two classes, y is 0 or 1 and ``predictor`` holds log-odds. For more, y holds positions
        among them, and ``predictor`` has a column for each. For survival, y marks the events at
        ``times``, and ``predictor`` holds log hazard ratios. The weights sum to 1.
    error, std_error, baseline_error
        The mean squared error, the log loss, or the partial likelihood's deviance per event; and
        that of the baseline, usually the mean.
    evidence
        The z statistic of the predictions' covariance with what the baseline leaves of y.
    classes
        The labels, if there are classes and the fit named them.
    """

    y: Array
    predictor: Array
    weights: Array
    two_classes: bool
    error: float
    std_error: float
    baseline_error: float
    evidence: float
    classes: Array | None = None
    times: Array | None = None

    @property
    def kind(self) -> str:
        """Of the response: "numbers", "two classes", "classes" or "survival"."""
        if self.times is not None:
            return "survival"
        return (
            "classes" if self.predictor.ndim == 2 else ("numbers", "two classes")[self.two_classes]
        )

    @property
    def predictions(self) -> Array:
        """Probabilities for classes, and otherwise the predictor."""
        if self.kind == "classes":
            return special.softmax(self.predictor, axis=1)
        return special.expit(self.predictor) if self.two_classes else self.predictor

    @property
    def beats_baseline(self) -> bool:
        return self.error < self.baseline_error and self.evidence > _CLEAR_EVIDENCE

    @property
    def r_squared(self) -> float:
        """The share of the baseline's error that the fit removes."""
        return 1 - self.error / self.baseline_error if self.baseline_error else 0.0

    @property
    def auc(self) -> float:
        """With more than two classes, the mean for each against the rest."""
        if self.kind != "classes":
            return _area(self.y, self.predictor, self.weights)
        columns = enumerate(self.predictions.T)
        return float(np.mean([_area(self.y == k, own, self.weights) for k, own in columns]))

    @property
    def likeliest(self) -> Array:
        """The position of each row's predicted class."""
        return self.predictor.argmax(axis=1) if self.kind == "classes" else 1 * (self.predictor > 0)

    @property
    def accuracy(self) -> float:
        return float(self.weights @ (self.likeliest == self.y))

    @property
    def confusion(self) -> Array:
        """Counts of rows, with a row for each observed class and a column for each predicted."""
        n_classes = self.predictor.shape[1] if self.kind == "classes" else 2
        return confusion_counts(self.y, self.likeliest, n_classes)

    @property
    def survival_likelihood(self) -> SurvivalLikelihood:
        if self.times is None:
            raise AttributeError("Only survival times have risk sets and a concordance.")
        return SurvivalLikelihood(self.y, self.weights, self.times)

    @property
    def concordance(self) -> float:
        """Harrell's: of the pairs whose order of events is known, the share predicted rightly."""
        return self.survival_likelihood.risk_sets.concordance(self.predictor)

    def survival(self, predictor: Array, times: Array) -> Array:
        """Curves for some predictors, NaN past the last follow-up.

        The baseline hazard suits the held-out predictors, which vary as those of new rows do.
        """
        likelihood = self.survival_likelihood
        hazards = likelihood.cumulative_hazard(self.predictor[:, None], times)
        hazards[times > likelihood.times.max()] = np.nan
        return np.exp(-np.outer(np.exp(predictor.clip(max=700)), hazards))

    @property
    def headline(self) -> float:
        """R², AUC, accuracy or concordance, as suits the response."""
        return getattr(self, _key(_WORDS[self.kind][1]))

    def scores(self) -> str:
        """The headline figure and the error, in words."""
        _, headline, error = _WORDS[self.kind]
        return f"{headline} {self.headline:.3f}, and {error} {self._shown(self.error)}"

    def _shown(self, error: float) -> str:
        # Most of a partial likelihood is the size of the risk sets, so fits differ in late digits.
        return format(error, ".3f" if self.kind == "survival" else ".3g")

    def finding(self) -> str:
        """The sentence that a summary starts with."""
        verb = "does not clearly beat" if self.error < self.baseline_error else "does not beat"
        verb = "beats" if self.beats_baseline else verb
        return (
            f"The model {verb} {_WORDS[self.kind][0]} on held-out rows: {self.scores()} against "
            f"{self._shown(self.baseline_error)}."
        )

    def facts(self, subject: str = "Held-out") -> dict[str, Any]:
        """Lines for a summary."""
        _, headline, error = _WORDS[self.kind]
        return {
            f"{subject} {headline}": round(self.headline, 4),
            f"{subject} {error}": f"{self.error:.6g} (standard error {self.std_error:.3g})",
        }

    def tables(self) -> list[Table]:
        """The confusion table, if there are classes."""
        if self.classes is None:
            return []
        names = class_names(self.classes)
        columns = {f"as {name}": own for name, own in zip(names, self.confusion.T, strict=True)}
        return [Table("Held-out rows, as they were classified", {"observed": names} | columns)]

    def figures(self) -> dict[str, Any]:
        """The same as plain numbers, for a summary's JSON."""
        _, headline, error = _WORDS[self.kind]
        own: dict[str, Any] = {_key(headline): self.headline, _key(error): self.error}
        if self.classes is not None:
            own |= {"auc": self.auc, "classes": class_names(self.classes)}
            own |= {"accuracy": self.accuracy, "confusion": self.confusion.tolist()}
        return own | {
            "std_error": self.std_error,
            "error_of_mean": self.baseline_error,
            "beats_mean": self.beats_baseline,
        }


def _key(words: str) -> str:
    return words.lower().replace("²", " squared").replace(" ", "_")


def class_names(classes: Array) -> list[str]:
    return [level_name(label) for label in classes.tolist()]


def class_estimates(classes: Array | None, terms: list[str], estimates: Array) -> dict[str, Any]:
    """The columns of ``tidy()``. With more than two classes, each lists every term in turn."""
    if classes is None or len(classes) == 2:
        return estimate_columns(terms, estimates.ravel())
    names = class_names(classes)
    labels = [f"{name}: {term}" for name in names for term in terms]
    return estimate_columns(labels, estimates.ravel()) | {
        "class": [name for name in names for _ in terms]
    }


def confusion_counts(observed: Array, predicted: Array, n_classes: int) -> Array:
    cells = observed.astype(np.intp) * n_classes + predicted
    return np.bincount(cells, minlength=n_classes**2).reshape(n_classes, n_classes)


def unpenalized_finding(alone: HeldOut, is_beaten: bool) -> str:
    """What follows `HeldOut.finding`, given the score of the unpenalised columns alone."""
    verb = "also beats" if is_beaten else "does not clearly beat"
    return f"It {verb} the unpenalised columns alone, which have {alone.scores()}."


def likelihood_of(y: Array, weights: Array, n_classes: int, times: Array | None) -> Likelihood:
    """For numbers, ``n_classes`` is 0."""
    weights = weights / weights.max()
    weights = weights / weights.sum()
    if times is not None:
        return SurvivalLikelihood(y, weights, times)
    if n_classes > 2:
        return MultinomialLikelihood(y, weights, n_classes)
    return RowwiseLikelihood(y, weights, LOGISTIC if n_classes else SQUARED)


def score_held_out(
    y: Array,
    predictor: Array,
    folds: Sequence[Array],
    *,
    two_classes: bool = False,
    classes: Array | None = None,
    times: Array | None = None,
    weights: Array | None = None,
    clusters: Array | None = None,
    baseline: Array | None = None,
) -> HeldOut:
    """Score a linear predictor whose value on each of ``folds`` comes from the other rows.

    The arguments are as in `HeldOut`. ``baseline`` is a rival held-out predictor of the same shape.
    By default it is the mean of the other folds.
    """
    n_classes = 2 * two_classes if classes is None else len(classes)
    likelihood = likelihood_of(y, np.ones(len(y)) if weights is None else weights, n_classes, times)
    weights, fitted = likelihood.weights, predictor.reshape(len(y), -1)
    rival = (
        _predictor_of_means(likelihood, folds) if baseline is None else baseline.reshape(len(y), -1)
    )
    losses, rival_losses = (_errors(likelihood, each) for each in (fitted, rival))
    residuals = likelihood.residuals(rival)
    if times is None:
        changes, counted = residuals - likelihood.residuals(fitted), weights
    else:  # The fit's own expected events would depend on the times that they are to predict.
        changes, counted = fitted - rival - weights @ (fitted - rival), weights * y / (weights @ y)
    error = float(counted @ losses)
    return HeldOut(
        y,
        predictor,
        weights,
        n_classes == 2,
        error,
        float(np.hypot.reduce(cluster_totals(counted * (losses - error), clusters))),
        float(counted @ rival_losses),
        _evidence(residuals, changes, weights, clusters),
        classes,
        times,
    )


def _errors(likelihood: Likelihood, predictor: Array) -> Array:
    losses = likelihood.losses(predictor)
    if likelihood.kind == "survival":
        return 2 * (losses + np.log(len(losses)))  # As if the weights had mean 1, and not sum 1.
    return 2 * losses if likelihood.is_quadratic else losses


def _evidence(residuals: Array, changes: Array, weights: Array, clusters: Array | None) -> float:
    """Their covariance over its standard error if unrelated, widened by any clustering."""
    residuals, changes = (each / (np.abs(each).max() or 1.0) for each in (residuals, changes))
    changes = weights[:, None] * changes
    products = (residuals * changes).sum(axis=1)
    variance = np.vdot((residuals.T * weights) @ residuals, changes.T @ changes)
    if (centred := products - weights * products.sum()).any():
        variance *= max(np.square(cluster_totals(centred, clusters)).sum() / (centred @ centred), 1)
    return float(products.sum() / np.sqrt(variance)) if variance > 0 else 0.0


def _area(events: Array, scores: Array, weights: Array) -> float:
    false, true = roc_curve(1.0 * events, scores, weights)
    return float(np.diff(false) @ (true[1:] + true[:-1]) / 2)


def without_tuning_bias(tuned_on_all: Array, tuned_on_others: Array) -> Array:
    """Held-out predictions that are fair although the same folds also tuned the fit.

    A row sways the tuning twice, about equally: as a held-out row, and as a training row of the
    other folds. Tuning without its fold removes the first, so that change is applied once more.
    """
    return 2 * tuned_on_others - tuned_on_all


def cluster_totals(values: Array, clusters: Array | None) -> Array:
    return values if clusters is None else np.bincount(number_clusters(clusters), values)


def _predictor_of_means(likelihood: Likelihood, folds: Sequence[Array]) -> Array:
    """For each fold, the mean of the others, on the scale of the link."""
    y, weights, n_predictors = likelihood.y[:, None], likelihood.weights, likelihood.n_predictors
    means = np.zeros((len(y), n_predictors))
    if likelihood.kind == "survival":
        return means
    y = y if n_predictors == 1 else y == np.arange(n_predictors)
    for rows in folds:
        means[rows] = np.average(np.delete(y, rows, 0), axis=0, weights=np.delete(weights, rows))
    if likelihood.is_quadratic:
        return means
    half_row = weights[weights > 0].min() / 2  # A fold may hold the whole of a class.
    return (special.logit if n_predictors == 1 else np.log)(means.clip(half_row, 1 - half_row))


def roc_curve(events: Array, scores: Array, weights: Array | None = None) -> tuple[Array, Array]:
    """The false and true positive rates as the threshold falls through each distinct score."""
    weights = np.ones(len(events)) if weights is None else weights
    ranks = np.unique(-scores, return_inverse=True)[1]
    false, true = (
        np.append(0.0, np.bincount(ranks, weights * share).cumsum())
        for share in (1 - events, events)
    )
    return false / false[-1], true / true[-1]


def wilson_limits(share: Any, size: Any, critical: Any = 1.96) -> tuple[Any, Any]:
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
