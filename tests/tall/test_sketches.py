import numpy as np
import pytest
import statsmodels.api as sm
from hypothesis import given, strategies as st
from numpy.testing import assert_allclose
from scipy.linalg import hadamard

from oblong import InputError, SketchedRegressor
from oblong.core.rows.block import Block
from oblong.core.rows.matrix import Matrix
from oblong.simulate import tall_regression
from oblong.tall.method import SKETCHES
from oblong.tall.mixtures import hadamard_rows
from oblong.tall.sampling import block_keys


@pytest.mark.parametrize("sketch", ["iboss", "iboss-independent"])
@pytest.mark.parametrize("common_factor", [0, 30])  # A strong one forces looser cuts to be tried.
def test_iboss_equals_sorting(sketch, common_factor):
    data = tall_regression(30_000, 8, design="t3")
    X = data.X + common_factor * np.random.default_rng(1).normal(size=(30_000, 1))
    left, chosen = np.arange(30_000), []
    for column in X.T:
        ranked = left[np.argsort(column[left])]
        chosen += [*ranked[:100], *ranked[-100:]]
        left = ranked[100:-100] if sketch == "iboss" else left
    model = SketchedRegressor(sketch=sketch, sketch_size=1610).fit(X, data.y)
    assert list(model.rows_) == sorted(set(chosen))
    assert_allclose(
        model.tidy().estimate, sm.OLS(data.y[chosen], sm.add_constant(X[chosen])).fit().params
    )


def test_uniform_is_least_squares_on_distinct_rows():
    data = tall_regression(9000, 3)
    model = SketchedRegressor(sketch="uniform", sketch_size=500, cov_type="hc3").fit(data.X, data.y)
    peer = sm.OLS(data.y[model.rows_], sm.add_constant(data.X[model.rows_])).fit(cov_type="HC3")
    assert len(set(model.rows_)) == 500
    assert_allclose(model.tidy()[["estimate", "std_error"]], np.c_[peer.params, peer.bse])


def test_leverage_draws_rows_in_proportion():
    data = tall_regression(400, 2, design="t3")
    leverage = sm.OLS(data.y, sm.add_constant(data.X)).fit().get_influence().hat_matrix_diag
    drawn = np.zeros(400)
    for seed in range(300):
        model = SketchedRegressor(sketch="leverage", sketch_size=60, random_state=seed)
        drawn[model.fit(data.X, data.y).rows_] += 1
    chance = 1 - (1 - leverage / 3) ** 60
    assert np.abs((drawn - 300 * chance) / np.sqrt(300 * chance * (1 - chance) + 0.1)).max() < 4.5


@given(st.integers(1, 255), st.integers(1, 200))
def test_the_windowed_transform_equals_the_hadamard_matrix(cut, n_more):
    data = tall_regression(cut + n_more, 2)
    block = Block(Matrix(data.X, len(data.y)), data.y)
    outputs = np.random.default_rng(cut).choice(512, 20, replace=False)
    signs = np.where(block_keys(block, 7) < 0.5, -1, 1)
    expected = (
        hadamard(512)[outputs, : len(signs)] * signs @ np.c_[np.ones(len(signs)), data.X, data.y]
    )
    parts = [block.select(slice(0, cut)), block.select(slice(cut, None))]
    assert_allclose(
        sum(hadamard_rows(outputs, 7, np.zeros(3), part) for part in parts), expected, atol=1e-10
    )


@pytest.mark.parametrize("sketch", SKETCHES)
def test_intervals_cover(sketch):
    covered = []
    for seed in range(150):
        data = tall_regression(600, 6, design="mixture", random_state=seed)
        size = None if sketch == "vanilla" else 300
        table = (
            SketchedRegressor(sketch=sketch, sketch_size=size, random_state=seed)
            .fit(data.X, data.y)
            .summary()
            .estimates
        )
        truth = np.append(1, data.coef)
        covered.append((table["conf_low"] < truth) & (truth < table["conf_high"]))
    assert 0.925 < np.mean(covered) < 0.975


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"sketch": "best"}, "sketch must be one of"),
        ({"sketch_size": 5}, "at least 8"),
        ({"sketch_size": 500}, "only 100 rows"),
        ({"sketch": "srht", "cov_type": "hc1"}, "cov_type for the srht"),
    ],
)
def test_bad_options(options, cause):
    data = tall_regression(100, 4)
    with pytest.raises(InputError, match=cause):
        SketchedRegressor(**options).fit(data.X, data.y)


def test_prediction_intervals_count_what_the_fit_took_from_the_sample():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(20_000, 30))
    y = X.sum(axis=1) + rng.standard_t(3, size=20_000)
    fit = SketchedRegressor(sketch="uniform", sketch_size=180, random_state=0).fit(X, y).result_
    assert_allclose(fit.noise.df, 180 - 31)
