"""Inputs that break other imputers, and what the summary makes of a table's gaps."""

import pickle
import tracemalloc

import numpy as np
import pandas as pd
import polars as pl
import pytest
from hypothesis import example, given, strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone
from sklearn.utils.estimator_checks import check_estimator

from oblong import (
    BlockImputer,
    DataWarning,
    ImputedFactorClassifier,
    ImputedFactorRegressor,
    InputError,
    MultipleImputer,
)
from oblong.simulate import missing_blocks

DATA = missing_blocks(120, 8)
MODELS = [
    *(BlockImputer(method=method) for method in ["gaussian", "em", "complete-rows"]),
    *(ImputedFactorRegressor(head=head) for head in ["ridge", "factor", "sparse"]),
    ImputedFactorRegressor(fill="neighbours"),
    ImputedFactorRegressor(method="complete-rows"),
]


@pytest.fixture(params=MODELS, ids=repr)
def model(request):
    return clone(request.param)


def output(model, X):
    return model.transform(X) if isinstance(model, BlockImputer) else model.predict(X)


@pytest.mark.parametrize(
    "estimator",
    [
        BlockImputer(),
        MultipleImputer(),
        ImputedFactorClassifier(n_folds=2),  # Folds within folds make the default slow here.
        ImputedFactorRegressor(),
        ImputedFactorRegressor(method="complete-rows"),
    ],
    ids=repr,
)
def test_scikit_learn_conventions(estimator):
    results = check_estimator(estimator, on_skip=None)
    assert sum(result["status"] == "passed" for result in results) > 40


def test_empty_and_constant_columns_keep_their_place_and_change_nothing(model):
    expected = output(model.fit(DATA.X, DATA.y), DATA.X)
    flat = np.full((120, 3), np.nan)
    flat[::2, 1], flat[5, 2] = 0.1, 7.0
    X = np.column_stack([flat, DATA.X])
    with pytest.warns(DataWarning, match="'x0', 'x1', 'x2'"):
        found = output(model.fit(X, DATA.y), X)
    assert not model.loadings_[:3].any()
    if isinstance(model, BlockImputer):
        assert (found[:, :3] == [0.0, 0.1, 7.0]).all()
        found = found[:, 3:]
    else:
        assert not model.coef_[:3].any()
    assert_allclose(found, expected, atol=1e-9)


def test_an_empty_row_gets_the_column_means(model):
    X = DATA.X.copy()
    X[0] = np.nan
    means = np.nanmean(X, axis=0, keepdims=True)
    assert_allclose(output(model.fit(X, DATA.y), X[:1]), output(model, means))
    if not isinstance(model, BlockImputer):
        assert not model.transform(X[:1]).any()
        assert abs(model.predict(X[:1]) - DATA.y.mean()) < 0.2


def test_new_patterns_work_and_no_row_depends_on_another(model):
    new = np.where(np.random.default_rng(0).random((60, 24)) < 0.2, np.nan, DATA.full[:60])
    new[:10, :8], new[10:12, 1:], new[12] = np.nan, np.nan, np.nan
    new.flags.writeable = False
    together = output(model.fit(DATA.X, DATA.y), new)
    assert np.isfinite(together).all()
    assert_allclose(together, [output(model, row[None])[0] for row in new], atol=1e-9)
    if isinstance(model, BlockImputer):
        assert_array_equal(together[~np.isnan(new)], new[~np.isnan(new)])


@pytest.mark.parametrize("method", ["gaussian", "em", "complete-rows"])
def test_a_column_missing_only_in_new_rows_is_predicted_from_the_others(method):
    full = missing_blocks(400, 10).full
    j = full.var(axis=0).argmax()
    new = np.where(np.arange(30) == j, np.nan, full[200:])
    filled = BlockImputer(method=method).fit(full[:200]).transform(new)
    assert np.mean((filled - full[200:])[:, j] ** 2) < 0.6 * full[:, j].var()


def test_rows_with_no_more_columns_than_factors_get_sober_predictions():
    data = missing_blocks(600, 20)
    model = ImputedFactorRegressor().fit(data.X[:200], data.y[:200])
    for n_seen in (1, 2, 3):
        new = np.where(np.arange(60) < n_seen, data.full[200:], np.nan)
        assert model.score(new, data.y[200:]) > -0.1


def test_frames_are_matched_by_name_and_nulls_are_gaps(model):
    frame = pd.DataFrame(DATA.X).add_prefix("c")
    expected = output(model.fit(frame, DATA.y), DATA.X)
    reordered = frame[frame.columns[::-1]]
    nulls = pl.DataFrame({name: it.to_numpy() for name, it in reordered.items()}, nan_to_null=True)
    for new in (reordered, reordered.astype("Float64"), nulls):
        assert_allclose(output(model, new), expected, atol=1e-12)


def test_sources_that_share_no_row_give_a_warning_and_no_invented_link():
    X = missing_blocks(400, 8).full
    X[:200, 12:] = X[200:, :12] = np.nan
    for method in ("em", "gaussian"):
        with pytest.warns(DataWarning, match="No chain of shared rows links 'x0' to 'x12'"):
            filled = BlockImputer(method=method).fit_transform(X)
        departure = ((filled - np.nanmean(X, axis=0)) / np.nanstd(X, axis=0))[np.isnan(X)]
        assert np.abs(departure).max() < 0.05
    X[:100, 6:12], X[200:300, 6:12] = np.nan, DATA.full[:100, :6]
    assert not BlockImputer().fit(X).summary().warnings


