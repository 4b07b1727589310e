"""Timestamps as levels, clusters and periods give the fit that their numbers give."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import oblong

ZONE = "America/New_York"
AUTUMN = pd.date_range("2021-11-07 00:30", periods=16, freq="15min", tz=ZONE)
TICKS = pd.date_range("2021-01-01", periods=24, freq="500ns", tz=ZONE)
FITS = [("y ~ x | {}", {}), ("y ~ x", {"clusters": "{}"}), ("y ~ x", {"time": "{}"})]


def panel(moments, n_units=12):
    rng = np.random.default_rng(0)
    number, shocks = np.tile(np.arange(len(moments)), n_units), rng.normal(size=len(moments))
    x = rng.normal(size=len(number)) + shocks[number]
    y = x + 3 * shocks[number] + rng.normal(size=len(number))
    unit = np.repeat(np.arange(n_units), len(moments))
    return pd.DataFrame({"y": y, "x": x, "unit": unit, "t": number, "stamp": moments[number]})


def halves_in_two_zones(frame):
    east, west = frame[frame.unit < 6], frame[frame.unit >= 6]
    return east.assign(stamp=east.stamp.dt.tz_convert("UTC")), west


def check_like_numbers(data, frame, formula, roles):
    found, expected = (
        oblong.fit(formula.format(name), rows, **{k: v.format(name) for k, v in roles.items()})
        for name, rows in (("stamp", data), ("t", frame))
    )
    columns = ["estimate", "std_error"]
    assert_allclose(found.tidy()[columns], expected.tidy()[columns], rtol=1e-9)


@pytest.mark.parametrize(("formula", "roles"), FITS)
@pytest.mark.parametrize("moments", [AUTUMN, TICKS], ids=["autumn", "ticks"])
@pytest.mark.parametrize("form", ["frame", "csv", "parquet"])
def test_a_moment_is_one_label_in_every_zone(form, moments, formula, roles, tmp_path):
    frame = panel(moments)
    data = pd.concat(halves := halves_in_two_zones(frame))
    if form == "csv":
        data.to_csv(data := tmp_path / "both.csv", index=False)
    if form == "parquet":
        data = [tmp_path / "east.parquet", tmp_path / "west.parquet"]
        for half, path in zip(halves, data, strict=True):
            half.to_parquet(path)
    check_like_numbers(data, frame, formula, roles)


@pytest.mark.parametrize(("formula", "roles"), FITS)
@pytest.mark.parametrize("n_units", [12, 100])
def test_datetime_objects_keep_the_repeated_hour(n_units, formula, roles):
    frame = panel(AUTUMN, n_units)
    objects = AUTUMN.to_pydatetime()[frame.t]
    objects[5] = None
    data = frame.assign(stamp=pd.Series(objects, dtype=object))
    check_like_numbers(data, frame.drop(index=5), formula, roles)


def test_effects_are_found_from_another_zone():
    frame = panel(AUTUMN)
    model = oblong.fit("y ~ x | stamp", frame)
    moved = frame.assign(stamp=frame.stamp.dt.tz_convert("Asia/Kolkata"))
    assert_allclose(model.predict(moved), model.predict(frame))


def test_a_category_refuses_one_moment_in_two_zones(tmp_path):
    pd.concat(halves_in_two_zones(panel(AUTUMN))).to_csv(path := tmp_path / "a.csv", index=False)
    with pytest.raises(oblong.InputError, match="one moment in two time zones"):
        oblong.fit("y ~ x + C(stamp)", path)


@pytest.mark.parametrize("first", ["1750", "1850", "1950"])
def test_old_dates_are_not_taken_for_the_units(first):
    frame = panel(pd.date_range(first, periods=30, freq="YS"))
    check_like_numbers(frame, frame, "y ~ x | unit + {}", {})
