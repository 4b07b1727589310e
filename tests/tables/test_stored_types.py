"""What Arrow, Hive, Stata and SPSS record about a column reaches the fit, and the copy."""

import datetime as dt
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.feather as feather
import pyarrow.parquet as pq
import pyreadstat
import pytest

import oblong
from oblong import InputError
from oblong.cli import main
from oblong.tables.read.cells import ReadOptions
from oblong.tables.read.scan import Scan, Selection
from oblong.tables.read.source import open_source
from oblong.tables.write.copying import Changes, copy_rows
from tests.tables.checks import check, text_of, written

pytestmark = pytest.mark.usefixtures("small_chunks")


@pytest.fixture(autouse=True)
def _in_own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def copy(source, out):
    copy_rows(
        out, Scan(open_source(source, ReadOptions()), Selection(["y"], [])), [Changes({}, {})]
    )
    return out


def assert_same_fit(data, frame, formula, **options):
    found, expected = (oblong.fit(formula, table, **options).tidy() for table in (data, frame))
    pd.testing.assert_frame_equal(found, expected, rtol=1e-9)


@pytest.mark.parametrize("suffix", ["parquet", "feather"])
def test_periods_and_intervals(suffix, frame):
    frame["month"] = pd.period_range("2019-06", periods=40, freq="M")[frame.firm]
    bands = pd.cut(frame.b, [0, 500, 1000, 2500])
    # PyArrow writes no category of intervals to Parquet.
    frame["band"] = bands if suffix == "feather" else bands.astype("interval[float64, right]")
    frame.loc[3, "month"] = pd.NaT
    getattr(frame, f"to_{suffix}")(path := f"t.{suffix}")
    assert_same_fit(path, frame, "y ~ band + C(month)")
    assert_same_fit(path, frame, "y ~ a | band", clusters="month")
    assert_same_fit(path, frame, "y ~ a", time="month", cov_type="hac", lags=2)
    with pytest.raises(InputError, match=r"column 'month'.*C\(\)"):
        oblong.fit("y ~ month", path)
    text = pd.read_csv(copy(path, "o.csv"))
    for name in ("month", "band"):
        assert text[name].dropna().tolist() == list(map(str, frame[name].dropna()))
    for again in (pd.read_parquet(copy(path, "o.parquet")), pd.read_feather(copy(path, "o.arrow"))):
        pd.testing.assert_series_equal(again.month, frame.month)
        assert list(map(str, again.band.dropna())) == list(map(str, frame.band.dropna()))
    assert_same_fit("o.parquet", frame, "y ~ band")


@pytest.mark.parametrize("write", [pq.write_table, feather.write_feather, None])
def test_an_ordered_dictionary_keeps_its_order(write, frame):
    codes = pa.DictionaryArray.from_arrays(
        frame.k.to_numpy() % 3, ["lo", "mid", "hi"], ordered=True
    )
    data = pa.table({"g": codes, "y": frame.y})
    if write is not None:
        write(data, data := "t.parquet" if write is pq.write_table else "t.arrow")
    for table in (data, copy(data, "o.parquet")):
        assert oblong.fit("y ~ g", table).labels == ["g[T.mid]", "g[T.hi]"]


@pytest.mark.parametrize("dtype", ["category", "str"])
def test_a_partition_that_was_no_number_is_a_category(dtype, frame):
    frame = frame.astype({"k": dtype})
    frame.to_parquet("hive", partition_cols=["k"])
    for data in ("hive", copy("hive", "o.parquet")):
        assert_same_fit(data, frame, "y ~ a + k")


def test_a_partition_named_na(frame):
    for level, rows in frame.groupby(frame.k.astype(str).replace("3", "NA")):
        Path(f"hive/k={level}").mkdir(parents=True)
        pl.from_pandas(rows.drop(columns="k")).write_parquet(f"hive/k={level}/0.parquet")
    check("hive", frame.assign(k=frame.k.mask(frame.k == 3)), "y ~ a + k")
    assert "k[T.NA]" in oblong.fit("y ~ C(k)", "hive", not_missing="NA").labels[-1].replace(
        "C(k)", "k"
    )


@pytest.mark.parametrize(
    ("log", "words"),
    [
        ("_delta_log/0.json", "Delta Lake.*scan_delta"),
        (".hoodie/hoodie.properties", "Hudi"),
        ("metadata/00001-8f2a.metadata.json", "Iceberg.*scan_iceberg"),
    ],
)
def test_tables_with_a_log_are_refused(log, words, frame):
    for path in (Path("lake/t", log), Path("lake/t/data/0.parquet")):
        path.parent.mkdir(parents=True)
        frame.to_parquet(path)
    for data in ("lake", "lake/t", "lake/t/data", "lake/**/*.parquet"):
        with pytest.raises(InputError, match=words):
            oblong.fit("y ~ a", data)
    check("lake/t/data/0.parquet", frame)


@pytest.mark.parametrize("mark", "|;")
def test_one_other_mark_in_every_line(mark, frame, tmp_path):
    frame[f"from{mark}to"] = frame.g + mark + frame.h
    check(written(tmp_path, text_of(frame)), frame)
    with pytest.raises(InputError, match=r"could part the cells.*separator="):
        oblong.fit("y ~ 1", written(tmp_path, text_of(frame[["y", f"from{mark}to"]])))


