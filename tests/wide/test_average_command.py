import json

import numpy as np
import pandas as pd
import pytest

import oblong
from oblong.cli import main
from oblong.simulate import missing_responses

DATA = missing_responses(n_samples=150, n_features=30)
TABLE = pd.DataFrame(DATA.X).add_prefix("g").assign(y=DATA.y)


@pytest.fixture(autouse=True)
def in_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    TABLE.to_csv("genes.csv", index=False)


def run(capsys, options):
    assert main(f"average genes.csv --y y --json {options}".split()) == 0
    result = json.loads(capsys.readouterr().out)
    return result, [row["estimate"] for row in result["coefficients"]]


def test_gives_the_library_fit_and_writes_intervals_for_the_gaps(capsys):
    result, estimates = run(capsys, "--out filled.csv --level 0.8 --save model.npz")
    model, hidden = oblong.ModelAveragingRegressor().fit(DATA.X, DATA.y), np.isnan(DATA.y)
    np.testing.assert_allclose(estimates, [model.intercept_, *model.coef_], atol=1e-9)
    assert (result["n_obs"], result["n_dropped"], result["n_missing"]) == (150, 0, hidden.sum())
    filled = pd.read_csv("filled.csv")
    np.testing.assert_allclose(filled["prediction"], model.predict(DATA.X))
    limits = model.predict_interval(DATA.X[hidden], 0.8, kind="missing")
    np.testing.assert_allclose(filled.loc[hidden, ["lower", "upper"]], limits)
    assert filled.loc[~hidden, "lower"].isna().all()
    np.testing.assert_allclose(oblong.load("model.npz").predict("genes.csv"), filled["prediction"])


def test_only_a_saved_model_gets_an_imputer_for_new_rows(capsys, monkeypatch):
    saved, _ = run(capsys, "--save model.npz")
    assert np.isfinite(oblong.load("model.npz").predict(TABLE.assign(g0=np.nan))).all()
    monkeypatch.delattr("oblong.blocks.method.ImputerMethod")
    assert run(capsys, "--out filled.csv")[0] == saved


def test_options_reach_the_estimator(capsys):
    options = "--method jackknife --constraint simplex --outer-folds 3 --folds 4 --seed 7"
    result, _ = run(capsys, f"{options} --propensity-columns g0,g1")
    model = oblong.ModelAveragingRegressor(
        method="jackknife",
        constraint="simplex",
        n_outer_folds=3,
        n_folds=4,
        random_state=7,
        propensity_columns=[0, 1],
    )
    assert result["cv_error"] == pytest.approx(model.fit(DATA.X, DATA.y).cv_error_)


def test_a_column_of_probabilities_is_not_a_predictor(capsys):
    TABLE.assign(chance=DATA.propensity).to_csv("genes.csv", index=False)
    _, estimates = run(capsys, "--propensity chance")
    model = oblong.ModelAveragingRegressor().fit(DATA.X, DATA.y, DATA.propensity)
    np.testing.assert_allclose(estimates[1:], model.coef_, atol=1e-9)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("--propensity chance", "'chance' has gaps"),
        ("--drop chance --propensity-columns age", "'age'"),
        ("--level 95", "--level must"),
    ],
)
def test_bad_input_writes_nothing(capsys, tmp_path, options, message):
    TABLE.assign(chance=DATA.propensity + 0 * DATA.y).to_csv("genes.csv", index=False)
    assert main(f"average genes.csv --y y --out filled.csv {options}".split()) == 1
    assert message in capsys.readouterr().err
    assert [path.name for path in tmp_path.iterdir()] == ["genes.csv"]


def test_a_formula_keeps_the_rows_without_a_response():
    model = oblong.fit("y ~ .", TABLE, oblong.ModelAveragingRegressor(method="jackknife"))
    assert model.summary().n_obs == 150
    assert model.predict_interval(TABLE, kind="missing").shape == (150, 2)


LABELS = np.where(np.isnan(DATA.y), None, np.where(DATA.y > 0, "case", "control"))


@pytest.mark.parametrize("labels", [LABELS, np.where(np.isnan(DATA.y), np.nan, DATA.y <= 0)])
def test_a_two_valued_response_gets_the_classifier(capsys, labels):
    TABLE.assign(y=labels).to_csv("genes.csv", index=False)
    result, _ = run(capsys, "--out risks.csv --save model.npz --report page.html")
    model = oblong.ModelAveragingClassifier().fit(DATA.X, labels)
    assert result["held_out"]["auc"] == pytest.approx(model.held_out_.auc)
    np.testing.assert_allclose(pd.read_csv("risks.csv").iloc[:, -2:], model.predict_proba(DATA.X))
    assert isinstance(oblong.load("model.npz").estimator_, oblong.ModelAveragingClassifier)


