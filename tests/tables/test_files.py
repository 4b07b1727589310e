"""A file as people save it gives the clean table's answer, or a message that names the cause."""

import csv
import gzip

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose

import oblong
from oblong import InputError
from tests.tables.checks import FORMULA, check, inserted, text_of, written

pytestmark = pytest.mark.usefixtures("small_chunks")


SPELLINGS = {
    "plain": text_of,
    "tabs": lambda f: text_of(f, sep="\t"),
    "bars": lambda f: text_of(f, sep="|"),
    "semicolons": lambda f: text_of(f, sep=";"),
    "decimal commas": lambda f: text_of(f, sep=";", decimal=","),
    "quoted decimal commas": lambda f: text_of(f, decimal=","),
    "byte-order mark": lambda f: "\ufeff" + text_of(f, quoting=csv.QUOTE_ALL),
    "CRLF": lambda f: text_of(f).replace("\n", "\r\n"),
    "CR": lambda f: text_of(f).replace("\n", "\r"),
    "no final newline": lambda f: text_of(f).rstrip(),
    "title": lambda f: "Survey, 2024\n\nExported,today\n" + text_of(f),
    "padded title": lambda f: "Survey,,,,,,,\n,,,,,,,\n" + text_of(f),
    "group headings": lambda f: "Inputs,,Kinds,,More,Design,,Result\n" + text_of(f),
    "comments": lambda f: "# made by a script\n# version 2, final\n" + text_of(f),
    "sep line": lambda f: "sep=;\n" + text_of(f, sep=";"),
    "blank rows": lambda f: inserted(inserted(text_of(f), 300, "\n  \n"), 9, ",,,,,,,\n") + "\n\n",
    "separator rows": lambda f: text_of(f) + ",,,,,,,\n" * 700,
    "spaces": lambda f: text_of(f).replace(",", " , "),
    "spaces before quotes": lambda f: text_of(f, quoting=csv.QUOTE_ALL).replace(",", ", "),
    "upper-case names": lambda f: text_of(f.rename(columns=str.upper)),
    "trailing separator": lambda f: text_of(f).replace("\n", ",\n"),
    "trailing separator below the header": lambda f: (
        text_of(f).replace("\n", ",\n").replace(",\n", "\n", 1)
    ),
    "row names": lambda f: f.to_csv(),
    "row names with no heading": lambda f: f.to_csv(index_label=False),
    "thousands": lambda f: text_of(f.assign(b=f.b.map("{:,}".format))),
    "thousands points": lambda f: text_of(
        f.assign(b=f.b.map(lambda b: f"{b:_}".replace(".", ",").replace("_", "."))),
        sep=";",
        decimal=",",
    ),
    "minus signs": lambda f: text_of(f).replace("-", "−"),
    "line breaks in quotes": lambda f: text_of(f.assign(h='one,\n"two"\n\nthree')),
    "inch marks": lambda f: text_of(f).replace("yes", '5" pipe'),
}


@pytest.mark.parametrize("spelling", SPELLINGS)
def test_spellings_of_one_table(spelling, frame, tmp_path):
    check(written(tmp_path, SPELLINGS[spelling](frame)), frame)


@pytest.mark.parametrize("word", ["", "NA", "#N/A", "n/a", "NULL", "NaN", ".", " NA "])
def test_missing_values_also_at_the_start_of_a_row(word, frame, tmp_path):
    frame.loc[[0, 1, 411], "a"] = np.nan
    frame.loc[[7, 599], "g"] = np.nan
    assert check(written(tmp_path, text_of(frame, na_rep=word)), frame).n_dropped_ == 5


@pytest.mark.parametrize("suffix", [".csv", ".parquet"])
def test_own_code_for_missing(suffix, frame, tmp_path):
    frame.loc[[3, 500], "a"] = np.nan
    coded, path = pl.from_pandas(frame.fillna(-999)), tmp_path / f"t{suffix}"
    coded.write_csv(path) if suffix == ".csv" else coded.write_parquet(path)
    check(path, frame, missing="-999")


