"""A pooled fit's marginal effects are averages over all rows, not only the complete ones."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy.special import expit

import oblong


@pytest.fixture(scope="module")
def study():
    rng = np.random.default_rng(0)
    table = pd.DataFrame(rng.normal(size=(600, 2)), columns=["x", "z"])
    table["y"] = 1.0 * (rng.random(600) < expit(table.x + 2 * table.z))
    table["site"] = rng.choice(["east", "west"], 600)
    table.loc[(table.z.abs() < 1) & (rng.random(600) < 0.7), "x"] = np.nan
    table.loc[:9, "y"] = np.nan
    imputer = oblong.MultipleImputer(n_imputations=4)
    return table, oblong.fit("y ~ x + z", table, family="logit", gaps=imputer)


def test_effects_are_the_average_slopes_over_the_completed_tables(study):
    table, model = study
    stacked = pd.concat(model.imputations(table), ignore_index=True)
    chance = model.predict(stacked)
    slopes = pd.Series(model.coef_[1] * chance * (1 - chance))
    assert_allclose(model.marginal_effects(table).estimate[1], slopes.mean(), 1e-6)
    by_site = model.marginal_effects(table, by="site").query("term == 'z'")
    assert_allclose(by_site.estimate, slopes.groupby(stacked.site).mean(), 1e-6)


def test_gaps_that_cannot_be_drawn_give_a_warning(study):
    table, model = study
    with pytest.warns(oblong.DataWarning, match="leaves out"):
        effects = model.marginal_effects(table[["x", "z"]])
    assert_allclose(effects.estimate, model.marginal_effects(table[["x", "z"]].dropna()).estimate)
