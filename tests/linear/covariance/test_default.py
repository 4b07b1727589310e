"""What cov_type="auto" chooses, and that its intervals and tests hold their level."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose
from scipy import stats

import oblong
from oblong import DataAveragingRegressor, LeastSquares, ModelCheckWarning, SketchedRegressor
from oblong.core.linalg.r_factor import factorise
from oblong.core.rows.block import Block
from oblong.core.rows.matrix import Matrix
from oblong.core.rows.memory import MemoryRows
from oblong.linear.covariance import heteroskedasticity
from oblong.linear.covariance.robust import Robust
from oblong.linear.solution import solve
from studies.errors import ROW_DESIGNS, clustered_sample, first_slope


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def test_uneven_noise_gets_hc3_and_the_effective_rows_as_degrees_of_freedom(rng):
    x = rng.lognormal(size=300)
    y = x * rng.normal(1, 0.5, 300)
    model, peer = (
        LeastSquares().fit(x[:, None], y),
        sm.OLS(y, sm.add_constant(x)).fit("pinv", "HC3"),
    )
    partial_leverages = (x - x.mean()) ** 2 / x.var() / 300
    rows, squares = 1 / (partial_leverages @ partial_leverages), partial_leverages * peer.resid**2
    count = squares.sum() ** 2 / (squares @ squares)
    df = min(rows, max(4, count, 9 * count**2 / rows)) - 1
    assert_allclose(model.std_errors_, peer.bse)
    assert_allclose(model.degrees_of_freedom_[1], df)
    assert_allclose(
        model.tidy().conf_high[1], peer.params[1] + stats.t.isf(0.025, df) * peer.bse[1]
    )
    assert_allclose(model.wald_test("x0").p_value, model.tidy().p_value[1])
    assert model.summary().facts["Standard errors"] == "hc3"
    assert "noise is uneven" in model.summary().facts["Why these errors"]


def test_beijing_gets_robust_errors_and_the_report_says_so(public_data, tmp_path):
    formula, files = "PM2.5 ~ PM10 + SO2 + NO2 + CO", public_data / "beijing" / "*Dongsi*.csv"
    model = oblong.fit(formula, files)
    assert_allclose(
        model.std_errors_, oblong.fit(formula, files, cov_type=model.cov_type_).std_errors_
    )
    oblong.report(model, tmp_path / "page.html")
    assert "<dt>The kind of errors</dt><dd>Robust (HC" in (tmp_path / "page.html").read_text()


@pytest.mark.parametrize("design", list(ROW_DESIGNS)[:3])
def test_intervals_cover_on_50_rows(design, rng):
    (regressor, spread, weighted), hits = ROW_DESIGNS[design], []
    for _ in range(300):
        x, weights = regressor(rng, 50), rng.lognormal(size=50) if weighted else None
        y = x + spread(x) * rng.normal(size=50)
        hits.append(first_slope(LeastSquares().fit(x[:, None], y, weights))[0])
    assert np.mean(hits) > 0.9  # Two standard errors below the 93% of the study.


@pytest.mark.parametrize(
    ("n_treated", "kind"), [(2, "jackknife"), (3, "jackknife"), (15, "cluster")]
)
def test_intervals_cover_with_few_treated_clusters(n_treated, kind, rng):
    hits = []
    for _ in range(100):
        X, y, group = clustered_sample(rng, 30, n_treated)
        hits.append(first_slope(model := LeastSquares().fit(X, y, clusters=group))[0])
    assert np.mean(hits) >= 0.9
    named = LeastSquares(cov_type=kind).fit(X, y, clusters=group)
    assert model.cov_type_ == kind
    assert_allclose(model.std_errors_, named.std_errors_)


@pytest.mark.parametrize("n_clusters", [0, 40])
def test_pure_noise_in_many_columns_is_seldom_called_a_finding(n_clusters, rng):
    group, findings = np.arange(200) % n_clusters if n_clusters else None, []
    for _ in range(20):
        model = LeastSquares().fit(rng.normal(size=(200, 60)), rng.normal(size=200), clusters=group)
        findings.append(model.summary().finding)
    assert sum("are not clearly related" in each and "most" not in each for each in findings) >= 18
    X = rng.normal(size=(200, 60))
    real = LeastSquares().fit(X, X[:, 7] + rng.normal(size=200), clusters=group)
    assert "most clearly that of 'x7'" in real.summary().finding


@pytest.fixture(scope="module")
def large():
    rng = np.random.default_rng(2)
    X = rng.normal(size=(300_000, 14))
    X[:, 1] = X[:, 0] + 0.1 * X[:, 1]
    return X, X[:, 2] * 5, rng.normal(size=len(X))


def test_even_noise_on_many_rows_needs_no_second_pass(large, monkeypatch):
    X, mean, noise = large
    monkeypatch.delattr(Robust, "_sums")
    for data in (X, pl.DataFrame(X), X[:60_000, :3]):
        y = (mean + noise)[: len(data)]
        model = LeastSquares().fit(data, y)
        assert_allclose(
            model.std_errors_, LeastSquares(cov_type="classical").fit(data, y).std_errors_
        )
    assert DataAveragingRegressor(solver="iterative").fit(X, mean + noise).n_iter_ > 0


@pytest.mark.parametrize("kind", ["difference", "product", "outliers", "rare", "fitted"])
def test_the_sample_sees_uneven_noise_that_is_easy_to_miss(large, kind):
    X, mean, noise = (each.copy() for each in large)
    if kind == "outliers":
        X[[5, 77_777, 200_001], 4], noise[[5, 77_777, 200_001]] = 40, [30, -30, 25]
    elif kind == "rare":
        X[:, 4] = np.arange(len(X)) % 10_000 == 17
        noise *= 1 + 2 * X[:, 4]
    else:
        along = {"difference": 5 * abs(X[:, 1] - X[:, 0]), "product": np.sign(X[:, 3] * X[:, 4])}
        noise *= np.exp(0.4 * along.get(kind, np.sign(mean)))
    expected = "hc2" if kind in ("rare", "outliers") else "hc1"
    assert LeastSquares().fit(X, mean + noise).cov_type_ == expected


@pytest.mark.parametrize("n_columns", [3, 14])
def test_the_sample_estimates_the_meat_with_weights_frequencies_and_thinning(
    large, n_columns, rng, monkeypatch
):
    monkeypatch.setattr(heteroskedasticity, "_MAX_CELLS", 20_000 * n_columns // 2)
    X, y = large[0][:, :n_columns], large[1] + large[2] * np.exp(0.2 * large[0][:, 2])
    weights, counts = rng.uniform(1, 2, len(y)), rng.integers(3, size=len(y)) * 1.0
    rows = MemoryRows(Block(Matrix(X, len(y)), y, weights, counts))
    sample = rows.reduce(
        lambda rows: heteroskedasticity.gram_and_sample(rows)[1],
        heteroskedasticity.NoiseSample.merge,
    )
    solution = solve(factorise(rows))
    found = sum(piece.meat(solution, False) for piece in sample.pieces)
    squares = counts * (weights * (y - solution.intercept - X @ solution.slopes)) ** 2
    assert sum(len(piece.rows) for piece in sample.pieces) < 12_000
    assert_allclose(found.diagonal()[1:-1], squares @ (X - solution.shift[:-1]) ** 2, rtol=0.1)


def test_every_tall_estimator_chooses_its_errors(rng):
    X = rng.lognormal(0, 0.5, (4000, 2))
    y = X[:, 0] * rng.normal(1, 0.5, 4000)
    for model in (
        DataAveragingRegressor(),
        DataAveragingRegressor(solver="iterative"),
        DataAveragingRegressor(refine=False),
        SketchedRegressor(),
        SketchedRegressor(sketch="leverage"),
    ):
        assert model.cov_type == "auto"
        assert model.fit(X, y).cov_type_.startswith("hc")
        low, high = model.predict_interval([[0.5, 1], [3, 1]]).T
        assert (high - low)[1] > 3 * (high - low)[0]


def test_partial_fit_and_merge_say_that_their_errors_are_classical(rng):
    X = rng.lognormal(size=(400, 1))
    y = X[:, 0] * rng.normal(size=400)
    expected = LeastSquares(cov_type="classical").fit(X, y).tidy()
    first = LeastSquares().partial_fit(X[:100], y[:100])
    assert first.cov_type_ == "classical"
    with pytest.warns(ModelCheckWarning, match="combined errors are classical"):
        merged = first.merge(LeastSquares().fit(X[100:], y[100:]))
    for model in (merged, first.partial_fit(X[100:], y[100:])):
        pd.testing.assert_frame_equal(model.tidy(), expected)
        assert "cannot check the noise" in str(model.summary())
    with pytest.raises(oblong.InputError, match="clusters or periods"):
        LeastSquares().fit(X, y, clusters=np.arange(400) % 40).merge(first)


@pytest.mark.parametrize("clustered", [False, True])
def test_prediction_intervals_cover_each_fifth_when_noise_grows(clustered, rng):
    x = np.append(rng.lognormal(0, 0.7, 1000), np.sort(rng.lognormal(0, 0.7, 10_000)))[:, None]
    y, clusters = x[:, 0] * rng.normal(1, 0.5, len(x)), np.arange(1000) % 100 if clustered else None
    model = LeastSquares().fit(x[:1000], y[:1000], clusters=clusters)
    low, high = model.predict_interval(x[1000:]).T
    covered = ((low < y[1000:]) & (y[1000:] < high)).reshape(5, -1).mean(axis=1)
    assert ((covered > 0.9) & (covered < 0.99)).all()


@pytest.mark.parametrize("clusters", [None, "firm"])
def test_categories_held_as_codes_give_the_errors_of_plain_dummies(clusters, rng):
    frame = pd.DataFrame({"firm": np.arange(1200) // 20, "q": np.arange(1200) % 20})
    frame = frame.assign(x=rng.lognormal(size=1200), treated=(frame.firm < 4) * 1.0)
    frame["y"] = frame.x * rng.normal(size=1200)
    model = oblong.fit("y ~ x + treated + C(q) + treated:C(q)", frame, clusters=clusters)
    dummies = np.eye(20)[frame.q, 1:]
    X = np.c_[frame.x, frame.treated, dummies, dummies * frame[["treated"]].to_numpy()]
    plain = LeastSquares().fit(X, frame.y, clusters=clusters and frame.firm)
    assert_allclose(model.std_errors_, plain.std_errors_, rtol=1e-9)
    assert_allclose(model.degrees_of_freedom_, plain.degrees_of_freedom_, rtol=0.1)


def test_degrees_of_freedom_with_very_many_clusters_do_not_depend_on_the_order_of_rows(rng):
    group = np.arange(150_000) // 3
    X, y = np.c_[group % 1000 == 0, rng.normal(size=len(group))], (-1.0) ** (group // 1000)
    found = [
        LeastSquares().fit(X[rows], y[rows], clusters=group[rows]).degrees_of_freedom_
        for rows in (slice(None), rng.permutation(len(y)))
    ]
    assert_allclose(*found)
    assert_allclose(found[0][1], 49, rtol=0.02)


def test_samples_from_long_and_short_blocks_merge(large, monkeypatch):
    monkeypatch.setattr(heteroskedasticity, "_MAX_CELLS", 1000)
    block = Block(Matrix(large[0][:, :13], len(large[1])), large[2])
    long, short = (
        heteroskedasticity.gram_and_sample(block.select(slice(0, n)))[1] for n in (100_000, 900)
    )
    assert 0.4 < long.merge(short).n_draws / (long.n_draws + short.n_draws) < 0.6