def test_a_few_whole_numbers_get_advice(capsys):
    TABLE.assign(y=np.resize([1, 2, 3], 150)).to_csv("genes.csv", index=False)
    assert main(["average", "genes.csv", "--y", "y"]) == 0
    assert "as classes, give --categories y." in " ".join(capsys.readouterr().out.split())
    result, _ = run(capsys, "--categories y --folds 3 --out risks.csv")
    assert np.sum(result["held_out"]["confusion"], axis=1).tolist() == [50, 50, 50]
    assert list(pd.read_csv("risks.csv"))[-3:] == [f"probability[{k}]" for k in (1, 2, 3)]
    with pytest.raises(oblong.InputError, match="use ModelAveragingClassifier"):
        oblong.fit("y ~ .", TABLE.assign(y=LABELS), oblong.ModelAveragingRegressor())


def test_roles_and_terms_reach_the_estimator(capsys):
    row = np.arange(150)
    table = TABLE.assign(site=np.resize(["a", "b", "c"], 150), w=1 + row % 4, subject=row // 2)
    table.to_csv("genes.csv", index=False)
    _, estimates = run(capsys, "--unpenalized site,g7 --weights w --clusters subject --no-shapes")
    X = np.c_[DATA.X, row % 3 == 1, row % 3 == 2]
    model = oblong.ModelAveragingRegressor(unpenalized=[7, 30, 31], shapes=False)
    model.fit(X, DATA.y, sample_weight=table.w, clusters=table.subject)
    np.testing.assert_allclose(estimates[1:], model.coef_, atol=1e-8)


@pytest.mark.parametrize("share", [0, 0.05])
def test_gaps_in_x_are_filled_at_the_fit_and_at_prediction(capsys, share):
    hidden = np.random.default_rng(0).random(DATA.X.shape)
    TABLE.mask(np.c_[hidden, np.ones(150)] < share).to_csv("genes.csv", index=False)
    result, estimates = run(capsys, "--save model.npz --out filled.csv")
    assert (result["n_obs"], result["n_dropped"]) == (150, 0)
    model = oblong.load("model.npz")
    np.testing.assert_allclose(model.predict("genes.csv"), pd.read_csv("filled.csv").prediction)
    new = TABLE.mask(np.c_[hidden, np.ones(150)] > 0.95)
    assert np.corrcoef(model.predict(new), DATA.signal)[0, 1] > 0.85
    if share:
        filled = oblong.BlockImputer().fit_transform(np.where(hidden < share, np.nan, DATA.X))
        expected = oblong.ModelAveragingRegressor().fit(filled, DATA.y).coef_
        np.testing.assert_allclose(estimates[1:31], expected, atol=1e-7)
        assert f"filled {(hidden < share).sum()} missing" in " ".join(model.summary().notes)


def test_survival_times_get_their_own_average(capsys):
    times, events = np.exp(-DATA.y_complete / 2), np.arange(150) % 4 > 0
    table = TABLE.drop(columns="y").assign(t=np.where(np.arange(150) == 7, np.nan, times), d=events)
    table.to_csv("genes.csv", index=False)
    options = "--unpenalized g1 --max-features 4 --folds 3 --json --out risks.csv --save model.npz"
    formula = ["--formula", "Surv(t, d) ~ .", "--report", "page.html"]
    assert main(["average", "genes.csv", *formula, *options.split()]) == 0
    result, model = json.loads(capsys.readouterr().out), oblong.load("model.npz")
    assert (result["n_missing"], len(result["selected_features"])) == (1, 4)
    assert result["held_out"]["concordance"] > result["unpenalized_held_out"]["concordance"] + 0.1
    np.testing.assert_allclose(model.predict(table), pd.read_csv("risks.csv").prediction)
    assert model.survival(table, [0.5, 1, 2]).shape == (150, 3)
    assert model.score(table) > 0.75


def test_a_short_list_predicts_from_a_file_of_its_own_columns(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    table = TABLE.assign(site=np.tile(["a", "b", "c"], 50))
    estimator = oblong.ModelAveragingRegressor(max_features=3, unpenalized=["g9"], n_folds=3)
    model = oblong.fit("y ~ .", table, estimator)
    panel = table[list(model.selected_features_)]
    panel.to_csv("panel.csv", index=False)
    oblong.save(model, "model.npz")
    assert main(["predict", "model.npz", "panel.csv", "--out", "out.csv"]) == 0
    slopes = model.tidy().set_index("term").estimate
    expected = slopes["Intercept"] + panel @ slopes[panel.columns]
    np.testing.assert_allclose(pd.read_csv("out.csv").prediction, expected)
    assert model.score(panel.assign(y=table.y)) == pytest.approx(model.score(table))
    with pytest.raises(ValueError, match="has no column 'g9'"):
        model.predict(panel.drop(columns="g9"))
