"""Lags, leads and differences, beside columns that pandas makes by merging on the period."""

import dask.dataframe as dd
import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose

import oblong
from oblong.fitting.panels import nickell_bias
from oblong.tables.lags import history
from tests.tables.test_dask import client  # noqa: F401

pytestmark = pytest.mark.filterwarnings("ignore::oblong.OblongWarning")
PANEL = ("firm", "year")


def shifted(table, name, steps):
    earlier = table[[*PANEL, name]].assign(year=table.year + steps)
    return table[[*PANEL]].merge(earlier, how="left")[name].to_numpy()


@pytest.fixture(scope="module")
def panel():
    """Shuffled, with missing rows and missing cells."""
    rng = np.random.default_rng(0)
    firm, year = np.divmod(rng.permutation(600)[:520], 15)
    x, y = np.exp(rng.normal(size=(2, 520)))
    table = pd.DataFrame({"firm": [f"f{k}" for k in firm], "year": 2000 + year, "x": x, "y": y})
    table = table.assign(y=table.y.mask(rng.random(520) < 0.1), g=rng.choice([*"abc"], 520))
    shifts = {"x1": ("x", 1), "x2": ("x", 2), "xf": ("x", -1), "y1": ("y", 1), "y2": ("y", 2)}
    shifts["g1"] = ("g", 1)
    return table.assign(**{name: shifted(table, *shift) for name, shift in shifts.items()})


def assert_same(model, other):
    assert model.summary().n_obs == other.summary().n_obs
    assert_allclose(model.tidy().iloc[:, 1:3], other.tidy().iloc[:, 1:3], rtol=1e-8)


@pytest.mark.parametrize(
    ("formula", "by_hand"),
    [
        ("y ~ lag(x) + lag(x, 2) + lead(x)", "y ~ x1 + x2 + xf"),
        ("diff(log(y)) ~ lag(log(x), -1) + lag(lag(x))", "I(log(y / y1)) ~ log(xf) + x2"),
        ("lead(x) ~ diff(x, 2):lag(g)", "xf ~ I(x - x2):g1"),
        ("y ~ diff(center(x)) + poly(lag(x, 2), 2)", "y ~ I(x - x1) + poly(x2, 2)"),
        ("y ~ diff(diff(center(x)))", "y ~ I(x - 2 * x1 + x2)"),
        ("y ~ [lag(y) ~ lag(y, 2)]", "y ~ [y1 ~ y2]"),
        ("y ~ lag(x) + [x ~ lag(x, 2)]", "y ~ x1 + [x ~ x2]"),
    ],
)
def test_they_follow_the_periods_and_errors_the_unit(panel, formula, by_hand):
    model, other = (
        oblong.fit(formula, panel, panel=PANEL),
        oblong.fit(by_hand, panel, clusters="firm"),
    )
    assert_same(model, other)
    assert_allclose(model.predict(panel), other.predict(panel), rtol=1e-8)


@pytest.mark.parametrize("entry", ["polars", "files", "dask", "scheduler", "sparse", "mapped"])
def test_every_source_gives_one_fit(panel, entry, tmp_path, request, monkeypatch):
    data, options = panel, {}
    if entry in ("files", "scheduler", "mapped"):
        for k in range(3):
            panel[k::3].to_csv(tmp_path / f"{k}.csv", index=False)
        data = tmp_path / "*.csv"
    if entry == "scheduler":
        options["scheduler"] = request.getfixturevalue("client")
    if entry in ("polars", "dask"):
        data = pl.from_pandas(panel) if entry == "polars" else dd.from_pandas(panel, 3)
    if entry in ("sparse", "mapped"):
        limit = "_MOST_PLACES_PER_ROW" if entry == "sparse" else "_MOST_BYTES_IN_MEMORY"
        monkeypatch.setattr(history, limit, 0)
    model = oblong.fit("y ~ lag(x) + lag(g) | firm[year]", data, panel=PANEL, **options)
    assert_same(model, oblong.fit("y ~ x1 + g1 | firm[year]", panel))


def months(k):
    return pd.period_range("1999-07", periods=60, freq="M")[k]


SPELLINGS = {
    "5": lambda k: 1950 + 5 * k,
    "0.0833333": lambda k: 1999 + k / 12,
    "1 month": months,
    "1 month ": lambda k: months(k).to_timestamp(how="end").normalize(),
    "1 month  ": lambda k: months(k).year * 100 + months(k).month,
    "1 month   ": lambda k: months(k).strftime("%b %Y"),
    "3 months": lambda k: months(3 * k).asfreq("Q").astype(str),
    "12 months": lambda k: pd.to_datetime([f"{2000 + j}-06-30" for j in k]),
    "7 days": lambda k: pd.date_range("2020-11-16", periods=15, freq="7D")[k].strftime("%G-W%V"),
    "1 day": lambda k: pd.date_range("2021-03-22", periods=15, tz="Europe/Paris")[k],
    "1 weekday": lambda k: pd.bdate_range("2020-12-21", periods=15)[k].strftime("%Y%m%d"),
    "3600 seconds": lambda k: pd.date_range("2020-01-01 20:00", periods=15, freq="h")[k],
}


