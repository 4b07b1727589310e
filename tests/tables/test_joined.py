"""``join=`` gives the fit of the table that pandas merges, and accounts for every id."""

import dask.dataframe as dd
import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose

import oblong
from oblong import InputError
from oblong.cli import main
from tests.tables.checks import check

pytestmark = pytest.mark.usefixtures("small_chunks")


@pytest.fixture
def study(frame, tmp_path, monkeypatch):
    """Genes in rows, and a sheet in another order and dialect that lacks S0 and has S999."""
    monkeypatch.chdir(tmp_path)
    table = frame[:80].assign(sample=[f"S{k}" for k in range(80)])
    table.set_index("sample")[["a", "b"]].T.rename_axis("gene").to_csv("genes.tsv", sep="\t")
    sheet = table[["sample", "g", "y"]][::-1].replace({"sample": {"S0": "S999"}})
    sheet.to_csv("sheet.csv", sep=";", decimal=",", index=False)
    return table.assign(y=table.y.mask(table.index == 0)), sheet


@pytest.mark.parametrize("form", ["file", "pandas", "index", "polars"])
def test_a_sheet_joins_a_transposed_file(form, study):
    table, sheet = study
    given = {
        "file": "sheet.csv",
        "pandas": sheet,
        "index": sheet.set_index("sample").rename_axis(None),
        "polars": pl.from_pandas(sheet),
    }[form]
    options = {"transpose": True, "join": given, "on": "sample"}
    with pytest.warns(oblong.DataWarning, match=r"79 of 80 rows.*'S0'.*1 of its ids.*'S999'"):
        model = check("genes.tsv", table, **options)
    assert oblong.fit("y ~ .", "genes.tsv", **options).labels[:3] == ["a", "b", "g[T.north]"]
    assert_allclose(model.predict("genes.tsv", **options)[1:], model.predict(table)[1:])


@pytest.mark.parametrize("form", ["pandas", "dask", "files"])
def test_many_rows_may_share_a_row_of_the_sheet(form, frame, tmp_path):
    firms = pd.DataFrame({"firm": np.arange(40.0), "size": np.arange(40) ** 2})
    firms["kind"] = pd.Categorical(np.where(firms.firm % 3, "b", "a"), ["b", "a"])
    data = {"pandas": frame, "dask": dd.from_pandas(frame, npartitions=3)}.get(form)
    if data is None:
        for k in range(2):
            frame[k::2].to_csv(tmp_path / f"{k}.csv", index=False)
        data = tmp_path / "*.csv"
    model = check(data, frame.merge(firms), "y ~ kind + a + size", join=firms)
    assert "600 of 600 rows match" in model.summary().notes[0]


def test_the_commands_copy_both_tables_and_spare_the_sheet(study, capsys):
    table, _ = study
    reading = ["genes.tsv", "--transpose", "--join", "sheet.csv", "--on", "sample"]
    assert main(["regress", *reading, "--y", "y", "--save", "m.npz"]) == 0
    assert main(["predict", "m.npz", *reading, "--keep", "sample,y", "--out", "o.csv"]) == 0
    written = pd.read_csv("o.csv")
    assert written["sample"].tolist() == table["sample"].tolist()
    assert_allclose(written.y, table.y)
    assert main(["predict", "m.npz", *reading, "--out", "sheet.csv"]) == 1
    assert "also an input" in capsys.readouterr().err
    assert main(["impute", *reading, "--out", "filled.parquet"]) == 0
    filled = pd.read_parquet("filled.parquet")
    assert list(filled) == ["sample", "a", "b", "g", "y"]
    assert filled.notna().all(axis=None)


def test_ids_that_cannot_be_matched_are_errors(study):
    table, sheet = study

    def fit(join, data="genes.tsv", on="sample"):
        oblong.fit("y ~ a", data, transpose=True, join=join, on=on)

    with pytest.raises(InputError, match="has the sample 'S79' more than once"):
        fit(pd.concat([sheet, sheet[:1]]))
    with pytest.raises(InputError, match=r"No sample is in both tables.*'S0'.*'s79'"):
        fit(sheet.assign(sample=sheet["sample"].str.lower()))
    with pytest.raises(InputError, match="both have 'a'"):
        fit(sheet.assign(a=1))
    with pytest.raises(InputError, match="Name the column of ids with on="):
        fit(sheet, on=None)
    with pytest.raises(InputError, match=r"no column 'smple'\. Did you mean 'sample'"):
        fit("sheet.csv", on="smple")
    table.replace("S1", "S2").set_index("sample")[["a", "b"]].T.to_csv("twice.csv")
    with pytest.raises(InputError, match=r"twice\.csv.* has the sample 'S2' more than once"):
        fit(sheet, "twice.csv")


@pytest.mark.parametrize("formula", ["y ~ a", "y ~ lag(a) + z"])
def test_a_pass_may_need_nothing_from_the_sheet(formula):
    rng, row = np.random.default_rng(0), np.arange(60)
    data = pd.DataFrame({"id": row // 6, "t": row % 6, "a": rng.random(60), "y": rng.random(60)})
    sheet = pd.DataFrame({"id": range(10), "z": rng.random(10)})
    options = {"panel": ["id", "t"], "cov_type": "classical"}
    joined = oblong.fit(formula, data, join=sheet, **options)
    assert_allclose(joined.coef_, oblong.fit(formula, data.merge(sheet), **options).coef_)


@pytest.mark.parametrize(
    ("value", "formula", "weights"),
    [(np.inf, "y ~ z", None), (0, "y ~ log(z)", None), (-1, "y ~ 1", "z")],
)
def test_a_bad_cell_of_the_sheet_is_reported_there(value, formula, weights, tmp_path):
    data = pd.DataFrame({"id": [*"abcabc"], "y": [np.nan, 1, 4, 2, 8, 5]})
    pd.DataFrame({"id": [*"cba"], "z": [value, 2, 3]}).to_csv(tmp_path / "s.csv", index=False)
    with pytest.raises(InputError, match=r"s\.csv, in the row joined to .*row 3: "):
        oblong.fit(formula, data, join=tmp_path / "s.csv", weights=weights)
