"""250 and 250.0 are two codes within a table and one number across files. Keys get warnings too."""

import dask.dataframe as dd
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose

import oblong
from oblong import InputError
from oblong.cli import main

pytestmark = pytest.mark.usefixtures("small_chunks")
CODES = np.array(["250", "250.0", "250.00", "401", "401.1"])


@pytest.fixture
def visits():
    """Sorted by code, so that no chunk shows two spellings. ``k`` numbers the codes."""
    rng = np.random.default_rng(0)
    k = np.repeat(np.arange(5), 300)
    x = k + rng.normal(size=len(k))
    return pd.DataFrame(
        {"code": CODES[k], "k": k, "x": x, "y": x + 3 * k + rng.normal(size=len(k))}
    )


def as_form(table, form, folder):
    match form:
        case "categorical":
            return table.astype({"code": "category"})
        case "polars":
            return pl.from_pandas(table)
        case "dask":
            return dd.from_pandas(table, npartitions=5)
        case "csv":
            table.to_csv(path := folder / "t.csv", index=False)
            return path
        case "parquet":
            table.to_parquet(path := folder / "t.parquet")
            return path
    return table


@pytest.mark.parametrize("formula", ["y ~ x + C({})", "y ~ x | {}"])
@pytest.mark.parametrize("form", ["pandas", "categorical", "polars", "dask", "csv", "parquet"])
def test_codes_stay_apart(formula, form, visits, tmp_path):
    model = oblong.fit(formula.format("code"), as_form(visits, form, tmp_path))
    expected = oblong.fit(formula.format("k"), visits)
    assert_allclose(model.coef_, expected.coef_)
    assert "kept apart, as codes: '250', '250.0', '250.00'" in " ".join(
        str(model.summary()).split()
    )
    one_code = visits[visits.k == 1]
    assert_allclose(model.predict(as_form(one_code, form, tmp_path)), expected.predict(one_code))


def test_codes_as_units_of_a_panel(visits, tmp_path):
    visits["t"] = visits.index % 300
    found = oblong.fit("y ~ lag(x)", as_form(visits, "csv", tmp_path), panel=("code", "t"))
    assert_allclose(found.coef_, oblong.fit("y ~ lag(x)", visits, panel=("k", "t")).coef_)


def test_codes_as_an_argument_and_in_a_comparison(visits):
    X, rows = visits[["x"]], visits.k == 2
    model, expected = (
        oblong.LeastSquares().fit(X, visits.y, absorb=visits[key]) for key in ("code", "k")
    )
    assert_allclose(
        model.predict(X[rows], absorb=visits.code[rows]),
        expected.predict(X[rows], absorb=visits.k[rows]),
    )
    found = oblong.fit("y ~ I(code == '250.0')", visits)
    assert_allclose(found.coef_, oblong.fit("y ~ I(k == 1)", visits).coef_)


@pytest.mark.parametrize("formula", ["y ~ x + C(k)", "y ~ x | k"])
def test_files_that_spell_a_number_in_two_ways_join(formula, visits, tmp_path):
    visits[::2].to_csv(tmp_path / "a.csv", index=False)
    visits[1::2].astype({"k": float}).to_csv(tmp_path / "b.csv", index=False)
    model, expected = oblong.fit(formula, tmp_path / "*.csv"), oblong.fit(formula, visits)
    assert_allclose(model.coef_, expected.coef_)
    assert not model.cautions_
    as_text = visits.astype({"k": float}).astype({"k": str})
    assert_allclose(model.predict(as_text), expected.predict(visits))
    assert_allclose(oblong.fit(formula, as_text).predict(visits), expected.predict(visits))


def test_imputed_codes_are_written_as_the_table_has_them(visits, tmp_path):
    table = visits[::5].assign(x=lambda rows: rows.k + rows.x / 100).drop(columns="k")
    table.assign(code=table.code.mask(table.index % 100 == 50)).to_csv(tmp_path / "t.csv")
    arguments = ["impute", tmp_path / "t.csv", "--categories", "code", "--out", tmp_path / "o.csv"]
    assert main(list(map(str, arguments))) == 0
    assert (
        pd.read_csv(tmp_path / "o.csv", dtype=str, index_col=0).code == list(table.code)
    ).sum() > 295


@pytest.mark.parametrize("other", ["firm 1", "Firm\xa01"])
@pytest.mark.parametrize("role", ["absorb", "clusters"])
def test_keys_that_look_alike_get_a_warning(role, other, frame, tmp_path):
    frame["firm"] = ("Firm " + frame.firm.astype(str)).mask(frame.index == 599, other)
    for data in (frame, as_form(frame, "csv", tmp_path)):
        with pytest.warns(oblong.DataWarning, match="Levels of firm that differ only.*'Firm 1'"):
            oblong.fit("y ~ a", data, **{role: "firm"})
    with pytest.warns(oblong.DataWarning, match="Levels of firm that differ only"):
        oblong.LeastSquares().fit(frame[["a"]], frame.y, **{role: frame.firm})


@pytest.mark.parametrize("levels", [["low", "mid", "high"], [5, 3, 9]])
def test_an_ordered_arrow_dictionary_keeps_its_order(levels, frame):
    codes = pa.DictionaryArray.from_arrays(frame.k.to_numpy() % 3, levels, ordered=True)
    table = pa.table({"g": codes, "y": frame.y}).to_pandas(types_mapper=pd.ArrowDtype)
    assert oblong.fit("y ~ g", table).labels == [f"g[T.{level}]" for level in levels[1:]]


def test_rows_that_dask_sorted_are_not_paired_with_others(frame):
    rows = frame.sample(frac=1, random_state=0)
    lazy, kept = (dd.from_pandas(rows, npartitions=4, sort=sort) for sort in (True, False))
    for X, y, weights in [
        (lazy[["a"]], rows.y, None),
        (lazy[["a"]], rows.y.to_numpy(), None),
        (lazy[["a"]], kept.y, None),
        (lazy[["a"]], lazy.y, rows.w),
        (lazy[["a"]].to_dask_array(), rows.y, None),
        (lazy[["a"]].persist(), rows.y, None),
        (rows[["a"]], lazy.y, None),
    ]:
        with pytest.raises(InputError, match="do not line up"):
            oblong.LeastSquares().fit(X, y, sample_weight=weights)
    expected = oblong.LeastSquares().fit(rows[["a"]], rows.y).coef_
    for X, y in [(kept[["a"]], rows.y), (lazy[["a"]], frame.y), (lazy[["a"]], lazy.y)]:
        assert_allclose(oblong.LeastSquares().fit(X, y).coef_, expected)


@pytest.mark.parametrize("suffix", ["parquet", "dta", "sav"])
def test_a_copy_keeps_codes_apart(suffix, visits, tmp_path):
    """``k`` has one spelling in each file, and ``x`` is fitted as a number."""
    visits["tenths"] = np.where(visits.k < 2, "401.1", "401.10")
    visits["x"] = ["7", "7.0", "", *visits.x[3:].astype(str)]
    paths = [str(tmp_path / name) for name in ("a.csv", "b.csv", f"out.{suffix}")]
    visits.to_csv(paths[0], index=False)
    visits.astype({"k": float}).to_csv(paths[1], index=False)
    assert main(["factors", *paths[:2], "--x", "x,y", "--out", paths[2]]) == 0
    copy = {"parquet": pd.read_parquet, "dta": pd.read_stata, "sav": pd.read_spss}[suffix](paths[2])
    for name in ("code", "tenths", "k"):
        assert copy[name].tolist() == 2 * visits[name].tolist()
    assert copy.x[:2].tolist() == [7, 7]