@pytest.mark.parametrize("step", SPELLINGS)
def test_periods_of_every_kind(panel, step):
    table = panel[panel.year != 2006]  # No unit has this period, and it is a gap all the same.
    spelt = table.assign(year=SPELLINGS[step](table.year.to_numpy() - 2000))
    model = oblong.fit("y ~ lag(x)", spelt, panel=PANEL)
    assert_same(model, oblong.fit("y ~ x1", table[table.year != 2007], clusters="firm"))
    assert f"A lag of one period is {step.strip()} in year" in " ".join(model.summary().notes)


def test_a_period_in_two_columns(panel):
    month = months(panel.year.to_numpy() - 2000)
    table = panel.assign(year=month.year, month=month.month)
    model = oblong.fit("y ~ lag(x)", table, panel=("firm", "year:month"))
    assert_same(model, oblong.fit("y ~ x1", panel, clusters="firm"))


def test_a_saved_model_keeps_the_length_of_its_lag(panel, tmp_path):
    oblong.save(oblong.fit("y ~ lag(x)", panel, panel=PANEL), tmp_path / "model.npz")
    model = oblong.load(tmp_path / "model.npz")
    new = {"firm": ["a", "a", "a", None], "year": [2032, 2030, 2031, 2031], "x": [np.nan, 2, 3, 4]}
    expected = model.intercept_ + model.coef_ * [3, np.nan, 2, np.nan]
    assert_allclose(model.predict(new), expected)
    assert np.isnan(model.predict(pd.DataFrame(new)[:2])).all()


def test_lags_are_taken_before_rows_are_picked(panel):
    model = oblong.fit("y ~ lag(x)", panel, panel=PANEL, where="year > 2004 & lag(x, 2) < 3")
    assert_same(model, oblong.fit("y ~ x1", panel.query("year > 2004 & x2 < 3"), clusters="firm"))


def test_a_series_gets_errors_for_serial_correlation(panel):
    series = pd.DataFrame({"t": np.arange(520), "x": panel.x, "y": panel.y})
    by_hand = oblong.fit("y ~ x1", series.assign(x1=series.x.shift()), time="t")
    assert_same(oblong.fit("y ~ lag(x)", series[::-1], panel="t"), by_hand)


def test_the_bias_of_a_lagged_response_is_stated_with_its_size():
    rng, y = np.random.default_rng(0), np.zeros((30, 4000))
    for t in range(1, 30):
        y[t] = 0.6 * y[t - 1] + rng.normal(size=4000)
    year, firm = np.divmod(np.arange(7 * 4000), 4000)
    table = {"firm": firm, "year": year, "y": y[-7:].ravel()}
    with pytest.warns(oblong.ModelCheckWarning, match=r"6 rows .* too low by roughly 0\.3"):
        model = oblong.fit("y ~ lag(y) | firm", table, panel=PANEL)
    assert_allclose(model.coef_ - 0.6, nickell_bias(np.array(0.6), 6), atol=0.015)
    assert not oblong.fit("y ~ lag(y)", table, panel=PANEL).summary().warnings


def test_imputation_is_advised_only_for_gaps_that_the_layout_does_not_make():
    rng = np.random.default_rng(0)
    firm, year = np.divmod(np.arange(200), 5)
    table = pd.DataFrame({"firm": firm, "year": year, "y": rng.normal(size=200)})
    table = table.assign(
        event=np.where(firm < 20, year - 1 - firm % 3, np.nan),
        before=table.groupby("firm").y.shift(),
        patchy=np.where(rng.random(200) < 0.2, np.nan, rng.normal(size=200)),
    )
    for term in ("lag(y)", "before", "C(event)", "patchy"):
        notes = str(oblong.fit(f"y ~ {term} | firm", table, panel=PANEL).summary())
        assert ("impute" in notes) == (term == "patchy")


@pytest.mark.parametrize(
    ("formula", "options", "message"),
    [
        ("y ~ lag(x)", {}, r"lag\(\) needs each row's unit and period"),
        ("y ~ lag(x, 0.5)", {"panel": PANEL}, "whole number of periods"),
        ("y ~ lag(x)", {"panel": "year"}, "already a row for year '20.*name the unit too"),
        ("y ~ lag(x)", {"panel": ("g", "year")}, "already a row for g '.' and year '20"),
        ("y ~ lag(x)", {"panel": ("firm", "x")}, "do not fall on even steps"),
        ("y ~ lag(x)", {"panel": ("year", "firm")}, "no clear place in time"),
        ("y ~ x | lag(g)", {"panel": PANEL}, "Only whole columns"),
        ("y ~ diff(x) + [x ~ x2]", {"panel": PANEL}, "needs an instrument too"),
    ],
)
def test_refusals(panel, formula, options, message):
    with pytest.raises(oblong.InputError, match=message):
        oblong.fit(formula, panel, **options)
