"""What must hold for all the families alike."""

import gc
import inspect
import multiprocessing
import os
import re
import subprocess
import sys
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from contextlib import suppress
from functools import cache
from itertools import count
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone
from sklearn.exceptions import NotFittedError
from sklearn.model_selection import GridSearchCV, KFold
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from threadpoolctl import threadpool_info

import oblong
from oblong.core.threads import map_threads, n_threads
from tests.estimators import CHOICES, table_for


def output(model, X):
    names = ("predict_proba", "predict", "transform")
    return np.asarray(next(getattr(model, name) for name in names if hasattr(model, name))(X))


def fitted_output(estimator, X, y):
    return output(clone(estimator).fit(X, y), X)


@cache
def usual_output(name):
    """That of a plain fit, which many tests compare theirs with."""
    family, estimator = CHOICES[name]
    return fitted_output(estimator, *table_for(family))


def test_thread_count_and_memory_order_do_not_matter(choice, monkeypatch):
    expected = usual_output(choice.name)
    for threads, order in (("1", "F"), ("4", "C")):
        monkeypatch.setenv("OBLONG_NUM_THREADS", threads)
        X = np.array(choice.X, order=order)
        assert_allclose(fitted_output(choice.estimator, X, choice.y), expected, atol=1e-7)
        assert_array_equal(X, choice.X)


@pytest.mark.parametrize("seed", range(3))
def test_results_follow_shifts_and_scales_of_the_columns(choice, seed):
    rng, width = np.random.default_rng(seed), choice.X.shape[1]
    scale, shift = 10 ** rng.uniform(-4, 4, width), rng.uniform(-50, 50, width)
    if choice.name in ("valley", "residual"):  # Distances allow one scale for all columns.
        scale = scale[0]
    expected = usual_output(choice.name)
    if choice.name == "screen":
        kept = choice.estimator.fit(choice.X, choice.y).get_support()
        expected = (expected + shift[kept]) * scale[kept]
    found = fitted_output(choice.estimator, (choice.X + shift) * scale, choice.y)
    assert_allclose(
        found / scale - shift if choice.name in ("imputer", "multiple") else found,
        expected,
        atol=1e-6,
    )


def test_frames_keep_their_names_and_are_matched_by_them(choice):
    names = [f"dose {j} (mg)" for j in range(choice.X.shape[1])]
    expected = usual_output(choice.name)
    for frame in (
        pd.DataFrame(choice.X, columns=names),
        pl.DataFrame(choice.X, names, orient="row"),
    ):
        model = clone(choice.estimator).fit(frame, choice.y)
        assert list(model.feature_names_in_) == names
        assert_allclose(output(model, frame[names[::-1]]), expected, atol=1e-7)
        with pytest.raises(oblong.InputError, match="dose 0"):
            output(model, frame[names[1:]])


def test_a_saved_model_says_and_does_the_same(choice, tmp_path):
    model = choice.estimator.fit(choice.X, choice.y)
    oblong.save(model, tmp_path / "model.npz")
    loaded = oblong.load(tmp_path / "model.npz")
    assert str(loaded.summary()) == str(model.summary())
    assert_array_equal(output(loaded, choice.X), output(model, choice.X))


def test_pipelines_and_grid_searches(choice):
    def score(model, X, y=None):
        """It depends on the fit, on the rows held out, and on the parameter searched."""
        return float(np.sin(output(model, X) + model[0].transform(X)[0, 0]).mean())

    pipeline, folds = make_pipeline(StandardScaler(), choice.estimator), KFold(2)
    grid = {"standardscaler__with_mean": [True, False]}
    search = GridSearchCV(pipeline, grid, cv=folds, scoring=score, error_score="raise")
    search.fit(choice.X, choice.y)
    train, test = next(folds.split(choice.X))
    for with_mean, found in zip(
        (True, False), search.cv_results_["split0_test_score"], strict=True
    ):
        model = clone(pipeline).set_params(standardscaler__with_mean=with_mean)
        model.fit(choice.X[train], None if choice.y is None else choice.y[train])
        assert found == pytest.approx(score(model, choice.X[test]))
    expected = fitted_output(pipeline.set_params(**search.best_params_), choice.X, choice.y)
    assert_allclose(output(search, choice.X), expected)


