"""Counting clusters beside a k-means sweep, the least that any other way of choosing K needs."""

import json
import os
import sys
import tempfile
from functools import cache, partial
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
from scipy import sparse
from sklearn.cluster import KMeans
from sklearn.metrics import adjusted_rand_score

import oblong
from benchmarks.harness import Case, Timed, in_r, process, python
from oblong import ErrorControlledKMeans
from oblong.clusters.training import sample_size
from oblong.simulate import clustered_rows, sparse_cells

PEER = "KMeans sweep"
PEER_SCRIPT = """
import polars as pl
from sklearn.cluster import KMeans
X = pl.read_csv({path!r}).to_numpy()
fits = [KMeans(k, n_init=1, random_state=0).fit(X) for k in range(2, 21)]
print(max(fits, key=lambda fit: (len(X) * X.var(axis=0).sum() / fit.inertia_ - 1)
          * (len(X) - fit.n_clusters) / (fit.n_clusters - 1)).n_clusters)
"""
# Each side warms up on a few cells, times itself, and prints the time and its labels.
CELLS_SCRIPT = """
import sys, time
from scipy import sparse
{definition}
X = sparse.csr_matrix(sparse.load_npz(sys.argv[1]))
label(X[:5000])
started = time.perf_counter()
labels = label(X)
print(time.perf_counter() - started, *labels)
"""
OUR_CELLS = """
from oblong import ErrorControlledKMeans
label = ErrorControlledKMeans().fit_predict
"""
SCANPY_CELLS = """
import scanpy
def label(X):
    cells = scanpy.AnnData(X)
    scanpy.pp.pca(cells)
    scanpy.pp.neighbors(cells)
    scanpy.tl.leiden(cells, flavor="igraph", n_iterations=2)
    return cells.obs["leiden"]
"""


def ours(X, **options):
    return ErrorControlledKMeans(**options).fit(X)


def sweep(X, n_rows=None):
    """The inertia per row for K = 1 to 20, on at most ``n_rows`` rows. Gaps get means."""
    X = np.asarray(X)[:n_rows]
    if np.isnan(X).any():
        X = np.where(np.isnan(X), np.nanmean(X, axis=0), X)
    inertias = [KMeans(k, n_init=1, random_state=0).fit(X).inertia_ for k in range(2, 21)]
    return np.array([len(X) * X.var(axis=0).sum(), *inertias]) / len(X)


def as_tight(load):
    """An ``agree``: oblong's groups are within 5% as tight as the sweep's for the same count."""

    def agree(model, inertias):
        X, model = np.asarray(load(), dtype=float), getattr(model, "estimator_", model)
        inertia = np.nansum((X - model.cluster_centers_[model.labels_]) ** 2) / len(X)
        return inertia <= 1.05 * inertias[model.n_clusters_ - 1]

    return agree


@cache
def sample(n_rows, n_columns, convert=np.asarray, noise="normal", n_clusters=5, distance=8):
    data = clustered_rows(n_rows, n_columns, n_clusters=n_clusters, distance=distance, noise=noise)
    return convert(data.X)


def on(load, job, **options):
    """A job whose input is built at its first call, which is not the one that counts."""
    return lambda: job(load(), **options)


@cache
def sweep_of(*shape, **design):
    """One job for each input, so that the harness times it once."""
    return partial(on(partial(sample, *shape, **design), sweep))


def fit_case(name, shape, options=None, target=1.0, **design):
    load = partial(sample, *shape, **design)
    name, peers = "{} {:,} × {:,}".format(name, *shape), {PEER: sweep_of(*shape, **design)}
    return Case(name, on(load, ours, **options or {}), peers, target, agree=as_tight(load))


def with_gaps(X):
    return np.where(np.random.default_rng(0).random(X.shape) < 0.005, np.nan, X)


def headline():
    yield fit_case("fit", (100_000, 30), target=10)
    load, n_rows = partial(sample, 100_000, 30), sample_size(100_000)
    yield Case(
        "fit 100,000 × 30, the peer on a sample",
        on(load, ours),
        {f"{PEER} on {n_rows:,} rows": on(load, sweep, n_rows=n_rows)},
        note="the peer sees as many rows as oblong trains on; oblong tests and labels them all",
        agree=as_tight(load),
    )
    X = sample(2000, 30)
    gap = in_r(
        "library(cluster)",
        "suppressWarnings(clusGap(X, kmeans, K.max = 20, verbose = FALSE))",
        'maxSE(fit$Tab[, "gap"], fit$Tab[, "SE.sim"], "globalSEmax")',
        repeats=1,
        X=X,
    )
    yield Case(
        "fit 2,000 × 30",
        partial(ours, X),
        {"R clusGap": gap},
        20,
        agree=lambda model, count: model.n_clusters_ == count[0],
    )
    yield Case("fit 1,000,000 × 30", on(partial(sample, 1_000_000, 30), ours))
    with tempfile.TemporaryDirectory() as folder:
        yield cells_case(Path(folder), 100_000, 20_000)


