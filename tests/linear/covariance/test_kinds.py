"""Each kind of errors against R or a plain slow version, through every door."""

import json
from functools import cache
from pathlib import Path

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import oblong
from oblong import InputError, LeastSquares
from oblong.cli import main
from tests.linear.covariance import write_reference
from tests.linear.covariance.write_reference import CASES, WAGES

REFERENCE = json.loads(Path(__file__).with_name("reference.json").read_text())
table = cache(write_reference.table)


@pytest.mark.parametrize("case", CASES)
def test_errors_match_r_in_memory_from_files_and_on_dask(case, tmp_path):
    name, formula, keywords, _ = CASES[case]
    frame = table(name)
    for k in range(3):
        frame.iloc[k::3].to_csv(tmp_path / f"{k}.csv", index=False)
    for data in (frame, tmp_path / "*.csv", dd.from_pandas(frame.select_dtypes("number"), 3)):
        model = oblong.fit(formula, data, **keywords)
        assert_allclose(model.std_errors_, REFERENCE[case], rtol=1e-8)
    oblong.save(model, tmp_path / "model")
    assert str(oblong.load(tmp_path / "model").summary()) == str(model.summary())


def test_the_command_and_the_estimator_take_clusters_periods_and_lags(tmp_path, capsys):
    frame = table("wagepan")
    frame.to_csv(path := tmp_path / "t.csv", index=False)
    flags = ["--cov", "hac", "--time", "year", "--clusters", "nr", "--lags", "2", "--json"]
    assert main(["regress", str(path), "--formula", WAGES, *flags]) == 0
    printed = json.loads(capsys.readouterr().out)
    errors = [row["std_error"] for row in printed["coefficients"]]
    assert_allclose(errors, REFERENCE["panel Newey-West"], rtol=1e-8)
    assert printed["errors"] == "Newey-West (2 lags)"
    model = LeastSquares(cov_type="cluster")
    model.fit(frame[["educ", "union", "exper"]], frame.lwage, clusters=frame[["nr", "year"]])
    assert_allclose(model.std_errors_, REFERENCE["two-way"], rtol=1e-8)
    assert model.summary().facts["Clusters"] == "nr (545), year (8)"


@pytest.mark.parametrize(
    "spell",
    [
        lambda year: pd.to_datetime(year.astype(str) + "-03-01"),
        lambda year: pd.to_datetime(year * 900, unit="s", utc=True).dt.tz_convert("Asia/Tokyo"),
        lambda year: "2020m" + (year - 1975).astype(str),
        lambda year: pd.to_datetime(year.astype(str)).dt.to_period("Q"),
        lambda year: pd.to_datetime(year.astype(str)).dt.to_period("W"),
        lambda year: (year - 1984) / 4,
    ],
)
def test_periods_are_put_in_order_however_they_are_written(spell):
    frame = table("wagepan").assign(when=lambda rows: spell(rows.year))
    model = oblong.fit(WAGES, frame, cov_type="hac", time="when")
    assert_allclose(model.std_errors_, REFERENCE["Driscoll-Kraay"], rtol=1e-8)


def test_the_jackknife_equals_refitting_even_with_a_dummy_for_one_cluster():
    rng = np.random.default_rng(0)
    group = rng.integers(9, size=300)
    X, y = np.c_[rng.lognormal(size=(300, 3)), group == 0], rng.normal(size=300)
    design = np.c_[np.ones(300), X]
    whole = np.linalg.lstsq(design, y)[0]
    for clusters, given in ((group, group), (np.arange(300), None)):
        fits = [np.linalg.lstsq(design[clusters != g], y[clusters != g])[0] for g in set(clusters)]
        expected = np.sqrt(np.square(fits - whole).sum(axis=0) * (1 - 1 / len(fits)))
        found = LeastSquares(cov_type="jackknife").fit(X, y, clusters=given).std_errors_
        assert_allclose(found[:-1], expected[:-1], rtol=1e-9)
        assert np.isnan(found[-1]) == (given is not None)


@pytest.mark.parametrize("weights", [None, "w"])
@pytest.mark.parametrize(
    "keywords",
    [
        *({"cov_type": kind} for kind in ("auto", "classical", "hc1", "hc3", "jackknife")),
        *({"cov_type": kind, "clusters": "g"} for kind in ("auto", "cluster", "jackknife")),
        *({"cov_type": kind, "time": "t"} for kind in ("auto", "hac")),
        {"clusters": ["g", "t"]},
    ],
    ids=str,
)
def test_frequencies_equal_repeating_the_rows(keywords, weights):
    rng, row = np.random.default_rng(1), np.arange(240)
    x = rng.lognormal(size=240)
    columns = {"x": x, "y": x * rng.normal(1, 0.5, 240), "g": row % 12, "t": row // 12}
    frame = pd.DataFrame(columns | {"w": rng.uniform(1, 3, 240), "n": rng.integers(4, size=240)})
    counted = oblong.fit("y ~ x", frame, frequencies="n", weights=weights, **keywords)
    repeated = oblong.fit("y ~ x", frame.loc[row.repeat(frame.n)], weights=weights, **keywords)
    pd.testing.assert_frame_equal(counted.tidy(), repeated.tidy(), rtol=1e-8)
    assert counted.summary().n_obs == frame.n.sum()
    for new in (frame, frame[["x"]]):
        assert_allclose(counted.predict_interval(new), repeated.predict_interval(new))


@pytest.mark.parametrize(
    ("keywords", "cause"),
    [
        ({"cov_type": "hac"}, "need a period"),
        ({"cov_type": "hc1", "time": "year"}, "cannot go with"),
        ({"lags": 2}, "Lags are for"),
        ({"time": "year", "lags": 8}, "only 8 periods"),
        ({"time": "year", "lags": -1}, "whole number"),
        ({"time": "month"}, "no clear place in time"),
        ({"time": "one"}, "at least 2 periods"),
        ({"cov_type": "jackknife", "clusters": ["nr", "year"]}, "one kind of cluster"),
        ({"frequencies": "share"}, "whole numbers"),
    ],
)
def test_what_cannot_be_meant_is_refused(keywords, cause):
    frame = table("wagepan").assign(one=1, share=0.5)
    frame["month"] = np.where(frame.union, "wet", "dry")
    with pytest.raises(InputError, match=cause):
        oblong.fit(WAGES, frame, **keywords)
