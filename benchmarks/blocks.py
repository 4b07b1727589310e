"""Block imputation and factor regression beside other ways to fill a table.

Fillings agree if ours restores the hidden cells as well as the peer's, and regressions if their
predictions move together.
"""

import io
import sys
import tempfile
from contextlib import redirect_stdout
from functools import cache, partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
import polars as pl
from sklearn.base import clone
from sklearn.feature_selection import SelectKBest, f_regression
from sklearn.impute import KNNImputer
from sklearn.linear_model import LassoCV, LogisticRegressionCV, RidgeCV
from sklearn.model_selection import cross_val_predict
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from statsmodels.multivariate.pca import PCA

import oblong
from benchmarks.harness import Case, process, python
from oblong import BlockImputer, ImputedFactorClassifier, ImputedFactorRegressor
from oblong.simulate import missing_blocks

REGRESSORS = {
    "default": {},
    **{f"{head} head": {"head": head} for head in ["factor", "sparse", "ols"]},
    "gaussian fill": {"fill": "gaussian"},
    "complete-rows": {"method": "complete-rows"},
    "screened": {"screen": "auto"},
}


class Table(NamedTuple):
    X: np.ndarray
    y: np.ndarray
    full: np.ndarray


@cache
def blocks(n_rows, source_size, design="base"):
    data = missing_blocks(n_rows, source_size, design=design)
    return Table(data.X, data.y, data.full)


