"""What follows, for two classes, from the log-odds of the second."""

from typing import Any

import numpy as np
from scipy.special import expit
from sklearn.base import ClassifierMixin
from sklearn.metrics import accuracy_score

from oblong.core.errors import InputError
from oblong.core.estimator import Estimator
from oblong.core.records import Array
from oblong.core.rows.arguments import as_classes
from oblong.core.rows.inputs import as_weights


class BinaryClassifier(ClassifierMixin, Estimator):
    """Subclasses define ``decision_function``, and keep the labels in ``result_.classes``."""

    @property
    def classes_(self) -> Array:
        """The two labels. The model gives the log-odds of the second."""
        return np.asarray(self.result_.classes)

    def decision_function(self, X: Any) -> Array:
        """The log-odds of the second class, one per row."""
        raise NotImplementedError

    def predict_proba(self, X: Any) -> Array:
        """The probability of each class, of shape (n_samples, 2)."""
        return expit(np.outer(self.decision_function(X), [-1, 1]))

    def predict(self, X: Any) -> Array:
        """The likelier class of each row."""
        second = self.decision_function(X) > 0
        return self.classes_[second.astype(np.intp)]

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

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_class = False
        return tags
