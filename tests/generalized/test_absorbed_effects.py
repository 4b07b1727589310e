"""Absorbed effects against the same model with dummies."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import oblong

pytestmark = pytest.mark.filterwarnings("ignore::oblong.DataWarning")


def panel(seed, family, n_rows=300):
    rng = np.random.default_rng(seed)
    g, t = rng.integers(40, size=n_rows), rng.integers(6, size=n_rows)
    x, d = rng.normal(size=n_rows) + g / 40, 1.0 * (rng.random(n_rows) < 0.3)
    eta = 0.5 * x - 0.5 * d + rng.normal(size=40)[g] + t / 5 - 1.5
    y = rng.poisson(np.exp(eta)) if family == "poisson" else rng.logistic(size=n_rows) < eta
    return pd.DataFrame({"y": 1.0 * y, "x": x, "d": d, "g": g, "t": t})


def check_against_dummies(data, family, terms="x + d", **options):
    options |= {"family": family, "cov_type": "classical", "bias_reduction": False}
    model = oblong.fit(f"y ~ {terms} | g + t", data, **options)
    plain = oblong.fit(f"y ~ {terms} + C(g) + C(t)", data, **options)
    found = model.tidy().set_index("term")
    expected = plain.tidy().set_index("term").loc[found.index]
    assert_allclose(found.estimate, expected.estimate, rtol=1e-7)
    assert_allclose(found.std_error, expected.std_error, rtol=1e-5)
    assert_allclose(model.deviance_, plain.deviance_, rtol=1e-8)
    means = model.predict(data)
    known = ~np.isnan(means)
    assert_allclose(means[known], plain.predict(data)[known], rtol=1e-6)
    assert_allclose(plain.predict(data)[~known], data.y[~known], atol=1e-8)
    return model


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("family", ["poisson", "binomial"])
def test_small_panels(family, seed):
    check_against_dummies(panel(seed, family), family)


def test_weights_offsets_and_shares():
    data = panel(0, "poisson").assign(w=lambda it: it.index % 4, o=lambda it: 50 + np.cos(it.index))
    data = data[data.w > 0]
    check_against_dummies(data, "poisson", weights="w", offset="o")
    shares = data.assign(y=np.minimum(data.y, data.w) / data.w)
    check_against_dummies(shares, "binomial", frequencies="w", link="probit")


def test_groups_that_never_vary_are_dropped_and_counted():
    data = panel(1, "binomial", 500)
    constant = data.groupby("g").y.transform("nunique") == 1
    with pytest.warns(oblong.DataWarning, match="never varies"):
        summary = oblong.fit("y ~ x | g", data, family="binomial").summary()
    assert summary.n_obs == (~constant).sum()
    assert summary.extras["n_constant_groups"] == data.g[constant].nunique() > 0
    assert summary.extras["n_constant_rows"] == constant.sum()
    with pytest.raises(oblong.InputError, match="never varies within a level of g"):
        oblong.fit("y ~ x | g", data.assign(y=data.g % 2), family="binomial")


@pytest.mark.parametrize("family", ["poisson", "binomial"])
def test_separation_by_a_column_alone_or_with_the_effects(family, tmp_path):
    data = panel(2, family, 600)
    zeros = (data.y == 0) & (data.index % 9 == 0)
    for z, terms, names in (
        (1.0 * zeros, "exp(x) + z", ["z"]),
        (data.g - 2.0 * zeros, "x + z", ["z"]),
        (data.d + zeros, "x + d + z", ["d", "z"]),
    ):
        model = check_against_dummies(table := data.assign(z=z), family, terms)
        assert model.separated_ == names
    oblong.save(model, tmp_path / "m.npz")
    assert_allclose(oblong.load(tmp_path / "m.npz").predict(table), model.predict(table))


def test_separation_by_the_effects_alone():
    data = panel(3, "poisson", 900)
    early_group, early_time = data.g < 20, data.t < 3
    data = data.assign(y=(data.y + 1) * (early_group == early_time))[early_group | ~early_time]
    model = check_against_dummies(data, "poisson")
    assert model.summary().extras["n_separated"] == (data.y == 0).sum()


def test_marginal_effects_are_those_of_dummies_through_both_doors():
    data = panel(0, "poisson").assign(y=lambda it: it.y + 1)
    model, plain = (
        oblong.fit(f"y ~ x + d {it}", data, family="poisson", cov_type="classical")
        for it in ("| t", "+ C(t)")
    )
    expected = plain.marginal_effects(data)[["estimate", "std_error"]][:2]
    bare = model.estimator_.marginal_effects(data[["x", "d"]], absorb=data.t)
    for effects in (model.marginal_effects(data), bare):
        assert_allclose(effects[["estimate", "std_error"]], expected, rtol=1e-4)


def test_a_column_that_the_effects_explain_is_dropped_and_not_called_separated():
    data = panel(0, "poisson").assign(size=lambda it: np.sqrt(it.g))
    model = oblong.fit("y ~ x + size | g + t", data, family="poisson")
    assert (model.dropped_, model.separated_) == (["size"], [])


@pytest.mark.parametrize("seed", [3, 5, 18])
def test_sparse_three_way_flows_of_very_different_sizes_converge(seed):
    rng = np.random.default_rng(seed)
    i, j, year = np.indices((9, 9, 4)).reshape(3, -1)
    data = pd.DataFrame({"it": i * 10 + year, "jt": j * 10 + year, "ij": i * 10 + j})
    data["x"] = rng.normal(size=len(i))
    sizes = rng.normal(0, 3, 9)[i] + rng.normal(0, 3, 9)[j] + 0.2 * data.x + rng.normal(size=len(i))
    data["y"] = np.exp(sizes) * (rng.random(len(i)) < 0.5)
    gaps = oblong.fit("y ~ x | it + jt + ij", data, family="poisson").residuals(data)
    data["gap"] = np.nan_to_num(gaps) / data.y.sum()  # The score equations hold.
    for total in (data.gap @ data.x, *(data.groupby(key).gap.sum() for key in ("it", "jt", "ij"))):
        assert_allclose(total, 0, atol=1e-9)
