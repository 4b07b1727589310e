"""The terms that the mean is given, and the regressors that enter only the mean."""

import json

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose, assert_array_equal

import oblong
from oblong import InputError, ModelCheckWarning, RandomCoefficientRegressor
from oblong.cli import main

CURVES = {
    "I(x0^2)": (lambda W: 2 * W[:, 0] ** 2, [0, 0, 0], [1]),
    "x0:x2": (lambda W: 3 * W[:, 0] * (W[:, 2] + 1), [3, 0, 0], [1, 3]),
    "I(x2^3)": (lambda W: 9 * W[:, 2] ** 3, [0, 0, 9], [3]),
}


def fit(X, y, **options):
    return RandomCoefficientRegressor(**options).fit(X, y)


def curved(term):
    rng = np.random.default_rng(0)
    W = rng.uniform(-1, 1, (20_000, 3))
    return W, CURVES[term][0](W) + W[:, 1] * rng.normal(size=20_000) + rng.normal(size=20_000)


@pytest.fixture(scope="module")
def table():
    """A curved mean in a skewed column, an interaction with a category, and one random slope."""
    rng, n = np.random.default_rng(0), 9000
    frame = pd.DataFrame(
        {
            "dose (mg)": rng.lognormal(size=n),
            "x": rng.normal(size=n),
            "g": rng.choice(list("abc"), n),
            "firm": rng.integers(150, size=n),
            "w": rng.uniform(0.5, 2, n),
        }
    )
    mean = 2 * np.log(frame["dose (mg)"] + 0.15) + frame.x * (frame.g == "b") + frame.firm % 3
    return frame.assign(y=mean + frame.x * rng.normal(1, 0.8, n) + rng.normal(size=n))


@pytest.mark.parametrize("term", CURVES)
def test_the_mean_gets_its_term_and_the_slopes_their_verdicts(term):
    (W, y), (curve, averages, _) = curved(term), CURVES[term]
    model = fit(W, y)
    assert model.added_terms_[-1] == term
    assert term in model.summary().finding
    assert model.omitted_terms_ == model.summary().warnings == []
    assert list(model.tidy().verdict[1:]) == ["not shown to vary", "varies", "not shown to vary"]
    assert (np.abs(model.coef_ - averages) < 3 * model.tidy().std_error[1:]).all()

    new = np.random.default_rng(1).uniform(-0.99, 0.99, (500, 3))
    assert_allclose(model.predict(new), curve(new), atol=0.15)
    assert_allclose(model.predict_interval(new).mean(axis=1), model.predict(new), atol=1e-9)
    assert_allclose((model.predict_coefficients(W, y) * sm.add_constant(W)).sum(axis=1), y)


@pytest.mark.parametrize("options", [{"curvature": False}, {"method": "adaptive-lasso"}], ids=str)
@pytest.mark.parametrize("term", CURVES)
def test_a_term_that_is_not_added_withholds_the_verdict(term, options):
    with pytest.warns(ModelCheckWarning, match="The mean is curved"):
        model = fit(*curved(term), **options)
    assert (model.omitted_terms_, model.added_terms_) == ([term], [])
    assert set(model.tidy().verdict[CURVES[term][2]]) == {f"add {term} first"}
    assert term in model.summary().finding


def test_the_p_value_of_a_term_is_its_robust_wald_test():
    rng = np.random.default_rng(3)
    w = rng.uniform(-1, 1, 3000)
    y = 0.4 * w**2 + rng.normal(size=3000)
    square = sm.OLS(y, np.vander(w, 3)).fit(cov_type="HC3")
    [found] = fit(w[:, None], y, curvature=False).summary().extras["omitted_terms"]
    # Three powers were tried. Only the new column's leverage is counted, which is a third of all.
    assert np.log(found["p_value"]) == pytest.approx(np.log(3 * square.pvalues[0]), rel=0.01)


def test_average_slopes_and_their_errors_match_a_plain_polynomial_fit():
    rng = np.random.default_rng(0)
    w, z = rng.gamma(9, size=4000), rng.normal(5, 1, 4000)
    y = 0.2 * w**2 + 0.5 * w * z + rng.normal(size=4000)
    model = fit(np.column_stack([w, z]), y)
    assert sorted(model.added_terms_) == ["I(x0^2)", "x0:x1"]

    plain = sm.OLS(y, np.column_stack([w**0, w, z, w**2, w * z])).fit(cov_type="HC0")
    gradients = np.column_stack([0 * w, w**0, 0 * w, 2 * w, z])
    slopes, average = gradients @ plain.params, gradients.mean(axis=0)
    assert_allclose(model.predict(np.column_stack([w, z])), plain.fittedvalues)
    assert model.coef_[0] == pytest.approx(slopes.mean())
    variance = average @ plain.cov_params() @ average + slopes.var() / 4000
    assert model.tidy().std_error[1] == pytest.approx(variance**0.5)
    assert model.intercept_ + model.coef_ @ [w.mean(), z.mean()] == pytest.approx(y.mean())


