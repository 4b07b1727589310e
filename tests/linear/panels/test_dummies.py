"""Absorbed effects against plain dummies, on the designs that solvers get wrong."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from hypothesis import given, strategies as st
from numpy.testing import assert_allclose

import oblong
from oblong.linear.absorb import cross_table, equations, levels, projection
from oblong.simulate.panels import worker_firm_panel

pytestmark = pytest.mark.filterwarnings("ignore:.*(rank|singular|Singular)")


def without_singletons(frame, keys):
    frame = frame[frame.w > 0] if "w" in frame else frame
    while True:
        alone = np.any([frame.groupby(it.split(":")).y.transform("size") == 1 for it in keys], 0)
        if not alone.any():
            return frame
        frame = frame[~alone]


def with_dummies(frame, columns, keys, cov_type="nonrobust"):
    """statsmodels' fit, on a basis of the dummies so that it counts their rank."""
    codes = [frame.groupby(it.split(":")).ngroup() for it in keys]
    dummies = np.hstack([pd.get_dummies(it).to_numpy(float) for it in codes])
    basis, sizes, _ = np.linalg.svd(dummies, full_matrices=False)
    design = np.hstack([frame[columns], basis[:, sizes > 1e-8]])
    return sm.WLS(frame.y.to_numpy(), design, frame.get("w", 1.0)).fit(cov_type=cov_type)


def assert_as_dummies(frame, keys, columns=("x0", "x1"), cov_type="classical", rtol=1e-8):
    formula, k = f"y ~ {' + '.join(columns)} | {' + '.join(keys)}", len(columns)
    model = oblong.fit(formula, frame, cov_type=cov_type, weights="w" if "w" in frame else None)
    used = without_singletons(frame, keys)
    peer = with_dummies(used, list(columns), keys, cov_type.replace("classical", "nonrobust"))
    summary, n_weighed = model.summary(), (frame.w > 0).sum() if "w" in frame else len(frame)
    assert (summary.n_obs, summary.extras["n_singletons"]) == (len(used), n_weighed - len(used))
    assert_allclose(model.coef_, peer.params[:k], rtol=rtol)
    assert_allclose(model.std_errors_, peer.bse[:k], rtol=rtol)
    assert_allclose(model.r_squared_, peer.rsquared, rtol=rtol)
    assert_allclose(model.adjusted_r_squared_, peer.rsquared_adj, rtol=rtol)
    assert_allclose(model.predict(used), peer.fittedvalues, atol=10 * rtol * frame.y.std())
    return model


def filled(**keys):
    frame = pd.DataFrame(keys)
    rng = np.random.default_rng(len(frame))
    effects = sum(np.sin(frame[name] * 1.7) for name in keys)
    x0, x1 = effects + rng.normal(size=len(frame)), rng.normal(size=len(frame))
    return frame.assign(x0=x0, x1=x1, y=x0 - x1 + effects + rng.normal(size=len(frame)))


@pytest.mark.parametrize("cov_type", ["classical", "hc1", "hc2", "hc3"])
@pytest.mark.parametrize("keys", [["worker"], ["day", "worker", "firm"]])
def test_unbalanced_and_weighted(panel, keys, cov_type):
    assert_as_dummies(panel, keys, cov_type=cov_type)


@pytest.mark.parametrize(
    "keys",
    [["worker", "region"], ["region", "year", "region:year"], ["firm:day", "worker", "year"]],
)
def test_nested_categories_and_combinations(panel, keys):
    assert_as_dummies(panel.drop(columns="w"), keys)


def test_rows_and_levels_of_weight_zero(panel):
    panel.loc[(panel.index % 5 == 0) | (panel.firm == "firm 3"), "w"] = 0.0
    model = assert_as_dummies(panel, ["worker", "firm"])
    with pytest.warns(oblong.DataWarning, match="no row of level .*'firm 3' of firm"):
        assert np.isnan(model.predict(panel[panel.firm == "firm 3"])).all()


def test_weights_of_very_different_sizes(panel):
    panel["w"] = 10 ** np.random.default_rng(0).uniform(-4, 4, len(panel))
    assert_as_dummies(panel, ["worker", "firm", "year"], rtol=1e-7)