@cache
def scattered(n_rows, n_columns):
    """A tenth of the cells are missing at random, so nearly every row has its own pattern."""
    data = missing_blocks(n_rows, n_columns // 3 + 1)
    full = data.full[:, :n_columns]
    return Table(
        np.where(np.random.default_rng(0).random(full.shape) < 0.1, np.nan, full), data.y, full
    )


@cache
def awkward(n_rows, source_size):
    """Column-major float32 with heavy tails, a third of the columns dummies and a third ties."""
    X, y, full = blocks(n_rows, source_size, "heavy")
    full = np.array(full, dtype=np.float32, order="F")
    full[:, ::3], full[:, 1::3] = np.heaviside(full[:, ::3], 0), full[:, 1::3].round()
    return Table(np.asfortranarray(np.where(np.isnan(X), np.nan, full)), y, full)


@cache
def many_factors(n_rows, source_size):
    """Like omics data, it has more factors than the model keeps, so EM takes many more rounds."""
    X, y, full = blocks(n_rows, source_size, "none")
    rng = np.random.default_rng(0)
    loadings = rng.normal(size=(60, X.shape[1])) / np.sqrt(np.arange(2, 62))[:, None]
    added = rng.normal(size=(n_rows, 60)) @ loadings
    return Table(X + added, y, full + added)


def after_knn(head=None):
    return make_pipeline(StandardScaler(), KNNImputer(), head or RidgeCV(np.logspace(-1, 4, 21)))


def fitted_on(factors, y):
    design = np.column_stack([factors, np.ones(len(y))])
    return design @ np.linalg.lstsq(design, y)[0]


def em_pca(table):
    """statsmodels' fill-em, given the true number of factors, and least squares on them."""
    return fitted_on(PCA(table().X, ncomp=3, missing="fill-em").factors, table().y)


def mofa(table):
    """mofapy2 at its quickest convergence setting, given the sources, and least squares."""
    from mofapy2.run.entry_point import entry_point

    with redirect_stdout(io.StringIO()):
        model, views = entry_point(), np.split(table().X, 3, axis=1)
        model.set_data_matrix([[view.copy()] for view in views], ["gaussian"] * 3)
        model.set_model_options(factors=10)
        model.set_train_options(convergence_mode="fast", seed=1, quiet=True)
        model.build()
        model.run()
    return fitted_on(model.model.nodes["Z"].getExpectation(), table().y)


def fitting(model, table):
    """A call on a table that is built only if the case is run."""
    return partial(lambda: clone(model).fit(table().X, table().y))


def filling(model, table):
    return partial(lambda: clone(model).fit_transform(table().X))


def fills_as_well(table):
    def agree(ours, theirs):
        errors = [np.square(it - table().full).sum() for it in (ours, theirs)]
        return errors[0] < 1.05 * errors[1]

    return agree


def predicts_alike(table, rows=None):
    """Each side gives a model or its predictions. ``rows`` is the table as the models take it."""

    def predictions(result):
        if isinstance(result, np.ndarray):
            return result[:200]
        named = hasattr(result, "feature_names_in_")
        predict = getattr(result, "decision_function", result.predict)
        return predict((rows if named else table().X)[:200])

    return lambda *results: np.corrcoef(*map(predictions, results))[0, 1] > 0.8


def imputing(name, table, target=1, **options):
    ours, peers = filling(BlockImputer(**options), table), {"KNNImputer": knn_filling(table)}
    return Case(name, ours, peers, target, agree=fills_as_well(table))


def validated(head, table):
    """A head that has no leave-one-out formula needs five more fits for its held-out error."""
    X, y = after_knn()[:-1].fit_transform(table().X), table().y
    cross_val_predict(head, X, y)
    return head.fit(X, y).predict(X)


def regressing(name, table, **options):
    ours, peers = (
        fitting(ImputedFactorRegressor(**options), table),
        {"kNN + RidgeCV": knn_fitting(table)},
    )
    if options.get("head") == "sparse":
        peers = {"kNN + LassoCV": partial(validated, LassoCV(alphas=30), table)}
    elif "screen" in options:
        head = make_pipeline(SelectKBest(f_regression, k=40), after_knn()[-1])
        peers = {"kNN + SelectKBest + RidgeCV": partial(validated, head, table)}
    return Case(name, ours, peers, agree=predicts_alike(table))


# Cases that share one of these jobs time it once.
knn_filling, knn_fitting = (
    cache(partial(filling, KNNImputer())),
    cache(partial(fitting, after_knn())),
)


def headline():
    table = partial(blocks, 2000, 300)
    yield imputing("impute, 2,000 × 900", table, 10)
    yield imputing("impute em, 2,000 × 900", table, 10, method="em")
    yield imputing("impute, many factors 150 × 600", partial(many_factors, 150, 200))
    ours, agree = fitting(ImputedFactorRegressor(), table), predicts_alike(table)
    peers = {"statsmodels fill-em": partial(em_pca, table)}
    yield Case("regress, 2,000 × 900", ours, peers, 30, agree=agree)
    peers = {"mofapy2": partial(mofa, table)}
    yield Case("regress beside MOFA, 2,000 × 900", ours, peers, 2, agree=agree)
    for name, table, megabytes in [
        ("100,000 × 250, scattered", partial(scattered, 100_000, 250), 200),
        ("500 × 50,001", partial(blocks, 500, 16_667), 200),
    ]:
        table()  # Its own memory is not the fit's.
        note = f"the table takes {megabytes:,} MB"
        for verb, call in [
            ("impute", filling(BlockImputer(), table)),
            ("regress", fitting(ImputedFactorRegressor(), table)),
        ]:
            yield Case(f"{verb}, {name}", call, note=note)


def choices(size, table):
    for method in ["auto", "gaussian", "complete-rows"]:
        yield imputing(f"impute {method}, {size}", table, method=method)
    for name, options in REGRESSORS.items():
        yield regressing(f"regress {name}, {size}", table, **options)
    classes = cache(lambda: table()._replace(y=table().y > 0))
    logit = LogisticRegressionCV(Cs=7, l1_ratios=[0], scoring="neg_log_loss")
    ours, peers = (
        fitting(ImputedFactorClassifier(), classes),
        {"kNN + logit": fitting(after_knn(logit), classes)},
    )
    yield Case(f"classify, {size}", ours, peers, agree=predicts_alike(table))


def fitted_uses(size, table):
    def using(fit, method):
        fitted = cache(fit)
        return lambda: getattr(fitted(), method)(table().X)

    ours = using(fitting(ImputedFactorRegressor(), table), "predict")
    peers = {"kNN + RidgeCV": using(knn_fitting(table), "predict")}
    yield Case(f"predict, {size}", ours, peers, agree=predicts_alike(table))
    ours, knn = (using(fitting(it, table), "transform") for it in (BlockImputer(), KNNImputer()))
    yield Case(f"fill new rows, {size}", ours, {"KNNImputer": knn}, agree=fills_as_well(table))


def inputs(size, table, folder):
    (X, y, _), path = table(), folder / "table.csv"
    frame = pd.DataFrame(X).add_prefix("x")
    frame.assign(y=y).to_csv(path, index=False, float_format="%.5f")
    polars = pl.DataFrame(X, list(frame), orient="row").fill_nan(None)
    model, agree = ImputedFactorRegressor(), predicts_alike(table, frame)
    peers = {"kNN + RidgeCV": knn_fitting(table)}
    for name, ours in {
        "pandas": partial(model.fit, frame, y),
        "Polars": partial(model.fit, polars, y),
        "formula": partial(oblong.fit, "y ~ .", frame.assign(y=y), model),
        "file": partial(oblong.fit, "y ~ .", path, model),
    }.items():
        yield Case(f"regress {name}, {size}", ours, peers, agree=agree)

    command, outs = Path(sys.executable).with_name("oblong"), [folder / "a.csv", folder / "b.csv"]
    script = (
        "import polars as pl; from sklearn.impute import KNNImputer; "
        f"t = pl.read_csv({str(path)!r}); X = KNNImputer().fit_transform(t.drop('y').to_numpy()); "
    )

    def written(columns, agree):
        return lambda *_: agree(
            *(pd.read_csv(out).filter(regex=columns).squeeze().to_numpy() for out in outs)
        )

    write = f".write_csv({str(outs[1])!r})"
    ours = process(command, "impute", path, "--drop", "y", "--out", outs[0])
    peers = {"Polars + KNNImputer": python(f"{script}pl.DataFrame(X, t.columns[:-1]){write}")}
    yield Case(f"oblong impute, {size}", ours, peers, agree=written("^x", fills_as_well(table)))
    script += "from sklearn.linear_model import RidgeCV; "
    script += "p = RidgeCV([1e1, 1e2, 1e3]).fit(X, t['y']).predict(X); "
    ours = process(command, "factors", path, "--y", "y", "--out", outs[0])
    peers = {"Polars + kNN + RidgeCV": python(f"{script}t.with_columns(prediction=p){write}")}
    yield Case(f"oblong factors, {size}", ours, peers, agree=written("prediction", agree))


def breadth():
    for size, table in [
        ("300 × 45", partial(blocks, 300, 15)),
        ("2,000 × 150", partial(blocks, 2000, 50)),
    ]:
        yield from choices(size, table)
        yield from fitted_uses(size, table)
    with tempfile.TemporaryDirectory() as folder:
        yield from inputs("1,500 × 120", partial(blocks, 1500, 40), Path(folder))
    for name, table in [
        ("awkward 1,500 × 240", partial(awkward, 1500, 80)),
        ("many factors 1,200 × 360", partial(many_factors, 1200, 120)),
        ("scattered 4,000 × 30", partial(scattered, 4000, 30)),
        ("scattered 1,500 × 300", partial(scattered, 1500, 300)),
        ("wide 120 × 6,000", partial(blocks, 120, 2000)),
    ]:
        yield imputing(f"impute, {name}", table)
        yield regressing(f"regress, {name}", table)
