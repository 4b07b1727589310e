"""Block imputation and factor regression beside other ways to fill a table."""

import io
import sys
import tempfile
from contextlib import redirect_stdout
from functools import cache, partial
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
from sklearn.base import clone
from sklearn.impute import KNNImputer
from sklearn.linear_model import RidgeCV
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
    **{f"{fill} fill": {"fill": fill} for fill in ["factor", "neighbours", "gaussian"]},
    "complete-rows": {"method": "complete-rows"},
    "screened": {"screen": "auto"},
}


@cache
def blocks(n_rows, source_size, design="base"):
    data = missing_blocks(n_rows, source_size, design=design)
    return data.X, data.y


def scattered(n_rows, n_columns):
    """A tenth of the cells are missing at random, so nearly every row has its own pattern."""
    data = missing_blocks(n_rows, n_columns // 3 + 1)
    X = data.full[:, :n_columns].copy()
    X[np.random.default_rng(0).random(X.shape) < 0.1] = np.nan
    return X, data.y


def awkward(n_rows, source_size):
    """Column-major float32 with heavy tails, a third of the columns dummies and a third ties."""
    X, y = blocks(n_rows, source_size, "heavy")
    X = np.array(X, dtype=np.float32, order="F")
    X[:, ::3], X[:, 1::3] = np.heaviside(X[:, ::3], 0), X[:, 1::3].round()
    return X, y


def many_factors(n_rows, source_size):
    """Like omics data, it has more factors than the model keeps, so EM takes many more rounds."""
    X, y = blocks(n_rows, source_size, "none")
    rng = np.random.default_rng(0)
    loadings = rng.normal(size=(60, X.shape[1])) / np.sqrt(np.arange(2, 62))[:, None]
    return X + rng.normal(size=(n_rows, 60)) @ loadings, y


def knn_ridge():
    return make_pipeline(StandardScaler(), KNNImputer(), RidgeCV(np.logspace(-1, 4, 21)))


def em_pca(X, y):
    """statsmodels' fill-em, given the true number of factors, and least squares on them."""
    factors = PCA(X, ncomp=3, missing="fill-em").factors
    return np.linalg.lstsq(np.column_stack([factors, np.ones(len(y))]), y)


def mofa(X, y):
    """mofapy2 at its quickest convergence setting, given the sources. It fits no regression."""
    from mofapy2.run.entry_point import entry_point

    with redirect_stdout(io.StringIO()):
        model = entry_point()
        model.set_data_matrix([[view.copy()] for view in np.split(X, 3, axis=1)], ["gaussian"] * 3)
        model.set_model_options(factors=10)
        model.set_train_options(convergence_mode="fast", seed=1, quiet=True)
        model.build()
        model.run()


def job(function, table):
    """A call on a table that is built only if the case is run."""
    return partial(lambda: function(*table()))


def fitting(model, table):
    return job(lambda X, y: clone(model).fit(X, y), table)


def filling(model, table):
    return job(lambda X, y: clone(model).fit_transform(X), table)


def headline():
    table = partial(blocks, 2000, 300)
    knn = {"KNNImputer": filling(KNNImputer(), table)}
    yield Case("impute, 2,000 × 900", filling(BlockImputer(), table), knn, 10)
    yield Case("impute em, 2,000 × 900", filling(BlockImputer(method="em"), table), knn, 10)
    ours = fitting(ImputedFactorRegressor(), table)
    yield Case("regress, 2,000 × 900", ours, {"statsmodels fill-em": job(em_pca, table)}, 30)
    yield Case("regress beside MOFA, 2,000 × 900", ours, {"mofapy2": job(mofa, table)}, 2)
    for name, table, megabytes in [
        ("300,000 × 250, scattered", cache(partial(scattered, 300_000, 250)), 600),
        ("500 × 50,001", partial(blocks, 500, 16_667), 200),
    ]:
        table()
        note = f"memory limit {4 * megabytes:,} MB"
        yield Case(f"impute, {name}", filling(BlockImputer(), table), note=note)
        yield Case(f"regress, {name}", fitting(ImputedFactorRegressor(), table), note=note)


def choices(size, table):
    peers = {"KNNImputer": filling(KNNImputer(), table)}
    for method in ["gaussian", "em", "complete-rows"]:
        yield Case(f"impute {method}, {size}", filling(BlockImputer(method=method), table), peers)
    yield Case(f"impute with holdout, {size}", filling(BlockImputer(holdout=0.2), table))
    peers = {"kNN + RidgeCV": fitting(knn_ridge(), table)}
    for name, options in REGRESSORS.items():
        ours = fitting(ImputedFactorRegressor(**options), table)
        yield Case(f"regress {name}, {size}", ours, peers)
    tuned = ImputedFactorRegressor(method="complete-rows", n_factors="cv", screen="cv")
    yield Case(f"regress cross-validated, {size}", fitting(tuned, table))


def fitted_uses(size, table, folder):
    def using(model, action):
        fitted = cache(fitting(model, table))
        return job(lambda X, y: action(fitted(), X), table)

    def predict(model, X):
        return model.predict(X)

    def transform(model, X):
        return model.transform(X)

    def save_and_load(model, X):
        oblong.save(model, folder / "model.npz")
        return oblong.load(folder / "model.npz")

    regressor, imputer = ImputedFactorRegressor(), BlockImputer()
    peers = {"kNN + RidgeCV": using(knn_ridge(), predict)}
    yield Case(f"predict, {size}", using(regressor, predict), peers)
    yield Case(f"factor scores, {size}", using(regressor, transform))
    peers = {"KNNImputer": using(KNNImputer(), transform)}
    yield Case(f"fill new rows, {size}", using(imputer, transform), peers)
    yield Case(f"summary, {size}", using(regressor, lambda model, X: str(model.summary())))
    yield Case(f"save and load regressor, {size}", using(regressor, save_and_load))
    yield Case(f"save and load imputer, {size}", using(imputer, save_and_load))


def inputs(size, X, y, folder):
    frame = pd.DataFrame(X).add_prefix("x")
    path, out = folder / "table.csv", folder / "filled.csv"
    frame.assign(y=y).to_csv(path, index=False, float_format="%.5f")
    polars = pl.DataFrame(X, list(frame), orient="row").fill_nan(None)
    model = ImputedFactorRegressor()
    peers = {"kNN + RidgeCV": partial(knn_ridge().fit, frame, y)}
    yield Case(f"regress pandas, {size}", partial(model.fit, frame, y), peers)
    yield Case(f"regress Polars, {size}", partial(model.fit, polars, y), peers)
    for name, data in [("formula", frame.assign(y=y)), ("file", path)]:
        yield Case(f"regress {name}, {size}", partial(oblong.fit, "y ~ .", data, model), peers)

    command = Path(sys.executable).with_name("oblong")
    script = (
        "import pandas as pd; from sklearn.impute import KNNImputer; "
        f"t = pd.read_csv({str(path)!r}); t[:] = KNNImputer().fit_transform(t); "
    )
    peers = {"pandas + KNNImputer": python(f"{script}t.to_csv({str(out)!r})")}
    yield Case(f"oblong impute, {size}", process(command, "impute", path, "--out", out), peers)
    script += "from sklearn.linear_model import RidgeCV; RidgeCV().fit(t.iloc[:, :-1], t.y)"
    peers = {"pandas + kNN + RidgeCV": python(script)}
    yield Case(f"oblong factors, {size}", process(command, "factors", path, "--y", "y"), peers)


def breadth():
    small, large = partial(blocks, 300, 15), partial(blocks, 3000, 70, "private")
    with tempfile.TemporaryDirectory() as folder:
        for size, table in [("300 × 45", small), ("3,000 × 210", large)]:
            yield from choices(size, table)
            yield from fitted_uses(size, table, Path(folder))
        yield from inputs("1,500 × 120", *blocks(1500, 40), Path(folder))
    for name, table, has_peer in [
        ("awkward 1,500 × 240", partial(awkward, 1500, 80), True),
        ("many factors 150 × 600", partial(many_factors, 150, 200), True),
        ("many factors 1,200 × 360", partial(many_factors, 1200, 120), True),
        ("scattered 4,000 × 30", partial(scattered, 4000, 30), True),
        ("scattered 1,500 × 300", partial(scattered, 1500, 300), True),
        ("wide 120 × 6,000", partial(blocks, 120, 2000), True),
        ("ten times larger 30,000 × 210", partial(blocks, 30_000, 70, "private"), False),
    ]:
        table = cache(table)
        peers = {"KNNImputer": filling(KNNImputer(), table)} if has_peer else {}
        yield Case(f"impute, {name}", filling(BlockImputer(), table), peers)
        peers = {"kNN + RidgeCV": fitting(knn_ridge(), table)} if has_peer else {}
        yield Case(f"regress, {name}", fitting(ImputedFactorRegressor(), table), peers)
    start = "from oblong.simulate import missing_blocks; X = missing_blocks(1500, 40).X; "
    peer = python(f"{start}from sklearn.impute import KNNImputer; KNNImputer().fit_transform(X)")
    ours = python(f"{start}from oblong import BlockImputer; BlockImputer().fit_transform(X)")
    yield Case("impute, first call in a new process", ours, {"KNNImputer": peer})
