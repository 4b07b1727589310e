"""``where=``."""

import numpy as np
import pandas as pd
import pytest

import oblong

TABLE = pd.DataFrame(
    {
        "a": [1, 2, np.nan, 4, 5, np.nan, 7, 8],
        "g": ["u", "v", "u", None, "v", "w", "u", "w"],
        "the day": pd.date_range("2020-01-01", periods=8),
        "flag": [True, False] * 4,
        "y": 2.0 ** np.arange(8),  # A sum says which rows it is of.
    }
)


@pytest.mark.parametrize("as_file", [False, True])
@pytest.mark.parametrize(
    ("where", "rows"),
    [
        ("a > 1 & a <= 5", [1, 3, 4]),
        ("1 < a <= 5", [1, 3, 4]),
        ("a != 2", [0, 3, 4, 6, 7]),
        ("!(a > 2)", [0, 1]),
        ("a > 6 | g == 'u'", [0, 2, 6, 7]),
        ("not (a > 6 and g == 'u')", [0, 1, 3, 4, 5, 7]),
        ("g != 'u'", [1, 4, 5, 7]),
        ("g %in% c('u', 'w')", [0, 2, 5, 6, 7]),
        ("a not in wanted", [1, 4, 6, 7]),
        ("`the day` >= '2020-01-07'", [6, 7]),
        ("flag & log(a) > 1", [4, 6]),
        ("flag == FALSE", [1, 3, 5, 7]),
    ],
)
def test_a_row_is_picked_only_if_the_condition_is_true(where, rows, as_file, tmp_path):
    wanted, data = [1, 4], TABLE  # noqa: F841
    if as_file:
        TABLE.to_csv(data := tmp_path / "t.csv", index=False)
    model = oblong.fit("y ~ 1", data, where=where)
    assert round(model.intercept_ * model.summary().n_obs) == TABLE.y[rows].sum()
    assert model.n_dropped_ == 0


@pytest.mark.parametrize(
    ("where", "message"),
    [
        ("a = 1", "Cannot read"),
        ("a + 1", "not true or false"),
        ("g > 1", "takes text for a number"),
        ("a > 100", "no rows that meet"),
        ("b > 1", "no column 'b'"),
        ("a.mean() > 1", "runs no code"),
        ("spy(a) > 1", "runs no code"),
        (TABLE.flag, "condition in text"),
    ],
)
def test_bad_conditions_are_named(where, message):
    def spy(values):
        raise AssertionError

    with pytest.raises(oblong.InputError, match=message):
        oblong.fit("y ~ 1", TABLE, where=where)


@pytest.mark.parametrize(
    ("where", "kept"),
    [
        ("is.na(a)", [1, 4]),
        ("!is.na(t) & !isnan(a)", [0, 3, 5]),
        ("where(a > 1, 1, 0) == 1", [2, 3, 5]),
        ("y %% 2 == 1", [1, 3, 5]),
    ],
)
def test_gaps_can_be_asked_for_and_settle_no_branch(where, kept):
    a, t = [1, np.nan, 2, 3, np.nan, 4], ["u", "v", None, "u", None, "v"]
    model = oblong.fit("y ~ 1", pd.DataFrame({"y": range(6), "a": a, "t": t}), where=where)
    assert model.summary().n_obs == len(kept)
    assert model.intercept_ == pytest.approx(np.mean(kept))
