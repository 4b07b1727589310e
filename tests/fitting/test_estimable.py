"""Imputation invents nothing that the observed cells cannot show."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose

import oblong

FEW = oblong.MultipleImputer(n_imputations=4)


@pytest.fixture
def table():
    rng = np.random.default_rng(4)
    firm, (x, noise) = rng.integers(30, size=400), rng.normal(size=(2, 400))
    centre = np.array(["north", "south", "west"])[firm % 3]
    size = rng.normal(size=30)[firm]
    y = 2 * x + (centre == "south") + 5 * (centre == "west") + noise
    return pd.DataFrame({"y": y, "x": x, "centre": centre, "firm": firm, "size": size})


@pytest.mark.parametrize("column", ["y", "x"])
@pytest.mark.parametrize("unseen", ["north", "west"])
def test_a_group_with_no_observed_value_is_left_out(table, column, unseen):
    holed = table.assign(**{column: table[column].mask(table.centre == unseen)})
    with pytest.warns(oblong.DataWarning, match=f"'{column}' is never observed"):
        pooled = oblong.fit("y ~ x + centre", holed, gaps=FEW)
    others = table[table.centre != unseen]
    assert_allclose(pooled.predict(others), oblong.fit("y ~ x + centre", others).predict(others))
    assert np.isnan(pooled.predict(table[table.centre == unseen])).all()


def test_an_absorbed_level_with_no_response_gets_no_effect(table):
    pooled = oblong.fit("y ~ x | firm", table.assign(y=table.y.mask(table.firm == 7)), gaps=FEW)
    assert "7" not in set(pooled.effects().level)


@pytest.mark.parametrize("formula", ["y ~ x + size | firm", "y ~ x + size + C(firm)"])
def test_a_column_that_the_effects_explain_is_dropped(table, formula):
    pooled = oblong.fit(formula, table.assign(size=table["size"].mask(table.x > 0.8)), gaps=FEW)
    plain = oblong.fit("y ~ x | firm", table)
    assert pooled.dropped_ == ["size"]
    assert_allclose(pooled.predict(table), plain.predict(table))


@pytest.mark.parametrize("kind", [pd.DataFrame, pl.from_pandas])
def test_draws_keep_long_ids_and_whole_numbers(table, kind):
    counts = pd.array(table.firm, dtype="Int64")
    counts[::9] = pd.NA
    given = kind(pd.DataFrame({"id": 10**17 + 3 * np.arange(400), "x": table.x, "count": counts}))
    imputer = oblong.MultipleImputer(n_imputations=1).fit(given)
    [drawn] = imputer.draw(given)
    assert list(drawn["id"]) == list(given["id"])
    assert drawn["count"].dtype == given["count"].dtype
    assert set(drawn["count"]) <= set(table.firm)
    with pytest.raises(oblong.InputError, match="too long"):
        imputer.draw()


def test_a_category_of_many_levels_keeps_its_relation_to_the_others():
    rng = np.random.default_rng(1)
    level = rng.integers(100, size=3000)
    values = rng.normal(size=(100, 2))[level] + rng.normal(size=(3000, 2))
    table = pd.DataFrame(values, columns=["a", "b"]).assign(level=[f"L{k}" for k in level])
    holed = table.assign(
        level=table.level.mask(rng.random(3000) < 0.3), a=table.a.mask(rng.random(3000) < 0.3)
    )
    for drawn in oblong.MultipleImputer(n_imputations=2).fit(holed).draw(holed):
        explained = [
            each.groupby("level")[["a", "b"]].transform("mean").var() for each in (drawn, table)
        ]
        assert_allclose(*explained, rtol=0.15)
