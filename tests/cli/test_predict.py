"""Tables that commands write: a row for each input row, with the user's text kept as text."""

from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import pytest
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose

import oblong
from oblong.blocks.method import ImputerMethod
from oblong.cli import main
from oblong.cli.steps import write_rows
from oblong.tables.dataset import draft_request, open_dataset
from oblong.tables.formula.draft import Request
from oblong.tables.read.cells import ReadOptions
from oblong.tables.read.source import open_source


def with_gaps(path):
    source = open_source(path, ReadOptions())
    return open_dataset(source, draft_request(source, Request()), ImputerMethod())


@pytest.fixture
def frame(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("oblong.tables.read.delimited.CHUNK_BYTES", 2000)
    monkeypatch.setattr("oblong.tables.read.delimited._BYTES_PER_COLUMN", 1)
    rng = np.random.default_rng(0)
    table = pd.DataFrame({"x": rng.normal(size=300), "g": rng.choice(["a", "b"], 300)})
    table = table.assign(y=table.x + rng.normal(size=300), id=[f"{k:05}" for k in range(300)])
    table.to_csv("t.csv", index=False)
    oblong.save(oblong.fit("y ~ x * g", "t.csv", cov_type="classical"), "m.npz")
    return table


@pytest.mark.parametrize("out", ["p.csv", "p.tsv.gz", "p.parquet", "p.arrow"])
def test_predictions_and_intervals_for_every_row(out, frame, capsys):
    limits = smf.ols("y ~ x * g", frame).fit().get_prediction().conf_int(obs=True, alpha=0.2)
    frame.loc[:99, "x"] = limits[:100] = np.nan
    frame.drop(columns="y").to_csv("new.csv", index=False)
    assert main(f"predict m.npz new.csv --out {out} --keep ID,g --level 0.8".split()) == 0
    assert "300 rows" in capsys.readouterr().out
    written = {
        "p.csv": lambda: pd.read_csv(out, dtype={"id": str}),
        "p.tsv.gz": lambda: pd.read_csv(out, dtype={"id": str}, sep="\t"),
        "p.parquet": lambda: pd.read_parquet(out),
        "p.arrow": lambda: pl.read_ipc(out).to_pandas(),
    }[out]()
    assert list(written) == ["id", "g", "prediction", "lower", "upper"]
    assert list(written.id) == list(frame.id)
    assert_allclose(written.iloc[:, 2:], np.c_[limits.mean(axis=1), limits])


def test_a_row_with_no_values_keeps_its_place(frame):
    Path("new.csv").write_text("x,g\n1,a\n,\n\n2,b\n")
    assert main(["predict", "m.npz", "new.csv", "--out", "p.csv"]) == 0
    assert list(pd.read_csv("p.csv").prediction.isna()) == [False, True, False]


def test_text_stays_text_in_a_spreadsheet(frame):
    cells = ["=1+1", "@SUM(A1)", "-2+3", "+cmd|x", " =A1", "-1.5e3", "-", "a=b"]
    frame[:8].assign(**{"=note": cells}).to_csv("new.csv", index=False)
    assert main(["predict", "m.npz", "new.csv", "--out", "p.csv", "--keep", "=note"]) == 0
    assert list(pd.read_csv("p.csv")["'=note"]) == [f"'{it}" for it in cells[:5]] + cells[5:]


@pytest.mark.parametrize("named", [True, False])
def test_an_estimator_saved_alone(named, frame):
    X = frame[["x"]] if named else frame[["x"]].to_numpy()
    oblong.save(estimator := oblong.LeastSquares().fit(X, frame.y), "alone.npz")
    frame[["id", "x"]].to_csv("new.csv", index=False)
    assert main(["predict", "alone.npz", "new.csv", "--out", "p.csv", "--keep", "id"]) == 0
    assert_allclose(pd.read_csv("p.csv").prediction, estimator.predict(X))


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("m.npz late.csv --out p.csv", "late.csv, line 302: g is 'c'"),
        ("m.npz late.csv --out p.parquet", "late.csv, line 302: g is 'c'"),
        ("m.npz t.csv --out t.csv", "also an input"),
        ("m.npz t.csv --out m.npz", "also an input"),
        ("m.npz t.csv --out p.xlsx", "end its name in"),
        ("m.npz t.csv --out p.csv --level 95", "between 0 and 1"),
        ("t.csv t.csv --out p.csv", "not a saved oblong model"),
        ("absent.npz t.csv --out p.csv", "absent.npz: No such file"),
    ],
)
def test_a_failure_leaves_no_file(arguments, message, frame, tmp_path, capsys):
    Path("late.csv").write_text(Path("t.csv").read_text() + "1,c,1,1\n")
    before = {path: path.read_bytes() for path in tmp_path.iterdir()}
    assert main(["predict", *arguments.split()]) == 1
    assert message in capsys.readouterr().err
    assert {path: path.read_bytes() for path in tmp_path.iterdir()} == before


@pytest.mark.parametrize(("separator", "mark"), [(",", "."), (";", ",")])
def test_filling_changes_only_the_gaps(separator, mark, frame):
    def spelled(text):
        return text.replace(",", separator).replace(".", mark)

    Path("gaps.csv").write_text(spelled(",a,b,note\n" + "007,1.50,NA,NA\n8,,1e3,x\n" * 200))
    data = with_gaps("gaps.csv")
    write_rows(data, Path("full.csv"), fill=dict.fromkeys("ab", np.full(400, 2.5)))
    assert Path("full.csv").read_text() == spelled(
        ",a,b,note\n" + "007,1.50,2.5,NA\n8,2.5,1e3,x\n" * 200
    )


def test_filling_a_typed_table_keeps_its_other_types(frame):
    table = pl.DataFrame({"a": [1, None, 3], "id": [2**60 + 1, 2, 3], "t": ["=x", None, "z"]})
    table.write_parquet("gaps.parquet")
    data = with_gaps("gaps.parquet")
    write_rows(data, Path("full.parquet"), fill={"a": np.full(3, 2.5)}, add={"k": np.arange(3)})
    expected = table.with_columns(a=pl.Series([1, 2.5, 3], dtype=float), k=pl.Series([0, 1, 2]))
    assert pl.read_parquet("full.parquet").equals(expected)


def test_a_code_for_missing_is_remembered(frame):
    frame.assign(x=frame.x.mask(frame.index == 1, -999)).to_csv("coded.csv", index=False)
    assert main(["regress", "coded.csv", "--formula", "y~x", "--missing=-999", "--save", "m"]) == 0
    assert main(["predict", "m", "coded.csv", "--out", "p.parquet"]) == 0
    expected = smf.ols("y ~ x", frame.drop(1)).fit().predict(frame.drop(1)).reindex(frame.index)
    assert_allclose(pl.read_parquet("p.parquet")["prediction"], expected)
    assert_allclose(oblong.load("m").predict("coded.csv"), expected)