@pytest.mark.parametrize("options", [{}, {"sep": ";", "decimal": ","}])
def test_first_fraction_and_new_level_at_the_very_end(options, frame, tmp_path):
    frame = frame.assign(a=frame.k, b=frame.firm, y=frame.y.round().astype(int), w=1)
    last = frame.tail(2).assign(a=[1.4, 2.0], g="aaa")
    text = text_of(frame, **options) + text_of(last, header=False, **options)
    check(written(tmp_path, text), pd.concat([frame, last]))


def test_column_that_starts_empty(frame, tmp_path):
    frame.loc[:400, ["g", "a"]] = np.nan
    model = check(written(tmp_path, text_of(frame)), frame)
    assert "Most rows were dropped" in model.summary().warnings[0]


def test_several_files_in_other_orders_and_formats(frame, tmp_path):
    written(tmp_path, text_of(frame[:200]), "1.csv")
    turned = text_of(frame[200:400].iloc[:, ::-1].rename(columns=str.upper), sep="\t")
    written(tmp_path, gzip.compress(turned.encode()), "2.tsv.gz")
    written(tmp_path, text_of(frame[:0]), "3.csv")
    pl.from_pandas(frame[400:]).write_parquet(tmp_path / "4.parquet")
    check(str(tmp_path / "*"), frame)


@pytest.mark.parametrize("suffix", [".parquet", ".arrow", ".xlsx", ".dta", ".sav", ".xpt"])
def test_binary_formats(suffix, frame, tmp_path):
    import pyreadstat

    frame = frame.assign(a=frame.a / 3e3)  # Digits that a round trip through short text would lose.
    frame.loc[5, "a"] = np.nan
    table, path = pl.from_pandas(frame), tmp_path / f"t [1]{suffix}"
    {
        ".parquet": lambda: table.write_parquet(path, row_group_size=100),
        ".arrow": lambda: table.write_ipc(path),
        ".xlsx": lambda: table.write_excel(path, position="B3"),
        ".dta": lambda: pyreadstat.write_dta(frame, str(path)),
        ".sav": lambda: pyreadstat.write_sav(frame, str(path)),
        ".xpt": lambda: pyreadstat.write_xport(frame, str(path)),
    }[suffix]()
    check(path, frame)
    path.write_bytes(path.read_bytes()[:300])
    with pytest.raises(InputError, match=r"t \[1\]"):
        oblong.fit(FORMULA, path)


def test_sheets(frame, tmp_path):
    pl.from_pandas(frame).write_excel(path := tmp_path / "t.xlsx", worksheet="Data")
    check(path, frame, sheet="Data")
    with pytest.raises(InputError, match="no sheet 'Other', only 'Data'"):
        oblong.fit(FORMULA, path, sheet="Other")


@pytest.mark.parametrize(
    "convert",
    [
        lambda f: f,
        lambda f: f.convert_dtypes(),
        lambda f: f.astype(object),
        lambda f: f.set_axis([0] * len(f)),
        pl.from_pandas,
        lambda f: pl.from_pandas(f).lazy(),
        lambda f: pl.from_pandas(f).cast({"g": pl.Categorical}).to_arrow(),
        lambda f: pl.from_pandas(f).to_dict(as_series=False),
    ],
)
def test_frames(convert, frame):
    frame.loc[4, "a"] = frame.loc[9, "g"] = np.nan
    check(convert(frame), frame)


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16"])
@pytest.mark.parametrize("row", [0, 598])
def test_other_encodings_must_be_named(encoding, row, frame, tmp_path):
    frame.loc[row : row + 1, "g"] = "Zürich"
    path = written(tmp_path, text_of(frame).encode(encoding))
    with pytest.raises(InputError, match=r"t\.csv is not UTF-8 text.*encoding="):
        oblong.fit(FORMULA, path)
    check(path, frame, encoding=encoding)


