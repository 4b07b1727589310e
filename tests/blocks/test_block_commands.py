import csv
import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import oblong
from oblong.cli import main
from oblong.simulate import missing_blocks

DATA = missing_blocks(80, 6)
X = DATA.X.round(2)
TABLE = pd.DataFrame(X).add_prefix("g")


@pytest.fixture(autouse=True)
def in_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    TABLE.assign(y=DATA.y).to_csv("study.csv", index=False)


def run(capsys, command):
    assert main([*command.split(), "--json"]) == 0
    return json.loads(capsys.readouterr().out)


def cells(path):
    return np.array(list(csv.reader(Path(path).read_text().splitlines())))


@pytest.mark.parametrize(
    ("flags", "options"),
    [
        ("", {}),
        ("--method complete-rows --n-factors 2", {"method": "complete-rows", "n_factors": 2}),
        ("--head sparse --folds 3 --seed 4", {"head": "sparse", "n_folds": 3, "random_state": 4}),
        ("--screen 9 --fill gaussian", {"screen": 9, "fill": "gaussian"}),
        ("--screen 0.5 --n-factors ic1", {"screen": 0.5, "n_factors": "ic1"}),
        ("--screen auto", {"screen": "auto"}),
    ],
)
def test_factors_gives_the_library_fit(capsys, flags, options):
    result = run(capsys, f"factors study.csv --y y --out fitted.csv --save model.npz {flags}")
    model = oblong.ImputedFactorRegressor(**options).fit(X, DATA.y)
    estimates = [row["estimate"] for row in result["coefficients"]]
    assert_allclose(estimates, [model.intercept_, *model.coef_], atol=1e-9)
    assert (result["n_obs"], result["n_dropped"]) == (80, 0)
    fitted = pd.read_csv("fitted.csv")
    assert_allclose(fitted.filter(like="factor"), model.transform(X), atol=1e-9)
    assert main(["predict", "model.npz", "study.csv", "--out", "new.csv"]) == 0
    for table in (fitted, pd.read_csv("new.csv")):
        assert_allclose(table["prediction"], model.predict(X), atol=1e-9)


def test_impute_changes_only_the_gaps(capsys):
    table = TABLE.assign(note=["a, b", None] * 40, unused=np.nan, y=[np.nan, 1.0] * 40)
    table.insert(0, "id", [f"P{row:03}" for row in range(80)])
    table.to_csv("study.csv", index=False, float_format="%.3f")
    result = run(capsys, "impute study.csv --drop y,note --out filled.csv --holdout 0.3")
    before, after = cells("study.csv"), cells("filled.csv")
    gaps = np.zeros(before.shape, dtype=bool)
    gaps[1:, 1:19] = np.isnan(X)
    assert (before == after)[~gaps].all()
    model = oblong.BlockImputer(holdout=0.3)
    assert_allclose(after[1:, 1:19].astype(float), model.fit_transform(X), atol=1e-9)
    assert result["holdout_error"] == pytest.approx(model.holdout_error_)


def test_impute_fills_a_row_with_no_number(capsys):
    Path("few.csv").write_text("id,a,b\np,1,2\nq,,\nr,2,5\ns,6,5\n")
    run(capsys, "impute few.csv --out filled.csv")
    assert_allclose(pd.read_csv("filled.csv").loc[1, ["a", "b"]].astype(float), [3, 4])


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("impute study.csv --out study.csv", "study.csv"),
        ("impute study.csv --out filled.csv --holdout 2", "holdout"),
        ("impute study.csv --out filled.csv --n-factors 30", "too many"),
        ("factors study.csv --out filled.csv --head sparse", "needs a response"),
    ],
)
def test_errors_are_one_line_and_leave_no_file(capsys, command, message):
    before = Path("study.csv").read_bytes()
    assert main(command.split()) == 1
    error = capsys.readouterr().err
    assert message in error and error.count("\n") == 1
    assert [path.name for path in Path().iterdir()] == ["study.csv"]
    assert Path("study.csv").read_bytes() == before
