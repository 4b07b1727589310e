"""Formulas give formulaic's own design, although ours is built from chunks."""

import pickle

import formulaic
import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose
from sklearn.linear_model import LogisticRegression, Ridge

import oblong
from oblong import InputError


@pytest.fixture
def path(frame, tmp_path, small_chunks):
    """Sorted, so that no chunk has all the levels or typical values."""
    frame[:] = frame.sort_values(["g", "b"]).set_axis(frame.index)
    frame.to_csv(path := tmp_path / "t.csv", index=False)
    return path


@pytest.mark.parametrize(
    "formula",
    [
        "y ~ .",
        "y ~ . - w - firm",
        "y ~ 0 + a",
        "y ~ 0 + g + h",
        "y ~ a * g",
        "y ~ a:g",
        "y ~ g:h",
        "y ~ g / a",
        "y ~ g * h * a - 1",
        "y ~ (a + b + h) ** 2",
        "log(y) ~ np.sqrt(b) + I(a ** 2) + {a * w}",
        "y ~ C(k) + C(firm) + a",
        "y ~ k + C(k):a",
        "y ~ C(g, contr.treatment(base='south')) + C(k, Treatment(2))",
        "y ~ C(g, contr.sum) * a + C(k, contr.helmert)",
        "y ~ C(g, levels=['south', 'north', 'east'])",
        "y ~ center(b) + scale(a):h + I(center(w) ** 2)",
        "scale(y) ~ scale(log(b)) + standardize(a)",
        "y ~ poly(b, 5) + poly(a, 2):h",
        "y ~ poly(center(k), 3)",
        "y ~ bs(b, df=6) + bs(a, knots=[0], degree=2)",
    ],
)
def test_design_matches_formulaic(formula, frame, path):
    y, X = formulaic.model_matrix(formula, frame, context={})
    expected = np.linalg.lstsq(X, y.iloc[:, 0])[0]
    model = oblong.fit(formula, path)
    assert list(model.tidy().term) == list(X.columns)
    assert_allclose(model.tidy().estimate, expected, rtol=1e-7, atol=1e-12)
    assert_allclose(model.predict(frame[:3]), X[:3] @ expected, rtol=1e-9)


def test_contrasts_may_be_named_without_a_call_as_in_patsy(frame):
    bare, plain = (oblong.fit(f"y ~ C(g{option})", frame) for option in (", Treatment", ""))
    assert_allclose(bare.coef_, plain.coef_)


@pytest.mark.parametrize("formula", ["y ~ cr(b, df=5)", "y ~ poly(a, 3, raw=True)"])
def test_predictions_match_formulaic_beyond_the_range(formula, frame, path):
    y, X = formulaic.model_matrix(formula, frame)
    new = pd.DataFrame({"a": [-9.0, 0.0, 9.0], "b": [-500.0, 40.0, 5000.0]})
    expected = X.model_spec.get_model_matrix(new) @ np.linalg.lstsq(X, y.iloc[:, 0])[0]
    model = oblong.fit(formula, path)
    assert not model.summary().warnings
    assert_allclose(model.predict(new), expected, rtol=1e-8)


def test_any_column_name_works(frame):
    names = {"y": "PM2.5", "a": "dose (mg)", "b": "class", "w": "2020", "g": "a:b"}
    expected = smf.ols("np.log(y) ~ g + a + I(a**2 + 1) + np.log(b) + w", frame).fit().params
    formula = "log(pm2.5) ~ a:b + dose (mg) + I(Q('dose (mg)')^2 + 1) + log(class) + `2020`"
    table = oblong.fit(formula, frame.rename(columns=names)).tidy()
    assert_allclose(table.estimate, expected)
    assert list(table.term[2:]) == [
        *("a:b[T.south]", "dose (mg)", "I(dose (mg) ** 2 + 1)", "log(class)", "2020")
    ]


def test_a_column_name_is_never_code(frame):
    name = "__import__('os').abort()` + `"
    data = frame[["y", "a", "b"]].rename(columns={"a": name})
    assert list(oblong.fit("y ~ . - B", data).tidy().term) == ["Intercept", name]


def test_dropped_rows_stay_aligned_with_weights_and_clusters(frame, path):
    for k, column in enumerate(["y", "a", "g", "w", "firm"]):
        frame.loc[frame.index[k::37], column] = np.nan
    frame.to_csv(path, index=False)
    complete = frame.dropna()
    expected = smf.wls("y ~ g + a + firm", complete, weights=complete.w).fit(
        cov_type="cluster", cov_kwds={"groups": complete.firm.astype(int)}
    )
    for data in (path, frame):
        model = oblong.fit("y ~ g + a + firm", data, weights="w", clusters="firm")
        assert_allclose(model.tidy().estimate, expected.params, rtol=1e-9)
        assert_allclose(model.tidy().std_error, expected.bse, rtol=1e-9)
        assert model.summary().n_dropped == len(frame) - len(complete)
    everything = oblong.fit("y ~ .", path, weights="w", clusters="firm", drop=["g", "h"])
    assert list(everything.tidy().term) == ["Intercept", "a", "b", "k"]


@pytest.mark.parametrize(
    "estimator",
    [
        oblong.LeastSquares(cov_type="hc3"),
        oblong.DataAveragingRegressor(refine=False),
        oblong.SketchedRegressor(sketch="uniform", sketch_size=100),
        oblong.SketchedRegressor(sketch="iboss", sketch_size=100),
        oblong.RandomCoefficientRegressor(),
    ],
    ids=repr,
)
def test_streaming_equals_memory(estimator, frame, path):
    frame.loc[frame.index[::50], "a"] = np.nan
    frame.to_csv(path, index=False)
    streamed = oblong.fit("y ~ a + b + w", path, estimator)
    assert not hasattr(estimator, "result_")
    complete = frame.dropna()
    expected = estimator.fit(complete[["a", "b", "w"]], complete.y)
    pd.testing.assert_frame_equal(streamed.tidy(), expected.tidy(), rtol=1e-6)


