"""The estimator's contract, and inputs that break other tools."""

import os
import pickle
from unittest import mock

import numpy as np
import pandas as pd
import polars as pl
import pytest
from hypothesis import given, strategies as st
from matplotlib.figure import Figure
from sklearn.cluster import KMeans
from sklearn.datasets import load_wine
from sklearn.metrics import adjusted_rand_score
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import check_estimator

from oblong import ConvergenceWarning, DataWarning, ErrorControlledKMeans, InputError
from oblong.report.cluster_panels import cluster_panels
from oblong.simulate import clustered_rows

TESTS = ["valley", "residual", "asymptotic"]
DATA = clustered_rows(300, 6, distance=10, balanced=False)


def fit(X, max_clusters=5, **options):
    return ErrorControlledKMeans(max_clusters=max_clusters, **options).fit(X)


def assert_same(model, other):
    np.testing.assert_array_equal(model.labels_, other.labels_)
    np.testing.assert_allclose(model.p_values_, other.p_values_, rtol=1e-5)


def test_scikit_learn_checks():
    check_estimator(ErrorControlledKMeans(max_clusters=4), on_skip=None)


def test_pipeline_and_search():
    pipeline = make_pipeline(StandardScaler(), ErrorControlledKMeans())
    search = GridSearchCV(pipeline, {"errorcontrolledkmeans__max_clusters": [3, 4]}, cv=2)
    assert adjusted_rand_score(search.fit(DATA.X).predict(DATA.X), DATA.labels) > 0.95


@pytest.mark.parametrize("test", TESTS)
@pytest.mark.parametrize("standardize", [False, True])
def test_labels_centres_and_predictions_agree(test, standardize):
    X = DATA.X * 1000 + 5
    model = fit(X, 12, test=test, standardize=standardize)
    sizes = np.bincount(model.labels_)
    assert len(sizes) == model.n_clusters_
    assert list(sizes) == sorted(sizes, reverse=True)
    np.testing.assert_array_equal(model.predict(X), model.labels_)
    np.testing.assert_allclose(
        model.cluster_centers_, pd.DataFrame(X).groupby(model.labels_).mean()
    )
    assert list(model.tidy()["rejected"]).index(False) + 1 == model.n_clusters_


@given(
    st.sampled_from(TESTS),
    st.integers(-120, 120).map(lambda power: 10.0**power),
    st.floats(-1e5, 1e5),
)
def test_shift_and_common_scale_change_nothing(test, scale, shift):
    assert_same(fit((DATA.X + shift * np.arange(6)) * scale, test=test), fit(DATA.X, test=test))


@given(st.lists(st.floats(1e-6, 1e6), min_size=6, max_size=6))
def test_standardizing_removes_units(scales):
    assert_same(fit(DATA.X * scales, standardize=True), fit(DATA.X, standardize=True))


def test_centring_rows_removes_their_levels():
    X = DATA.X + 100 * np.random.default_rng(0).normal(size=(300, 1))
    assert adjusted_rand_score(fit(X, center_rows=True).labels_, DATA.labels) == 1
    assert fit(X, standardize=False).n_clusters_ == 1


@pytest.mark.parametrize("test", TESTS)
@pytest.mark.parametrize("n_rows", [400, 20_000])
def test_same_answer_for_any_thread_count_and_memory_order(test, n_rows):
    X = clustered_rows(n_rows, 5, distance=5).X.round(1)
    X.flags.writeable = False
    models = []
    for threads, order in [("1", "C"), ("3", "F")]:
        with mock.patch.dict(os.environ, OBLONG_NUM_THREADS=threads):
            models.append(fit(np.asarray(X, order=order), test=test))
    assert_same(*models)


@pytest.mark.parametrize("library", [pd, pl])
def test_frames_keep_their_names(library):
    frame = library.DataFrame(dict(zip("abcdef", DATA.X.T, strict=True)))
    model = fit(frame)
    assert_same(model, fit(DATA.X))
    np.testing.assert_array_equal(model.predict(frame[list("fedcba")]), model.labels_)
    assert list(model.summary().to_dict()["cluster_centers"][0]) == list("abcdef")


def test_the_model_keeps_a_bounded_projection():
    model = fit(clustered_rows(20_000, 30).X)
    assert model.result_.projection.shape == (1000, 2)
    assert len(pickle.dumps(model)) < model.labels_.nbytes + 40_000
    assert fit(model.result_.projection).n_clusters_ == 3


def test_the_published_test_at_a_low_cap_is_contradicted():
    assert "valley test finds more" in fit(DATA.X, 2, test="asymptotic").summary().warnings[0]


@pytest.mark.parametrize("test", ["valley", "residual"])
@pytest.mark.parametrize("max_clusters", [1, 2])
def test_the_cap_is_never_the_answer(test, max_clusters):
    with pytest.warns(ConvergenceWarning, match="No number of groups"):
        model = fit(DATA.X, max_clusters, test=test)
    assert model.n_clusters_ is None
    assert len(model.p_values_) == max_clusters
    assert set(model.labels_) == set(model.predict(DATA.X)) == {-1}
    assert model.cluster_centers_.shape == (0, 6)
    assert "none accepted" in str(model.summary())


def test_one_group_is_accepted_at_a_cap_of_one():
    assert fit(clustered_rows(n_clusters=1).X, 1).n_clusters_ == 1


def test_fewer_distinct_rows_than_the_cap():
    X = np.repeat(np.random.default_rng(0).normal(size=(3, 8)), 50, axis=0)
    model = fit(X, 20)
    assert (model.n_clusters_, len(model.p_values_)) == (3, 3)
    assert "number of distinct rows" in model.summary().notes[0]
    for test in TESTS[1:]:
        with pytest.raises(InputError, match="noise within groups is zero"):
            fit(X, 20, test=test)