def cells_case(folder, n_cells, n_genes):
    """``PEER_PYTHON`` names an interpreter that has scanpy. Memory is the whole process's."""
    path = folder / f"cells-{n_cells}.npz"

    @cache
    def types():
        data = sparse_cells(n_cells, n_genes, n_types=10)
        sparse.save_npz(path, data.X, compressed=False)
        return data.labels

    def job(interpreter, definition):
        truth = types()
        run = process(interpreter, "-c", CELLS_SCRIPT.format(definition=definition), path)()
        seconds, *labels = run.answer.split()
        return Timed(float(seconds), run.peak_mb, adjusted_rand_score(truth, labels))

    peer = partial(job, os.environ.get("PEER_PYTHON", sys.executable), SCANPY_CELLS)
    return Case(
        f"sparse {n_cells:,} × {n_genes:,} at 5%",
        partial(job, sys.executable, OUR_CELLS),
        {"scanpy PCA, neighbours and Leiden": peer},
        2,
        agree=lambda index, peer_index: index >= peer_index - 0.02,
    )


def fits():
    for shape in [(400, 8), (25_000, 12)]:
        for test in ["valley", "residual", "asymptotic"]:
            yield fit_case(test, shape, {"test": test})
    shape = (25_000, 12)
    yield fit_case("residual, maximum", shape, {"test": "residual", "block_size": 1})
    options = {"test": "asymptotic", "block_size": 25, "variance": "difference"}
    yield fit_case("asymptotic, blocked, differences", shape, options)
    yield fit_case("standardised", shape, {"standardize": True})
    yield fit_case("8 groups asked for", shape, {"n_clusters": 8})
    yield Case("valley 250,000 × 12", on(partial(sample, 250_000, 12), ours))
    yield fit_case("cross-fitted", (8000, 20))
    yield fit_case("two columns", (40_000, 2))
    yield fit_case("wide", (300, 5000), distance=40)
    yield fit_case("no groups", shape, n_clusters=1)
    yield fit_case("heavy tails", shape, noise="t5")
    layouts = {
        "ties": np.round,
        "gaps": with_gaps,
        "dummies": lambda X: (X > 1).astype(float),
        "column-major": np.asfortranarray,
        "float32": np.float32,
        "pandas": pd.DataFrame,
        "Polars": pl.DataFrame,
    }
    for name, convert in layouts.items():
        yield fit_case(name, shape, convert=convert)


def same_groups(labels, others):
    return adjusted_rand_score(labels, others) > 0.99


def fitted_models(folder):
    X = sample(25_000, 12)
    model, peer = ours(X), KMeans(5, n_init=1, random_state=0).fit(X)
    for n_rows in (400, 250_000):
        load = cache(partial(np.resize, X, (n_rows, 12)))
        peers = {"KMeans": on(load, peer.predict)}
        yield Case(f"predict {n_rows:,} × 12", on(load, model.predict), peers, agree=same_groups)
    yield Case("summary", lambda: str(model.summary()))
    oblong.save(model, folder / "model.oblong")
    yield Case("save", partial(oblong.save, model, folder / "model.oblong"))
    yield Case("load", partial(oblong.load, folder / "model.oblong"))


def tables(folder):
    for shape in [(400, 8), (25_000, 12)]:
        frame, path = pl.DataFrame(sample(*shape)), folder / f"{shape[0]}.csv"
        frame.write_csv(path)
        agree = as_tight(partial(sample, *shape))
        size = "{:,} × {}".format(*shape)
        fit = partial(oblong.fit, "~ .", estimator=ErrorControlledKMeans())
        yield Case(f"formula {size}", partial(fit, frame), {PEER: sweep_of(*shape)}, agree=agree)
        peers = {f"Polars + {PEER}": on(partial(pl.read_csv, path), sweep)}
        yield Case(f"CSV file {size}", partial(fit, path), peers, agree=agree)
        yield Case(
            f"command line, cold, {size}",
            process(Path(sys.executable).with_name("oblong"), "cluster", path, "--json"),
            {f"Polars + {PEER}": python(PEER_SCRIPT.format(path=str(path)))},
            agree=lambda printed, count: json.loads(printed)["n_clusters"] == int(count),
        )


def breadth():
    yield from fits()
    with tempfile.TemporaryDirectory() as folder:
        yield from fitted_models(Path(folder))
        yield from tables(Path(folder))
