import numpy as np
import pytest

import oblong
from oblong import MissingResponseScreen, ModelAveragingRegressor
from oblong.simulate import missing_responses
from oblong.simulate.wide import CURVED_DESIGNS


@pytest.mark.parametrize("design", CURVED_DESIGNS)
def test_the_mean_and_the_predictions_follow_each_shape(design):
    data, fresh = (missing_responses(2000, 10, design=design, random_state=s) for s in (0, 1))
    model = ModelAveragingRegressor().fit(data.X, data.y)
    mean = model.population_mean()
    assert mean.conf_low < data.y_complete.mean() < mean.conf_high
    assert np.mean((model.predict(fresh.X) - fresh.signal) ** 2) < 0.06
    assert np.abs(model.propensity_ - data.propensity).mean() < 0.04
    assert "depends on" in model.summary().finding


def test_without_shapes_the_prediction_is_a_line_and_the_mean_is_biased():
    data = missing_responses(2000, 10, design="square")
    model = ModelAveragingRegressor(shapes=False).fit(data.X, data.y)
    np.testing.assert_allclose(model.predict(data.X), model.intercept_ + data.X @ model.coef_)
    assert model.population_mean().conf_high < 0


@pytest.mark.parametrize(("design", "columns"), [("lone square", [-1]), ("lone product", [-1, -2])])
def test_screening_finds_columns_that_matter_only_through_a_shape(design, columns):
    data = missing_responses(n_features=400, design=design)
    screen = MissingResponseScreen(n_features=6)
    assert screen.fit(data.X, data.y).get_support()[[0, 1, 2, *columns]].all()
    assert not screen.set_params(shapes=False).fit(data.X, data.y).get_support()[columns].any()


def test_the_listed_terms_give_the_prediction_in_any_units(tmp_path):
    rng = np.random.default_rng(0)
    U = np.c_[rng.uniform(-1, 1, (600, 3)), rng.lognormal(size=600)]
    y = U[:, 0] * U[:, 1] + (U[:, 2] < -0.4) + np.log(U[:, 3]) + 0.1 * rng.normal(size=600)
    X = U * [3, -20, 0.1, 7] + [5, 40, 0, -1]
    model = ModelAveragingRegressor().fit(X, y)
    np.testing.assert_allclose(
        model.predict(X), ModelAveragingRegressor().fit(U, y).predict(U), atol=1e-5
    )
    names = {"Intercept": 1, "max": np.maximum, "asinh": np.arcsinh}
    usual = np.abs(U[:, 3] - U[:, 3].mean()) < 3 * U[:, 3].std()  # Products are held within ±4.
    names |= {f"x{j}": column for j, column in enumerate(X[usual].T)}
    written = model.tidy().term.str.replace("×", "*").str.replace("²", "**2")
    total = sum(
        b * eval(term, names) for term, b in zip(written, model.tidy().estimate, strict=True)
    )
    np.testing.assert_allclose(total, model.predict(X[usual]), atol=2e-3)
    assert model.held_out_.r_squared > 0.97
    oblong.save(model, tmp_path / "model.npz")
    np.testing.assert_array_equal(oblong.load(tmp_path / "model.npz").predict(X), model.predict(X))


def test_a_line_in_heavy_tailed_columns_stays_a_line():
    rng = np.random.default_rng(0)
    X = rng.lognormal(size=(200, 40))
    model = ModelAveragingRegressor().fit(X, X[:, 0] - X[:, 1] + rng.normal(size=200))
    assert len(model.tidy()) == 41
