"""One table gives one answer, by whichever door it comes in."""

import contextlib
import io
import json
import subprocess
import sys

import numpy as np
import pandas as pd
import polars as pl
import pytest
import statsmodels.formula.api as smf
from hypothesis import HealthCheck, Phase, given, settings, strategies as st
from numpy.testing import assert_allclose

import oblong
from oblong.cli import main

dd = pytest.importorskip("dask.dataframe")
pyreadstat = pytest.importorskip("pyreadstat")

WRITERS = {
    "t.csv": lambda frame, path: frame.to_csv(path, index=False),
    "t.tsv.gz": lambda frame, path: frame.to_csv(path, index=False, sep="\t"),
    "t.parquet": lambda frame, path: frame.to_parquet(path),
    "t.feather": lambda frame, path: frame.to_feather(path),
    "t.xlsx": lambda frame, path: frame.to_excel(path, index=False, engine="xlsxwriter"),
    "t.dta": lambda frame, path: pyreadstat.write_dta(frame, str(path)),
    "t.sav": lambda frame, path: pyreadstat.write_sav(frame, str(path)),
}
SPELLINGS = {
    "integers": lambda ids, rng: ids - 5,
    "floats": lambda ids, rng: ids * 1.0,
    "padded text": lambda ids, rng: [f"a{k}" + " " * rng.integers(2) for k in ids],
    "accents": lambda ids, rng: [rng.choice(["\xe9", "e\u0301"]) + str(k) for k in ids],
    "dates": lambda ids, rng: pd.Timestamp("2020-02-27") + pd.to_timedelta(ids, "D"),
}


def doors(frame, folder):
    """The same table as each kind of frame and file."""
    for name, write in WRITERS.items():
        write(frame, folder / name)
    parts = dd.from_pandas(frame, npartitions=3)
    return [frame, pl.from_pandas(frame), parts, *(folder / name for name in WRITERS)]


def command(*words):
    with contextlib.redirect_stdout(io.StringIO()) as printed:
        assert main([*map(str, words), "--json"]) == 0
    return pd.DataFrame(json.loads(printed.getvalue())["coefficients"])


# Each example writes seven files, so a failure is not shrunk.
@settings(max_examples=12, phases=[Phase.generate], suppress_health_check=list(HealthCheck))
@given(
    seed=st.integers(0, 99),
    n_rows=st.integers(60, 400),
    spelling=st.sampled_from(list(SPELLINGS)),
    cov_type=st.sampled_from(["classical", "hc1", "cluster"]),
    weighted=st.booleans(),
    has_gaps=st.booleans(),
)
def test_every_door_gives_the_peers_answer(
    tmp_path, seed, n_rows, spelling, cov_type, weighted, has_gaps
):
    rng = np.random.default_rng(seed)
    plain = pd.DataFrame(rng.normal(size=(n_rows, 2)).round(6), columns=["y", "x"]).assign(
        g=np.arange(n_rows) % 3, firm=rng.integers(12, size=n_rows), w=rng.integers(1, 9, n_rows)
    )
    plain.loc[plain.index[:: 7 if has_gaps else 1][: 5 * has_gaps], "x"] = np.nan
    frame = plain.assign(**{it: SPELLINGS[spelling](plain[it], rng) for it in ("g", "firm")})
    complete = plain.dropna()
    peer = smf.wls("y ~ C(g) + x", complete, weights=complete.w**weighted).fit(
        cov_type={"classical": "nonrobust", "hc1": "HC1"}.get(cov_type, cov_type),
        cov_kwds={"groups": complete.firm} if cov_type == "cluster" else None,
    )
    roles = {"weights": "w"} if weighted else {}
    roles |= {"clusters": "firm"} if cov_type == "cluster" else {}
    tables = doors(frame, tmp_path)
    models = [oblong.fit("y ~ C(g) + x", it, cov_type=cov_type, **roles) for it in tables]
    found = [model.tidy() for model in models]
    flags = [f"--{role}={name}" for role, name in roles.items()]
    found += [
        command("regress", path, "--formula=y ~ C(g) + x", "--cov", cov_type, *flags)
        for path in tables[3:5]
    ]
    assert {tuple(table.term) for table in found} == {tuple(found[0].term)}

    coded = frame.assign(one=plain.g == 1, two=plain.g == 2).dropna()
    for rows in (coded, pl.from_pandas(coded), dd.from_pandas(coded, npartitions=3), None):
        column = coded.__getitem__ if rows is None else rows.__getitem__
        parts = [column(["one", "two", "x"]), column("y"), column("w"), column("firm")]
        X, y, w, firm = (it.to_numpy(dtype=None) for it in parts) if rows is None else parts
        model = oblong.LeastSquares(cov_type=cov_type)
        model.fit(X, y, w if weighted else None, clusters=firm if "clusters" in roles else None)
        found.append(model.tidy())
    for table in found:
        assert_allclose(table.estimate, peer.params, rtol=1e-8)
        assert_allclose(table.std_error, peer.bse, rtol=1e-8)
    for model, table in zip(models, tables[1:] + tables[:1], strict=True):
        assert_allclose(model.predict(table), peer.predict(plain), rtol=1e-7, atol=1e-12)