def test_predictions_keep_their_rows(frame, path):
    model, expected = oblong.fit("y ~ g + a", path), smf.ols("y ~ g + a", frame).fit()
    limits = expected.get_prediction(frame).conf_int(obs=True, alpha=0.1)
    frame.loc[frame.index[100:400], "a"] = np.nan
    limits[100:400] = np.nan
    frame.drop(columns="y").to_csv(path, index=False)
    assert_allclose(model.predict_interval(path, 0.9), limits)
    assert_allclose(pickle.loads(pickle.dumps(model)).predict(path), limits.mean(axis=1))
    assert model.predict_interval(frame[:0]).shape == (0, 2)
    assert np.isnan(model.predict(frame[100:102])).all()


def test_unseen_level_is_named(frame):
    frame.loc[0, ["g", "y"]] = "west", np.nan
    model = oblong.fit("y ~ g", frame)
    with pytest.raises(InputError, match=r"row 1: g is 'west'.*'east', 'north', 'south'"):
        model.predict(frame)


def test_levels_of_frames_and_files_agree(frame, path):
    frame = frame.assign(flag=frame.a > 0, k=frame.k.astype(float))
    model = oblong.fit("y ~ C(k) + C(flag) + flag:b", frame)
    frame.astype({"k": int}).to_csv(path, index=False)
    assert_allclose(model.predict(path), model.predict(frame))


def test_declared_order_of_levels_is_kept(frame):
    frame["g"] = pd.Categorical(frame.g, ["unused", "south", "north", "east"])
    assert list(oblong.fit("y ~ g", frame).tidy().term[1:]) == ["g[T.north]", "g[T.east]"]


def test_lookalike_levels_are_pointed_out(frame):
    frame.loc[:3, "g"] = "North"
    with pytest.warns(oblong.DataWarning, match="'North', 'north'"):
        oblong.fit("y ~ g", frame)


def test_callers_functions_and_constants(frame, path):
    def hinge(x, at):
        return np.maximum(x - at, 0)

    cutoff = 0.5
    expected = smf.ols("y ~ hinge(a, cutoff) + I(1.0 * (g == 'east'))", frame).fit()
    model = oblong.fit("y ~ hinge(a, at=cutoff) + I(g == 'east')", path)
    assert_allclose(model.tidy().estimate, expected.params)
    assert hinge(1, cutoff) == 0.5


def test_other_libraries_estimators(frame):
    X = frame[["a", "b"]].to_numpy()
    ridge = oblong.fit("y ~ a + b", frame, Ridge(), weights="w")
    assert_allclose(ridge.predict(frame), Ridge().fit(X, frame.y, frame.w).predict(X))
    logistic = oblong.fit("h ~ a + b", frame, LogisticRegression())
    assert list(logistic.predict(frame)) == list(LogisticRegression().fit(X, frame.h).predict(X))


@pytest.mark.parametrize(
    ("formula", "message"),
    [
        ("y ~ a +", "Cannot read the formula"),
        ("y ~ a | g | h", r"one \|"),
        ("y ~ a + a^2", r"as I\(x\^2\)"),
        ("y ~ exp(a) ** 2", r"as I\(x\^2\)"),
        ("a + b", "Name the response"),
        ("y + a ~ b", "one response"),
        ("y ~ y + a", "is the response"),
        ("g ~ a", "column 'g' holds"),
        ("y ~ log(frim)", "Did you mean 'firm'"),
        ("y ~ . - frim", "Did you mean 'firm'"),
        ("y ~ shift(a)", "'shift', which is not a known function"),
        ("y ~ log(k)", r"row \d+: log\(k\) has no finite value where k is 0"),
        ("y ~ log(g)", "'g' holds text"),
        ("y ~ log(b, a)", "takes 1 argument"),
        ("y ~ I(a - np.mean(a))", "depends on other rows"),
        ("y ~ np.cumsum(a)", "depends on other rows"),
        ("y ~ poly(k, 4)", "more than 4 different values"),
        ("y ~ poly(a, 10000000)", "at most 20"),
        ("y ~ bs(a, df=10000000)", "at most 5,000"),
        ("y ~ C(g, Treatment('west'))", "Cannot code"),
        ("y ~ C(g, 2)", "Cannot code"),
        ("y ~ C(a):C(b)", "at most 5,000"),
        ("y ~ (a + b + k + g + h + w) ** 40", "too many terms"),
    ],
)
def test_bad_formulas_name_the_cause(formula, message, frame):
    before = frame.copy()
    with pytest.raises(InputError, match=message):
        oblong.fit(formula, frame)
    pd.testing.assert_frame_equal(frame, before)


def test_bad_roles(frame):
    for options, message in [
        ({"weights": "a"}, r"row \d+: the weight 'a' is -"),
        ({"weights": frame.w}, "name of a column"),
        ({"clusters": "firm", "estimator": oblong.LeastSquares(cov_type="hc1")}, "cov_type"),
    ]:
        with pytest.raises(InputError, match=message):
            oblong.fit("y ~ b", frame, **options)


def test_dates_are_not_turned_into_dummies(frame):
    with pytest.raises(InputError, match="column 'day' holds datetime"):
        oblong.fit("y ~ .", frame.assign(day=pd.to_datetime(frame.k, unit="D")))
