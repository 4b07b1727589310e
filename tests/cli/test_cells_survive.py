"""``--out`` changes only what the command is for, in every pair of formats."""

import csv
import datetime as dt
import os
import signal
import subprocess
import sys
import time
from decimal import Decimal
from pathlib import Path

import numpy as np
import openpyxl
import pandas as pd
import polars as pl
import pyreadstat
import pytest
from hypothesis import HealthCheck, Phase, given, settings, strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from polars.testing import assert_frame_equal

import oblong
from oblong.cli import main
from oblong.tables.read.cells import ReadOptions
from oblong.tables.read.scan import Scan, Selection
from oblong.tables.read.source import open_source
from oblong.tables.write.copying import Changes, copy_rows

N = 4
X = pl.Series("x", [1.5, None, 2.25, -4.0])
TEXT = st.text("ab01 ,;\"'\n=+-@é", min_size=1, max_size=5).filter(str.strip)
WORDS = TEXT | st.sampled_from(
    ["NA", "null", "-ve", "'=1", '"big" deal', "007", "+44 20 7946 0958"]
)
KINDS = {
    "long": (st.integers(-(2**63) + 1, 2**63 - 1), pl.Int64),
    "small": (st.integers(0, 99), pl.Int8),
    "real": (st.floats(-1e300, 1e300), pl.Float64),
    "zip": (st.integers(0, 999).map("{:05}".format), pl.String),
    "word": (WORDS, pl.String),
    "flag": (st.booleans(), pl.Boolean),
    "day": (st.dates(dt.date(1950, 1, 1), dt.date(2100, 1, 1)), pl.Date),
    "moment": (
        st.datetimes(dt.datetime(1950, 1, 1), dt.datetime(2100, 1, 1)),
        pl.Datetime("us", "UTC"),
    ),
    "clock": (st.times(), pl.Time),
    "took": (st.timedeltas(dt.timedelta(-9), dt.timedelta(9)), pl.Duration("us")),
    "price": (st.integers(0, 9999).map(lambda it: Decimal(it) / 100), pl.Decimal(8, 2)),
    "level": (st.sampled_from(["lo", "hi"]), pl.Enum(["lo", "mid", "hi"])),
}
TABLES = st.fixed_dictionaries(
    {
        name: st.lists(st.none() | cells, min_size=N, max_size=N)
        for name, (cells, _) in KINDS.items()
    }
).map(
    lambda it: pl.DataFrame(it, {name: kind[1] for name, kind in KINDS.items()}).insert_column(0, X)
)
READERS = {".parquet": pl.read_parquet, ".arrow": pl.read_ipc, ".arrows": pl.read_ipc_stream}
often = settings(suppress_health_check=list(HealthCheck), max_examples=12, phases=[Phase.generate])


@pytest.fixture(autouse=True)
def in_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def copy(source, out, fill=None, labels=(), **reading):
    """Copy a file, by default with 9 in the gaps of x."""
    fill = fill or {"x": np.full(N, 9.0)}
    selection = Selection([it for it in fill if it not in labels], labels, frozenset(fill))
    copy_rows(
        out, Scan(open_source(source, ReadOptions.of(**reading)), selection), [Changes({}, fill)]
    )
    return out


def as_read(path, names):
    """The labels that oblong finds in some columns."""
    [(chunk, positions)] = open_source(path, ReadOptions()).chunks([], names)
    return {name: it.text().tolist() for name, it in chunk.read(*positions).labels.items()}


def rows_of(path):
    with Path(path).open(newline="", encoding="utf-8") as file:
        return list(csv.reader(file, delimiter="\t" if path.endswith(".tsv") else ","))


@often
@given(TABLES, st.sampled_from(list(READERS)), st.sampled_from(list(READERS)))
def test_typed_to_typed(table, first, second):
    {".parquet": table.write_parquet, ".arrow": table.write_ipc, ".arrows": table.write_ipc_stream}[
        first
    ]("t" + first)
    found = READERS[second](copy("t" + first, "o" + second))
    assert_frame_equal(found, table.with_columns(X.fill_null(9)), check_exact=True)


