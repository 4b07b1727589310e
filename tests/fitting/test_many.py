"""``fit_many`` beside separate fits."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import oblong
from oblong.fitting import held
from oblong.linear.absorb import effects
from oblong.tables.read import scan

FORMULAS = [
    "y ~ x",
    "y ~ x + poly(z, 2) + g | firm + year",
    "v ~ x + z | firm + year",
    "log(w) ~ x * g | firm + year",
    "z ~ x | firm + year",
    "y ~ [x ~ z] + C(size) | firm + year",
    "y ~ 0 + g + C(size)",
    "y ~ lag(x) | firm",
]


@pytest.fixture(scope="module")
def table():
    rng = np.random.default_rng(0)
    firm, year = np.divmod(np.arange(900), 9)
    x, z, u = rng.normal(size=(3, 900))
    frame = pd.DataFrame({"firm": firm, "year": year, "x": x + z, "z": z, "y": x + z + u})
    frame = frame.assign(g=rng.choice(list("bac"), 900), size=rng.integers(20, size=900))
    frame = frame.assign(w=rng.uniform(1, 2, 900), v=(frame.y + u**2).mask(rng.random(900) < 0.1))
    return frame.assign(half=np.where(year % 2, 10, 9))[(firm > 0) | (year == 0)]


def assert_same(model, alone):
    pd.testing.assert_frame_equal(model.tidy(), alone.tidy(), rtol=1e-6, atol=1e-9)
    ours, theirs = model.summary(), alone.summary()
    assert (ours.n_obs, ours.n_dropped) == (theirs.n_obs, theirs.n_dropped)
    assert (ours.notes, ours.warnings) == (theirs.notes, theirs.warnings)


@pytest.mark.parametrize(
    "options",
    [
        {"cov_type": "hc1", "weights": "w"},
        {"cov_type": "cluster", "clusters": ["firm", "size"], "weights": "w"},
    ],
)
@pytest.mark.parametrize("form", ["frame", "files", "spilled"])
def test_each_fit_is_the_separate_one(table, options, form, tmp_path, monkeypatch):
    data, options = table, options | {"panel": ("firm", "year"), "where": "year != 4"}
    if form != "frame":
        data = [tmp_path / "a.csv", tmp_path / "b.parquet"]
        table[:400].to_csv(data[0], index=False, na_rep="NA")
        table[400:].to_parquet(data[1])
        monkeypatch.setattr(held, "MOST_BYTES_IN_MEMORY", 0 if form == "spilled" else 2**30)
    models = oblong.fit_many(FORMULAS, data, **options)
    assert list(models) == FORMULAS
    for formula, model in models.items():
        assert_same(model, alone := oblong.fit(formula, data, **options))
        assert_allclose(
            model.predict(table[table.year != 4]), alone.predict(table[table.year != 4]), atol=1e-6
        )


def test_one_parse_and_one_projection_serve_all(table, tmp_path, monkeypatch):
    table.to_csv(path := tmp_path / "t.csv", index=False)
    calls = []
    for owner, name in ((scan.Scan, "_parse"), (effects, "project")):

        def counted(*given, name=name, function=getattr(owner, name)):  # noqa: B008
            calls.append(name)
            return function(*given)

        monkeypatch.setattr(owner, name, counted)
    oblong.fit_many([FORMULAS[k] for k in (1, 3, 4, 5)], path, cov_type="hc1")
    assert calls == ["_parse", "project"]


@pytest.mark.parametrize("options", [{"cov_type": "hc1"}, {"family": "poisson", "cov_type": "hc0"}])
def test_subsamples_come_in_the_order_of_their_levels(table, options, tmp_path):
    options = options | {"panel": ("firm", "year")}
    formulas = {"lagged": "w ~ lag(x) + scale(z)", "gaps": "w ~ v + C(size)"}
    models = oblong.fit_many(formulas, table, by=["half", "g"], **options)
    assert list(models)[:4] == ["lagged, 9, a", "lagged, 9, b", "lagged, 9, c", "lagged, 10, a"]
    for key, model in models.items():
        name, half, g = key.split(", ")
        alone = oblong.fit(formulas[name], table, where=f"half == {half} & g == {g!r}", **options)
        pd.testing.assert_frame_equal(model.tidy(), alone.tidy(), rtol=1e-6)
        assert model.n_dropped_ == alone.n_dropped_
    oblong.save(model, tmp_path / "m.npz")
    assert oblong.load(tmp_path / "m.npz").summary().extras["where"] == "half == 10 & g == c"


def test_common_rows_are_complete_for_all_and_alone_in_none(table):
    models = oblong.fit_many(["y ~ x", "v ~ x | firm"], table, common_rows=True, cov_type="hc1")
    rows = table[table.v.notna() & (table.firm > 0)]
    for formula, model in models.items():
        pd.testing.assert_frame_equal(
            model.tidy(), oblong.fit(formula, rows, cov_type="hc1").tidy()
        )


def test_a_control_does_not_switch_one_column_to_the_jackknife(table):
    data = table.assign(rare=1.0 * (table.firm % 25 == 1))
    formulas = ["y ~ x", "y ~ x + rare"]
    alone = [oblong.fit(formula, data, clusters="firm") for formula in formulas]
    assert [model.cov_type_ for model in alone] == ["cluster", "jackknife"]
    short, long = oblong.fit_many(formulas, data, clusters="firm").values()
    assert_same(long, alone[1])
    named = oblong.fit(formulas[0], data, clusters="firm", cov_type="jackknife")
    assert_allclose(short.std_errors_, named.std_errors_)
    assert_allclose(short.degrees_of_freedom_, alone[0].degrees_of_freedom_)


def test_a_pooled_fit_takes_the_clusters_of_one_with_effects(table):
    models = oblong.fit_many(["y ~ x", "y ~ x | year", "y ~ x | firm + year"], table)
    assert len({model.summary().extras["errors"] for model in models.values()}) == 1
    assert models["y ~ x"].summary().extras["errors"].endswith("by firm")


def test_a_failure_is_named_and_loses_no_other_fit(table, tmp_path):
    data = table.assign(slip=table.x.astype(object).mask(table.firm == 99, "oops"))
    data.to_csv(path := tmp_path / "t.csv", index=False)
    formulas = {"good": "y ~ x", "typo": "y ~ xx", "log": "y ~ log(x)", "also": "y ~ z"}
    for more in ({}, {"text": "slip ~ x"}):
        with pytest.warns(oblong.DataWarning, match="No fit for 'typo': .* no column 'xx'"):
            models = oblong.fit_many(formulas | more, path, cov_type="hc1")
        assert (list(models), set(models.failures)) == (["good", "also"], {"typo", "log", *more})
        assert_same(models["good"], oblong.fit("y ~ x", path, cov_type="hc1"))
    with pytest.raises(oblong.InputError, match="No fit for 'y ~ xx'"):
        oblong.fit_many("y ~ xx", table)
    with pytest.raises(oblong.InputError, match="Did you mean 'clusters'"):
        oblong.fit_many("y ~ x", table, cluster="firm")


def test_subsamples_are_imputed_apart(table):
    imputer = oblong.MultipleImputer(n_imputations=2)
    options = {"gaps": imputer, "auxiliary": "y", "cov_type": "hc1"}
    model = oblong.fit_many("v ~ x", table, by="half", **options)["9"]
    assert_same(model, oblong.fit("v ~ x", table, where="half == 9", **options))


@pytest.mark.parametrize("formula", ["v ~ x * z | firm", "v ~ lag(x) + log(w)", "v ~ scale(x) + g"])
def test_subsamples_share_only_a_design_that_learns_nothing_from_rows(table, formula):
    table = table[(table.half == 10) | (table.g != "a")]
    options = {"cov_type": "hc1", "panel": ("firm", "year")}
    for level, model in oblong.fit_many(formula, table, by="half", **options).items():
        assert_same(model, oblong.fit(formula, table, where=f"half == {level}", **options))


def test_common_rows_hold_for_a_staggered_treatment_and_still_date_it(table):
    table = table.assign(law=(table.year >= 3 + table.firm % 8).astype(int))
    options = {"treatment": "law", "panel": ("firm", "year")}
    models = oblong.fit_many(["y ~ 1", "z ~ v"], table, common_rows=True, **options)
    short = oblong.fit("y ~ 1", table.assign(y=table.y.where(table.v.notna())), **options)
    pd.testing.assert_frame_equal(models["y ~ 1"].event_study(), short.event_study())
    pd.testing.assert_frame_equal(
        models["z ~ v"].tidy(), oblong.fit("z ~ v", table, **options).tidy()
    )
    assert ["Clusters", "100"] in map(
        list, zip(*oblong.compare(short).columns.values(), strict=True)
    )
