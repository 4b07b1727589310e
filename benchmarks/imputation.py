"""Multiple imputation beside mice and miceforest.

Each side draws four tables on two cores. mice takes minutes for that, so it is timed on one
core over part of one round of one table, and scaled: its time is the same for every visit to a
column, and its second core would draw half of the tables. miceforest, which uses both
cores itself, is scaled from the same visits.
"""

import sys
import tempfile
import time
from functools import cache, partial
from pathlib import Path

import numpy as np
import pandas as pd

import oblong
from benchmarks.harness import Case, Timed, in_r, process

TABLES, CORES, PEER_ROUNDS, LEVELS = 4, 2, 5, 4


@cache
def incomplete(n_rows, n_columns, n_categories):
    """Five factors, 15% of the cells missing, and categories first. Also the table in full."""
    rng = np.random.default_rng(0)
    full = rng.normal(size=(n_rows, 5)) @ rng.normal(size=(5, n_columns))
    full += rng.normal(size=full.shape)
    full[:, :n_categories] = full[:, :n_categories].argsort(0).argsort(0) * LEVELS // n_rows
    return np.where(rng.random(full.shape) < 0.15, np.nan, full), full


def as_frame(X, n_categories):
    frame = pd.DataFrame(X).add_prefix("v")
    return frame.astype(dict.fromkeys(frame.columns[:n_categories], "category"))


def drawing(n_rows, n_columns, n_categories, target):
    X, full = incomplete(n_rows, n_columns, n_categories)
    frame, last = as_frame(X, n_categories), np.isnan(X[:, -1])
    # An even share of the columns, so that categories keep their part. The last is among them.
    step = 4 if n_categories else n_columns // 5
    visited = np.arange(n_columns - 1, -1, -step)[::-1]
    scale = PEER_ROUNDS * n_columns / len(visited)

    def ours():
        return np.array(
            oblong.MultipleImputer(n_imputations=TABLES).fit(frame).draw()[0].iloc[last, -1]
        )

    def mice():
        setup = (
            f"library(mice); d <- as.data.frame(X); "
            f"for (j in seq_len({n_categories})) d[[j]] <- factor(d[[j]]); "
            "d[-visited] <- lapply(d[-visited], function(it) "
            "replace(it, is.na(it), sample(na.omit(it), sum(is.na(it))))); "
            "start <- mice(d, m = 1, maxit = 0)"
        )
        call = "mice.mids(start, maxit = 1, printFlag = FALSE)"
        found = in_r(setup, call, "fit$imp[[ncol(d)]][[1]]", 1, X=X, visited=visited + 1)()
        return Timed(found.seconds * scale * TABLES / CORES, answer=found.answer)

    def miceforest():
        from miceforest import ImputationKernel

        names = list(frame.columns[visited])
        others = frame.drop(columns=names).ffill().bfill()
        kernel = ImputationKernel(frame.assign(**others), variable_schema=names, random_state=0)
        started = time.perf_counter()
        kernel.mice(1)
        seconds = (time.perf_counter() - started) * scale * TABLES
        return Timed(seconds, answer=kernel.complete_data().iloc[last, -1].to_numpy())

    def agree(*draws):
        """Both are spread as the hidden values are, and follow them."""
        truth = full[last, -1]
        return all(
            abs(np.std(it) / truth.std() - 1) < 0.15 and np.corrcoef(it, truth)[0, 1] > 0.3
            for it in draws
        )

    name = f"{n_rows:,} × {n_columns}" + (f", {n_categories} categories" if n_categories else "")
    yield Case(f"four tables beside mice, {name}", ours, {"mice": mice}, target, agree=agree)
    yield Case(
        f"four tables beside miceforest, {name}", ours, {"miceforest": miceforest}, 2, agree=agree
    )


def headline():
    yield from drawing(20_000, 40, 0, 30)
    yield from drawing(2000, 200, 0, 30)
    yield from drawing(10_000, 24, 8, 10)


def pooling(n_rows, formula, folder):
    """Five tables, since mice's default is five. Estimates agree within their errors."""
    X = incomplete(n_rows, 6, 0)[0]
    frame, imputer = as_frame(X, 0), oblong.MultipleImputer(n_imputations=5)
    frame.to_csv(path := Path(folder, f"{n_rows}.csv"), index=False)
    call = f"pool(with(mice(d, printFlag = FALSE), lm({formula})))"
    setup = "library(mice); d <- setNames(as.data.frame(X), paste0('v', 0:5))"
    peers = {"mice": in_r(setup, call, "fit$pooled$estimate", 1, X=X)}

    def agree(model, theirs):
        return (np.abs(model.tidy()["estimate"] - theirs) < 3 * model.std_errors_).all()

    for name, data in [("frame", frame), ("file", path)][: 1 if "*" in formula else 2]:
        ours = partial(oblong.fit, formula, data, gaps=imputer)
        yield Case(f"pool {formula}, {name} of {n_rows:,} rows", ours, peers, agree=agree)
    if "*" not in formula:
        command = Path(sys.executable).with_name("oblong"), "regress", path, "--formula", formula
        script = f"library(mice); d <- read.csv({str(path)!r}); print({call})"
        peers = {"mice": process("Rscript", "-e", f"suppressMessages({{{script}}})")}
        ours = process(*command, "--gaps", "impute", "--draws", "5")
        yield Case(f"oblong regress --gaps impute, {n_rows:,} rows", ours, peers, agree=both_report)


def both_report(*outputs):
    return all("v5" in str(output) for output in outputs)


def breadth():
    with tempfile.TemporaryDirectory() as folder:
        for n_rows in (300, 10_000):
            yield from pooling(n_rows, "v0 ~ v1 + v2 + v3 + v4 + v5", folder)
            yield from pooling(n_rows, "v0 ~ v3 + v4 + v5 + v1 * v2", folder)
    X = oblong.simulate.missing_blocks(150, 400).X
    yield Case("twenty tables from factors, 150 × 1,200", partial(oblong.MultipleImputer().fit, X))