@often
@given(TABLES, st.sampled_from(["o.csv", "o.tsv"]))
def test_typed_to_text_and_onwards(table, out):
    table.write_parquet("t.parquet")
    _, *rows = rows_of(copy("t.parquet", out))
    parse = {
        "long": int,
        "real": float,
        "zip": str,
        "price": Decimal,
        "day": dt.date.fromisoformat,
        "moment": dt.datetime.fromisoformat,
        "clock": dt.time.fromisoformat,
        "took": lambda it: pd.Timedelta(it.lstrip("'")).to_pytimedelta(),
    }
    for name, function in parse.items():
        cells = [row[table.columns.index(name)] for row in rows]
        assert [function(it) if it else None for it in cells] == table[name].to_list()
    assert not any(row[5].lstrip().startswith(("=", "@", "-v")) for row in rows)
    names = ["long", "small", "zip", "word", "flag", "day", "level"]
    for path in (out, copy(out, "again.parquet"), copy(out, "again.csv")):
        assert as_read(path, names) == as_read("t.parquet", names)
    assert rows_of("again.csv") == rows_of(out)


def test_text_becomes_numbers_only_if_no_cell_changes(monkeypatch):
    monkeypatch.setattr("oblong.tables.read.delimited.CHUNK_BYTES", 40)
    monkeypatch.setattr("oblong.tables.read.delimited._BYTES_PER_COLUMN", 1)
    columns = {
        "x": (["1", "", "2", "2.5"], [1, 9, 2, 2.5]),
        "id": (["1234567890123456789", "NA", "2", "3"], [1234567890123456789, None, 2, 3]),
        "zip": (["10001", "", "12", "00037"], ["10001", None, "12", "00037"]),
        "card": (["1" * 22, "2", "3", "4"],) * 2,
        "both": (["1234567890123456789", "2", "3", "4.5"],) * 2,
        "region": (["EU", "NA", "AS", " EU"],) * 2,
        "pay": (["$1.50", "$2", "$3", "$4"],) * 2,
    }
    pd.DataFrame({name: it[0] for name, it in columns.items()}).to_csv("t.csv")
    found = pl.read_parquet(copy("t.csv", "o.parquet"))
    assert found.drop("column_1").to_dict(as_series=False) == {
        name: it[1] for name, it in columns.items()
    }
    assert found["id"].dtype == pl.Int64
    models = [
        oblong.fit("x ~ .", it, drop=["id", "zip", "card", "both", "region"])
        for it in ("o.parquet", copy("t.csv", "o.csv"))
    ]
    assert_allclose(models[0].coef_, models[1].coef_)
    assert as_read("o.parquet", ["region"]) == {"region": ["EU", "", "AS", "EU"]}


def test_fills_take_the_form_of_their_column():
    Path("t.csv").write_text(
        "n;pay;rate;ok\n1;1,50 €;5%;TRUE\n;;;\tNA\n3;2 €;7%;FALSE\n4;3 €;1%;TRUE\n"
    )
    fill = {"n": np.full(N, 2.0), "pay": np.full(N, -2.5), "rate": np.full(N, 0.07)}
    copy("t.csv", "o.csv", fill | {"ok": np.full(N, "False", object)}, ["ok"])
    assert Path("o.csv").read_text().splitlines()[2] == "2;-2,5 €;7%;FALSE"

    cells = {"n": [1, None, 3, 4], "ok": [True, None, True, True], "g": ["a", None, "b", "a"]}
    table = pl.DataFrame(cells, {"n": pl.Int16, "ok": pl.Boolean, "g": pl.Enum(["b", "a"])})
    table.write_parquet("t.parquet")
    fill = {"n": fill["n"], "ok": np.full(N, "False", object), "g": np.full(N, "b", object)}
    found = pl.read_parquet(copy("t.parquet", "o.parquet", fill, ["ok", "g"]))
    assert (found.schema, found.row(1)) == (table.schema, (2, False, "b"))


@pytest.mark.parametrize("suffix", [".parquet", ".feather"])
def test_pandas_gets_its_frame_back(suffix):
    frame = pd.DataFrame(
        {
            "x": X.to_numpy(),
            "id": pd.array([2**60 + 1, None, 3, 4], "Int64"),
            "g": pd.Categorical(["lo", "hi", None, "lo"], ["lo", "mid", "hi"]),
            "o": pd.Categorical(["b", "a", "a", "b"], ["b", "a"], ordered=True),
            "month": pd.period_range("2024-01", periods=N, freq="M"),
        },
        index=[7, 3, 9, 1],
    )
    getattr(frame, f"to_{suffix[1:]}")("t" + suffix)
    found = getattr(pd, f"read_{suffix[1:]}")(copy("t" + suffix, "o" + suffix))
    pd.testing.assert_frame_equal(found, frame.fillna({"x": 9}))


