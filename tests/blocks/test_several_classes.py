"""The factor classifier with more than two classes, and the unpenalised columns' own score."""

import json

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import softmax
from sklearn.datasets import load_wine
from sklearn.linear_model import LogisticRegression
from sklearn.preprocessing import scale

import oblong
from oblong import ImputedFactorClassifier, ImputedFactorRegressor
from oblong.cli import main

WINE = load_wine(as_frame=True)
X, NAMES = WINE.data, np.array(["barolo", "grignolino", "barbera"])[WINE.target]
GAPPY = X.mask((np.arange(len(X)) % 3 == 0)[:, None] & (np.arange(13) > 8))


@pytest.mark.parametrize("n_rows", [12, 178])
def test_the_ridge_head_is_scikit_learns_at_the_same_penalty(n_rows):
    rows = np.linspace(0, 177, n_rows).astype(int)
    model = ImputedFactorClassifier().fit(X.iloc[rows], NAMES[rows])
    Z = scale(X.iloc[rows])
    peer = LogisticRegression(C=1 / model.result_.head.penalty, tol=1e-10).fit(Z, NAMES[rows])
    assert_array_equal(model.classes_, peer.classes_)
    # Our intercepts have a weak prior, and the peer's have none.
    assert_allclose(model.predict_proba(X.iloc[rows]), peer.predict_proba(Z), atol=0.02)


@pytest.mark.parametrize(
    "options",
    [{}, {"head": "factor"}, {"head": "sparse"}, {"head": "ols"}, {"screen": 8}],
    ids=str,
)
def test_every_head_tells_the_wines_apart_despite_gaps(options, tmp_path):
    model = ImputedFactorClassifier(**options).fit(GAPPY, NAMES)
    assert model.held_out_.accuracy > 0.88 and model.held_out_.confusion.sum() == len(X)
    scores = X.to_numpy() @ model.coef_.T + model.intercept_
    assert_allclose(softmax(scores, axis=1), model.predict_proba(X), atol=1e-9)
    oblong.save(model, tmp_path / "model.npz")
    assert str(oblong.load(tmp_path / "model.npz").summary()) == str(model.summary())


def test_noise_is_not_said_to_beat_the_shares_of_the_classes():
    rng = np.random.default_rng(0)
    model = ImputedFactorClassifier().fit(rng.normal(size=(60, 200)), np.arange(60) % 4)
    assert not model.held_out_.beats_baseline


def test_the_command_chooses_by_the_response(tmp_path, capsys):
    GAPPY.assign(wine=NAMES).to_csv(path := tmp_path / "wine.csv", index=False)
    out = tmp_path / "out.csv"
    assert main(["factors", str(path), "--y", "wine", "--out", str(out), "--json"]) == 0
    assert np.trace(json.loads(capsys.readouterr().out)["held_out"]["confusion"]) > 160
    assert_allclose(pd.read_csv(out).filter(like="probability").sum(axis=1), 1)


@pytest.mark.parametrize("n_classes", [0, 2, 3])
@pytest.mark.parametrize("genes_matter", [False, True])
def test_the_finding_says_whether_genes_add_to_the_clinical_column(n_classes, genes_matter):
    rng = np.random.default_rng(1)
    age, pathway = rng.normal(size=(2, 150))
    table = np.column_stack([age, pathway[:, None] + rng.normal(size=(150, 30))])
    y = age + genes_matter * pathway + 0.5 * rng.normal(size=150)
    y = pd.qcut(y, n_classes, labels=False) if n_classes else y
    model = ImputedFactorClassifier if n_classes else ImputedFactorRegressor
    result = (fit := model(unpenalized=[0]).fit(table, y)).result_
    assert result.beats_unpenalized == genes_matter
    assert result.unpenalized_held_out.beats_baseline
    assert result.unpenalized_held_out.scores() in fit.summary().finding


def test_a_class_counts_once_for_each_patient():
    patients, is_ill = np.arange(80) // 4, np.arange(80) < 4
    with pytest.warns(oblong.DataWarning, match="'True' occurs in only 1 cluster"):
        model = ImputedFactorClassifier().fit(X[:80], is_ill, clusters=patients)
    assert model.held_out_ is None
    with pytest.warns(oblong.DataWarning, match="'odd' occurs in only 2 row"):
        ImputedFactorClassifier().fit(X[:80], np.where(np.arange(80) < 2, "odd", NAMES[:80]))
