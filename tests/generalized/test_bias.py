"""Firth's penalty, the conditional likelihood, the analytical correction and one-sided bounds."""

import json
from itertools import combinations

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy.optimize import minimize
from scipy.special import logsumexp
from scipy.stats import chi2

import oblong
from oblong.generalized import bounds, firth, penalised_intervals
from tests.generalized.fixest_figures import table
from tests.generalized.r_figures import CASES, FIGURES

pytestmark = pytest.mark.filterwarnings("ignore::oblong.DataWarning")
TRIAL = pd.DataFrame({"vaccine": np.arange(100) >= 50, "y": 1.0 * (np.arange(100) < 14)})
LIMITS = ["estimate", "std_error", "p_value", "conf_low", "conf_high"]


@pytest.mark.parametrize("case", CASES)
def test_real_tables_match_r(case, tmp_path):
    (name, formula, family, _), peer = CASES[case], json.loads(FIGURES.read_text())[case]
    oblong.save(
        oblong.fit(formula, data := table(name), family=family, cov_type="classical"),
        tmp_path / "m.npz",
    )
    model = oblong.load(tmp_path / "m.npz")
    tidy = model.tidy()
    for key, expected in peer.items():
        if key == "effects":
            found = model.marginal_effects(data).estimate
        else:
            found = tidy[key] if key in tidy else getattr(model, f"{key}_")
        # fenegbin stops some 1e-5 short, and p-values magnify a statistic's last digits.
        assert_allclose(found, expected, rtol=1e-4, atol=1e-12, err_msg=key)


def test_ordinary_tables_keep_maximum_likelihood():
    data, formula = table("wooldridge/mroz"), "inlf ~ educ + exper + expersq + age + kidslt6"
    default, plain, reduced = (
        oblong.fit(formula, data, family="logit", bias_reduction=choice)
        for choice in ("auto", False, True)
    )
    pd.testing.assert_frame_equal(default.tidy(), plain.tidy())
    assert (default.bias_reduction_, reduced.bias_reduction_) == (None, "firth")


def test_a_two_by_two_table_gains_a_half_in_each_cell():
    model = oblong.fit("y ~ vaccine", TRIAL, family="logit")
    assert_allclose(model.coef_, np.log(0.5 / 50.5 * 36.5 / 14.5), rtol=1e-7)
    summary = model.summary()
    assert "are related" in summary.finding
    assert summary.extras["p_values_from"] == "penalised likelihood ratios"
    counted = TRIAL.value_counts().reset_index()
    shares = TRIAL.groupby("vaccine").y.agg(y="mean", count="size").reset_index()
    for data in (counted, shares):
        grouped = oblong.fit("y ~ vaccine", data, family="logit", frequencies="count")
        assert_allclose(grouped.coef_, model.coef_, rtol=1e-6)
        assert_allclose(grouped.tidy()[LIMITS], model.tidy()[LIMITS], rtol=1e-4)
    rates = oblong.fit("y ~ vaccine", TRIAL, family="poisson", bias_reduction=True)
    assert_allclose(rates.coef_, np.log(0.5 / 14.5), rtol=1e-6)


def test_a_sandwich_does_not_shrink_a_separated_term_nor_do_weights_in_any_unit():
    data = TRIAL.assign(w=1 + TRIAL.index % 2, g=TRIAL.index % 25)
    plain = oblong.fit("y ~ vaccine", data, family="logit").tidy()
    for options in ({"clusters": "g"}, {"cov_type": "hc1"}):
        robust = oblong.fit("y ~ vaccine", data, family="logit", **options).tidy()
        assert (robust.conf_low <= plain.conf_low + 1e-5).all()
        assert robust.p_value[1] < 0.01
    small, large = (
        oblong.fit(
            "y ~ vaccine", data.assign(w=data.w * unit), family="logit", weights="w", cov_type="hc1"
        ).tidy()
        for unit in (1, 5000)
    )
    assert_allclose(small[LIMITS], large[LIMITS], rtol=1e-4)


