"""Predictions, bad input, and the ways that data reaches the estimators."""

import json
import pickle

import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.stats import norm
from sklearn.base import clone
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import check_estimator

import oblong
from oblong import AdaptiveLasso, DataWarning, InputError, RandomCoefficientRegressor
from oblong.cli import main
from oblong.simulate import random_slopes

ESTIMATORS = [
    RandomCoefficientRegressor(),
    RandomCoefficientRegressor(method="adaptive-lasso", sparse_means=True),
    AdaptiveLasso(),
]
DATA = random_slopes(70_000, 3, shocks="exponential")
FRAME = pd.DataFrame(DATA.X, columns=["a", "b", "c"]).assign(y=DATA.y)


def fit(X, y):
    return RandomCoefficientRegressor().fit(X, y)


def numbers(model):
    return model.tidy().select_dtypes("number").drop(columns="p_value").to_numpy()


@pytest.fixture(scope="module")
def model():
    return fit(DATA.X, DATA.y)


@pytest.fixture(scope="module")
def csv(tmp_path_factory):
    path = tmp_path_factory.mktemp("slopes") / "rows.csv"
    pl.DataFrame(FRAME.to_dict("list")).write_csv(path)
    return path


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.SkipTestWarning")
@pytest.mark.parametrize("estimator", ESTIMATORS, ids=repr)
def test_scikit_learn_contract(estimator):
    check_estimator(estimator)


def test_grid_search_over_a_pipeline():
    pipeline = make_pipeline(StandardScaler(), RandomCoefficientRegressor())
    grid = {"randomcoefficientregressor__method": ["weighted", "adaptive-lasso"]}
    search = GridSearchCV(pipeline, grid, cv=2).fit(DATA.X[:2000], DATA.y[:2000])
    assert search.best_score_ == pytest.approx(5 / (5 + 6.25), abs=0.06)


def test_normal_intervals_follow_the_fitted_variance(model):
    X = np.array([[0, 0, 0], [3, -2, 1.0]])
    design = np.column_stack([np.ones(2), X])
    variances = np.einsum("ij,jk,ik->i", design, model.covariance_, design)
    expected = model.predict(X)[:, None] + np.sqrt(variances)[:, None] * norm.ppf([0.05, 0.95])
    limits = model.predict_interval(X, 0.9)
    assert_allclose(limits, expected, rtol=1e-3)
    # At the origin, the rest of the width is the intercept's sampling error.
    extra = (np.ptp(limits[0]) / (2 * norm.ppf(0.95))) ** 2 - variances[0]
    assert extra == pytest.approx(model.tidy().std_error[0] ** 2)


def test_empirical_intervals_have_equal_tails_under_skew(model):
    new = random_slopes(50_000, 3, shocks="exponential", random_state=1)
    low, high = model.predict_interval(new.X, 0.9, distribution="empirical").T
    assert_allclose([np.mean(new.y < low), np.mean(new.y > high)], 0.05, atol=0.005)
    ratio = np.diff(model.predict_interval(new.X, 0.9, distribution="any")) / np.diff(
        model.predict_interval(new.X, 0.9)
    )
    assert_allclose(ratio, 10**0.5 / norm.ppf(0.95))


def test_row_coefficients_reproduce_y_with_the_stated_error(model):
    predicted = model.predict_coefficients(DATA.X, DATA.y)
    design, means = np.column_stack([np.ones(len(DATA.X)), DATA.X]), model.tidy().estimate.values
    loadings = design @ model.covariance_
    shares = (DATA.y - design @ means) / (loadings * design).sum(axis=1)
    assert_allclose(predicted, means + loadings * shares[:, None], atol=1e-10)
    assert_allclose((predicted * design).sum(axis=1), DATA.y, atol=1e-10)

    realised = np.square(predicted - DATA.coefficients).mean(axis=0)
    stated = np.square(model.predict_coefficient_errors(DATA.X)).mean(axis=0)
    assert_allclose(realised, stated, rtol=0.1, atol=1e-3)


def test_summary(model):
    table = model.tidy()
    assert list(table.term) == ["Intercept", "x0", "x1", "x2"]
    assert list(table.verdict[1:]) == ["varies", "varies", "not shown to vary"]
    truth = np.sqrt(DATA.covariance.diagonal())
    assert ((table.sd_low <= truth) & (truth <= table.sd_high)).all()
    assert model.summary().finding.startswith("Slopes that vary between rows: 'x0', 'x1'. ")
    assert model.summary().warnings == []


@pytest.mark.parametrize(
    "convert",
    [np.asfortranarray, pd.DataFrame, pl.DataFrame, lambda X: np.repeat(X, 2, axis=1)[:, ::2]],
)
def test_layouts_give_one_result_and_stay_unchanged(model, convert):
    X = convert(DATA.X)
    other = fit(X, DATA.y)
    assert_allclose(numbers(other), numbers(model), rtol=1e-9)
    assert_allclose(other.predict_interval(X), model.predict_interval(DATA.X), atol=1e-9)
    assert_array_equal(np.asarray(X), DATA.X)


def test_thread_count_changes_nothing(monkeypatch):
    results = []
    for count in "13":
        monkeypatch.setenv("OBLONG_NUM_THREADS", count)
        results.append(numbers(fit(DATA.X, DATA.y)))
    assert_array_equal(*results)


