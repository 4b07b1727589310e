"""The rows of a fit, checked: their responses, weights and clusters, and their folds."""

from dataclasses import dataclass, replace

import numpy as np

from oblong.core.errors import Caution, InputError
from oblong.core.folds import number_clusters, split_folds, with_copies_merged
from oblong.core.losses import LOGISTIC, SQUARED, Loss
from oblong.core.option_names import option
from oblong.core.records import Array
from oblong.core.rows.block import Block
from oblong.core.rows.classes import find_classes, rare_class_cautions, two_classes
from oblong.core.rows.matrix import Matrix
from oblong.core.rows.variables import Variables
from oblong.penalized.held_out import likelihood_of
from oblong.penalized.likelihoods import Likelihood

_LEAST_PROPENSITY = 1e-10  # Its inverse, squared, still leaves the other rows some digits.
_LEAST_UNITS = 5  # One for each fold of the coarsest usual cross-validation.
# Few rows cannot do without a tenth of their number, and many lose nothing without a fifth.
_LEAVE_ONE_OUT_BELOW = 20
_FIVE_FOLDS_FROM = 2000
_SMALL_SPARSE_CELLS = 2**22  # 32 MB when dense, which is less than the libraries take to load.


@dataclass(frozen=True)
class Sample:
    """``y`` is NaN where it is missing. A row of weight zero counts for nothing.

    With ``classes``, y holds positions among them. With ``times``, it marks the events.
    """

    X: Matrix
    y: Array
    weights: Array
    clusters: Array | None = None
    propensity: Array | None = None
    classes: Array | None = None
    times: Array | None = None

    @classmethod
    def of(cls, block: Block, variables: Variables, response: str | None) -> "Sample":
        """``response`` is "two classes", "classes", "survival", or anything else for numbers."""
        if len(block.clusters) > 1:
            raise InputError(
                f"Folds can follow one column of {option('clusters').removesuffix('=')}, and "
                f"{len(block.clusters)} were given. Give the one whose groups are largest."
            )
        X, y, classes, times = block.X, block.y, None, None
        if response == "survival":
            y, times = np.where(np.isnan(y).any(axis=1), np.nan, y[:, -1]), y[:, :-1]
        observed = observed_rows(y, 1)
        if response in ("two classes", "classes"):
            classes, y = (find_classes if response == "classes" else two_classes)(block, variables)
        weights = np.ones(len(y)) if block.weights is None else block.weights
        clusters = number_clusters(block.clusters[0].ids) if block.clusters else None
        if block.propensity is not None:
            check_propensity(block.propensity, observed)
        X = X.dense() if X.n_rows * X.n_columns <= _SMALL_SPARSE_CELLS else X
        return cls(X, y, weights, clusters, block.propensity, classes, times)

    @property
    def is_numeric(self) -> bool:
        return self.classes is None and self.times is None

    @property
    def likelihood(self) -> Likelihood:
        """Of the ``used`` rows."""
        used, n_classes = self.used, 0 if self.classes is None else len(self.classes)
        return likelihood_of(self.y[used], self.weights[used], n_classes, self.times_of(used))

    @property
    def used(self) -> Array:
        """The positions of the rows that have a response and some weight."""
        return np.flatnonzero(~np.isnan(self.y) & (self.weights > 0))

    def clusters_of(self, rows: Array) -> Array | None:
        return None if self.clusters is None else self.clusters[rows]

    def times_of(self, rows: Array) -> Array | None:
        return None if self.times is None else self.times[rows]

    def select(self, rows: Array) -> "Sample":
        known = None if self.propensity is None else self.propensity[rows]
        X, clusters, times = self.X.select(rows), self.clusters_of(rows), self.times_of(rows)
        return Sample(X, self.y[rows], self.weights[rows], clusters, known, self.classes, times)

    def spread(self, values: Array, elsewhere: float = np.nan) -> Array:
        """One value for each row, from one for each used row."""
        spread = np.full(len(self.y), elsewhere)
        spread[self.used] = values
        return spread

    def for_folds(self) -> "Sample":
        """The sample with any copies of rows merged, unless too few are left for folds."""
        sample = self
        if self.clusters is None and self.propensity is None and self.X.sparse is None:
            y = self.y if self.times is None else np.column_stack([self.y, self.times])
            sample = replace(self, weights=with_copies_merged(self.X, y, self.weights))
        used = sample.used
        count = len(used if self.clusters is None else np.unique(self.clusters[used]))
        if count < _LEAST_UNITS:
            units = "distinct sample(s)" if self.clusters is None else "cluster(s)"
            raise InputError(
                f"Only {count} {units} have a response and some weight, and cross-validation "
                f"needs {_LEAST_UNITS}."
            )
        if self.times is not None:
            events = used[sample.y[used] > 0]
            count = len(events if self.clusters is None else np.unique(self.clusters[events]))
            if count < _LEAST_UNITS:
                raise InputError(
                    f"Only {count} {'row' if self.clusters is None else 'cluster'}(s) have an "
                    f"event, and cross-validation needs {_LEAST_UNITS}."
                )
        return sample

    @property
    def cautions(self) -> list[Caution]:
        if self.classes is None:
            return []
        return rare_class_cautions(self.classes, self.y[self.used], self.clusters_of(self.used))

    def folds(self, n_folds: int | None, rng: np.random.Generator) -> list[Array]:
        """Positions among the ``used`` rows. Clusters stay whole, and outcomes are spread."""
        used = self.used
        if n_folds is None:
            usual = 10 if len(used) < _FIVE_FOLDS_FROM else 5
            n_folds = len(used) if len(used) < _LEAVE_ONE_OUT_BELOW else usual
        strata = None if self.is_numeric else self.y[used]
        splits = split_folds(
            len(used), n_folds, rng, strata=strata, clusters=self.clusters_of(used)
        )
        return [rows for _, rows in splits]


def single_responses(likelihood: Likelihood) -> list[tuple[Array, Loss]]:
    """What screening and the search for shapes look at: responses with one predictor each.

    Each of several classes is set against the rest. Survival times give way to their martingale
    residuals, whose covariance with a column is its score in Cox's model.
    """
    y = likelihood.y
    if likelihood.loss is not None:
        return [(y, likelihood.loss)]
    if likelihood.n_predictors > 1:
        return [(1.0 * (y == k), LOGISTIC) for k in range(likelihood.n_predictors)]
    return [(likelihood.residuals(np.zeros((len(y), 1)))[:, 0], SQUARED)]


def observed_rows(y: Array, minimum: int) -> Array:
    """Where y is not NaN, which must be at least ``minimum`` rows."""
    observed = ~np.isnan(y)
    if not observed.any():
        raise InputError("Every value of y is missing, so there is nothing to learn from.")
    if (count := observed.sum()) < minimum:
        raise InputError(f"y is observed for only {count} sample(s), and {minimum} are needed.")
    return observed


def check_propensity(values: Array, observed: Array | bool) -> None:
    """Probabilities of observing y. Those of rows without y may be zero or NaN."""
    bad = (values < 0) | (values > 1) | (observed & ~(values >= _LEAST_PROPENSITY))
    if bad.any():
        raise InputError(
            f"propensity is {values[bad.argmax()]:g} at row {bad.argmax():,} (counting from 0). "
            "It is the chance that y is observed, so it must be at most 1 and, where y is "
            f"present, at least {_LEAST_PROPENSITY:g}."
        )