def test_streamed_rows_and_a_budget_of_profiles_give_the_same_fit(monkeypatch):
    data, formula = table("wooldridge/mroz"), "inlf ~ educ + C(kidslt6) + C(age)"
    held = oblong.fit(formula, data, family="logit").tidy().set_index("term")
    monkeypatch.setattr(firth, "_HELD_CELLS", 0)
    monkeypatch.setattr(penalised_intervals, "_MOST_WORK", 0)
    model = oblong.fit(formula, data, family="logit")
    streamed = model.tidy().set_index("term")
    assert_allclose(streamed[LIMITS[:2]], held[LIMITS[:2]], rtol=1e-5, atol=1e-6)
    assert np.isclose(streamed.conf_low, held.conf_low, rtol=1e-5).sum() == 1
    assert "only the 1 most skewed" in " ".join(model.summary().notes)


def matched(seed, n_groups=25):
    rng = np.random.default_rng(seed)
    g = np.arange(n_groups).repeat(rng.integers(2, 8, n_groups))
    x, z, o = rng.normal(size=(3, len(g)))
    y = 1.0 * (rng.logistic(size=len(g)) < x + o)
    data = pd.DataFrame({"g": g, "x": x + 100 * g, "z": z, "o": o, "y": y, "w": 1 + g % 3})
    return data.sample(frac=1, random_state=seed)


def enumerated_loss(slopes, groups):
    return sum(
        w * (logsumexp(u @ (X @ slopes + o)) - y @ (X @ slopes + o)) for X, o, y, w, u in groups
    )


@pytest.mark.parametrize("seed", range(3))
def test_the_conditional_fit_maximises_the_enumerated_likelihood(seed):
    data, groups = matched(seed), []
    for _, rows in data.groupby("g"):
        sets = combinations(range(len(rows)), int(rows.y.sum()))
        u = np.array([np.isin(np.arange(len(rows)), each) for each in sets])
        X = rows[["x", "z"]] - rows[["x", "z"]].mean()
        groups.append((X.to_numpy(), rows.o.to_numpy(), rows.y.to_numpy(), rows.w.mean(), u))
    best = minimize(enumerated_loss, np.zeros(2), (groups,), jac="3-point", tol=1e-7)
    model = oblong.fit("y ~ x + z | g", data, family="logit", offset="o", weights="w")
    assert_allclose(model.coef_, best.x, atol=1e-6)
    assert_allclose(model.log_likelihood_, -best.fun)
    gaps = pd.Series(model.residuals(data), data.index).groupby(data.g).sum()
    assert_allclose(gaps, 0, atol=1e-7)


