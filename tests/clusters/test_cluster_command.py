import json

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import adjusted_rand_score

from oblong import ErrorControlledKMeans
from oblong.cli import main
from oblong.simulate import clustered_rows

DATA = clustered_rows(240, 5, distance=10)
COLUMNS = list("abcde")


@pytest.fixture
def table(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    frame = pd.DataFrame(DATA.X, columns=COLUMNS).assign(name=[f"row {i}" for i in range(240)])
    frame.loc[[3, 7], "b"] = np.nan
    frame.to_csv("rows.csv", index=False)
    return frame


def test_json_keeps_rows_with_gaps_and_matches_python(table, capsys):
    assert main(["cluster", "rows.csv", "--max-clusters", "6", "--json"]) == 0
    result = json.loads(capsys.readouterr().out)
    model = ErrorControlledKMeans(max_clusters=6).fit(table[COLUMNS])
    assert (result["n_obs"], result["n_dropped"], result["n_clusters"]) == (240, 0, 3)
    np.testing.assert_allclose(result["p_values"], model.p_values_)
    assert result["second_count"]["test"] == "residual"


def test_out_and_predict_label_the_same_rows(table, capsys):
    assert main(["cluster", "rows.csv", "--out", "labelled.csv", "--save", "model.npz"]) == 0
    assert "at least 3 separated groups at level 0.05" in capsys.readouterr().out
    written = pd.read_csv("labelled.csv")
    assert list(written["name"]) == list(table["name"])
    assert adjusted_rand_score(written["cluster"], DATA.labels) == 1
    assert main(["predict", "model.npz", "rows.csv", "--out", "new.csv", "--keep", "name"]) == 0
    pd.testing.assert_series_equal(pd.read_csv("new.csv")["cluster"], written["cluster"])


def test_a_chosen_count_is_marked_untested(table, capsys):
    assert main(["cluster", "rows.csv", "--n-clusters", "5", "--json", "--out", "five.csv"]) == 0
    result = json.loads(capsys.readouterr().out)
    assert (result["n_clusters"], result["tested_n_clusters"]) == (5, 3)
    assert (result["tested"], result["status"]) == (False, "untested")
    assert set(pd.read_csv("five.csv")["cluster"]) == set(range(5))


@pytest.mark.parametrize(
    ("flag", "view"),
    [("--standardize", "standardised columns"), ("--no-standardize", "raw columns")],
)
def test_a_flag_fixes_the_scale(table, capsys, flag, view):
    assert main(["cluster", "rows.csv", flag, "--json"]) == 0
    assert json.loads(capsys.readouterr().out)["views"] == [view]


def test_no_count_accepted_is_null(table, capsys):
    assert main(["cluster", "rows.csv", "--max-clusters=2", "--test=residual", "--json"]) == 0
    result = json.loads(capsys.readouterr().out)
    assert (result["n_clusters"], result["status"]) == (None, "none accepted")


@pytest.mark.parametrize(
    ("options", "message"),
    [(["--alpha", "5"], "--alpha"), (["--x", "a,b", "--test", "asymptotic"], "at least 4 columns")],
)
def test_bad_options_write_nothing(table, tmp_path, capsys, options, message):
    assert main(["cluster", "rows.csv", "--out", "labelled.csv", *options]) == 1
    assert message in capsys.readouterr().err
    assert [path.name for path in tmp_path.iterdir()] == ["rows.csv"]
