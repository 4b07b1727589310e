"""Workbooks, Parquet, Arrow and Stata files give the answer of the frame that was saved."""

import datetime

import numpy as np
import openpyxl
import pandas as pd
import pyarrow as pa
import pytest

import oblong
from oblong import InputError
from tests.tables.checks import FORMULA, check

pytestmark = pytest.mark.usefixtures("small_chunks")


def assert_same_fit(path, frame, formula="y ~ ."):
    found, expected = (oblong.fit(formula, it).tidy() for it in (path, frame))
    pd.testing.assert_frame_equal(found, expected, rtol=1e-9)


def write_stream(frame, path):
    table = pa.Table.from_pandas(frame)
    with pa.ipc.new_stream(path, table.schema) as writer:
        writer.write_table(table, 100)


@pytest.mark.parametrize("index", [None, "firm", ["h", "firm"]])
@pytest.mark.parametrize(
    ("name", "write"),
    [
        ("t.parquet", lambda frame, path: frame.to_parquet(path, row_group_size=50)),
        ("t.feather", pd.DataFrame.to_feather),
        ("t.arrows", write_stream),
    ],
)
def test_what_pandas_wrote(name, write, index, frame, tmp_path):
    frame["g"] = pd.Categorical(frame.g, ["south", "unused", "east", "north"])
    frame["k"] = pd.Categorical(frame.k, [0, 1, 2, 3] if name == "t.parquet" else [2, 0, 3, 1])
    frame = frame[frame.a > -1].sort_values("g", ascending=False)
    frame = frame.set_index(index) if index else frame
    write(frame, tmp_path / name)
    assert_same_fit(tmp_path / name, frame)


def test_a_folder_with_hive_partitions(frame, tmp_path):
    frame["g"] = frame.g.replace("north", "a/b c")
    frame.to_parquet(folder := tmp_path / "run=1", partition_cols=["g", "k"])
    (folder / "_SUCCESS").touch()
    for data in (folder, str(folder / "**" / "*.parquet"), str(folder / "g=*")):
        model = check(data, frame, "y ~ g + k + a")
    assert len(oblong.fit("y ~ .", folder).coef_) == len(model.coef_) + 4


@pytest.mark.parametrize("name", ["t.dta", "t.parquet", None])
def test_a_missing_code_in_single_precision(name, frame, tmp_path):
    frame["a"] = frame.a.mask(frame.index % 50 == 0).astype("float32")
    data = frame.fillna(np.float32(-99.9))
    if name is not None:
        (data.to_stata if name == "t.dta" else data.to_parquet)(data := tmp_path / name)
    check(data, frame.astype({"a": float}), missing=-99.9)


def test_stata_text_in_another_encoding(frame, tmp_path):
    frame.assign(g=frame.g.replace("east", "Ìèð")).to_stata(path := tmp_path / "t.dta", version=114)
    assert "g[T.Мир]" in list(oblong.fit(FORMULA, path, encoding="cp1251").tidy().term)


def workbook(path, frame, *, above=(), below=(), before=None, hidden=False):
    book = openpyxl.Workbook()
    sheet = book.active
    if before is not None:
        sheet.title, sheet.sheet_state = "First", "hidden" if hidden else "visible"
        for row in before:
            sheet.append(row)
        sheet = book.create_sheet()
    sheet.title = "Data"
    for row in [*above, list(frame), *frame.itertuples(index=False), *below]:
        sheet.append(list(row))
    book.save(path)
    return path


@pytest.fixture
def few(frame):
    return frame[["g", "a", "b", "y"]][:30].round(3)


@pytest.mark.parametrize("column", ["a", "g"])
def test_error_cells_are_errors(column, few, tmp_path):
    table = few.astype(object)
    table.loc[4, column], table.loc[2, "b"] = "#DIV/0!", "#N/A"
    path = workbook(tmp_path / "t.xlsx", table, above=[[], ["Title"], []])
    with pytest.raises(InputError, match=f"'Data', row 9: column '{column}' holds .*'#DIV/0!'"):
        oblong.fit(FORMULA, path)
    few.loc[[2, 4], "b"] = np.nan
    check(path, few, missing="#DIV/0!")


def test_a_decimal_comma_touches_only_text(few, tmp_path):
    table = few.astype(object)
    few.loc[3:5, "b"], table.loc[3:5, "b"] = [1.5, 1234, 1.234], ["1,5", "1.234", 1.234]
    check(workbook(tmp_path / "t.xlsx", table), few, decimal=",")


@pytest.mark.parametrize("hidden", [True, False])
def test_the_first_visible_table_is_read_and_named(hidden, few, tmp_path):
    before = [list(few), *few[:9].to_numpy().tolist()] if hidden else [["Read me"], ["By us"]]
    model = check(workbook(tmp_path / "t.xlsx", few, before=before, hidden=hidden), few)
    assert "read the sheet 'Data'. Choose another with sheet=: 'First'" in model.summary().notes[0]


def test_titles_totals_and_notes_on_a_sheet(few, tmp_path):
    below = [[], ["Celkem", *few.iloc[:, 1:].sum()], [], ["Source: ONS"]]
    path = workbook(tmp_path / "t.xlsx", few, above=[["Title"], []], below=below)
    assert "row 35 holds the totals" in check(path, few).summary().warnings[0]
    check(workbook(path, few, above=[[], list("pqrs")]), few, header=3)


def test_dates_on_a_sheet_are_not_categories(few, tmp_path):
    few["day"] = [datetime.date(2024, 1, 1 + k % 3) for k in range(30)]
    path = workbook(tmp_path / "t.xlsx", few)
    with pytest.raises(InputError, match="column 'day' holds Date values"):
        oblong.fit("y ~ day", path)
    assert_same_fit(path, few, "y ~ C(day)")


def test_a_sheet_is_not_split_like_text(few, tmp_path):
    few["g"] = few.g + ";1;2;3;4;5"
    check(workbook(tmp_path / "t.xlsx", few), few)