def test_kernels_stay_within_bounds():
    """The checks are in the code before it is optimised, so that slow step can be left out."""
    environment = os.environ | {"NUMBA_BOUNDSCHECK": "1", "NUMBA_OPT": "0"}
    gram = Path(__file__).parents[1] / "core" / "test_gram.py"
    tests = [f"{__file__}::test_thread_count_and_memory_order_do_not_matter"]
    tests += [f"{gram}::test_kernel_matches_numpy"]
    command = [sys.executable, "-m", "pytest", "-q", "-p", "no:cacheprovider", *tests]
    run = subprocess.run(command, env=environment, capture_output=True, text=True)
    assert run.returncode == 0, run.stdout[-3000:]


def test_parameters_are_documented_keywords_and_seeds_are_fixed(choice):
    for name, parameter in inspect.signature(type(choice.estimator)).parameters.items():
        assert parameter.kind is parameter.KEYWORD_ONLY
        assert re.search(rf"^ *(\w+, )*{name}\b(,| :|$)", choice.estimator.__doc__, re.M)
    assert choice.estimator.get_params().get("random_state", 0) == 0
    with pytest.raises(NotFittedError):
        choice.estimator.summary()


def test_fits_from_concurrent_threads_agree_and_restore_blas(every_choice):
    expected = list(map(usual_output, CHOICES))
    blas_threads = [library["num_threads"] for library in threadpool_info()]
    with ThreadPoolExecutor(6) as pool:
        found = list(pool.map(lambda job: fitted_output(*job), every_choice * 2))
    for result, alone in zip(found, expected * 2, strict=True):
        assert_allclose(result, alone, atol=1e-7)
    assert [library["num_threads"] for library in threadpool_info()] == blas_threads


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
@pytest.mark.parametrize(
    "method", sorted({"fork", "spawn"} & {*multiprocessing.get_all_start_methods()})
)
def test_worker_processes_agree_and_take_one_core_each(every_choice, method, monkeypatch):
    for variable in ("OBLONG_NUM_THREADS", "OMP_NUM_THREADS"):
        monkeypatch.delenv(variable, raising=False)
    expected = list(map(usual_output, CHOICES))
    assert list(map_threads(abs, [-1, -2])) == [1, 2]  # The parent's pool is now running.
    with ProcessPoolExecutor(1, multiprocessing.get_context(method)) as pool:
        assert pool.submit(n_threads).result(120) == 1
        for (estimator, X, y), alone in zip(every_choice, expected, strict=True):
            assert_allclose(
                output(pool.submit(estimator.fit, X, y).result(120), X), alone, atol=1e-7
            )


def test_seeds_may_be_numpy_generators_but_not_negative(choice):
    if "random_state" not in choice.estimator.get_params():
        pytest.skip("the fit draws nothing at random")
    for make in (np.random.RandomState, np.random.default_rng):
        first, second = (
            fitted_output(choice.estimator.set_params(random_state=make(3)), choice.X, choice.y)
            for _ in range(2)
        )
        assert_array_equal(first, second)
    with pytest.raises(oblong.InputError, match="random_state"):
        choice.estimator.set_params(random_state=-1).fit(choice.X, choice.y)


def fit_until(choice, last_call):
    """Raise Ctrl-C's error as that call into the package starts. Otherwise, count the calls."""
    calls = count()

    def watch(frame, event, argument):
        if frame.f_globals.get("__name__", "").startswith("oblong") and next(calls) == last_call:
            raise KeyboardInterrupt

    sys.settrace(watch)
    try:
        choice.estimator.fit(choice.X, choice.y)
    finally:
        sys.settrace(None)
    return next(calls)


@pytest.mark.filterwarnings("ignore::pytest.PytestUnraisableExceptionWarning")
def test_ctrl_c_leaves_an_estimator_that_can_fit_again(choice):
    expected = usual_output(choice.name)
    blas_threads = [library["num_threads"] for library in threadpool_info()]
    for last_call in np.linspace(0, fit_until(choice, None) - 1, 12, dtype=int):
        with suppress(KeyboardInterrupt):
            fit_until(choice, last_call)
    gc.collect()
    assert [library["num_threads"] for library in threadpool_info()] == blas_threads
    assert_allclose(output(choice.estimator.fit(choice.X, choice.y), choice.X), expected)
