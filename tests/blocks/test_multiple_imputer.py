"""The draws themselves."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, strategies as st
from numpy.testing import assert_allclose, assert_array_equal

from oblong import DataWarning, MultipleImputer
from oblong.cli import main
from oblong.simulate import missing_blocks
from studies.imputation import pooled_slopes_cover


def mixed_table(n_rows, seed=0):
    rng = np.random.default_rng(seed)
    z = rng.normal(size=(5, n_rows)) + rng.normal(size=n_rows)
    return pd.DataFrame(
        {
            "skewed": np.exp(z[0]),
            "count": rng.poisson(np.exp(z[1] / 2)),
            "binary": 1 * (z[2] > 1),
            "amount": np.maximum(z[3], 0),
            "level": np.array(["low", "mid", "high"])[np.digitize(z[4], [-1, 0.5])],
        }
    )


@pytest.mark.filterwarnings("ignore::oblong.DataWarning")
@given(st.integers(0, 999), st.integers(12, 80), st.sampled_from(["chained", "factors"]))
def test_every_draw_is_a_value_of_its_column(seed, n_rows, method):
    frame = mixed_table(n_rows, seed)
    frame[4:] = frame[4:].mask(np.random.default_rng(seed).random((n_rows - 4, 5)) < 0.4)
    for table in MultipleImputer(n_imputations=2, method=method).fit(frame).draw(frame):
        assert (table == frame)[frame.notna()].fillna(True).all(axis=None)
        assert all(table[name].isin(frame[name].dropna()).all() for name in frame)


def test_imputed_cells_are_spread_and_related_as_the_hidden_ones_were():
    full = mixed_table(4000)
    hidden = np.random.default_rng(1).random(full.shape) < 0.3
    table = MultipleImputer(n_imputations=1).fit_transform(full.mask(hidden))
    ours, theirs = (
        pd.get_dummies(it.assign(zero=it.amount == 0), dtype=float) for it in (table, full)
    )
    assert_allclose(ours.mean(), theirs.mean(), rtol=0.06)
    assert_allclose(ours.corr("spearman"), theirs.corr("spearman"), atol=0.08)


def test_the_spread_between_tables_is_that_of_a_mean_of_fewer_rows():
    rng = np.random.default_rng(0)
    X = np.column_stack([rng.normal(size=(400, 2)), rng.random(400) < 0.4, rng.poisson(2, 400)])
    X[200:, 1:] = np.nan
    means = np.mean(MultipleImputer(n_imputations=400).fit(X).draw(), axis=1)[:, 1:]
    assert_allclose(means.var(axis=0), X[:200, 1:].var(axis=0) * (1 / 200 - 1 / 400), rtol=0.3)


def test_a_block_of_near_copies_is_drawn_jointly():
    rng = np.random.default_rng(0)
    z, common = rng.normal(size=(2, 1000))
    X = np.column_stack([z, (z + common)[:, None] + 0.05 * rng.normal(size=(1000, 3))])
    X[500:, 1:] = X[:50, 0] = np.nan
    found = np.corrcoef(MultipleImputer(n_imputations=1).fit_transform(X)[500:].T)
    assert_allclose(found[1], [0.707, 1, 1, 1], atol=0.06)


def test_a_wide_table_is_drawn_from_its_factors_and_its_response():
    data = missing_blocks(5000, 60, design="private")
    truth, hits = np.polyfit(data.y, data.full[:, 120:], 1)[0] * data.y.var(), []
    truth /= data.full[:, 120:].var(axis=0)
    for rows in np.arange(600).reshape(6, -1):
        X, y = data.full[rows], data.y[rows]
        X[np.argsort(y + np.random.default_rng(0).normal(size=100))[60:], 120:] = np.nan
        model = MultipleImputer().fit(X, y)
        hits.append(pooled_slopes_cover(np.array(model.draw())[..., 120:], y, truth))
    assert model.result_.method == "factors" and 0.9 < np.mean(hits) < 0.99


def test_new_rows_are_drawn_beside_the_training_rows():
    z = np.random.default_rng(0).normal(size=(300, 3))
    X = z[:, :1] + 0.1 * z[:, 1:]
    model = MultipleImputer(n_imputations=30).fit(X, z[:, 0])
    drawn = np.array(model.draw([[1.0, np.nan], [np.nan, -1.0]]))
    assert_allclose(drawn.mean(axis=0), [[1, 1], [-1, -1]], atol=0.1)
    assert_array_equal(model.transform([[1.0, np.nan], [np.nan, -1.0]]), drawn[0])


def test_what_the_data_cannot_show_is_said():
    X = np.random.default_rng(0).normal(size=(60, 4))
    X[:30, 0] = X[30:, 1] = X[:, 2] = np.nan
    with pytest.warns(DataWarning) as caught:
        table = MultipleImputer(n_imputations=1).fit_transform(X)
    assert ["no value: 'x2'" in str(caught[0].message), "No row" in str(caught[1].message)] == [
        1,
        1,
    ]
    assert_array_equal(np.isnan(table).any(axis=0), [False, False, True, False])


def test_the_command_writes_the_tables_of_the_library(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    frame = mixed_table(90).round(3).mask(np.random.default_rng(0).random((90, 5)) < 0.2)
    frame.to_csv("in.csv", index=False)
    assert main(["impute", "in.csv", "--draws", "3", "--out", "out.csv"]) == 0
    written = pd.read_csv("out.csv").groupby("draw")
    tables = MultipleImputer(n_imputations=3).fit(frame).draw(frame)
    for (_, found), table in zip(written, tables, strict=True):
        pd.testing.assert_frame_equal(
            found[list(frame)].reset_index(drop=True), table, check_dtype=False
        )