@pytest.mark.parametrize("test", TESTS)
def test_identical_rows(test):
    model = fit(np.full((40, 5), 0.1), test=test)
    assert model.n_clusters_ == 1
    np.testing.assert_allclose(model.cluster_centers_, 0.1)
    assert "All rows are the same" in str(model.summary())


@pytest.mark.parametrize("n_rows", [2, 3, 5, 10])
def test_few_rows(n_rows):
    with pytest.warns(DataWarning, match="may be hidden"):
        model = fit(DATA.X[:n_rows], 20)
    assert (model.n_clusters_, len(model.p_values_)) == (1, n_rows // 2)


@pytest.mark.parametrize("n_odd", [1, 2, 30])
def test_nearly_all_rows_the_same(n_odd):
    X = np.zeros((5000, 4))
    X[:n_odd] = np.random.default_rng(0).normal(size=(n_odd, 4))
    assert fit(X).n_clusters_ == 1


def test_one_column():
    data = clustered_rows(300, 1, distance=7)
    model = fit(data.X)
    assert adjusted_rand_score(model.labels_, data.labels) > 0.97
    assert not model.result_.projection[:, 1].any()


def test_groups_in_count_data():
    truth = np.arange(400) % 2
    X = np.random.default_rng(0).poisson(np.where(truth[:, None], [1, 12, 2], [10, 1, 2]))
    assert adjusted_rand_score(fit(X).labels_, truth) > 0.97


@pytest.mark.parametrize("size", [1e3, 1e12, 1e300])
def test_gross_outliers_capture_no_group(size):
    X = DATA.X.copy()
    X[:12] = size * np.random.default_rng(0).normal(size=(12, 6))
    model = fit(X)
    assert model.n_clusters_ == 3
    assert adjusted_rand_score(model.labels_[12:], DATA.labels[12:]) == 1


@pytest.mark.parametrize("distance", [1e4, 1e8, 1e13])
def test_rounding_error_makes_no_valleys(distance):
    assert fit(clustered_rows(900, 4, distance=distance).X, 10).n_clusters_ == 3


@pytest.mark.parametrize("test", TESTS)
@pytest.mark.parametrize("n_clusters", [1, 2, 3, 7])
def test_a_chosen_count_merges_or_cuts_the_groups(test, n_clusters):
    model = fit(DATA.X, 12, test=test, n_clusters=n_clusters)
    assert model.n_clusters_ == len(set(model.labels_)) == n_clusters
    np.testing.assert_array_equal(model.predict(DATA.X), model.labels_)
    assert (pd.crosstab(model.labels_, DATA.labels).to_numpy() > 0).sum() == max(n_clusters, 3)
    assert "untested" in model.summary().finding


def test_a_chosen_count_is_as_tight_as_k_means_where_no_group_is_found():
    X = clustered_rows(400, 5, distance=2.5).X
    model = fit(X, n_clusters=3, standardize=False)
    assert model.result_.count.n_clusters == 1
    assert -model.score(X) < 1.03 * KMeans(3, n_init=10, random_state=0).fit(X).inertia_


def test_a_chosen_count_needs_that_many_different_rows():
    with pytest.raises(InputError, match="n_clusters is 4, but only 3 rows"):
        fit(np.tile(np.eye(3), (20, 1)), n_clusters=4)


def test_the_summary_leads_with_one_count_and_what_marks_each_group():
    X = np.random.default_rng(0).normal(size=(400, 20))
    X[:100, 17] += 12
    summary = fit(X, 20).summary()
    assert summary.finding == "There are at least 2 separated groups at level 0.05."
    assert "columns" in summary.facts["View"]
    assert summary.facts["CluStErr count"] == "2"
    groups, centres, p_values = (table.columns for table in summary.tables)
    standard = (X[:100, 17].mean() - X[:, 17].mean()) / X[:, 17].std()
    assert groups["distinguished by"][1] == f"x17 {standard:+.1f}"
    assert "x17" in centres["column"]
    assert list(p_values["n_clusters"]) == [1, 2, 3]


def test_a_count_whose_noise_model_does_not_fit_is_neither_printed_nor_drawn():
    model = fit(clustered_rows(300, 8, distance=12, noise="unequal-columns").X, 20)
    assert "CluStErr" not in str(model.summary())
    ax = Figure().subplots()
    cluster_panels(model.result_)["p-values"].draw(ax)
    curve, _level = ax.lines
    assert list(curve.get_xdata()) == [1, 2, 3, 4]


def test_a_dominant_column_is_named():
    wine = load_wine(as_frame=True).data
    assert "'proline' dominates" in fit(wine, standardize=False).summary().warnings[0]
    for standardize in (True, "auto"):
        assert "dominates" not in str(fit(wine, standardize=standardize).summary())


def test_infinity_is_refused():
    X = DATA.X.copy()
    X[7, 2] = np.inf
    for call in (fit, fit(DATA.X).predict):
        with pytest.raises(InputError, match=r"'x2' holds .* at row 7"):
            call(X)


@pytest.mark.parametrize(
    "options",
    [
        {"alpha": 1},
        {"max_clusters": 0},
        {"max_clusters": 250},
        {"n_clusters": 0},
        {"n_clusters": 250},
        {"test": "paper"},
        {"block_size": 0},
        {"variance": "difference"},
        {"standardize": "no"},
    ],
)
def test_bad_options_are_named(options):
    with pytest.raises(InputError, match=next(iter(options))):
        fit(np.tile(DATA.X, (2, 1)), **options)