def test_disconnected_panels():
    rng, worker = np.random.default_rng(0), np.repeat(np.arange(90), 4)
    frame = filled(worker=worker, firm=worker // 30 * 5 + rng.integers(5, size=360))
    model = assert_as_dummies(frame, ["worker", "firm"])
    effects = model.effects().set_index("category")
    firms = effects.loc["firm"]
    assert firms.group.nunique() == effects.loc["worker"].group.nunique() == 3
    assert_allclose((firms.effect * firms.n_rows).groupby(firms.group).sum(), 0, atol=1e-9)
    with pytest.warns(oblong.DataWarning, match="no fitted rows connect"):
        predictions = model.predict(frame.iloc[[0, 0]].assign(firm=[4, 5]))
    assert np.isnan(predictions).tolist() == [False, True]


def test_age_period_and_cohort_lose_a_further_parameter():
    age, year = np.divmod(np.arange(400) % 200, 10)
    model = assert_as_dummies(filled(age=age, year=year, born=year - age), ["age", "year", "born"])
    assert "not identified" in " ".join(model.summary().notes)


@pytest.mark.parametrize("share", [1e-3, 1e-6, 1e-9])
def test_a_regressor_almost_wholly_explained(panel, share):
    effects = np.sin(panel.worker) + 3 * panel.year
    panel["nearly"] = effects + share * panel.x0
    panel["left"] = (panel.nearly - effects) / share
    keys = "worker + year + firm"
    model = oblong.fit(f"y ~ nearly + x1 | {keys}", panel, cov_type="classical", weights="w")
    peer = assert_as_dummies(panel, keys.split(" + "), ["left", "x1"])
    rtol = 1e-9 + 1e-14 / share  # The column itself holds no more digits.
    assert_allclose(model.coef_ * [share, 1], peer.coef_, rtol=rtol)
    assert_allclose(model.std_errors_ * [share, 1], peer.std_errors_, rtol=rtol)


@pytest.mark.parametrize("keys", ["worker + year", "worker + firm + year"])
def test_explained_and_collinear_columns_are_dropped_and_named(panel, keys):
    panel = panel.assign(
        age=1950.5 + np.sin(panel.worker) + panel.year,
        one=1.0,
        mixed=panel.x0 - 2 * panel.x1 + np.cos(panel.year),
    )
    with pytest.warns(oblong.DataWarning) as caught:
        model = oblong.fit(f"y ~ age + x0 + one + x1 + mixed | {keys}", panel)
    assert "'age', 'one': explained by the absorbed" in str(caught[0].message)
    assert "'mixed'" in str(caught[1].message)
    expected = oblong.fit(f"y ~ x0 + x1 | {keys}", panel)
    assert_allclose(model.std_errors_[[1, 3]], expected.std_errors_, rtol=1e-8)
    assert_allclose(model.predict(panel), expected.predict(panel), atol=1e-8)


@pytest.mark.parametrize(("offset", "scale"), [(1e8, 1), (0, 1e-60), (0, 1e60)])
def test_offsets_and_scales(panel, offset, scale):
    panel = panel.round({"x0": 3, "y": 3})
    moved = panel.assign(x0=panel.x0 * scale + offset, y=panel.y + offset)
    model, expected = (oblong.fit("y ~ x0 + x1 | worker + firm", it) for it in (moved, panel))
    assert_allclose(model.coef_ * [scale, 1], expected.coef_, rtol=1e-7)
    assert_allclose(model.std_errors_ * [scale, 1], expected.std_errors_, rtol=1e-7)


def test_a_long_chain_of_singletons():
    links, core = np.arange(4000), np.arange(60)
    frame = filled(a=np.r_[core % 6, 5 + (links + 1) // 2], b=np.r_[core % 5, 5 + links // 2])
    model = oblong.fit("y ~ x0 + x1 | a + b", frame, cov_type="classical")
    assert model.summary().extras["n_singletons"] == 4000
    assert_allclose(model.std_errors_, with_dummies(frame[:60], ["x0", "x1"], "ab").bse[:2])
    assert_allclose(model.predict(frame)[60:], frame.y[60:], atol=1e-9)


def test_frequencies_equal_repeated_rows(panel):
    panel["count"] = np.random.default_rng(0).integers(3, size=len(panel))
    repeated = panel.loc[panel.index.repeat(panel["count"])]
    for cov_type in ("auto", "classical", "hc2"):
        keywords = {"cov_type": cov_type, "weights": "w"}
        model = oblong.fit("y ~ x0 | worker + firm", panel, frequencies="count", **keywords)
        expected = oblong.fit("y ~ x0 | worker + firm", repeated, **keywords)
        assert_allclose(model.std_errors_, expected.std_errors_, rtol=1e-8)
        assert model.summary().n_obs == expected.summary().n_obs


@given(st.integers(0, 10**6), st.lists(st.integers(1, 40), min_size=1, max_size=4), st.booleans())
def test_any_small_design(seed, sizes, is_thin):
    rng = np.random.default_rng(seed)
    keys = {f"k{f}": rng.geometric(2 / (size + 1), 160) % size for f, size in enumerate(sizes)}
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(equations, "_STEPS_WORTH_FACTORS", 0 if is_thin else 90)
        assert_as_dummies(filled(**keys), list(keys), rtol=1e-7)


def ring(n_rows=4000):
    """Each level of b meets only its two neighbours, through a."""
    row = np.arange(n_rows)
    return {"a": row // 8, "b": (row + 4) // 8 % (n_rows // 8)}


@pytest.mark.parametrize("third", [False, True])
def test_thin_graphs_converge_in_few_steps(third, monkeypatch):
    monkeypatch.setattr(equations, "MAX_STEPS", 120)  # Plain steps would need several hundred.
    keys = ring(3200) | ({"c": np.arange(3200) * 37 % 401} if third else {})
    assert_as_dummies(filled(**keys), list(keys))


@pytest.mark.parametrize("spread", [0, 3])
def test_an_explained_column_does_not_stall_a_long_chain(spread):
    row = np.arange(200_000)
    frame = filled(a=row // 6, b=(row + 2) // 6, c=(row + 4) // 12)
    frame["gone"] = 1000 + 7 * sum(np.sin(frame[it] * 1.3) + frame[it] / 3e4 for it in "abc")
    frame["w"] = 10 ** np.random.default_rng(0).uniform(-spread, spread, len(row))
    model, expected = (
        oblong.fit(f"y ~ {it} | a + b + c", frame, weights="w", cov_type="hc1")
        for it in ("x0 + gone", "x0")
    )
    assert model.dropped_ == ["gone"]
    assert_allclose(model.std_errors_[0], expected.std_errors_, rtol=1e-7)


def test_several_blocks_in_any_order():
    frame = pd.DataFrame(worker_firm_panel(300_000, 1, moves="local"))
    shuffled = frame.sample(frac=1, random_state=0).astype({"worker": str})
    model, other = (oblong.fit("y ~ x0 | worker + firm + year", it) for it in (frame, shuffled))
    pd.testing.assert_frame_equal(model.tidy(), other.tidy(), rtol=1e-9)
    residuals = pd.Series(model.residuals(frame))
    for key in ("worker", "firm", "year"):
        assert residuals.groupby(frame[key]).mean().abs().max() < 1e-8
    assert abs(residuals @ frame.x0) < 1e-9 * len(frame)


def test_failure_to_converge_is_an_error(monkeypatch):
    monkeypatch.setattr(equations, "MAX_STEPS", 3)
    frame, estimator = filled(**ring()), oblong.LeastSquares()
    with pytest.raises(oblong.InputError, match="did not converge"):
        estimator.fit(frame[["x0"]], frame.y, absorb=frame[["a", "b"]])
    assert not hasattr(estimator, "result_")


@pytest.mark.parametrize(
    ("module", "limit", "message"),
    [
        (levels, "MAX_LEVELS", "more than 100 levels"),
        (projection, "MAX_LEVEL_CELLS", "limit of 100 sums"),
        (cross_table, "MAX_PAIRS", "more than 100 pairs"),
    ],
)
def test_limits(panel, monkeypatch, module, limit, message):
    monkeypatch.setattr(module, limit, 100)
    with pytest.raises(oblong.InputError, match=message):
        oblong.fit("y ~ x0 | worker + firm", panel)


def test_a_cell_that_the_fit_never_saw_gets_no_prediction(panel):
    panel = panel.assign(a=panel.index % 2, b=(panel.index % 4 == 0) * 1)
    model = oblong.fit("y ~ C(a) * C(b) | firm", panel)
    with pytest.warns(oblong.DataWarning, match="never saw"):
        assert np.isnan(model.predict(panel[:2].assign(b=1))).tolist() == [False, True]


def test_few_default_clusters_are_pointed_out(panel):
    with pytest.warns(oblong.DataWarning, match="levels of region, which are only 7"):
        oblong.fit("y ~ x0 | region", panel)
