"""Memory, streaming and a real cluster of worker processes give the same fit."""

import json
import os
from functools import partial

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from sklearn.base import clone

import oblong
from oblong.cli import main

distributed = pytest.importorskip("distributed")
dask = pytest.importorskip("dask")
da = pytest.importorskip("dask.array")
dd = pytest.importorskip("dask.dataframe")

FORMULA = "y ~ g * a + poly(b, 2)"
EDGES = [(0, 0), (0, 7), (7, 300), (300, 300), (300, 301), (301, 600), (600, 600)]


@pytest.fixture(scope="module")
def client():
    options = {"host": "127.0.0.1", "dashboard_address": None, "silence_logs": 50}
    # A scheduler serves a status page even with no dashboard. Give it a free port on loopback.
    options["scheduler_kwargs"] = {"dashboard": False, "dashboard_address": "127.0.0.1:0"}
    with (
        distributed.LocalCluster(n_workers=2, threads_per_worker=1, **options) as cluster,
        distributed.Client(cluster) as client,
    ):
        yield client


def uneven(frame):
    return dd.from_map(lambda edge: frame.iloc[slice(*edge)], EDGES, meta=frame[:0])


def assert_same(model, expected):
    pd.testing.assert_frame_equal(model.tidy(), expected.tidy(), rtol=1e-9, atol=1e-12)


def test_frames_and_files(client, frame, tmp_path, small_chunks):
    frame = frame.sort_values("g", ignore_index=True)
    frame.loc[[0, 300, 555], "a"] = np.nan
    frame.assign(h="two\nlines").to_csv(tmp_path / "t.csv", index=False)
    frame.to_parquet(tmp_path / "t.parquet")
    fit = partial(oblong.fit, FORMULA, weights="w", clusters="firm")
    expected = fit(frame)
    for model in (
        fit(tmp_path / "t.csv"),
        fit(uneven(frame)),
        fit(tmp_path / "t.csv", scheduler=client),
        fit(tmp_path / "t.parquet", scheduler=client),
    ):
        assert_same(model, expected)
        assert model.n_dropped_ == 3
    assert_allclose(expected.predict(uneven(frame)), expected.predict(frame))


def test_sketches_choose_the_same_rows(client, frame):
    frame.loc[::9, "a"] = np.nan
    sketch = oblong.SketchedRegressor(sketch="uniform", sketch_size=80)
    assert_same(oblong.fit("y ~ a", uneven(frame), sketch), oblong.fit("y ~ a", frame, sketch))


def test_estimators_take_dask_collections(client, frame):
    def fit(X, y, weights, clusters):
        return oblong.LeastSquares(cov_type="cluster").fit(X, y, weights, clusters=clusters)

    X, parts = frame[["a", "b"]], uneven(frame)
    assert_same(
        fit(parts[["a", "b"]], parts.y, parts.w, parts.firm), fit(X, frame.y, frame.w, frame.firm)
    )
    array = da.from_array(X.to_numpy(), chunks=(tuple(b - a for a, b in EDGES), 1))
    y = da.from_array(frame.y.to_numpy(), chunks=250)
    assert_same(fit(array, y, frame.w, frame.firm), fit(X.to_numpy(), frame.y, frame.w, frame.firm))
    with pytest.raises(oblong.InputError, match="600 rows but y"):
        oblong.LeastSquares().fit(array, y[1:])
    with pytest.raises(oblong.InputError, match="'x0' holds NaN at row 400"):
        oblong.LeastSquares().fit(da.where(array == frame.a[400], np.nan, array), y)


def test_command_line(client, frame, tmp_path, small_chunks, capsys):
    frame.to_csv(path := tmp_path / "t.csv", index=False)
    command = ["regress", str(path), "--formula", FORMULA, "--cov", "hc2", "--json"]
    assert main([*command, "--scheduler", client.scheduler.address]) == 0
    table = pd.DataFrame(json.loads(capsys.readouterr().out)["coefficients"])
    expected = oblong.fit(FORMULA, frame, oblong.LeastSquares(cov_type="hc2")).tidy()
    assert_allclose(table[["estimate", "std_error"]], expected[["estimate", "std_error"]], 1e-9)

    path.write_text(path.read_text() + "oops,1,1,east,no,1,1,1\n")
    assert main([*command, "--scheduler", client.scheduler.address]) == 1
    assert "line 602: column 'a' holds 'oops'" in capsys.readouterr().err


def test_worker_killed_during_the_fit(client, frame, tmp_path):
    def read(edge):
        # The first reading only counts rows, so the second is the pass that fits.
        if edge == EDGES[5]:
            visits = len(list(tmp_path.iterdir()))
            (tmp_path / str(visits)).touch()
            if visits == 1:
                os._exit(1)
        return frame.iloc[slice(*edge)]

    model = oblong.fit("y ~ a + b", dd.from_map(read, EDGES, meta=frame[:0]))
    assert len(list(tmp_path.iterdir())) >= 3
    assert_same(model, oblong.fit("y ~ a + b", frame))


@pytest.mark.parametrize("shuffle", ["p2p", "disk", "tasks"])
def test_columns_of_a_shuffled_frame_stay_together(client, frame, shuffle):
    frame = frame.assign(id=frame.index)
    left, right = (dd.from_pandas(frame[it], 5) for it in (["id", "a", "w"], ["id", "y", "firm"]))
    merged = left.merge(right, on="id", shuffle_method=shuffle, broadcast=False)
    model = oblong.LeastSquares(cov_type="cluster")
    expected = clone(model).fit(frame[["a"]], frame.y, frame.w, clusters=frame.firm)
    assert_same(model.fit(merged[["a"]], merged.y, merged.w, clusters=merged.firm), expected)
    assert_same(oblong.fit("y ~ a", merged, model, weights="w", clusters="firm"), expected)
    if shuffle != "tasks":  # That one keeps its order.
        with pytest.raises(oblong.InputError, match="shuffled Dask frame"):
            oblong.LeastSquares().fit(merged[["a"]].values, merged.y.values)


def test_a_frame_over_many_parquet_files(client, frame, tmp_path):
    dd.from_pandas(frame, 12).to_parquet(tmp_path)
    parts = dd.read_parquet(tmp_path / "*.parquet")
    expected = oblong.LeastSquares().fit(frame[["a", "b"]], frame.y)
    assert_same(oblong.LeastSquares().fit(parts[["a", "b"]], parts["y"]), expected)
    assert_same(oblong.fit("y ~ a * g", parts), oblong.fit("y ~ a * g", frame))
    assert_allclose(expected.predict(frame[["a", "b"]]), expected.predict(parts[["a", "b"]]))


def test_text_in_object_columns_is_a_category(client, frame):
    frame = frame.astype({"g": object, "a": object})
    with dask.config.set({"dataframe.convert-string": False}):
        assert_same(oblong.fit("y ~ a + g", uneven(frame)), oblong.fit("y ~ a + g", frame))


def test_common_rows_are_refused_where_singletons_cannot_be_found(client, tmp_path):
    pd.DataFrame({"y": [1, 3, 2, 5], "g": [0, 0, 0, 1]}).to_csv(path := tmp_path / "t.csv")
    with pytest.raises(oblong.InputError, match="takes no scheduler"):
        oblong.fit_many(["y ~ 1", "y ~ 1 | g"], path, common_rows=True, scheduler=client)