def test_a_sheet_comes_out_as_it_shows():
    book = openpyxl.Workbook()
    book.active.append(["x", "id", "day", "at", "took", "code", "n"])
    for k, x in enumerate(X):
        times = [dt.date(2024, 1, 1 + k), dt.time(9, 30), dt.timedelta(hours=26)]
        book.active.append([x, k, *times, "007" if k else 0.1 + 0.2, 10**15 + k])
        book.active.cell(k + 2, 2).number_format = "00000"
    book.save("t.xlsx")
    rows = rows_of(copy("t.xlsx", "o.csv"))
    assert rows[2] == ["9.0", "00001", "2024-01-02", "09:30:00", "26:00:00", "007", str(10**15 + 1)]
    dtypes = pl.read_parquet(copy("t.xlsx", "o.parquet")).dtypes
    assert dtypes[1:] == [pl.String, pl.Date, pl.Time, pl.Duration, pl.String, pl.Int64]


def test_value_labels_survive():
    labels = {"g": {0: "east", 1: "north", 2: "south"}, "age": {99: "refused"}}
    frame = pd.DataFrame({"x": X.to_numpy(), "g": [0, 2, np.nan, 1], "age": [20, 99, 30, 40]})
    pyreadstat.write_dta(frame, "t.dta", variable_value_labels=labels, column_labels={"x": "Dose"})
    fill = {"x": np.full(N, 9.0), "g": np.full(N, 1.57)}
    assert [row[1:] for row in rows_of(copy("t.dta", "o.csv", fill))[2:4]] == [
        ["south", "99"],
        ["", "30"],
    ]
    assert pl.read_parquet(copy("t.dta", "o.parquet"))["g"].to_list() == [
        "east",
        "south",
        None,
        "north",
    ]
    for source, out, read in [
        ("t.dta", "o.sav", pyreadstat.read_sav),
        ("o.parquet", "o.dta", pyreadstat.read_dta),
    ]:
        found, about = read(copy(source, out))
        assert_array_equal(found.astype(float), frame.fillna({"x": 9}))
        assert about.variable_value_labels == labels
    assert pyreadstat.read_sav("o.sav")[1].column_labels[0] == "Dose"


def test_long_ids_are_text_in_stata():
    pl.DataFrame({"x": X, "id": [2**60 + 1, 2, 3, 4], "n": [2**40, 2, None, 4]}).write_parquet(
        "t.parquet"
    )
    found = pd.read_stata(copy("t.parquet", "o.dta"))
    assert (found.id[0], found.n[0]) == (str(2**60 + 1), 2**40)


def test_a_transposed_table_goes_out_as_it_came_in():
    Path("t.tsv").write_text(text := "gene\ts1\ts2\ts3\ts4\nx\t1.50\tNA\t3\t4\nz\t007\t2\t8\t1\n")
    assert Path(copy("t.tsv", "o.tsv", transpose=True)).read_text() == text.replace("NA", "9")


@pytest.fixture
def table():
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(rng.normal(size=(40, 3)).round(2), columns=["x", "z", "y"])
    frame["test"] = ["-ve", "+ve"] * 20
    frame.to_csv("t.csv", index=False)
    return frame


