"""Inputs that break other packages, put to every way of fitting."""

import tracemalloc

import numpy as np
import pandas as pd
import polars as pl
import pytest
from hypothesis import given, strategies as st
from numpy.testing import assert_allclose
from sklearn.base import clone
from sklearn.utils.estimator_checks import check_estimator

from oblong import DataAveragingRegressor, DataWarning, InputError, LeastSquares, SketchedRegressor
from oblong.core.rows import passes
from oblong.simulate import tall_regression
from oblong.tall.method import SKETCHES

MODELS = {
    "exact": LeastSquares(),
    "robust": LeastSquares(cov_type="hc3"),
    "refined": DataAveragingRegressor(solver="iterative"),
    "unrefined": DataAveragingRegressor(refine=False),
    **{sketch: SketchedRegressor(sketch=sketch) for sketch in SKETCHES},
}
DATA = tall_regression(12_000, 4)


@pytest.fixture(params=MODELS, scope="module")
def model(request):
    return clone(MODELS[request.param])


def assert_finds(model, slopes):
    """The truth lies within each slope's 99.99% interval."""
    for j, slope in enumerate(slopes):
        assert model.wald_test(model.result_.labels[j], slope).p_value > 1e-4


def test_estimator_checks(model):
    check_estimator(model)


def test_float32_with_a_large_mean(model):
    rng = np.random.default_rng(0)
    X = rng.normal(1e4, 1, (500_000, 3)).astype(np.float32)
    y = (X - 1e4) @ [1.0, -2, 3] + rng.normal(size=500_000)
    slopes = model.fit(X, y).coef_
    assert_finds(model, [1, -2, 3])
    assert_allclose(model.fit(X.astype(float) - 1e4, y).coef_, slopes, rtol=1e-9)


@pytest.mark.parametrize(("scale", "offset"), [(100, 4e9), (1e7, 0), (1e-170, 0), (1e170, 0)])
def test_a_column_of_extreme_size(model, scale, offset):
    expected = model.fit(DATA.X, DATA.y).tidy()[["estimate", "std_error"]][1:].to_numpy()
    X = DATA.X * [1, scale, 1, 1] + [0, offset, 0, 0]
    found = model.fit(X, DATA.y).tidy()[["estimate", "std_error"]][1:] * np.c_[
        [1, scale, 1, 1]
    ].repeat(2, 1)
    # The iterative fit hands extreme scales to the exact solver, whose errors differ a little.
    assert_allclose(
        found, expected, rtol=0.06 if model.get_params().get("solver") == "iterative" else 1e-5
    )


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize("scale", [1e-200, 1e200])
def test_a_response_that_cannot_be_squared_is_refused(model, scale):
    with pytest.raises(InputError, match="Rescale"):
        model.fit(DATA.X, DATA.y * scale)


def test_redundant_columns_are_dropped_and_named(model):
    frame = pd.DataFrame(DATA.X, columns=list("abcd"))
    frame = frame.assign(zero=0, same=frame.a, level=0.1, total=frame.a + 3 * frame.d + 7)
    with pytest.warns(DataWarning, match="'zero', 'same', 'level', 'total'"):
        model.fit(frame, DATA.y)
    assert model.dropped_ == ["zero", "same", "level", "total"]
    assert not any("exact fit on all rows" in text for text in model.summary().warnings)
    assert not model.coef_[4:].any()
    assert model.tidy().estimate[5:].isna().all()
    assert_finds(model, DATA.coef)


def test_rows_sorted_by_the_response(model):
    order = np.argsort(DATA.y)
    assert_finds(
        model.fit(
            DATA.X[order].round(),
            DATA.y[order] + (DATA.X[order].round() - DATA.X[order]) @ DATA.coef,
        ),
        DATA.coef,
    )


def test_a_dummy_with_three_ones(model):
    dummy = np.isin(np.arange(12_000), [5, 6, 7000])
    model.fit(np.c_[DATA.X, dummy], DATA.y + 50 * dummy)
    assert model.dropped_ == []
    assert_finds(model, [*DATA.coef, 50][: 4 if np.isnan(model.std_errors_[-1]) else 5])