@pytest.fixture
def frame():
    rng = np.random.default_rng(0)
    table = pd.DataFrame(rng.normal(size=(300, 3)), columns=["x", "z", "y"]).assign(
        age=rng.integers(20, 60, 300), f=rng.integers(2, size=300), g=rng.choice(["a", "b"], 300)
    )
    return table.assign(y=table.y * (1 + table.x.abs()) + 2 * table.x)


@pytest.mark.parametrize(
    ("name", "options", "estimator"),
    [
        ("regress", "--y y", oblong.LeastSquares()),
        ("regress", "--y y --method iboss", oblong.SketchedRegressor()),
        ("regress", "--y y --method averaging", oblong.DataAveragingRegressor()),
        ("average", "--y y", oblong.ModelAveragingRegressor()),
        ("factors", "--y y", oblong.ImputedFactorRegressor()),
        ("slopes", "--y y", oblong.RandomCoefficientRegressor()),
    ],
)
def test_commands_have_their_estimators_defaults(name, options, estimator, frame, tmp_path):
    frame[["x", "z", "age", "y"]].to_csv(path := tmp_path / "t.csv", index=False)
    printed = command(name, path, *options.split(), "--save", tmp_path / "m.npz")
    expected = estimator.fit(frame[["x", "z", "age"]], frame.y).tidy()
    assert_allclose(printed.estimate, expected.estimate, atol=1e-9)
    assert oblong.load(tmp_path / "m.npz").estimator_.get_params() == estimator.get_params()


@pytest.mark.parametrize("left", ["y - z", "-y", "y + y", "2 * y", "y:z", "y / z", "y - 1", "1"])
def test_the_left_side_is_one_response(left, frame):
    with pytest.raises(oblong.InputError, match="one response"):
        oblong.fit(f"{left} ~ x", frame)


@pytest.mark.parametrize(
    ("term", "meaning"),
    [
        ("age >= 40 & f == 1", lambda t: (t.age >= 40) & (t.f == 1)),
        ("age >= 40 && f == 1", lambda t: (t.age >= 40) & (t.f == 1)),
        ("age < 30 | age > 50 & g == 'a'", lambda t: (t.age < 30) | (t.age > 50) & (t.g == "a")),
        ("((age > 40) | f) == 0", lambda t: (t.age <= 40) & (t.f == 0)),
        ("!age > 40 & f != 0", lambda t: (t.age <= 40) & (t.f != 0)),
        ("~(x > 0) & f", lambda t: (t.x <= 0) & (t.f == 1)),
        ("x * (age > 40 | f == 1)", lambda t: t.x * ((t.age > 40) | (t.f == 1))),
    ],
)
def test_logic_has_the_precedence_of_r(term, meaning, frame, tmp_path):
    expected = smf.ols("y ~ it", frame.assign(it=1.0 * meaning(frame))).fit()
    oblong.save(oblong.fit(f"y ~ I({term})", frame), tmp_path / "m.npz")
    assert_allclose(oblong.load(tmp_path / "m.npz").predict(frame), expected.fittedvalues)


