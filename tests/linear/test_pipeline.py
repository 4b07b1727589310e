"""The joint factor and its rank decision."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import oblong
from oblong.core.rows.arguments import as_block
from oblong.core.rows.matrix import Matrix
from oblong.core.rows.memory import MemoryRows
from oblong.core.rows.variables import Roles, Variables
from oblong.linear.covariance.choice import choose_covariance
from oblong.linear.least_squares import find_effects, fit_factor


@pytest.fixture
def parts():
    rng = np.random.default_rng(1)
    a, b, noise = rng.lognormal(size=(3, 500)).astype(np.float32)
    return pd.DataFrame({"a": a, "b": b, "total": a + b, "y": np.float64(a - b + noise)})


@pytest.mark.parametrize("form", ["single", "widened", "csv", "seven digits", "dta"])
@pytest.mark.parametrize("family", [None, "poisson"])
def test_a_sum_in_single_precision_is_dropped(parts, form, family, tmp_path):
    data = parts = parts.assign(y=parts.y.abs())
    if form == "widened":
        data = parts.astype(float)
    elif form == "dta":
        parts.to_stata(data := tmp_path / "parts.dta")
    elif form != "single":
        digits = "%.7g" if form == "seven digits" else None
        parts.to_csv(data := tmp_path / "parts.csv", float_format=digits, index=False)
    model = oblong.fit("y ~ a + b + total", data, family=family)
    assert model.dropped_ == ["total"]
    plain = oblong.fit("y ~ a + b", parts, family=family)
    assert_allclose(model.predict(data), plain.predict(parts), rtol=1e-4, atol=1e-5)


@pytest.mark.parametrize(
    "term", ["center(age)", "scale(age)", "I(age / 10 - 3)", "scale(age):C(b)"]
)
def test_a_rescaled_column_keeps_its_single_precision(term, tmp_path):
    rng = np.random.default_rng(3)
    unit, year = np.divmod(np.arange(240), 6)
    age = (year + rng.uniform(40, 43, 40)[unit]).astype(np.float32)
    x, y = rng.lognormal(size=(2, 240))
    table = pd.DataFrame({"unit": unit, "year": year, "b": unit % 2, "age": age, "x": x, "y": y})
    table.to_csv(path := tmp_path / "panel.csv")
    for data, family in [(table, None), (path, None), (table, "poisson")]:
        model = oblong.fit(f"y ~ x + {term} | unit + year:b", data, family=family)
        plain = oblong.fit("y ~ x | unit + year:b", data, family=family)
        assert len(model.dropped_) == len(model.coef_) - 1
        assert_allclose(model.coef_[0], plain.coef_[0], rtol=1e-6)
    oblong.save(model, path := tmp_path / "model.oblong")
    assert oblong.load(path).dropped_ == model.dropped_


def test_a_centred_count_is_exact():
    table = pd.DataFrame({"n": 16_000_000 + np.arange(30) % 3, "y": np.arange(30) % 3 * 2.0})
    assert_allclose(oblong.fit("y ~ center(n)", table).coef_, 2)


@pytest.mark.parametrize("cov_type", ["auto", "jackknife", "hac"])
def test_keys_that_share_a_name_stay_apart(cov_type):
    rng = np.random.default_rng(4)
    county, year = np.divmod(np.arange(480), 8)
    table = pd.DataFrame({"county": county, "year": year, "x": rng.normal(size=480)})
    y, state = rng.normal(size=480), table.county // 5
    roles = {"absorb": table[["county", "year"]], "time": table.year if cov_type == "hac" else None}
    ours, renamed = (
        oblong.LeastSquares(cov_type=cov_type).fit(table[["x"]], y, clusters=each, **roles)
        for each in (state, state.rename("state"))
    )
    assert_allclose(ours.tidy().std_error, renamed.tidy().std_error, equal_nan=False)


def test_powers_of_a_single_precision_column_are_kept():
    year = (2000 + np.arange(36) / 12).astype(np.float32)
    table = pd.DataFrame({"year": year, "y": (year - 2001.0) ** 2})
    model = oblong.fit("y ~ year + I(year^2)", table)
    assert_allclose(model.coef_[1], 1, rtol=1e-4)


@pytest.mark.parametrize("absorbs", [False, True])
def test_one_factor_gives_the_fit_of_each_response(absorbs):
    rng = np.random.default_rng(2)
    table, firm = rng.normal(3, size=(400, 5)), rng.integers(150, size=400)
    keys, roles = ({"absorb": firm}, Roles(absorb=(("firm",),))) if absorbs else ({}, Roles())
    block = as_block(Matrix(table[:, :4], 400), table[:, 4].copy(), keys)
    rows = MemoryRows(block, Variables(list("abcd"), roles=roles))
    factor = find_effects(rows, True).factorise(rows)
    for response in (2, 3, 4):
        variables = Variables(["b", "a"], roles=roles)
        covariance = choose_covariance("hc1", roles)
        fit = fit_factor(factor.select([1, 0, response], variables), variables, covariance)
        alone = oblong.LeastSquares(cov_type="hc1").fit(
            table[:, [1, 0]], table[:, response], **keys
        )
        assert_allclose(fit.slopes, alone.coef_)
        assert_allclose(fit.r_squared, alone.r_squared_)
        assert_allclose(np.linalg.norm(fit.uncertainty.root[1:], axis=1), alone.std_errors_[-2:])
        if absorbs:
            [ours], [theirs] = fit.absorbed.categories, alone.result_.absorbed.categories
            assert_allclose(ours.values, theirs.values)
