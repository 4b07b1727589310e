"""Absorbed slopes equal the fit with dummies and their interactions."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import linalg

import oblong
from oblong.linear.absorb import row_equations

pytestmark = pytest.mark.filterwarnings("ignore::oblong.OblongWarning")

DESIGNS = {
    "firm[year]": {"firm": ["year"]},
    "firm[year] + year": {"firm": ["year"], "year": []},
    "firm + state[year] + year": {"firm": [], "state": ["year"], "year": []},
    "firm[year, square] + state^year": {"firm": ["year", "square"], "state:year": []},
    "firm[year] + kind[u] + firm[u]": {"firm": ["year", "u"], "kind": ["u"]},
}


@pytest.fixture(scope="module")
def panel():
    """Firm 0 has two rows, and firm 1 has three in one year."""
    rng = np.random.default_rng(0)
    firm, year = np.divmod(np.arange(480), 12)
    kept = (rng.random(480) < 0.8) & (firm > 1)
    firm, year = np.append(firm[kept], [0, 0, 1, 1, 1]), np.append(year[kept], [2, 5, 3, 3, 3])
    x, u, z, noise = rng.normal(size=(4, len(firm)))
    trend = rng.normal(size=40)[firm] * year / 20
    table = pd.DataFrame({"firm": firm, "state": firm // 8, "year": 2000 + year, "u": u, "z": z})
    return table.assign(
        x=x + trend + z,
        y=x + z + 3 * trend + noise,
        count=rng.poisson(np.exp(2 + 0.3 * x + trend)),
        square=table.year**2,
        kind=rng.integers(4, size=len(firm)),
        w=rng.uniform(0.5, 2, len(firm)),
    ).sample(frac=1, random_state=0)


def basis(table, design):
    centred = table.assign(year=table.year - 2005, square=(table.year - 2005) ** 2)
    blocks = [
        pd.get_dummies(table.groupby(key.split(":")).ngroup()).to_numpy(float) * column[:, None]
        for key, slopes in design.items()
        for column in [np.ones(len(table)), *(centred[name].to_numpy() for name in slopes)]
    ]
    return linalg.orth(np.hstack(blocks), 1e-10)


@pytest.fixture(params=["dense", "in ranges", "iterative"])
def route(request, monkeypatch):
    if request.param == "iterative":
        monkeypatch.setattr(row_equations, "_MOST_DENSE_EFFECTS", 0)
    if request.param == "in ranges":
        monkeypatch.setattr(row_equations, "_CROSS_CELLS", 500)
    return request.param


@pytest.mark.parametrize("absorbed", DESIGNS)
def test_least_squares_equals_dummies(panel, absorbed, route):
    model = oblong.fit(f"y ~ x | {absorbed}", panel, weights="w", cov_type="classical")
    roots = np.sqrt(panel.w.to_numpy())
    X = np.column_stack([panel.x, basis(panel, DESIGNS[absorbed])])
    inverse = np.linalg.pinv(X * roots[:, None])
    fitted = X @ inverse @ (panel.y * roots)
    variance = panel.w @ (panel.y - fitted) ** 2 / (len(X) - X.shape[1])
    assert model.result_.absorbed.rank == X.shape[1] - 1
    assert_allclose(model.coef_, inverse[0] @ (panel.y * roots), rtol=1e-8)
    assert_allclose(model.std_errors_, np.sqrt(variance) * np.linalg.norm(inverse[0]), rtol=1e-7)
    assert_allclose(model.predict(panel), fitted, atol=1e-6)


def test_leverage_equals_that_of_dummies(panel):
    rows = panel[panel.firm > 0]
    X = np.column_stack([rows.x, basis(rows, DESIGNS["firm[year] + year"])])
    inverse = np.linalg.pinv(X)
    left_out = (rows.y - X @ inverse @ rows.y) / (1 - np.vecdot(X, inverse.T))
    model = oblong.fit("y ~ x | firm[year] + year", rows, cov_type="hc3")
    assert_allclose(model.std_errors_, np.linalg.norm(inverse[0] * left_out), rtol=1e-7)


def test_instruments(panel):
    D = basis(panel, DESIGNS["firm[year] + year"])
    y, x, z = (panel[name] - D @ (D.T @ panel[name]) for name in "yxz")
    model = oblong.fit("y ~ [x ~ z] | firm[year] + year", panel)
    assert_allclose(model.coef_, z @ y / (z @ x), rtol=1e-9)


def test_poisson_solves_the_scores_of_every_dummy(panel, route):
    model = oblong.fit("count ~ x | firm[year] + year", panel, family="poisson")
    X = np.column_stack([panel.x, basis(panel, DESIGNS["firm[year] + year"])])
    means = model.predict(panel)
    assert_allclose(X.T @ (panel["count"] - means), 0, atol=1e-4)
    assert_allclose(X @ np.linalg.lstsq(X, np.log(means))[0], np.log(means), atol=1e-8)


def test_poisson_drops_the_rows_that_a_slope_separates(panel):
    is_early = (panel.firm == 5) & (panel.year < panel.year[panel.firm == 5].max())
    table = panel.assign(count=panel["count"].mask(is_early, 0))
    model = oblong.fit("count ~ x | firm[year] + year", table, family="poisson")
    without = oblong.fit("count ~ x | firm[year] + year", table[table.firm != 5], family="poisson")
    assert_allclose(model.coef_, without.coef_, rtol=1e-6)


def test_effects_list_the_slopes_and_new_rows_use_them(panel, tmp_path):
    oblong.save(oblong.fit("y ~ 1 | firm[year]", panel), tmp_path / "model.npz")
    model, own = oblong.load(tmp_path / "model.npz"), panel[panel.firm == 7]
    effects = model.effects().set_index(["category", "level"]).effect
    line = np.polyfit(own.year, own.y, 1)
    assert_allclose([effects["firm[year]", "7"], effects["firm", "7"]], line, rtol=1e-8)
    assert np.isnan(effects["firm[year]", "1"])
    with pytest.warns(oblong.DataWarning, match="level '1' of firm had too few rows"):
        found = model.predict({"firm": [7, 1, 1], "year": [2030, 2003, 2004]})
    assert_allclose(found, [np.polyval(line, 2030), panel.y[panel.firm == 1].mean(), np.nan])


def test_a_column_that_the_trends_explain_is_dropped(panel):
    table = panel.assign(age=(panel.year - 1900.3) * np.sin(panel.firm))
    model = oblong.fit("y ~ x + age | firm[year] + year", table)
    assert model.dropped_ == ["age"]
    assert_allclose(model.coef_[0], oblong.fit("y ~ x | firm[year] + year", table).coef_)


def test_a_cubic_in_calendar_years_is_the_same_however_it_is_written(panel):
    raw = oblong.fit("y ~ x | firm[year, year^2, year^3]", panel, cov_type="hc1")
    learnt = oblong.fit("y ~ x | firm[poly(year, 3)]", panel, cov_type="hc1")
    assert raw.result_.absorbed.rank == learnt.result_.absorbed.rank
    assert_allclose(raw.tidy().iloc[:, 1:3], learnt.tidy().iloc[:, 1:3], rtol=1e-5)


@pytest.mark.parametrize(
    ("absorbed", "options", "message"),
    [
        ("firm[[year]]", {}, "single brackets"),
        ("firm[C(kind)]", {}, "A slope needs numbers"),
        ("firm[year]", {"family": "binomial"}, "takes no absorbed slopes"),
        ("firm[year]", {"gaps": "impute"}, "takes no lags, absorbed slopes"),
    ],
)
def test_refusals(panel, absorbed, options, message):
    with pytest.raises(oblong.InputError, match=message):
        oblong.fit(f"I(y > 0) ~ x | {absorbed}", panel, **options)
