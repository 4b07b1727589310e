"""A period has one place in time, however it is spelt."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import oblong


@pytest.fixture(scope="module")
def series():
    rng, step = np.random.default_rng(0), np.arange(96)
    frame = pd.DataFrame(rng.normal(size=(96, 2)), columns=["x", "y"]).rolling(4, 1).sum()
    dates = pd.date_range("2011-01-01", periods=96, freq="MS")
    return frame.assign(
        step=step,
        year=dates.year,
        month=dates.month,
        name=dates.strftime("%B"),
        named=dates.strftime("%b %Y"),
        dotted=[f"{date.year}.{date.month}" for date in dates],
        weekly=[f"{2011 + k // 52}.{k % 52 + 1}" for k in step],
        decimal=1990 + step / 4,
        twelfths=np.round(1990 + step / 12, 2),
        quarter=[f"Q{k % 4 + 1}" for k in step],
        long_year=1990 + step // 4,
    ).sample(frac=1, random_state=0)


def errors(table, time):
    return oblong.fit("y ~ x", table, time=time, cov_type="hac", lags=5).std_errors_


@pytest.mark.parametrize(
    "time",
    [
        *("year:month", "month:year", "year:name", "long_year:quarter"),
        *("named", "dotted", "weekly", "decimal", "twelfths"),
    ],
)
def test_each_spelling_gives_the_same_order(series, time, tmp_path):
    series.to_csv(tmp_path / "series.csv", index=False)
    for table in (series, tmp_path / "series.csv"):
        assert_allclose(errors(table, time), errors(series, "step"))


def test_an_estimator_takes_a_period_in_two_columns(series):
    model = oblong.LeastSquares(cov_type="hac", lags=5)
    model.fit(series[["x"]], series.y, time=series[["year", "month"]])
    assert_allclose(model.std_errors_, errors(series, "step"))
    assert model.summary().facts["Periods"] == "year:month (96)"


def test_months_that_were_held_as_decimals_are_refused(series):
    with pytest.raises(oblong.InputError, match=r"2010\.10 has become 2010\.1"):
        errors(series.assign(dotted=series.dotted.astype(float)), "dotted")