@pytest.mark.parametrize("out", ["o.csv", "o.parquet"])
def test_identifiers_are_not_imputed(out, table, capsys):
    ids = {
        "a": [f"{7 * k:05}" for k in range(40)],
        "b": [str(10**18 + 3 * k) for k in range(40)],
        "c": [str(k + 1) for k in range(40)],
        "firmId": [str(k // 8) for k in range(40)],
        "name": [f"p{k}" for k in range(40)],
    }
    ids = pd.DataFrame(ids).mask(np.eye(40, 5, -1, dtype=bool))
    table.assign(x=table.x.mask(table.index == 9)).join(ids).to_csv("ids.csv", index=False)
    assert main(["impute", "ids.csv", "--out", out]) == 0
    assert "Identifiers were left out" in capsys.readouterr().out
    found = pl.read_csv(out, infer_schema=False) if out == "o.csv" else pl.read_parquet(out)
    assert_frame_equal(found[list(ids)].cast(pl.String), pl.from_pandas(ids))
    assert not found["x"].has_nulls()


def test_an_identifier_is_refused_even_by_name(table, capsys):
    table.assign(zip=[f"{7 * k:05}" for k in range(40)]).to_csv("t.csv", index=False)
    assert main(["impute", "t.csv", "--x", "x,z,zip", "--out", "o.csv"]) == 1
    assert "'zip' has leading zeros" in capsys.readouterr().err


@pytest.mark.parametrize("name", ["t.xlsx", "t.parquet", "t.dta"])
def test_impute_keeps_dates_and_fills_labelled_codes_with_a_level(name, table):
    table = table.assign(
        day=pd.date_range("2024-01-01", periods=40), g=pd.Categorical([*"uvwu"] * 10)
    )
    table.loc[3, ["x", "g"]] = np.nan
    {"t.xlsx": table.to_excel, "t.parquet": table.to_parquet, "t.dta": table.to_stata}[name](name)
    assert main(["impute", name, "--drop", "test", "--out", "o.csv"]) == 0
    found = pd.read_csv("o.csv", parse_dates=["day"])
    assert list(found.day) == list(table.day)
    assert set(found.g) == {*"uvw"}


def test_a_saved_imputer_changes_only_the_gaps(table):
    table = table.assign(
        year=[2007, 2008] * 20, test=["u", "v"] * 20, x=table.x.map("{:.3f}".format)
    )
    table.loc[3, ["x", "test"]] = np.nan
    table.to_csv("t.csv", index=False)
    assert main(["impute", "t.csv", "--save", "m.npz", "--out", "fitted.csv"]) == 0
    assert main(["predict", "m.npz", "t.csv", "--out", "o.csv"]) == 0
    before, after, fitted = map(rows_of, ["t.csv", "o.csv", "fitted.csv"])
    assert after[:4] + after[5:] == before[:4] + before[5:]
    assert (float(after[4][0]), after[4][1:]) == (pytest.approx(float(fitted[4][0])), fitted[4][1:])


def test_predict_reads_guarded_text(table):
    oblong.save(model := oblong.fit("y ~ x + test", "t.csv"), "m.npz")
    assert main(["predict", "m.npz", "t.csv", "--keep", "x,test", "--out", "o.csv"]) == 0
    assert rows_of("o.csv")[1][1] == "'-ve"
    assert_allclose(model.predict("o.csv"), model.predict(table))


@pytest.mark.parametrize("flag", ["--report", "--save"])
def test_a_model_or_a_page_replaces_only_its_own_kind(flag, table, capsys):
    table.to_excel("t.xlsx")
    for name in ("other.csv", "t.xlsx"):
        Path("other.csv").write_text("x,y\n1,2\n")
        before = Path(name).read_bytes()
        assert main(["regress", flag, name, "t.csv", "--y", "y"]) == 1
        assert "it exists and is not a" in capsys.readouterr().err
        write = oblong.report if flag == "--report" else oblong.save
        with pytest.raises(oblong.InputError, match="it exists and is not a"):
            write(oblong.fit("y ~ x", table), name)
        assert Path(name).read_bytes() == before
    if flag == "--save":
        assert [main(["regress", "t.csv", "--y", "y", flag, "m"]) for _ in range(2)] == [0, 0]


@pytest.mark.skipif(not hasattr(signal, "SIGHUP"), reason="Windows has no hang-up")
def test_a_hang_up_leaves_no_partial_file():
    code = (
        "import sys, time, oblong.cli as cli, oblong.core.files as files\n"
        "def run(_):\n"
        "    with files.atomic_write('o.csv'): time.sleep(600)\n"
        "cli._run = run\n"
        "import signal; signal.signal(signal.SIGHUP, signal.SIG_DFL)\n"
        "sys.exit(cli.main(['predict', 'm.npz', 't.csv', '--out', 'o.csv']))"
    )
    with subprocess.Popen([sys.executable, "-c", code], stderr=subprocess.DEVNULL) as process:
        while not os.listdir() and process.poll() is None:  # noqa: PTH208
            time.sleep(0.02)
        process.send_signal(signal.SIGHUP)
    assert (process.returncode, list(Path().iterdir())) == (130, [])
