"""A formula's powers and interactions of its own variables belong to the mean."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import oblong
from oblong import RandomCoefficientRegressor


@pytest.fixture(scope="module")
def table():
    rng = np.random.default_rng(3)
    x, z, group = rng.uniform(1, 9, 6000), rng.normal(size=6000), rng.integers(3, size=6000)
    y = 2 * x - 0.15 * x**2 + rng.normal(1, 0.8, 6000) * z + 0.2 * x * (group == 2)
    return pd.DataFrame(
        {"y": y + rng.normal(size=6000), "x": x, "z": z, "g": np.array([*"abc"])[group]}
    )


@pytest.mark.parametrize(
    "terms",
    [
        "x + I(x^2) + z + g",
        "I((x - 3)^2 / 100) + x * g + z",
        "x * z + log(x) + g",
        "x * g + z + I(x^2):g + I(x > 5)",
    ],
)
def test_a_slope_is_the_derivative_of_the_predictions(table, terms):
    model = oblong.fit(f"y ~ {terms}", table, RandomCoefficientRegressor())
    rows = model.tidy().set_index("term")
    above, below = (model.predict(table.assign(x=table.x + step)) for step in (1e-7, -1e-7))
    assert_allclose(rows.estimate["x"], np.mean(above - below) / 2e-7, rtol=2e-3)
    assert abs(rows.estimate["x"] - (2 - 0.3 * table.x.mean() + 0.2 / 3)) < 0.08
    assert rows.verdict["z"] == "varies"
    derived = [term for term in rows.index if "(" in term or ":" in term]
    assert set(rows.verdict[derived]) == {"mean only"}


def test_the_error_is_that_of_the_marginal_effect(table):
    formula = "y ~ x * g + I(x^2) + z"
    rows = oblong.fit(formula, table, RandomCoefficientRegressor()).tidy().set_index("term")
    plain = oblong.fit(formula, table).marginal_effects(table).set_index("term")
    for term in ("x", "g[T.c]"):
        assert abs(rows.estimate[term] - plain.estimate[term]) < 2 * plain.std_error[term]
        assert 0.7 < rows.std_error[term] / plain.std_error[term] < 1.05


def test_a_penalty_without_its_method_warns(table):
    with pytest.warns(oblong.ModelCheckWarning, match="adaptive-lasso"):
        RandomCoefficientRegressor(alpha=0.1).fit(table[["x"]], table.y)