def test_pairs_that_are_discordant_one_way_only():
    """Given the pairs, this is 8 of 8 trials, to which the penalty adds a half on each side."""
    pairs = pd.DataFrame({"g": np.arange(40) // 2, "y": np.arange(40) % 2})
    pairs["x"] = pairs.y * (pairs.g < 8)
    model = oblong.fit("y ~ x | g", pairs, family="logit")
    assert model.bias_reduction_ == "conditional-firth"
    assert_allclose(model.coef_, np.log(8.5 / 0.5), rtol=1e-5)
    ratio = 2 * (8.5 * np.log(8.5 / 4.5) + 0.5 * np.log(0.5 / 4.5))
    assert_allclose(model.tidy().p_value, chi2.sf(ratio, 1), rtol=1e-4)


def test_a_probit_with_three_rows_a_unit_has_no_interval():
    rng = np.random.default_rng(0)
    g, x = np.arange(1500) // 3, rng.normal(size=1500)
    data = pd.DataFrame({"g": g, "x": x, "y": rng.normal(size=1500) < x + rng.normal(size=500)[g]})
    with pytest.warns(oblong.OblongWarning, match="3 rows for each absorbed effect"):
        model = oblong.fit("y ~ x | g", data, family="probit")
    assert model.tidy()[LIMITS[1:]].isna().all(axis=None)


@pytest.mark.parametrize("formula", ["y ~ vaccine", "y ~ vaccine | half"])
def test_a_rate_with_no_events_has_a_bound_and_a_test(formula):
    """Given the 14 events, all on one side of an even split."""
    data = TRIAL.assign(half=TRIAL.index % 2)
    model = oblong.fit(formula, data, family="poisson", cov_type="classical")
    row = model.tidy().iloc[-1]
    assert (row.conf_low, np.isnan(row.estimate)) == (-np.inf, True)
    assert_allclose(row.ratio_high, np.expm1(chi2.ppf(0.95, 1) / 28), rtol=1e-5)
    assert_allclose(row.p_value, chi2.sf(28 * np.log(2), 1), rtol=1e-5)
    assert "are related" in model.summary().finding


def test_bounds_without_refits_and_for_a_reference_level(monkeypatch):
    turned = oblong.fit("y ~ I(1 - vaccine)", TRIAL, family="poisson").tidy().iloc[-1]
    assert_allclose([turned.conf_low, turned.conf_high], [1.91697, np.inf], rtol=1e-5)
    monkeypatch.setattr(bounds, "_MOST_REFITTED_CELLS", 0)
    row = oblong.fit("y ~ vaccine", TRIAL, family="poisson").tidy().iloc[-1]
    assert_allclose(row.ratio_high, chi2.ppf(0.95, 1) / 28, rtol=1e-5)


def test_no_finding_calls_the_columns_unrelated_without_a_separated_one():
    data = TRIAL.assign(x=np.cos(TRIAL.index))
    model = oblong.fit("y ~ vaccine + x", data, family="logit", bias_reduction=False)
    assert model.summary().finding.startswith("Some responses are predicted perfectly by 'vaccine'")
    assert "not clearly" not in model.summary().finding


@pytest.mark.parametrize("family", ["logit", "poisson", "negbin"])
def test_imputed_tables_share_one_method(family):
    data = TRIAL.assign(x=np.where(TRIAL.index % 7, np.cos(TRIAL.index), np.nan))
    imputer = oblong.MultipleImputer(n_imputations=3)
    model = oblong.fit("y ~ vaccine + x", data, family=family, gaps=imputer)
    assert model.bias_reduction_ == ("firth" if family == "logit" else None)
    assert model.tidy().conf_high[1] < 0


def test_counts_no_more_spread_than_poisson_are_fitted_as_poisson():
    data = pd.DataFrame({"x": np.arange(60) % 2, "y": 3 + np.arange(60) % 3})
    model, poisson = (oblong.fit("y ~ x", data, family=name) for name in ("NegBin", "poisson"))
    assert model.theta_ == np.inf
    assert_allclose(model.log_likelihood_, poisson.log_likelihood_)


def test_matched_sets_are_fitted_conditionally_in_every_imputed_table():
    data, formula = table("datasets/infert"), "case ~ spontaneous + induced | stratum"
    holed = data.assign(induced=data.induced.mask(data.index % 9 == 0))
    pooled = oblong.fit(
        formula, holed, family="logit", gaps=oblong.MultipleImputer(n_imputations=4)
    )
    assert pooled.bias_reduction_ == "conditional"
    assert_allclose(pooled.coef_, oblong.fit(formula, data, family="logit").coef_, atol=0.3)
    with pytest.raises(oblong.InputError, match="in a product or a curve"):
        oblong.fit(formula.replace("+", "*"), holed, family="logit", gaps="impute")


def test_the_correction_does_not_pass_for_noise_between_few_clusters():
    """Rows are independent, so errors by period should be near the classical ones."""
    rng = np.random.default_rng(0)
    g, t = np.divmod(np.arange(8000), 8)
    data = pd.DataFrame({"g": g, "t": t, "x": rng.normal(size=8000)})
    data["y"] = rng.logistic(size=8000) < data.x + rng.normal(size=1000)[g]
    clustered, classical = (
        oblong.fit("y ~ x | g + t", data, family="logit", **options).tidy()
        for options in ({"clusters": "t"}, {"cov_type": "classical"})
    )
    assert_allclose(clustered.estimate, classical.estimate)
    assert 0.5 < clustered.std_error[0] / classical.std_error[0] < 2


@pytest.mark.parametrize(
    ("formula", "options"),
    [("am ~ qsec + drat | carb", {}), ("am ~ wt + hp + qsec", {"clusters": "carb"})],
)
def test_a_limit_far_into_separation_is_not_cut_short(formula, options):
    """Rounding decides whether the search gets there, or gives infinity."""
    tidy = oblong.fit(formula, table("datasets/mtcars"), family="logit", **options).tidy()
    assert ((tidy.conf_low < tidy.estimate) & (tidy.estimate < tidy.conf_high)).all()
    assert (tidy.conf_high > tidy.estimate + 100 * tidy.std_error).sum() == 1


@pytest.mark.filterwarnings("error:Some rows get NaN")
def test_groups_that_count_in_marginal_effects_are_not_called_missing():
    model = oblong.fit("y ~ week | ID", data := table("MASS/bacteria"), family="logit")
    varied = data[data.groupby("ID").y.transform("nunique") == 2]
    assert_allclose(
        model.marginal_effects(data).estimate * len(data),
        model.marginal_effects(varied).estimate * len(varied),
    )