def test_decimal_commas_under_headings_with_commas(frame, tmp_path):
    table = frame[["a", "y"]].rename(columns="{}, kg".format)
    model = oblong.fit("`y, kg` ~ .", written(tmp_path, text_of(table, sep=";", decimal=",")))
    np.testing.assert_allclose(model.coef_, oblong.fit("y ~ a", frame).coef_)


def test_spss_durations_and_labelled_text():
    table = pd.DataFrame({"y": [1.0, 2, 3], "spent": [3600, 93600.5, -60], "sex": ["m", "f", ""]})
    labels = {"sex": {"m": "male", "f": "female"}}
    pyreadstat.write_sav(
        table, "t.sav", variable_format={"spent": "TIME11.2"}, variable_value_labels=labels
    )
    assert Path(copy("t.sav", "o.csv")).read_text().split()[1:] == [
        "1,1:00:00,male",
        "2,26:00:00.500,female",
        "3,'-0:01:00,",
    ]
    again, about = pyreadstat.read_sav(copy("t.sav", "o.sav"), disable_datetime_conversion=True)
    assert again.to_dict() == table.to_dict()
    assert (about.variable_value_labels, about.original_variable_types["spent"]) == (
        labels,
        "TIME11.2",
    )
    assert pd.read_stata(copy("t.sav", "o.dta")).sex.tolist() == ["male", "female", ""]


def test_stata_periods_keep_their_dates():
    days = pd.to_datetime(["1955-07-01", "2021-01-01", None])
    units = {"month": "tm", "quarter": "tq", "half": "th", "week": "tw", "year": "ty"}
    pd.DataFrame({"y": [1.0, 2, 3]} | dict.fromkeys(units, days)).to_stata(
        "t.dta", convert_dates=units, write_index=False
    )
    expected = pd.read_stata("t.dta")
    pd.testing.assert_frame_equal(pd.read_stata(copy("t.dta", "o.dta")), expected)
    text = pd.read_csv(copy("t.dta", "o.csv"))
    for name in units.keys() - {"year"}:
        assert pd.to_datetime(text[name]).tolist() == expected[name].tolist()
    assert text.year[:2].tolist() == [1955, 2021]


def test_stata_dates_under_other_display_formats():
    table = pd.DataFrame({"y": [1.0], "day": [366.0], "clock": [90_000_000.0]})
    shown = {"day": "%tdDD/NN/CCYY", "clock": "%tcHH:MM"}
    pyreadstat.write_dta(table, "t.dta", variable_format=shown)
    assert pl.read_parquet(copy("t.dta", "o.parquet")).row(0)[1:] == (
        dt.date(1961, 1, 1),
        dt.datetime(1960, 1, 2, 1),
    )
    again = pyreadstat.read_dta(copy("t.dta", "o.dta"), disable_datetime_conversion=True)[0]
    assert again.to_dict() == table.to_dict()


def test_stata_takes_a_long_labelled_name_and_long_text_with_a_gap():
    table = pd.DataFrame({"y": [1.0, 2], "q" * 32: pd.Categorical(["no", "yes"])})
    table.to_stata("t.dta", write_index=False)
    again = pd.read_stata(copy("t.dta", "o.dta"))
    assert again["q" * 32].tolist() == ["no", "yes"]
    pl.DataFrame({"y": [1.0, 2], "note": ["é" * 3000, None]}).write_parquet("t.parquet")
    assert pd.read_stata(copy("t.parquet", "o.dta")).note.tolist() == ["é" * 3000, ""]


@pytest.mark.parametrize(
    ("name", "cell", "out"),
    [
        ("dose (mg)", 1.5, "o.dta"),
        ("q" * 33, 1.5, "o.dta"),
        ("Y", 1.5, "o.sav"),
        ("note", "a" * 40_000, "o.sav"),
        ("tags", [1, 2], "o.csv"),
    ],
    ids=range(5),
)
def test_what_a_format_cannot_hold_is_refused_before_the_fit(name, cell, out, capsys):
    pl.DataFrame({"y": [1.0], name: [cell]}).write_parquet("t.parquet")
    assert main(["cluster", "t.parquet", "--x", "no such column", "--out", out]) == 1
    assert repr(name) in capsys.readouterr().err
    assert [path.name for path in Path().iterdir()] == ["t.parquet"]


def test_an_index_with_no_name_goes_to_spss(frame):
    frame[["y"]].iloc[[5, 2, 3]].to_parquet("t.parquet")
    assert pyreadstat.read_sav(copy("t.parquet", "o.sav"))[0].index_level_0.tolist() == [5, 2, 3]


def test_probabilities_go_to_stata(frame):
    frame.to_csv("t.csv", index=False)
    oblong.save(oblong.fit("h ~ a", frame, oblong.PenalizedLogistic()), "m.npz")
    assert main(["predict", "m.npz", "t.csv", "--out", "o.dta"]) == 0
    assert list(pd.read_stata("o.dta")) == ["prediction", "probability_no", "probability_yes"]
