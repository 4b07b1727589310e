"""k-means with a number of clusters chosen at a stated error level."""

from typing import Any, Self

import numpy as np
from sklearn.base import ClusterMixin

from oblong.clusters.kmeans import cached_ranges
from oblong.clusters.method import ClusterMethod
from oblong.clusters.prediction import predict_labels
from oblong.core.estimator import Estimator
from oblong.core.records import Array


class ErrorControlledKMeans(ClusterMixin, Estimator, ClusterMethod):
    """Cluster rows, with a chance of about ``alpha`` at most of finding too many groups.

    Each K = 1, 2, ... gets a p-value for "K groups suffice", and the first K that is not rejected
    is the answer, as in CluStErr (Vogt and Schmid, 2021).

    Parameters
    ----------
    test : {"valley", "residual", "asymptotic"}
        ``"valley"`` counts groups that held-out rows thin out between. It gives a lower bound,
        and allows skewed, correlated, heavy-tailed and curved groups.
        ``"residual"`` also finds overlapping groups, but only if the noise is independent and
        normal with one variance. ``"asymptotic"`` is the published test as reconstructed, which
        exceeds its level in finite samples. The last two need at least 4 columns.
    alpha : float
        The level of the tests.
    max_clusters : int or None
        The largest K tried, at most 200. None starts at 20, and doubles while the valley test
        finds more. It is lowered to half the number of rows and to the number of distinct rows.
    n_clusters : int or None
        Label this many groups, whatever the test finds. The summary marks the count as untested.
    standardize : "auto" or bool
        True gives every column mean 0 and variance 1 first, and False keeps the columns' units.
        With ``"auto"``, the valley test tries several scales, and the other tests keep the units.
    center_rows : bool or None
        Subtract each row's own mean, so that groups differ in shape and not in level. None means
        True for ``"asymptotic"``, whose model has an effect for each row, and otherwise False.
    block_size : int or None
        The CluStErr tests look for the worst block of this many rows; 1 gives the maximum
        statistic. None means 1 for ``"asymptotic"``, and otherwise 25.
    variance : {"split", "difference"}
        How ``"asymptotic"`` estimates the noise: by clustering half of the columns and measuring
        the other half, or from differences of neighbouring columns, for smooth curves only.
    random_state : int or None
        The seed for folds, samples and starting centres.

    Attributes
    ----------
    result_ : ClusterFit
        The whole fit, with the second test's count and the model checks.
    n_features_in_ : int
        The number of columns.
    feature_names_in_ : ndarray of shape (n_features,)
        The columns' names, if X had any.
    """

    def fit(self, X: Any, y: Any = None) -> Self:
        """Count and label the groups among the rows of X, of shape (n_samples, n_features).

        X may hold NaN. A row is labelled by the values that it has, and -1 if it has none.
        A large ``scipy.sparse`` matrix is never made dense by the default test.
        """
        return self._fit(X)

    def predict(self, X: Any) -> Array:
        """The group of each row of X, or -1 throughout if no number of groups was accepted."""
        return predict_labels(self._new_matrix(X), self.result_.rule)

    def score(self, X: Any, y: Any = None) -> float:
        """Minus the sum of squared distances to the rows' centres, or NaN if there are none."""
        matrix = self._new_matrix(X)
        labels = self.predict(matrix)
        if self.n_clusters_ is None:
            return float("nan")
        return -sum(
            float(
                np.nansum(
                    (matrix.select(rows).to_numpy() - self.cluster_centers_[labels[rows]]) ** 2
                )
            )
            for rows in cached_ranges(matrix.n_rows, matrix.n_columns)
        )

    @property
    def n_clusters_(self) -> int | None:
        """``n_clusters``, or else the first K accepted, or None if every K tried was rejected."""
        return len(self.result_.sizes) or None

    @property
    def p_values_(self) -> Array:
        """The p-values for K = 1, 2, ..., one for each K tried."""
        return self.result_.count.p_values

    @property
    def labels_(self) -> Array:
        """Each row's group, from 0 for the largest, or -1 throughout if no K was accepted."""
        return self.result_.labels

    @property
    def cluster_centers_(self) -> Array:
        """The groups' means in the columns' own units, of shape (n_clusters, n_features)."""
        return self.result_.centres
