import json
import os
import signal
import subprocess
import sys
import time

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose

import oblong
from oblong.cli import main

X = ["dose (mg)", "size, cm"]


@pytest.fixture
def frame(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    rng = np.random.default_rng(0)
    table = pd.DataFrame(rng.normal(size=(2000, 2)), columns=X)
    table["PM2.5"] = table @ [1, -2] + rng.normal(size=2000)
    table = table.assign(w=rng.uniform(1, 2, 2000), site=rng.integers(0, 50, 2000))
    table.to_csv("t.csv", index=False)
    return table


def regress(capsys, *arguments):
    assert main(["regress", *map(str, arguments), "--json"]) == 0
    result = json.loads(capsys.readouterr().out)
    return result, pd.DataFrame(result["coefficients"])


@pytest.mark.parametrize("cov", ["classical", "hc0", "hc1", "hc2", "hc3", "cluster"])
def test_every_covariance_matches_statsmodels(cov, frame, capsys):
    options = ["--clusters", "site"] if cov == "cluster" else ["--cov", cov, "--drop", "site"]
    result, table = regress(capsys, "--y", "pm2.5", "--weights", "w", *options, "t.csv")
    expected = sm.WLS(frame["PM2.5"], sm.add_constant(frame[X]), frame.w).fit(
        cov_type={"classical": "nonrobust"}.get(cov, cov),
        cov_kwds={"groups": frame.site} if cov == "cluster" else None,
    )
    assert (result["n_obs"], result["n_dropped"], result["warnings"]) == (2000, 0, [])
    assert list(table.term) == ["Intercept", *X]
    assert_allclose(table[["estimate", "std_error"]], np.c_[expected.params, expected.bse], 1e-9)


@pytest.mark.parametrize(
    ("method", "estimator"),
    [
        ("averaging", oblong.DataAveragingRegressor()),
        ("averaging-unrefined", oblong.DataAveragingRegressor(refine=False)),
        *(
            (sketch, oblong.SketchedRegressor(sketch=sketch))
            for sketch in ["iboss", "iboss-independent", "uniform", "leverage", "srht", "vanilla"]
        ),
    ],
)
def test_methods_match_their_estimators(method, estimator, frame, capsys):
    options = ["--x", ",".join(X), "--method", method, "--save", "m.npz"]
    _, table = regress(capsys, "t.csv", "--y", "PM2.5", *options)
    expected = estimator.fit(frame[X], frame["PM2.5"])
    assert_allclose(table.estimate, expected.tidy().estimate, rtol=1e-8)
    assert oblong.load("m.npz").estimator_.get_params() == estimator.get_params()


def test_beijing_air_quality(public_data, capsys):
    files, x = sorted(public_data.glob("beijing/*.csv")), "PM10,SO2,NO2,CO,O3,TEMP,PRES,DEWP"
    result, table = regress(capsys, *files, "--y", "PM2.5", "--x", x)
    data = pd.concat(pd.read_csv(file, usecols=["PM2.5", *x.split(",")]) for file in files).dropna()
    expected = sm.OLS(data["PM2.5"], sm.add_constant(data[x.split(",")])).fit(cov_type="HC1")
    assert (result["n_obs"], result["n_dropped"]) == (len(data), 420_768 - len(data))
    assert_allclose(table[["estimate", "std_error"]], np.c_[expected.params, expected.bse], 1e-8)


@pytest.mark.parametrize(
    ("arguments", "status", "message"),
    [
        ("t.csv", 1, "Name the response"),
        ("t.csv --y sight", 1, "t.csv has no column 'sight'. Did you mean 'site'?"),
        ("absent.csv --y w", 1, "There is no file absent.csv"),
        ("t.csv --y w --method best", 2, "best"),
        ("t.csv --y w --cov cluster", 1, "give --clusters"),
        ("t.csv --y w --clusters site --cov hc1", 1, "cannot go with"),
        ("t.csv --y w --sketch-size 5", 1, "takes no --sketch-size"),
        ("t.csv --y w --method iboss --weights site", 1, "weights"),
        ("t.csv --y w --formula w~site", 1, "not both"),
        ("t.csv --y w --encoding klingon", 1, "not a known encoding"),
        ("t.csv --y w --save ./t.csv", 1, "also an input"),
        ("t.csv --y w --report link.csv", 1, "also an input"),
        ("t.csv --y w --save a --report a", 1, "different files"),
        ("t.csv --y w --save nowhere/m.npz", 1, "does not exist"),
        ("t.csv --formula w~np.cos(np.deg2rad(site)) --save m.npz", 1, "cannot be saved"),
    ],
)
def test_bad_input_gets_one_line_and_writes_nothing(
    arguments, status, message, frame, tmp_path, capsys
):
    os.link("t.csv", "link.csv")
    before = {path: path.read_bytes() for path in tmp_path.iterdir()}
    assert main(["regress", *arguments.split()]) == status
    out, error = capsys.readouterr()
    assert (out, error.count("\n")) == ("", 1)
    assert message in error
    assert {path: path.read_bytes() for path in tmp_path.iterdir()} == before


def test_too_wide_a_design_is_refused_before_the_rows_are_read(tmp_path, capsys):
    header, row = ",".join(f"c{k}" for k in range(5002)), ",".join("1" * 5002)
    (path := tmp_path / "wide.csv").write_text("\n".join([header, *[row] * 60, "never, read"]))
    assert main(["regress", str(path), "--y", "c0"]) == 1
    assert "5,001 columns" in capsys.readouterr().err


def test_help_and_version(capsys):
    for arguments, text in [
        ([], "regress"),
        (["--version"], oblong.__version__),
        (["predict", "--help"], "--keep"),
    ]:
        assert main(arguments) == 0
        assert text in capsys.readouterr().out


@pytest.mark.parametrize(
    ("arguments", "unwanted"),
    [
        (["--help"], {"numpy", "polars"}),
        (["regress", "/dev/stdin", "--y", "w"], {"sklearn", "pandas", "formulaic", "numba"}),
    ],
)
def test_slow_libraries_stay_unloaded(arguments, unwanted, frame):
    code = "import sys, oblong.cli; assert oblong.cli.main() == 0; print(*sys.modules)"
    command = [sys.executable, "-c", code, *arguments]
    output = subprocess.check_output(command, input=frame.to_csv().encode())
    assert not unwanted & set(output.decode().splitlines()[-1].split())


@pytest.mark.parametrize(("stop", "out"), [(signal.SIGINT, "p.csv"), (signal.SIGTERM, "p.parquet")])
def test_interruption_leaves_the_old_file_and_no_other(stop, out, frame, tmp_path):
    assert main(["regress", "t.csv", "--y", "w", "--x", "site", "--save", "m.npz"]) == 0
    (tmp_path / "long.csv").write_text("site,id\n" + "1,1\n" * 20_000_000)
    (tmp_path / out).write_text("earlier results")
    before = set(tmp_path.iterdir())
    command = [sys.executable, "-m", "oblong", "predict", "m.npz", "long.csv", "--out", out]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as child:
        while set(tmp_path.iterdir()) == before and child.poll() is None:
            time.sleep(0.005)
        child.send_signal(stop)
        assert (child.communicate()[1], child.returncode) == ("oblong: Stopped.\n", 130)
    assert set(tmp_path.iterdir()) == before
    assert (tmp_path / out).read_text() == "earlier results"
    (tmp_path / "long.csv").unlink()
