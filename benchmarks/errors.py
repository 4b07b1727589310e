"""Default, robust, clustered and serial errors, beside peers that give the same errors."""

from functools import cache, partial

import numpy as np
import pandas as pd
import polars as pl
import statsmodels.formula.api as smf
from pyfixest import feols, ssc

import oblong
from benchmarks.harness import Case, close, in_r
from benchmarks.tables import BIG_ROWS, PIECE_ROWS, command, folder, polars_scan
from oblong import LeastSquares

SAME = close(1e-8)
CLUSTER_ROWS = 200


@cache
def sample(n_rows, n_columns, uneven=True):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(n_rows, n_columns))
    y = X[:, 0] + rng.normal(size=n_rows) * (np.abs(X[:, 1]) if uneven else 1)
    return X, y, rng.integers(max(40, n_rows // CLUSTER_ROWS), size=n_rows)


def as_frame(X, y, **more):
    return pd.DataFrame(X, columns=[f"x{j}" for j in range(X.shape[1])]).assign(y=y, **more)


def formula_for(X):
    return "y ~ " + " + ".join(f"x{j}" for j in range(X.shape[1]))


def errors(cov_type, X, y, **roles):
    return LeastSquares(cov_type=cov_type).fit(X, y, **roles).std_errors_


def fixest(X, y, vcov, **keys):
    names = "+".join(f"X{j + 1}" for j in range(X.shape[1]))
    columns = "".join(f"; d${name} <- as.integer({name})" for name in keys)
    # On several threads, fixest 0.14's errors for a long series change in the third digit.
    threads = 1 if vcov.startswith("NW") else 0
    setup = f"library(fixest); setFixest_nthreads({threads}); d <- data.frame(X, y){columns}"
    call = f"se(feols(y ~ {names}, d), vcov = {vcov})"
    return {"fixest": in_r(setup, call, "fit", repeats=2, X=X, y=y, **keys)}


def python_peers(X, y, group=None):
    """With HC2 or clustered errors."""
    frame = as_frame(X, y, g=0 if group is None else group)
    vcov, options = "HC2", {"cov_type": "HC2"}
    if group is not None:
        vcov, options = {"CRV1": "g"}, {"cov_type": "cluster", "cov_kwds": {"groups": group}}
    formula, lean = formula_for(X), {"lean": True, "store_data": False, "copy_data": False}
    return {
        "pyfixest": lambda: feols(
            formula, frame, vcov=vcov, ssc=ssc(k_adj=group is not None), **lean
        ).se(),
        "statsmodels": lambda: smf.ols(formula, frame).fit(**options).bse,
    }


def even_noise(name, X, y):
    classical = {"its own classical fit": partial(errors, "classical", X, y)}
    return Case(
        f"default, even noise, {name}",
        partial(errors, "auto", X, y),
        classical,
        1 / 1.5,
        agree=SAME,
    )


@cache
def big_file():
    """One piece is repeated, which is quick to write and no quicker to read."""
    X, y, _ = sample(PIECE_ROWS, 20)
    piece = pl.from_pandas(as_frame(X, y, firm=np.arange(PIECE_ROWS) * 7919 % 5000).round(6))
    header, _, body = piece.write_csv().encode().partition(b"\n")
    with (path := folder() / "uneven.csv").open("wb") as stream:
        stream.writelines([header + b"\n", *[body] * (BIG_ROWS // PIECE_ROWS)])
    return path


def headline():
    for shape in ((1_000_000, 20), (200_000, 100)):
        name = f"{shape[0]:,} × {shape[1]}"
        yield even_noise(name, *sample(*shape, uneven=False)[:2])
        X, y, group = sample(*shape)
        ours, peers = partial(errors, "auto", X, y), fixest(X, y, "'hetero'")
        yield Case(f"default, uneven noise, {name}", ours, peers, 3, agree=SAME)
        ours, peers = partial(errors, "auto", X, y, clusters=group), fixest(X, y, "~g", g=group)
        yield Case(f"default, clusters, {name}", ours, peers, 3, agree=SAME)
    for name, flags in (("uneven noise", ("--drop", "firm")), ("clusters", ("--clusters", "firm"))):
        ours = command(big_file, "--y", "y", *flags)
        yield Case(f"default, {name}, 1 GB CSV", ours, polars_scan(big_file), 0.5)


def wild(n_rows=1_000_000, n_columns=10):
    """The table of p-values and intervals is part of the work."""
    X, y, group = sample(n_rows, n_columns)

    def limits(cov_type):
        table = LeastSquares(cov_type=cov_type).fit(X, y, clusters=group % 50).tidy()
        return (table.conf_high - table.conf_low).to_numpy()

    clustered = {"its own clustered fit": partial(limits, "cluster")}
    name = f"wild bootstrap, 50 clusters, {n_rows:,} × {n_columns}"
    return Case(name, partial(limits, "wild"), clustered, 1 / 2, agree=close(0.1))


def breadth():
    yield wild()
    X, y, _ = sample(2_000_000, 4, uneven=False)
    yield even_noise("2,000,000 × 4", X, y)
    X, y, group = sample(500_000, 10)
    row, name = np.arange(len(y)), "500,000 × 10"
    for label, cov_type, roles, vcov, keys in (
        ("hc1", "hc1", {}, "'hetero'", {}),
        (
            "two-way",
            "cluster",
            {"clusters": [row // 10, row % 10]},
            "~g + t",
            {"g": row // 10, "t": row % 10},
        ),
        ("Driscoll-Kraay", "hac", {"time": group}, "DK ~ t", {"t": group}),
        ("Newey-West", "hac", {"time": row}, "NW ~ t", {"t": row}),
    ):
        ours = partial(errors, cov_type, X, y, **roles)
        yield Case(f"{label}, {name}", ours, fixest(X, y, vcov, **keys), 3, agree=close(1e-6))
    for n_rows in (2000, 200_000):
        X, y, group = sample(n_rows, 10)
        frame, formula = as_frame(X, y, g=group), formula_for(X)
        for clusters, cov_type in ((None, "hc2"), ("g", "cluster")):

            def ours(frame=frame, formula=formula, clusters=clusters, cov_type=cov_type):
                return oblong.fit(formula, frame, clusters=clusters, cov_type=cov_type).std_errors_

            peers = python_peers(X, y, group if clusters else None)
            yield Case(f"formula, {cov_type}, {n_rows:,} × 10", ours, peers, agree=SAME)