@pytest.mark.parametrize("estimator", ESTIMATORS, ids=repr)
def test_files_and_dask_equal_memory(estimator, csv, tmp_path):
    expected = numbers(oblong.fit("y ~ a + b + c", FRAME, estimator))
    for number, start in enumerate(range(0, len(FRAME), 23_333)):  # The last file has one row.
        FRAME[start : start + 23_333].to_csv(tmp_path / f"{number}.csv", index=False)
    for source in (csv, str(tmp_path / "*.csv"), dd.from_pandas(FRAME, npartitions=5)):
        assert_allclose(numbers(oblong.fit("y ~ a + b + c", source, estimator)), expected, 1e-8)
    on_dask = clone(estimator).fit(da.from_array(DATA.X, (9000, 3)), da.from_array(DATA.y, 9000))
    assert_allclose(numbers(on_dask), expected, 1e-8)


@pytest.mark.parametrize("estimator", ESTIMATORS[::2], ids=repr)
def test_models_are_saved_whole_and_small(estimator, tmp_path):
    X = np.column_stack([DATA.X, DATA.X[::-1, 0] > 0])
    model = clone(estimator).fit(X, DATA.y)
    oblong.save(model, tmp_path / "model.oblong")
    assert repr(oblong.load(tmp_path / "model.oblong").summary()) == repr(model.summary())
    assert len(pickle.dumps(model)) < 10_000


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda f: f.assign(c=0.1), "Constant column.*'c'"),
        (lambda f: f.assign(c=f.a - 2 * f.b), "collinear with earlier ones: 'c'"),
        (lambda f: f.assign(c=f.a + 1e-6 * f.c), "Nearly collinear.*'a', 'c'"),
        (lambda f: f.assign(y=1e3 + f.a / 3), "exact fit"),
        (lambda f: f.assign(y=2.5), "exact fit"),
        (lambda f: f.assign(y=f.y * 1e120), "Rescale"),
        (lambda f: f[:4], "too few rows"),
        (lambda f: f[:5], "too few rows"),
        (lambda f: f.assign(b=f.b.where(f.index != 7)), "'b' holds NaN at row 7"),
    ],
)
def test_bad_tables_are_refused(change, message):
    frame = change(FRAME[:500])
    with pytest.raises(InputError, match=message):
        fit(frame.drop(columns="y"), frame.y)


def test_limits_on_rows_and_regressors():
    data = random_slopes(200, 101)
    with pytest.raises(InputError, match="101 regressors, and the limit is 100"):
        fit(data.X, data.y)
    with pytest.raises(InputError, match="231 variances and covariances, and there are only 200"):
        fit(data.X[:, :20], data.y)
    with pytest.warns(DataWarning, match="200 rows are few for 21"):
        fit(data.X[:, :5], data.y)


def test_a_toy_table_gives_means_and_refuses_the_rest():
    with pytest.warns(DataWarning, match="Only the means"):
        model = fit(DATA.X[:9], DATA.y[:9])
    design = np.column_stack([np.ones(9), DATA.X[:9]])
    assert_allclose(model.coef_, np.linalg.lstsq(design, DATA.y[:9])[0][1:])
    for ask in (lambda: model.covariance_, lambda: model.predict_interval(DATA.X)):
        with pytest.raises(InputError, match="too few rows"):
            ask()


def test_bad_options_and_new_rows_are_refused(model):
    for options in ({"method": "lasso"}, {"alpha": -1}, {"sparse_means": "no"}, {"random": []}):
        with pytest.raises(InputError, match=next(iter(options))):
            RandomCoefficientRegressor(**options).fit(DATA.X, DATA.y)
    with pytest.raises(InputError, match="level"):
        model.predict_interval(DATA.X, 95)
    with pytest.raises(InputError, match="'x2' holds infinity at row 1"):
        model.predict_interval([[0, 0, 0], [0, 0, np.inf]])
    with pytest.raises(InputError, match="offset"):
        oblong.fit("y ~ a", FRAME.assign(w=2.0), RandomCoefficientRegressor(), offset="w")


def test_command_prints_json(model, csv, capsys):
    assert main(["slopes", str(csv), "--y", "y", "--json"]) == 0
    printed = json.loads(capsys.readouterr().out)
    assert printed["n_obs"] == len(FRAME)
    assert [row["verdict"] for row in printed["coefficients"]] == list(model.tidy().verdict)
    assert_allclose(printed["covariance"], model.covariance_)


def test_command_saves_a_model_and_each_rows_coefficients(model, csv, tmp_path, capsys):
    saved, out = tmp_path / "model.oblong", tmp_path / "out.csv"
    assert main(["slopes", str(csv), "--y", "y", "--save", str(saved), "--out", str(out)]) == 0
    assert "Slopes that vary between rows: 'a', 'b'." in capsys.readouterr().out
    assert_allclose(oblong.load(saved).predict(FRAME), model.predict(DATA.X), atol=1e-9)
    written = pd.read_csv(out)[["coef_Intercept", "coef_a", "coef_b", "coef_c"]]
    assert_allclose(written, model.predict_coefficients(DATA.X, DATA.y), atol=1e-9)


@pytest.mark.parametrize(
    ("n_rows", "formula", "message"),
    [
        (9, "y ~ a + b + c", "too few rows"),
        (99, "y ~ a - 1", "intercept"),
        (99, "y ~ 1", "regressor"),
    ],
)
def test_command_refuses_in_one_line(n_rows, formula, message, tmp_path, capsys):
    path, saved = tmp_path / "rows.csv", tmp_path / "model.oblong"
    FRAME[:n_rows].to_csv(path, index=False)
    assert main(["slopes", str(path), "--formula", formula, "--save", str(saved)]) == 1
    (line,) = capsys.readouterr().err.splitlines()
    assert message in line
    assert not saved.exists()