@pytest.mark.parametrize("names", [[2019, 2020], [0, 1], [1, 0], [5, "a"]])
def test_columns_named_by_numbers_are_matched_by_name(names, frame):
    X = frame[["x", "z"]].set_axis(names, axis=1)
    model = oblong.LeastSquares().fit(X, frame.y)
    assert_allclose(model.predict(X[names[::-1]]), smf.ols("y ~ x + z", frame).fit().fittedvalues)


@pytest.mark.parametrize("argument", ["y", "sample_weight", "clusters"])
def test_a_shuffled_index_is_refused(argument, frame):
    given = {"y": frame.y, "sample_weight": frame.age, "clusters": frame.age}
    given[argument] = given[argument].sample(frac=1, random_state=0)
    with pytest.raises(oblong.InputError, match=f"{argument} has the index of X in another order"):
        oblong.LeastSquares().fit(frame[["x"]], **given)


def test_rows_given_in_any_form(frame):
    model, peer = oblong.fit("y ~ x + g", frame), smf.ols("y ~ x + g", frame).fit()
    assert_allclose(model.predict(frame.iloc[0]), peer.fittedvalues[:1])
    assert_allclose(model.predict({"x": frame.x[0], "g": frame.g[0]}), peer.fittedvalues[:1])
    mixed = {"x": [1, 2.5, None], "g": ["a", "b", "a"]}
    assert_allclose(model.predict(mixed), peer.predict(pd.DataFrame(mixed)))
    means = frame.groupby("g").y.mean()
    found = oblong.fit("y ~ g", frame).predict(pl.DataFrame({"g": ["b", None, "a"]}))
    assert_allclose(found, [means.b, np.nan, means.a])


@pytest.mark.parametrize("missing", [-999, -999.0, "-999", [-999, "?"], np.array([-999])])
def test_a_missing_code_may_be_a_number(missing, frame):
    frame.loc[:4, "age"] = frame.loc[5:6, "f"] = -999
    assert oblong.fit("y ~ age + C(f)", frame, missing=missing).summary().n_dropped == 7


def test_a_formula_model_has_its_estimators_methods(frame):
    model = oblong.fit("y ~ z + x", frame, oblong.RandomCoefficientRegressor())
    plain = oblong.RandomCoefficientRegressor().fit(frame[["z", "x"]], frame.y)
    assert_allclose(model.coef_, plain.coef_)
    assert_allclose(model.predict_coefficients(frame), plain.predict_coefficients(frame, frame.y))
    assert model.score(frame) == pytest.approx(plain.score(frame, frame.y))
    assert "predict_coefficients" in dir(model)
    assert not hasattr(model, "fit")


def test_errors_name_options_as_their_user_writes_them(frame, tmp_path, capsys):
    with pytest.raises(TypeError, match=r"fit\(\) has no keyword 'cluster'.*'clusters'"):
        oblong.fit("y ~ x", frame, cluster="g")
    frame.assign(g=frame.index.map("id{}".format)).to_csv(path := tmp_path / "t.csv", index=False)
    assert main(["regress", str(path), "--y", "y"]) == 1
    assert "with --drop" in capsys.readouterr().err
    with pytest.raises(oblong.InputError, match="with drop="):
        oblong.fit("y ~ .", path)


FORKED = """
import multiprocessing, pandas as pd, oblong
def on_frame(_):
    table = pd.read_csv("t.csv")
    return oblong.LeastSquares().fit(table[["x"]], table.y, clusters=table.g).coef_[0]
def on_file(_):
    try:
        oblong.fit("y ~ x + g", "t.csv")
    except oblong.InputError as error:
        return str(error)
expected = oblong.fit("y ~ x", "t.csv").coef_[0]
with multiprocessing.get_context("fork").Pool(1) as pool:
    assert abs(pool.map_async(on_frame, [0]).get(120)[0] - expected) < 1e-9
    assert "get_context('spawn')" in pool.map_async(on_file, [0]).get(120)[0]
"""


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux forks by default")
def test_a_forked_pool_works_or_says_why_not(frame, tmp_path):
    frame.to_csv(tmp_path / "t.csv", index=False)
    subprocess.run([sys.executable, "-c", FORKED], check=True, cwd=tmp_path)
