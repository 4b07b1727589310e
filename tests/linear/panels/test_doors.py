"""Absorbed effects and instruments through estimators, files, commands, saved models and Dask."""

import json
import pickle

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose

import oblong
from oblong.cli import main
from tests.tables.test_dask import client  # noqa: F401

EFFECTS = "y ~ x0 + x1 | worker + firm + region:day"
INSTRUMENTED = "y ~ x1 + [x0 ~ z0 + z1] | worker + firm"
pytestmark = pytest.mark.usefixtures("small_chunks")


def assert_same(model, expected):
    pd.testing.assert_frame_equal(model.tidy(), expected.tidy(), rtol=1e-9)
    pd.testing.assert_frame_equal(model.effects(), expected.effects(), atol=1e-8)


@pytest.mark.parametrize("formula", [EFFECTS, INSTRUMENTED])
def test_frames_files_and_dask_agree(formula, panel, tmp_path, client):  # noqa: F811
    import dask.dataframe as dd

    keywords = {"weights": "w", "clusters": "region"}
    expected = oblong.fit(formula, panel, **keywords)
    panel.to_csv(text := tmp_path / "panel.csv", index=False)
    panel.to_parquet(typed := tmp_path / "panel.parquet")
    for data in (pl.from_pandas(panel), text, typed, dd.from_pandas(panel, npartitions=3)):
        assert_same(oblong.fit(formula, data, **keywords), expected)
    assert_same(oblong.fit(formula, text, scheduler=client, **keywords), expected)


def test_the_estimator(panel):
    X, keys = panel[["x0", "x1"]], panel[["day", "worker", "firm"]]
    expected = oblong.fit("y ~ x0 + x1", panel, absorb=list(keys), weights="w")
    model = oblong.LeastSquares().fit(X, panel.y, panel.w, absorb=keys)
    assert_same(model, expected)
    assert model.summary().extras["errors"] == "Clustered by worker"
    assert "no clusters were named" in model.summary().facts["Why these errors"]
    assert_allclose(model.predict(X, absorb=keys.iloc[:, ::-1]), expected.predict(panel))
    assert model.score(X, panel.y, panel.w, absorb=keys) == pytest.approx(expected.score(panel))
    assert_same(pickle.loads(pickle.dumps(model)), model)
    for call, message in (
        (lambda: model.predict(X), "needs a level of each"),
        (lambda: model.predict_interval(X), "no prediction intervals"),
        (lambda: model.partial_fit(X, panel.y), "cannot be extended"),
        (lambda: oblong.LeastSquares().fit(X, panel.y).effects(), "absorbed no category"),
    ):
        with pytest.raises(oblong.InputError, match=message):
            call()


def test_effects_are_normalised_as_they_say(panel):
    model = oblong.fit("y ~ x0 | year + firm", panel)
    dummies = oblong.fit("y ~ 0 + C(firm) + C(year) + x0", panel).tidy().estimate.to_numpy()
    effects = model.effects().set_index("category")
    years, firms = effects.loc["year"], effects.loc["firm"]
    assert years.level.tolist() == list("0123456789")
    assert {*years.normalisation, *firms.normalisation} == {
        "includes the constant",
        "averages zero over the rows",
    }
    assert_allclose(years.effect.iloc[1:] - years.effect.iloc[0], dummies[10:19])
    assert_allclose(firms.effect + years.effect.iloc[0], dummies[:10])
    assert firms.effect @ firms.n_rows == pytest.approx(0, abs=1e-9)


@pytest.mark.parametrize("formula", [EFFECTS, INSTRUMENTED])
def test_saved_models_predict_and_name_unseen_levels(formula, panel, tmp_path):
    panel["firm"] = panel.firm.replace("firm 1", "Société, 一")
    model = oblong.fit(formula, panel)
    oblong.save(model, tmp_path / "model.npz")
    loaded = oblong.load(tmp_path / "model.npz")
    assert_same(loaded, model)
    assert repr(loaded.summary()) == repr(model.summary())
    new = panel.drop(columns=["y", "z0", "z1"]).astype({"worker": float})
    new.loc[0, "firm"] = None
    assert_allclose(loaded.predict(new), np.append(np.nan, model.predict(panel)[1:]))
    assert np.isnan(loaded.predict(new[:1])).all()
    new.loc[5, "firm"] = "newcomer"
    with pytest.raises(oblong.InputError, match="no level 'newcomer' of firm"):
        loaded.predict(new)


def test_commands(panel, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    panel.to_csv("panel.csv", index=False)
    model = oblong.fit(EFFECTS, panel)
    options = "--y y --x x0,x1 --absorb worker,firm,region:day --out e.csv --save m.npz --json"
    assert not main(["regress", "panel.csv", *options.split(), "--report", "page.html"])
    printed = json.loads(capsys.readouterr().out)
    assert printed["absorbed"] == ["worker", "firm", "region:day"]
    assert printed["within_r_squared"] == pytest.approx(model.within_r_squared_)
    assert_allclose(pd.DataFrame(printed["coefficients"]).std_error, model.std_errors_, 1e-9)
    assert_allclose(pd.read_csv("e.csv").effect, model.effects().effect, atol=1e-8)
    assert not main(["predict", "m.npz", "panel.csv", "--out", "p.csv"])
    assert_allclose(pd.read_csv("p.csv").prediction, model.predict(panel), atol=1e-8)
    capsys.readouterr()
    assert not main(["regress", "panel.csv", "--formula", INSTRUMENTED, "--json"])
    assert json.loads(capsys.readouterr().out)["first_stage"]["x0"]["df"] == 2
    assert main(["regress", "panel.csv", "--y", "y", "--out", "none.csv"])


@pytest.mark.parametrize(
    ("formula", "keywords", "message"),
    [
        ("y ~ x0 | w", {}, "No row is left to fit: each is alone"),
        ("year ~ x0 | day", {}, "explain the response entirely"),
        ("y ~ I(x0 * 1e-170) | worker + firm", {}, "too small to square"),
        ("y ~ I(x0 * 1e170) | worker + firm", {}, "too large to square"),
        ("y ~ x0 | worker", {"cov_type": "hac"}, "need a period"),
        ("y ~ x0 | worker", {"estimator": oblong.SketchedRegressor()}, "takes no absorb"),
    ],
)
def test_refusals(panel, formula, keywords, message):
    with pytest.raises(oblong.InputError, match=message):
        oblong.fit(formula, panel, **keywords)
