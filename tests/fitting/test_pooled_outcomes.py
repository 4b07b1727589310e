"""Cox's model and the multinomial logit over imputed tables, and other libraries' fits too."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose
from scipy import stats

import oblong

FEW = oblong.MultipleImputer(n_imputations=4, n_rounds=3, random_state=None)


@pytest.fixture(scope="module")
def whole():
    rng, n = np.random.default_rng(0), 600
    x, z, noise = rng.normal(size=(3, n))
    table = pd.DataFrame(
        {"x": x + z / 2, "z": z, "g": rng.choice(list("abc"), n), "near": x + noise}
    )
    events, censoring = rng.exponential(np.exp(-0.7 * table.x * (1 + z / 2))), rng.exponential(2, n)
    appeal = np.outer(table.x * (1 + z), [0, 1, -1]) + rng.gumbel(size=(n, 3))
    table = table.assign(t=np.minimum(events, censoring), e=1 * (events < censoring))
    return table.assign(k=10 * appeal.argmax(1), y=np.exp(x + rng.normal(size=n))).set_axis(
        range(n, 0, -1)
    )


@pytest.fixture(scope="module")
def holed(whole):
    chances = np.random.default_rng(1).random((4, len(whole)))
    return whole.assign(
        x=whole.x.mask(chances[0] < np.where(whole.e & (whole.t < 1), 0.5, 0.1)),
        g=whole.g.astype("category").mask(chances[1] < 0.1),
        k=whole.k.mask(chances[2] < 0.05),
        y=whole.y.mask(chances[3] < 0.1),
    )


@pytest.mark.parametrize(
    ("formula", "family"),
    [
        ("Surv(t, e) ~ x * z + g", None),
        ("Surv(t / 2, t, e) ~ x", None),
        ("k ~ x * z", "multinomial"),
    ],
)
def test_a_pooled_fit_is_rubins_rules_on_its_own_tables(whole, holed, formula, family):
    imputer = oblong.MultipleImputer(n_imputations=4, n_rounds=5)
    model = oblong.fit(formula, holed, family=family, gaps=imputer)
    options = {"family": family, "cov_type": model.linear_fit.uncertainty.cov_type}
    fits = [oblong.fit(formula, table, **options) for table in model.imputations(holed)]
    estimates = [fit.tidy().set_index("term").estimate for fit in fits]
    pooled = oblong.pool(estimates, [fit.covariance_ for fit in fits])
    pd.testing.assert_frame_equal(model.tidy()[pooled.columns], pooled)
    complete = oblong.fit(formula, whole, family=family).tidy()
    assert (np.abs(pooled.estimate - complete.estimate) < 2 * pooled.std_error).all()


def test_pooled_curves_follow_rubins_rules(holed):
    table = holed.assign(site=holed.z > 0, t=holed.t.mask(holed.index < 4))
    imputer = oblong.MultipleImputer(n_imputations=8, n_rounds=3)
    formula, times = "Surv(t, e) ~ x + strata(site)", [0.3, 1.0]
    model, row = oblong.fit(formula, table, gaps=imputer), table.head(1).assign(x=1.0)
    assert (model.n_dropped_, model.summary().n_obs) == (3, 597)
    bands = [
        oblong.fit(formula, each).survival_interval(row, times) for each in model.imputations(table)
    ]
    low, high = np.log(np.concatenate(bands)).T.transpose(0, 2, 1)
    pooled = oblong.pool((low + high) / 2, ((high - low) / 3.92) ** 2)
    ours = np.log(model.survival_interval(row, times)[0])
    assert_allclose(ours.mean(axis=1), pooled.estimate, rtol=0.005)
    quantile = stats.t.ppf(0.975, model.degrees_of_freedom_[0])
    assert_allclose(np.ptp(ours, axis=1), 2 * quantile * pooled.std_error, rtol=0.02)


def test_every_table_takes_firths_penalty_if_one_needs_it(holed):
    table = holed.assign(arm=(holed.e == 0) & (holed.z > 1))
    with pytest.warns(oblong.DataWarning, match="no finite estimate for 'arm'"):
        model = oblong.fit("Surv(t, e) ~ x + arm", table, gaps=FEW)
    assert model.tidy().conf_high[1] < 0


def test_episodes_need_their_subject():
    table = pd.DataFrame({"start": [0, 1] * 30, "stop": [1, 2] * 30, "e": [0, 1] * 30})
    with pytest.raises(oblong.InputError, match="Name the subject"):
        oblong.fit(
            "Surv(start, stop, e) ~ x", table.assign(x=[np.nan, *np.sin(range(59))]), gaps=FEW
        )


@pytest.mark.parametrize("kind", ["pandas", "polars", "csv"])
def test_statsmodels_pooled_over_the_tables_gives_the_fit(holed, kind, tmp_path):
    holed.to_csv(path := tmp_path / "holed.csv", index=False)
    data = {"pandas": holed, "polars": pl.from_pandas(holed), "csv": path}[kind]
    options = {"gaps": FEW, "auxiliary": "near", "where": "z < 1", "cov_type": "classical"}
    oblong.save(oblong.fit("log(y) ~ x * z + g", data, **options), tmp_path / "model.npz")
    tables = (model := oblong.load(tmp_path / "model.npz")).imputations(data)
    if kind == "pandas":
        assert (tables[0].dtypes == holed.dtypes).all()
        pd.testing.assert_frame_equal(tables[0].where(holed.notna()), holed[holed.z < 1])
    tables = [each.to_pandas() if kind == "polars" else each for each in tables]
    fits = [smf.ols("np.log(y) ~ x * z + g", each.astype({"g": str})).fit() for each in tables]
    pooled = oblong.pool(
        [it.params for it in fits], [it.cov_params() for it in fits], fits[0].df_resid
    )
    ours = model.tidy().set_index("term").loc[pooled.term].reset_index()[pooled.columns]
    pd.testing.assert_frame_equal(ours, pooled)


def test_pool_gives_the_textbook_figures_and_matches_labels():
    found = oblong.pool([1.0, 2.0, 3.0], [0.5, 1.0, 1.5]).iloc[0]
    assert_allclose([found.estimate, found.std_error**2, found.df], [2, 7 / 3, 2 * (7 / 4) ** 2])
    first, turned = {"a": 1, "b": 5}, pd.Series({"b": 5, "a": 3})
    found = oblong.pool([first, turned], [np.diag([1, 4]), np.diag([4, 1])])
    assert_allclose(found.std_error, [2, 2])


@pytest.mark.parametrize(
    ("estimates", "covariances", "message"),
    [
        ([1.0], [1.0], "2 or more tables"),
        ([{"a": 1}, {"b": 1}], [1, 1], "differ in the terms 'a', 'b'"),
        ([[1, 2], [1, 2]], [np.eye(2), np.eye(3)], "Table 1 .* shape"),
        ([1, 2], [1, -1], "negative variance"),
        (["a", "b"], [1, 1], "not an array of numbers"),
    ],
)
def test_pool_names_bad_input(estimates, covariances, message):
    with pytest.raises(oblong.InputError, match=message):
        oblong.pool(estimates, covariances)


def test_the_chains_end_at_the_means_of_the_tables(holed):
    model = oblong.fit("y ~ x + z", holed, gaps=FEW)
    [chains] = [column.chains for column in model.pooling_.columns if column.name == "x"]
    assert_allclose(chains[:, -1], [it.x[holed.x.isna()].mean() for it in model.imputations(holed)])
    assert len(oblong.plot(model, kind="chains").lines) == 2 * 4
    with pytest.raises(oblong.InputError, match="no draws to repeat"):
        oblong.fit("y ~ x", holed).imputations(holed)