def test_a_cubic_is_held_at_the_edge_of_the_data():
    model = fit(*curved("I(x2^3)"))
    far = model.predict([[0, 0, 10], [0, 0, 11]])
    assert far[1] - far[0] == pytest.approx(model.coef_[2])


def test_a_product_of_outliers_does_not_run_away():
    model = fit(*curved("x0:x2"))
    new = np.array([[50, 0, 50]])
    assert abs(model.predict(new) - model.intercept_ - new @ model.coef_) < 7  # And not 7,500.


def test_a_formula_with_the_added_terms_needs_no_more(table):
    base, estimator = "y ~ `dose (mg)` + x + g + C(firm)", RandomCoefficientRegressor(random="x")
    model = oblong.fit(base, table, estimator)
    assert "x:g" in model.added_terms_
    assert any("dose (mg)" in term for term in model.added_terms_)
    again = oblong.fit(" + ".join([base, *model.added_terms_]), table, estimator)
    assert again.added_terms_ == []
    assert_allclose(again.predict(table), model.predict(table), atol=0.02)
    for fitted in (model, again):
        row = fitted.tidy().set_index("term").loc["x"]
        assert row.verdict == "varies"
        assert row.sd_low < 0.8 < row.sd_high


def test_columns_outside_random_enter_only_the_mean(table):
    formula = "y ~ C(firm) + `dose (mg)` + g + x"
    with pytest.raises(InputError, match=r"limit is 100.*Name fewer in random"):
        oblong.fit(formula, table, RandomCoefficientRegressor())
    model = oblong.fit(formula, table, RandomCoefficientRegressor(random=["x", "g"]))
    verdicts = model.tidy().set_index("term").verdict
    assert list(verdicts.index[verdicts != "mean only"]) == ["Intercept", "g[T.b]", "g[T.c]", "x"]
    assert model.covariance_.shape == (154, 154)
    assert_array_equal(np.flatnonzero(model.support_), [152])
    assert_array_equal(model.predict_coefficients(table)[:, 1:151].std(axis=0) > 1e-12, False)
    assert [it.get_text() for it in oblong.plot(model, kind="spreads").get_yticklabels()][-1] == "x"
    spelled = RandomCoefficientRegressor(random=["g", "poly(x,2)"])
    assert (
        len(oblong.fit("y ~ C(g) + poly(x, 2) + w", table, spelled).summary().extras["random"]) == 5
    )
    with pytest.raises(InputError, match="Did you mean 'dose"):
        oblong.fit(formula, table, RandomCoefficientRegressor(random=["dose mg"]))


def test_a_square_in_the_mean_does_not_hide_a_random_slope():
    rng = np.random.default_rng(0)
    w = rng.normal(size=3000)
    y = w**2 + w * rng.normal(1, 0.6, 3000) + rng.normal(size=3000)
    assert fit(np.column_stack([w, w**2]), y, random=[0]).tidy().verdict[1] == "varies"


def test_every_route_gives_one_answer(table, tmp_path, capsys):
    formula, roles = "y ~ `dose (mg)` + x + g", {"weights": "w", "clusters": "firm"}
    estimator = RandomCoefficientRegressor(random=["x", "g"])
    model = oblong.fit(formula, table, estimator, **roles)
    columns = ["estimate", "std_error", "sd", "sd_low", "sd_high"]
    expected = model.tidy()[columns]
    on_dask = oblong.fit(formula, dd.from_pandas(table, npartitions=4), estimator, **roles)
    assert_allclose(on_dask.tidy()[columns], expected, rtol=1e-5)

    table.to_csv(path := tmp_path / "t.csv", index=False)
    flags = ["--random", "x,g", "--weights", "w", "--clusters", "firm", "--json"]
    saved = tmp_path / "m.npz"
    assert main(["slopes", str(path), "--formula", formula, *flags, "--save", str(saved)]) == 0
    printed = json.loads(capsys.readouterr().out)
    assert printed["added_terms"] == model.added_terms_
    assert_allclose(pd.DataFrame(printed["coefficients"])[columns], expected, rtol=1e-5)
    assert_allclose(oblong.load(saved).predict_interval(table), model.predict_interval(table), 1e-5)


def test_cps1988_gets_an_answer_in_one_call(public_data):
    formula, estimator = "log(wage) ~ education + experience", RandomCoefficientRegressor()
    model = oblong.fit(formula, public_data / "CPS1988.csv", estimator)
    assert "I(experience^2)" in model.added_terms_
    assert list(model.tidy().verdict[1:]) == ["varies", "varies"]
    assert model.summary().warnings == []