@pytest.mark.parametrize("row", [0, 450])
@pytest.mark.parametrize("column", ["a", "y", "k"])
def test_stray_text_is_located(column, row, frame, tmp_path):
    frame = frame.astype({column: object}).assign(h="two\nlines")
    frame.loc[row, column] = "<0.1"
    cell = f"column '{column}' holds '<0.1'"
    with pytest.raises(InputError, match=rf"t\.csv, line {2 * row + 3}: {cell}"):
        oblong.fit("y ~ a + k", written(tmp_path, text_of(frame)))
    with pytest.raises(InputError, match=f"row {row + 1}: {cell}"):
        oblong.fit("y ~ a + k", frame)


def test_numbers_after_a_long_run_of_text_are_not_dummies(frame, tmp_path):
    frame = frame.astype({"k": object})
    frame.loc[:200, "k"] = "low"
    with pytest.raises(InputError, match="line 2: column 'k' holds 'low'"):
        oblong.fit("y ~ k", path := written(tmp_path, text_of(frame)))
    assert len(oblong.fit("y ~ C(k)", path).tidy()) == 5


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda f: "", "is empty"),
        (lambda f: text_of(f[:0]), "has no rows"),
        (
            lambda f: text_of(f.select_dtypes("number"), header=False),
            "looks like a row of data.*header=",
        ),
        (lambda f: text_of(f)[:-30], "line 601 has [0-9] field"),
        (lambda f: inserted(text_of(f), 400, "1,2,3,east,no,1,1,1,9\n"), "line 401 has 9 field"),
        (lambda f: inserted(text_of(f), 590, '1,2,3,"east,no,1,1,1\n'), "quote is never closed"),
        (lambda f: text_of(f.assign(a=np.nan)), "'a' is missing in 600"),
        (lambda f: text_of(f.assign(a=f.a.mask(f.index == 500, np.inf))), "line 502.*infinity"),
        (lambda f: text_of(f.assign(b=f.k.map("({})".format))), r"column 'b' holds '\(\d"),
        (lambda f: text_of(f.assign(g=[f"id{k}" for k in f.index])), "'g' has 600 diff.*drop="),
        (lambda f: text_of(f.rename(columns={"k": "a"})), "several columns that match 'a'"),
        (lambda f: text_of(f.rename(columns={"b": "bb"})), "no column 'b'. Did you mean 'bb'"),
    ],
)
def test_bad_files_name_the_cause(change, message, frame, tmp_path):
    with pytest.raises(InputError, match=message):
        oblong.fit(FORMULA, written(tmp_path, change(frame)))


@pytest.mark.parametrize(("separator", "mark"), [(";", "."), ("\t", ",")])
def test_a_mark_before_three_digits_is_ambiguous(separator, mark, tmp_path):
    rows = [
        ("y", "x"),
        ("1", f"1{mark}000"),
        ("2", f"2{mark}000"),
        ("3", f"3{mark}000"),
        ("0", "0"),
    ]
    path = written(tmp_path, "\n".join(map(separator.join, rows)))
    with pytest.raises(InputError, match="decimal="):
        oblong.fit("y ~ x", path)
    for decimal in ".,":
        slope = oblong.fit("y ~ x", path, decimal=decimal).estimator_.coef_
        assert_allclose(slope, 1 if decimal == mark else 1e-3)


def test_bad_paths(frame, tmp_path):
    path = written(tmp_path, text_of(frame))
    cut = written(tmp_path, gzip.compress(path.read_bytes())[:-500], "cut.csv.gz")
    wider = written(tmp_path, text_of(frame.assign(z=1)), "wider.csv")
    for data, message in [
        (tmp_path / "no*.csv", "There is no file"),
        (tmp_path, "is a folder"),
        ([path, str(tmp_path / "t.*")], "given twice"),
        (cut, "damaged"),
        ([path, wider], "t.csv has no column 'z'"),
        ([wider, path], "t.csv has no column 'z'"),
        (np.ones((3, 3)), "must be a frame"),
    ]:
        with pytest.raises(InputError, match=message):
            oblong.fit("y ~ .", data)


def test_row_names_are_not_a_predictor(frame, tmp_path):
    model = oblong.fit("y ~ .", written(tmp_path, frame[["y", "a"]].to_csv()))
    assert list(model.tidy().term) == ["Intercept", "a"]
    assert "row names" in model.summary().warnings[0]
