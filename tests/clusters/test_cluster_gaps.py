"""Rows with missing cells."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy.stats import multivariate_normal
from sklearn.metrics import adjusted_rand_score

import oblong
from oblong import ErrorControlledKMeans, InputError
from oblong.clusters.labelling import nearest_with_gaps
from oblong.clusters.records import GroupMetric
from oblong.simulate import clustered_rows


def with_gaps(X, share):
    return np.where(np.random.default_rng(1).random(X.shape) < share, np.nan, X)


def test_labels_follow_the_marginal_normal_law():
    rng = np.random.default_rng(0)
    loadings = np.linalg.qr(rng.normal(size=(5, 2)))[0] * [3, 1]
    metric = GroupMetric(rng.normal(size=(4, 5)), rng.uniform(0.5, 2, 5), loadings)
    covariance = (np.eye(5) + loadings @ loadings.T) * np.outer(metric.spreads, metric.spreads)

    def likeliest(row):
        seen = ~np.isnan(row)
        law = multivariate_normal(row[seen], covariance[np.ix_(seen, seen)])
        return law.logpdf(metric.centres[:, seen]).argmax()

    X = with_gaps(2 * rng.normal(size=(60, 5)), 0.25)
    assert list(nearest_with_gaps(X, metric, False)) == list(map(likeliest, X))
    directions, offsets = metric.linear_scores()
    X = np.nan_to_num(X)
    assert list((X @ directions.T - offsets).argmax(axis=1)) == list(map(likeliest, X))


@pytest.mark.parametrize("test", ["valley", "residual"])
@pytest.mark.parametrize(("n_columns", "distance", "share"), [(12, 14, 0.15), (500, 30, 0.005)])
def test_rows_with_gaps_are_kept_and_labelled(test, n_columns, distance, share):
    data = clustered_rows(189, n_columns, distance=distance)
    X = with_gaps(data.X, share)
    model = ErrorControlledKMeans(test=test).fit(X)
    assert model.n_clusters_ == 3
    assert adjusted_rand_score(model.labels_, data.labels) == 1
    np.testing.assert_array_equal(model.predict(X), model.labels_)
    np.testing.assert_allclose(
        model.cluster_centers_, pd.DataFrame(X).groupby(model.labels_).mean()
    )


def test_gaps_do_not_bring_back_the_levels_of_centred_rows():
    data = clustered_rows(300, 12, distance=14)
    X = with_gaps(data.X + 100 * np.random.default_rng(0).normal(size=(300, 1)), 0.1)
    labels = ErrorControlledKMeans(center_rows=True).fit_predict(X)
    assert adjusted_rand_score(labels, data.labels) == 1


def test_a_mostly_empty_column_and_an_empty_row():
    data = clustered_rows(300, 6, distance=12)
    X = np.column_stack([data.X, with_gaps(data.X[:, 0], 0.9)])
    X[0] = np.nan
    model = ErrorControlledKMeans().fit(X)
    assert model.labels_[0] == -1
    assert adjusted_rand_score(model.labels_[1:], data.labels[1:]) == 1
    assert "Rows with no values, labelled -1: 1." in model.summary().notes


def test_an_empty_column_is_named():
    X = clustered_rows(60, 3).X
    X[:, 1] = np.nan
    with pytest.raises(InputError, match="no values in 'x1'"):
        ErrorControlledKMeans().fit(X)


def test_a_version_1_model_still_refuses_gaps():
    model = oblong.load(Path(__file__).parents[1] / "store/version_1/clusters.npz").estimator_
    assert model.standardize is False
    with pytest.raises(InputError, match="holds NaN"):
        model.predict(pd.DataFrame(np.nan, [0], model.feature_names_in_))
