"""What follows from the log-odds of the second of two classes, or from a score for each of more."""

from typing import Any

import numpy as np
from scipy.special import expit, softmax
from sklearn.base import ClassifierMixin
from sklearn.metrics import accuracy_score

from oblong.core.errors import InputError
from oblong.core.estimator import Estimator
from oblong.core.records import Array
from oblong.core.rows.arguments import as_classes
from oblong.core.rows.classes import naming_event
from oblong.core.rows.inputs import as_weights
from oblong.core.summary import Summary


class Classifier(ClassifierMixin, Estimator):
    """Subclasses keep the labels in ``result_.classes``, and define ``_log_odds`` in that order."""

    @property
    def classes_(self) -> Array:
        """The labels, sorted, as scikit-learn's scorers need. Probabilities follow this order."""
        return np.sort(self.result_.classes)

    @property
    def event_(self) -> Any:
        """Of two classes, the one whose log-odds the coefficients and the summary give."""
        classes = self.result_.classes
        return classes[1] if len(classes) == 2 else None

    def summary(self) -> Summary:
        """The fit as text, as HTML in a notebook, or as Markdown or LaTeX on request."""
        return naming_event(super().summary(), self.result_.classes)

    def _log_odds(self, X: Any) -> Array:
        raise NotImplementedError

    def decision_function(self, X: Any) -> Array:
        """The log-odds of ``classes_[1]``, or for more classes scores to take the softmax of."""
        scores, order = self._log_odds(X), np.argsort(self.result_.classes)
        return scores[:, order] if scores.ndim == 2 else scores * (order[1] - order[0])

    def predict_proba(self, X: Any) -> Array:
        """The probability of each class, of shape (n_samples, n_classes)."""
        scores = self.decision_function(X)
        return softmax(scores, axis=1) if scores.ndim == 2 else expit(np.outer(scores, [-1, 1]))

    def predict(self, X: Any) -> Array:
        """The likeliest class of each row."""
        scores = self.decision_function(X)
        return self.classes_[scores.argmax(axis=1) if scores.ndim == 2 else 1 * (scores > 0)]

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """The share of right predictions, among the rows whose y is not missing."""
        predictions = self.predict(X)
        labels, codes = as_classes(y, len(predictions), allow_nan=True)
        rows, weights = ~np.isnan(codes), as_weights(sample_weight, len(codes))
        if not rows.any():
            raise InputError("Every value of y is missing, so there is nothing to score.")
        truth = labels[codes[rows].astype(np.intp)]
        weights = None if weights is None else weights[rows]
        return float(accuracy_score(truth, predictions[rows], sample_weight=weights))


class BinaryClassifier(Classifier):
    """A classifier that takes only two classes."""

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_class = False
        return tags
