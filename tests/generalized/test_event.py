"""Which level counts as yes, and the names that people bring for families."""

import json

import numpy as np
import pandas as pd
import polars as pl
import pytest
from matplotlib.figure import Figure
from numpy.testing import assert_allclose
from sklearn.base import clone
from sklearn.calibration import CalibratedClassifierCV
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import get_scorer
from sklearn.model_selection import cross_val_score

import oblong
from oblong.cli import main


@pytest.fixture(scope="module")
def study():
    rng = np.random.default_rng(0)
    X = pd.DataFrame(rng.normal(size=(200, 4)), columns=list("abcd"))
    is_case = rng.logistic(size=200) < 2 * X.a
    status = pd.Categorical(np.where(is_case, "case", "control"), ["control", "case"])
    return X.assign(status=status, is_case=is_case, coded=2 - is_case)


def slope(formula, data, **options):
    return oblong.fit(formula, data, family="binomial", **options).coef_[0]


def test_a_declared_order_holds_in_every_format(study, tmp_path):
    expected = slope("is_case ~ a", study)
    study.to_parquet(tmp_path / "t.parquet")
    study.to_feather(tmp_path / "t.feather")
    enum = pl.from_pandas(study).cast({"status": pl.String})
    enum = enum.cast({"status": pl.Enum(["control", "case"])})
    for data in (study, enum, tmp_path / "t.parquet", tmp_path / "t.feather"):
        assert_allclose(slope("status ~ a", data), expected)
    for y in (study.status, enum["status"], pd.Categorical(study.coded, [2, 1])):
        model = oblong.GeneralizedLinearRegressor(family="binomial").fit(study[["a"]], y)
        assert_allclose(model.coef_, expected)
        assert_allclose(model.residuals(study[["a"]], y).sum(), 0, atol=1e-8)


@pytest.mark.parametrize(
    ("response", "event"),
    [("status", "control"), ("coded", 2), ("coded", "2"), ("is_case", False), ("I(coded < 2)", 0)],
)
def test_the_event_turns_the_sign(study, response, event, tmp_path):
    model = oblong.fit(f"{response} ~ a", study, family="binomial", event=event)
    assert_allclose(model.coef_, -slope("is_case ~ a", study))
    oblong.save(model, tmp_path / "m.npz")
    assert_allclose(oblong.load(tmp_path / "m.npz").residuals(study).sum(), 0, atol=1e-8)


def test_an_event_that_is_no_level_is_refused(study):
    with pytest.raises(oblong.InputError, match=r"one of two levels.*'control', 'case'"):
        slope("status ~ a", study, event="Case")
    with pytest.raises(oblong.InputError, match="poisson family takes no event"):
        oblong.fit("coded ~ a", study, family="poisson", event=1)


@pytest.mark.filterwarnings("ignore::oblong.OblongWarning")
@pytest.mark.parametrize(
    "estimator",
    [
        oblong.PenalizedLogistic(),
        oblong.ModelAveragingClassifier(),
        oblong.ImputedFactorClassifier(n_factors=2),
    ],
)
def test_classifiers_model_the_event_and_keep_sorted_classes(study, estimator):
    X, y = study[list("abcd")], study.status
    for event, sign in ((None, 1), ("control", -1)):
        model = clone(estimator).set_params(event=event).fit(X, y)
        assert list(model.classes_) == ["case", "control"]
        assert model.event_ == (event or "case")
        assert sign * np.ravel(model.coef_)[0] > 0
        assert get_scorer("roc_auc")(model, X, y) > 0.7
        assert model.score(X, y) > 0.65


@pytest.mark.parametrize(
    ("family", "expected"),
    [
        ("Logit", ("binomial", "logit")),
        ("PROBIT", ("binomial", "probit")),
        ("quasi-Poisson", ("poisson", "log")),
        ("Gaussian", (None, None)),
    ],
)
def test_the_names_that_people_bring(study, family, expected, tmp_path, capsys):
    study.to_csv(path := tmp_path / "t.csv", index=False)
    options = ["--formula", "I(2 - coded) ~ a", "--family", family, "--json"]
    assert main(["regress", str(path), *options]) == 0
    printed = json.loads(capsys.readouterr().out)
    assert (printed.get("family"), printed.get("link")) == expected


def test_a_binomial_fit_serves_scorers_and_calibration(study):
    X, y = study[list("abcd")], study.status
    model = oblong.GeneralizedLinearRegressor(family="logit")
    ours, theirs = (
        cross_val_score(each, X, y, scoring="roc_auc")
        for each in (model, LogisticRegression(C=1e9))
    )
    assert_allclose(ours, theirs, atol=0.01)
    calibrated = CalibratedClassifierCV(model).fit(X, y).predict_proba(X)
    assert_allclose(calibrated, model.fit(X, y).predict_proba(X), atol=0.1)
    assert (model.event_, set(model.tidy().event)) == ("case", {"case"})
    assert_allclose(model.predict_proba(X)[:, 0], model.predict(X))
    assert not hasattr(oblong.GeneralizedLinearRegressor(), "predict_proba")
    false, true = oblong.plot(model, Figure().add_subplot(), kind="roc").lines[-1].get_data()
    assert_allclose(np.trapezoid(true, false), get_scorer("roc_auc")(model, X, y), atol=0.002)


@pytest.mark.parametrize("suffix", ["dta", "sav"])
def test_value_labels_name_the_event(study, suffix, tmp_path):
    pyreadstat = pytest.importorskip("pyreadstat")
    data, path = study[["a"]].assign(status=1 + study.is_case), tmp_path / f"t.{suffix}"
    labels = {"status": {1: "control", 2: "case", 9: "refused"}}
    getattr(pyreadstat, f"write_{suffix}")(data, str(path), variable_value_labels=labels)
    expected = slope("is_case ~ a", study)
    for event, name, sign in ((None, "case", 1), ("control", "control", -1), (1, "1", -1)):
        model = oblong.fit("status ~ a", path, family="logit", event=event)
        assert_allclose(model.coef_, sign * expected)
        assert set(model.tidy().event) == {name}
        assert_allclose(model.residuals(path).sum(), 0, atol=1e-8)
