"""Weights, repeated samples of one patient, and assays that are told apart by their names."""

import json

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from sklearn.linear_model import Ridge

import oblong
from oblong import ImputedFactorClassifier, ImputedFactorRegressor
from oblong.cli import main


def aliquots(seed):
    rng = np.random.default_rng(seed)
    patient = np.repeat(np.arange(60), 2)
    X = rng.normal(size=(60, 200))[patient] + 0.1 * rng.normal(size=(120, 200))
    X[patient % 4 == 0, 150:] = np.nan
    return X, rng.normal(size=60)[patient], patient


@pytest.mark.parametrize("seed", range(2))
def test_aliquots_do_not_give_random_responses_away(seed):
    X, y, patient = aliquots(seed)
    assert ImputedFactorClassifier().fit(X, y > 0).held_out_.auc > 0.85
    held_out = ImputedFactorClassifier().fit(X, y > 0, clusters=patient).held_out_
    assert held_out.auc < 0.7
    assert not held_out.beats_baseline
    assert -0.2 < ImputedFactorRegressor().fit(X, y, clusters=patient).held_out_.r_squared < 0.1


def test_the_weighted_head_is_a_weighted_ridge():
    rng = np.random.default_rng(0)
    X, weights = rng.normal(size=(80, 12)), rng.lognormal(size=80)
    y = X[:, 0] + rng.normal(size=80)
    model = ImputedFactorRegressor().fit(X, y, 5 * weights)
    Z = (X - X.mean(axis=0)) / X.std(axis=0)
    peer = Ridge(model.result_.head.penalty).fit(Z, y, weights / weights.mean())
    assert_allclose(model.predict(X), peer.predict(Z), atol=1e-8)


def test_a_row_of_weight_zero_is_absent():
    X, y, patient = aliquots(0)
    weighted = ImputedFactorRegressor().fit(X, y, 1.0 * (patient > 5))
    without = ImputedFactorRegressor().fit(X[patient > 5], y[patient > 5])
    assert_allclose(weighted.predict(X), without.predict(X))


@pytest.mark.parametrize("separator", ":_")
def test_factors_alone_say_what_each_explains_of_each_assay(separator, tmp_path, capsys):
    rng = np.random.default_rng(1)
    shared, own = rng.normal(size=(2, 400, 1))
    rna, protein = 2 * shared + rng.normal(size=(400, 20)), shared + rng.normal(size=(400, 10))
    names = [f"{assay}{separator}{j}" for assay, n in (("rna", 20), ("prot", 10)) for j in range(n)]
    path, out = tmp_path / "assays.csv", tmp_path / "scores.csv"
    pd.DataFrame(np.hstack([rna, protein + 2 * own]), columns=names).to_csv(path, index=False)
    assert main(["factors", str(path), "--n-factors", "2", "--json", "--out", str(out)]) == 0
    shares = pd.DataFrame(json.loads(capsys.readouterr().out)["variance_by_factor"])
    assert_allclose(shares[["rna", "prot"]].sum(), [4 / 5, 5 / 6], atol=0.04)
    scores = pd.read_csv(out)[["factor1", "factor2"]]
    assert Ridge(1e-9).fit(scores, own).score(scores, own) > 0.9
    assert main(["factors", str(path), "--head", "sparse"]) != 0


def test_two_kinds_of_cluster_are_refused():
    X, y, patient = aliquots(0)
    with pytest.raises(oblong.InputError, match="one kind of cluster"):
        ImputedFactorRegressor().fit(X, y, clusters=[patient, patient // 2])