def test_a_sketch_that_misses_a_column_gives_the_exact_fit():
    X = np.c_[DATA.X, np.arange(12_000) == 5]
    with pytest.warns(DataWarning, match="says nothing about 'x4'"):
        model = SketchedRegressor(sketch="uniform", sketch_size=50).fit(X, DATA.y)
    assert_allclose(model.coef_, LeastSquares().fit(X, DATA.y).coef_)


@pytest.mark.parametrize("library", [pd, pl])
def test_bad_cells_are_named(model, library):
    for value, word in ((np.nan, "NaN"), (-np.inf, "infinity")):
        X = DATA.X.copy()
        X[9001, 2] = value
        frame = library.DataFrame(dict(zip("abcd", X.T, strict=True)))
        with pytest.raises(InputError, match=f"'c' holds {word} at row 9,001"):
            model.fit(frame, DATA.y)
        with pytest.raises(InputError, match=f"'x2' holds {word} at row 9,001"):
            model.fit(DATA.X, DATA.y).predict(X)
        with pytest.raises(InputError, match=f"'y' holds {word}"):
            model.fit(DATA.X, X[:, 2])
    with pytest.raises(InputError, match="'b' holds text"):
        model.fit(library.DataFrame({"a": [1, 2], "b": ["u", "v"]}), [1, 2])
    with pytest.raises(InputError, match="empty"):
        model.fit(frame[:0], [])


def layouts(X):
    frame = pl.DataFrame(X)
    yield np.asfortranarray(X)
    yield np.repeat(X, 2, axis=1)[:, ::2]
    yield X.astype(np.float32)
    yield X.astype(">f8")
    yield pd.DataFrame(X).astype({0: np.float32, 1: np.int16, 2: np.uint32})
    yield pd.DataFrame(X).astype({0: np.int8, 1: np.int32, 2: "Int64"})
    yield pl.concat([frame[:7], frame[7:5000], frame[5000:]], rechunk=False)


def test_layout_threads_and_blocking_do_not_matter(model, monkeypatch):
    data = tall_regression(12_000, 36)
    X = (data.X * 10 + 64).round()
    expected, predicted = model.fit(X, data.y).std_errors_, model.predict(X)
    for table in layouts(X):
        assert_allclose(model.fit(table, data.y).std_errors_, expected, rtol=1e-8)
        assert_allclose(model.predict(table), predicted, atol=1e-8)
    monkeypatch.setattr(passes, "_BLOCK_CELLS", 100)
    monkeypatch.setattr(passes, "_MIN_BLOCK_ROWS", 1000)
    for threads in "13":
        monkeypatch.setenv("OBLONG_NUM_THREADS", threads)
        # Other blocks give the iterative fit another start, and it stops within tol of the answer.
        is_iterative = model.get_params().get("solver") == "iterative"
        assert_allclose(
            model.fit(X, data.y).predict(X), predicted, atol=1e-3 if is_iterative else 1e-8
        )


@given(
    st.sampled_from(list(MODELS)),
    st.lists(st.floats(-6, 6), min_size=5, max_size=5),
    st.floats(-100, 100),
)
def test_fits_follow_shifts_and_scales(name, exponents, shift):
    model, (*scales, y_scale) = clone(MODELS[name]), 10.0 ** np.array(exponents)
    expected = model.fit(DATA.X, DATA.y).predict_interval(DATA.X[:5])
    X = (DATA.X + shift) * scales
    found = model.fit(X, (DATA.y + shift) * y_scale).predict_interval(X[:5])
    assert_allclose(found / y_scale - shift, expected, atol=1e-6)


@pytest.mark.parametrize("name", ["exact", "refined", "unrefined"])
def test_no_layout_is_copied(name, monkeypatch):
    monkeypatch.setenv("OBLONG_NUM_THREADS", "2")
    data = tall_regression(400_000, 50)
    frame = pl.DataFrame(data.X)
    chunked = pl.concat([frame[:150_000], frame[150_000:]], rechunk=False)
    for X in (
        data.X,
        np.asfortranarray(data.X),
        pd.DataFrame(data.X).astype({3: np.float32}),
        chunked,
    ):
        clone(MODELS[name]).fit(X[:60_000], data.y[:60_000])  # Enough to load the kernels.
        tracemalloc.start()
        clone(MODELS[name]).fit(X, data.y)
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        assert peak < 0.1 * data.X.nbytes