def test_duplicate_columns_and_a_constant_response(model):
    X = np.tile(DATA.X[:, [0, 1, 10, 20]], 4)
    found = output(model.fit(X, np.full(120, 3.0)), X)
    assert_allclose(found, np.tile(found[:, :4], 4) if found.ndim == 2 else 3.0, atol=1e-2)


def test_no_factors_means_column_means():
    expected = np.where(np.isnan(DATA.X), np.nanmean(DATA.X, axis=0), DATA.X)
    for method in ("em", "complete-rows"):
        assert_allclose(BlockImputer(method=method, n_factors=0).fit_transform(DATA.X), expected)
        model = ImputedFactorRegressor(method=method, n_factors=0, head="ols").fit(DATA.X, DATA.y)
        assert_allclose(model.predict(DATA.X), DATA.y.mean())
        assert "0 factors" in str(model.summary())


@given(st.integers(0, 10**6))
@example(1)  # It has a row twice.
def test_small_ragged_tables_give_finite_results_or_a_clear_error(seed):
    rng = np.random.default_rng(seed)
    shape = rng.integers(1, 14, 2)
    X = np.where(rng.random(shape) < rng.random(), np.nan, rng.integers(0, 3, shape))
    for model in [
        *MODELS,
        BlockImputer(holdout=0.3),
        ImputedFactorRegressor(screen="cv", n_folds=2),
    ]:
        try:
            fitted = clone(model).fit(X, rng.integers(0, 3, len(X)))
        except InputError:
            continue
        assert np.isfinite(output(fitted, X)).all()
        summary = fitted.summary()
        n_copies = sum(int(note.split()[0]) for note in summary.notes if "repeat another" in note)
        assert summary.n_obs + n_copies == len(X)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"method": "gaussian"}, "method must be one of"),
        ({"n_factors": "bic"}, "n_factors"),
        ({"n_factors": 25}, "The most is 24"),
        ({"head": "lasso"}, "head must be one of"),
        ({"screen": 1.5}, "screen"),
        ({"screen": 0}, "screen"),
        ({"tol": 0}, "tol"),
    ],
)
def test_bad_options(options, message):
    with pytest.raises(InputError, match=message):
        ImputedFactorRegressor(**options).fit(DATA.X, DATA.y)


def test_bad_data():
    with pytest.raises(InputError, match="'x3' holds infinity"):
        BlockImputer().fit(np.where(np.arange(24) == 3, np.inf, DATA.X))
    with pytest.raises(InputError, match="No column of X has two different values"):
        BlockImputer().fit(np.full((5, 3), np.nan))
    with pytest.raises(InputError, match="y has 0 sample"):
        ImputedFactorRegressor().fit(DATA.X, DATA.y * np.nan)
    with pytest.raises(InputError, match="at most 10,000 columns"):
        BlockImputer(method="gaussian").fit(missing_blocks(12, 4000).X)


@pytest.mark.parametrize("design", ["base", "scatter"])
def test_the_summary_finds_sources_and_patterns_even_under_scattered_gaps(design):
    data = missing_blocks(400, 20, design=design)
    names = [f"{source}:{j}" for source in ("rna", "lab", "scan") for j in range(20)]
    summary = ImputedFactorRegressor().fit(pd.DataFrame(data.X, columns=names), data.y).summary()
    sources, patterns = (pd.DataFrame(summary.to_dict()[key]) for key in ("sources", "patterns"))
    assert list(sources["source"]) == ["rna", "lab", "scan"]
    assert list(sources["rows"]) == [400, 200, 200]
    assert_allclose(sources["share_missing"], np.isnan(data.X).reshape(400, 3, 20).mean((0, 2)))
    common = (data.loadings**2).sum(axis=1)
    shares = (common / (common + 1)).reshape(3, 20).mean(axis=1)
    assert_allclose(sources["variance_explained"], shares, atol=0.06)
    assert dict(patterns.to_numpy()) == dict.fromkeys(["(none)", "lab", "scan", "lab; scan"], 100)


def test_the_holdout_error_is_near_the_real_one_and_leaves_the_fit_alone():
    data = missing_blocks(600, 15)
    model, gaps = BlockImputer(holdout=0.3), np.isnan(data.X)
    filled = model.fit_transform(data.X)
    assert_array_equal(filled, BlockImputer().fit_transform(data.X))
    ours, means = (
        np.sum(((guess - data.full) / np.nanstd(data.X, axis=0))[gaps] ** 2)
        for guess in (filled, np.nanmean(data.X, axis=0))
    )
    assert model.holdout_error_ == pytest.approx(ours / means, abs=0.07)
    with pytest.warns(DataWarning, match="No holdout error"):
        assert model.fit(data.full[:, :1]).holdout_error_ is None


@pytest.mark.parametrize(("shape", "design"), [((20_000, 80), "scatter"), ((400, 4000), "base")])
def test_memory_stays_near_the_table_and_models_stay_small(shape, design, monkeypatch):
    monkeypatch.setenv("OBLONG_NUM_THREADS", "1")
    data, model = missing_blocks(*shape, design=design), ImputedFactorRegressor(max_iter=2)
    model.fit(DATA.X, DATA.y)  # Imports are no part of the peak.
    tracemalloc.start()
    try:
        model.fit(data.X, data.y).predict(data.X)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < 4 * data.X.nbytes
    assert len(pickle.dumps(model)) < data.X.nbytes / 5
