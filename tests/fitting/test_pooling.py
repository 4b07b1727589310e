"""``gaps="impute"``."""

import json

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose
from scipy import special, stats

import oblong
from oblong import InputError, MultipleImputer
from oblong.cli import main
from studies.imputation import DESIGNS

FEW = MultipleImputer(n_imputations=3)


def simulated(n_rows, outcome="x + z + e", hidden=("x",), seed=0):
    """A table, and the same with gaps that are commonest where y is high."""
    rng = np.random.default_rng(seed)
    full = pd.DataFrame(rng.normal(size=(n_rows, 3)), columns=["z", "x", "e"])
    full = full.assign(x=full.x + full.z / 2, k=full.index // 6, g=rng.choice([*"abc"], n_rows))
    full = full.assign(w=np.exp(full.x), u=rng.normal(size=n_rows)[full.k], r=rng.random(n_rows))
    full["y"] = 1.0 * full.eval(outcome)
    chances = special.expit(stats.zscore(full.y.rank()) - 0.5)
    return full, full.assign(**{it: full[it].mask(rng.random(n_rows) < chances) for it in hidden})


def test_the_pooled_fit_follows_rubin_and_barnard():
    frame, count = simulated(120)[1], 7
    imputer = MultipleImputer(n_imputations=count)
    model = oblong.fit("y ~ x + z", frame, gaps=imputer, cov_type="classical")
    tables = imputer.fit(frame[["x", "z"]], frame.y).draw()
    fits = [smf.ols("y ~ x + z", table.assign(y=frame.y)).fit() for table in tables]
    estimates = np.array([fit.params for fit in fits])
    within = np.mean([fit.cov_params() for fit in fits], axis=0)
    between = np.cov(estimates.T) * (1 + 1 / count)
    share = between.diagonal() / (within + between).diagonal()
    df = 1 / (share**2 / (count - 1) + 1 / (118 / 120 * 117 * (1 - share)))
    tidy, ratio = model.tidy(), share / (1 - share)
    assert_allclose(tidy.estimate, estimates.mean(axis=0))
    assert_allclose(model.covariance_, within + between)
    assert_allclose(tidy.df, df)
    assert_allclose(tidy.missing_info, (ratio + 2 / (df + 3)) / (ratio + 1))
    assert_allclose(tidy.conf_high, tidy.estimate + stats.t.ppf(0.975, df) * tidy.std_error)
    slopes, inverse = estimates.mean(axis=0)[1:], np.linalg.inv(within[1:, 1:])
    expected = slopes @ inverse @ slopes / (2 + np.trace(between[1:, 1:] @ inverse))
    assert_allclose(model.wald_test(["x", "z"]).statistic, expected)


@pytest.mark.parametrize(
    ("formula", "outcome", "hidden", "options"),
    [
        ("y ~ x * z", "x + z + x * z + e", "x", {}),
        ("y ~ x + I(x**2)", "x + x**2 + e", "x", {}),
        ("y ~ log(w) + z", "x + z + e", "w", {}),
        ("y ~ x * g", "2 * x * (g == 'a') + e", "g", {}),
        ("y ~ x + z | k", "x + z + 3 * u + e", "x", {"clusters": "k"}),
        ("y ~ u + z", "u + z + e", "u", {"clusters": "k"}),
        ("y ~ x * z", "x + x * z > log(r / (1 - r))", "x", {"family": "binomial"}),
        ("y ~ x + z", "-log(r) * exp(x / 2)", "x", {"family": "gamma"}),
    ],
)
def test_terms_keep_their_coefficients(formula, outcome, hidden, options):
    full, gappy = simulated(1500, outcome, [hidden])
    expected = oblong.fit(formula, full, **options).tidy()
    found = oblong.fit(formula, gappy, gaps=FEW, **options).tidy()
    assert_allclose(found.estimate, expected.estimate, atol=0.2)
    assert (abs(found.estimate - expected.estimate) < 3 * found.std_error).all()


def test_intervals_cover_the_slope_of_a_real_table():
    design, imputer = DESIGNS["linear"], MultipleImputer(n_imputations=5)
    population = design.population()
    truth = design.fit(population).estimate["dbp"]
    samples = (design.sample(population, np.random.default_rng(k), 300)[1] for k in range(40))
    fits = [design.fit(sample, gaps=imputer).loc["dbp"] for sample in samples]
    assert sum(fit.conf_low < truth < fit.conf_high for fit in fits) >= 35


@pytest.mark.parametrize("n_columns", [1, 400])
def test_auxiliary_columns_explain_gaps_that_the_formula_cannot(n_columns):
    rng, full = np.random.default_rng(1), simulated(300, "x + e")[0][["y", "x"]]
    signal = full.x.to_numpy() + 0.3 * rng.normal(size=300)
    others = signal[:, None] + (n_columns > 1) * rng.normal(size=(300, n_columns))
    gappy = full.assign(x=full.x.mask(rng.random(300) < special.expit(2 * signal)))
    gappy = gappy.join(pd.DataFrame(others).add_prefix("a"))
    expected = oblong.fit("x ~ y", full).intercept_
    alone, helped = (oblong.fit("x ~ y", gappy, gaps=FEW, auxiliary=it) for it in ([], "."))
    assert abs(helped.intercept_ - expected) < 0.1 < abs(alone.intercept_ - expected)
    assert ("stood in for the 400" in str(helped.summary())) == (n_columns > 1)


def test_a_complete_table_gets_its_ordinary_fit():
    full = simulated(60)[0]
    models = [oblong.fit("y ~ x * g", full, gaps=gaps) for gaps in ("drop", "impute")]
    pd.testing.assert_frame_equal(*(model.tidy() for model in models))


def test_a_pooled_model_saves_predicts_and_plots_as_the_command_does(tmp_path, capsys):
    full, gappy = simulated(150, hidden=["x", "g", "y"])
    gappy.to_csv(path := tmp_path / "in.csv", index=False)
    formula, saved = "y ~ poly(x, 2) + g", tmp_path / "model.npz"
    model = oblong.fit(formula, gappy, gaps=FEW)
    flags = f"--gaps impute --draws 3 --marginal-effects --json --save {saved}".split()
    assert main(["regress", str(path), "--formula", formula, *flags]) == 0
    printed, loaded = json.loads(capsys.readouterr().out), oblong.load(saved)
    assert (printed["n_obs"], printed["n_imputations"]) == (150, 3)
    assert np.isfinite([row["std_error"] for row in printed["marginal_effects"]]).all()
    pd.testing.assert_frame_equal(loaded.tidy(), model.tidy())
    assert_allclose(loaded.predict_interval(full), model.predict_interval(full))
    oblong.report(loaded, page := tmp_path / "page.html")
    assert "values imputed" in page.read_text()


def test_a_fit_that_drops_many_rows_points_here():
    full, gappy = simulated(100)
    assert 'gaps="impute"' in str(oblong.fit("y ~ x", gappy).summary())
    assert "impute" not in str(oblong.fit("y ~ x", full.assign(x=full.x[1:])).summary())


@pytest.mark.parametrize(
    ("formula", "options", "message"),
    [
        ("y ~ z", {"clusters": "g"}, "cannot fill gaps in clusters"),
        ("y ~ z | g", {}, "cannot fill gaps in absorb"),
        ("y ~ z", {"weights": "w"}, "cannot fill gaps in weights"),
        ("y ~ x", {"frequencies": "k"}, "several rows"),
        ("y ~ x", {"time": "k"}, "order of the rows"),
        ("r ~ x | k", {"family": "poisson"}, "only in least squares"),
        ("y ~ x", {"gaps": "drop", "auxiliary": "z"}, "needs gaps"),
        ("y ~ [x ~ z]", {}, "no instruments"),
        ("y ~ x", {"estimator": oblong.SketchedRegressor()}, "is none of those"),
        ("I(y - x) ~ x", {}, "both sides"),
        ("y ~ firm_id", {}, "identifier"),
        ("y ~ early + late", {}, "No row has both"),
        ("y ~ x + z + total", {}, "follows exactly"),
        ("y ~ rare + z", {}, "too few"),
        ("y ~ empty", {}, "no value"),
        ("y ~ x", {"gaps": "mean"}, "must be 'drop'"),
        ("y ~ x", {"gaps": MultipleImputer(n_imputations=1)}, "at least 2"),
    ],
)
def test_what_would_not_be_valid_is_refused(formula, options, message):
    frame = simulated(60, hidden=["x", "g", "w"])[1]
    frame = frame.assign(firm_id=frame.k[3:], early=frame.e[:30], late=frame.e[30:])
    with pytest.raises(InputError, match=message):
        oblong.fit(
            formula,
            frame.assign(rare=frame.e[:4], total=frame.x + frame.z, empty=np.nan),
            **{"gaps": FEW} | options,
        )
