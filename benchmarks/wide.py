"""Model averaging, screening and penalised paths. Peers fit the rows whose y is present."""

import subprocess
import sys
import tempfile
from functools import lru_cache, partial
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
from sklearn.feature_selection import SelectKBest, f_regression
from sklearn.linear_model import LassoCV, lasso_path
from sklearn.preprocessing import scale

import oblong
from benchmarks.harness import Case, Timed, process, python
from oblong import MissingResponseScreen, ModelAveragingRegressor, PenalizedLogistic
from oblong.linear.penalized import ScaledColumns, penalized_path
from oblong.simulate import missing_responses


@lru_cache(maxsize=1)
def sample(n_rows, n_columns, kind="sparse"):
    """X, y with a quarter missing, and the complete cases. Low propensities go missing first."""
    design = kind if kind in ("dense", "heavy") else "sparse"
    data = missing_responses(design=design, n_samples=n_rows, n_features=n_columns, random_state=11)
    rng, X, y = np.random.default_rng(12), data.X, data.y_complete.copy()
    y[np.argsort(data.propensity / rng.random(n_rows))[: n_rows // 4]] = np.nan
    if kind == "genotypes":
        X = np.digitize(X, [0.3, 1.3]).astype(np.float64)
    elif kind == "heavy":
        X = np.sinh(1.5 * X)
    seen = ~np.isnan(y)
    return X, y, X[seen], y[seen]


def fit(shape, convert=np.asarray, **options):
    X, y, _, _ = sample(*shape)
    return ModelAveragingRegressor(**options).fit(convert(X), y)


def lasso_cv(shape):
    return LassoCV(cv=10, eps=1e-2, n_jobs=2).fit(*sample(*shape)[2:])


def in_r(call, X, y, repeats=3):
    """The best time of a glmnet call, without R's start or the reading of its data."""
    script = (
        "suppressMessages(library(glmnet)); set.seed(1);"
        f"d <- matrix(readBin(commandArgs(TRUE), 'double', {X.size + len(y)}), {len(y)});"
        f"x <- d[, -1]; y <- d[, 1]; cat(min(replicate({repeats}, system.time({call})[3])))"
    )
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "data")
        np.column_stack([y, X]).T.tofile(path)
        return Timed(float(subprocess.check_output(["Rscript", "-e", script, path])))


def cv_glmnet(shape, repeats=3):
    return in_r("cv.glmnet(x, y)", *sample(*shape)[2:], repeats)


def path_case(gap):
    """100 lasso fits, each to within a relative duality gap. The note gives the gaps reached."""
    X, y = sample(200, 5000)[2:]
    X, y = np.asfortranarray(scale(X)), y - y.mean()
    alphas = np.abs(y @ X).max() / len(y) * np.geomspace(1, 0.01, 100)

    def ours():
        design = ScaledColumns.of(X, fit_intercept=False, standardize=False)
        return penalized_path(design, y, alphas, tol=gap / 10).coefs.T

    def skglm():
        import skglm

        model = skglm.Lasso(fit_intercept=False, tol=gap / 2, max_iter=200)
        return model.path(X, y, alphas)[1]

    peers = {
        "scikit-learn": lambda: lasso_path(X, y, alphas=alphas, tol=gap, max_iter=10**5)[1],
        "skglm": skglm,
    }

    def worst_gap(coefs):
        residuals, levels = y[:, None] - X @ coefs, len(y) * alphas
        duals = residuals * np.minimum(1, levels / np.abs(X.T @ residuals).max(axis=0))
        primal = (residuals**2).sum(axis=0) / 2 + levels * np.abs(coefs).sum(axis=0)
        return np.max(primal - y @ duals + (duals**2).sum(axis=0) / 2) / (y @ y)

    def note(_):  # This also compiles skglm before it is timed.
        jobs = {"oblong": ours} | peers
        return "gaps: " + ", ".join(f"{name} {worst_gap(job()):.0e}" for name, job in jobs.items())

    return Case(f"lasso path to a gap of {gap:g}, 150 × 5,000", ours, peers, 2, note)


def headline():
    shape = (200, 5000)
    default = partial(fit, shape)
    yield Case("default fit, 200 × 5,000", default, {"LassoCV": partial(lasso_cv, shape)}, 5)
    yield Case(
        "default fit beside R, 200 × 5,000", default, {"cv.glmnet": partial(cv_glmnet, shape)}
    )
    yield path_case(1e-4)
    yield path_case(1e-7)
    large = (1000, 50_000)
    sample(*large)
    yield Case("default fit, 1,000 × 50,000", partial(fit, large), note="X is 400 MB")


def fits():
    for shape in [
        (40, 300),
        (90, 20_000),
        (500, 2000, "dense"),
        (300, 3000, "genotypes"),
        (150, 3000, "heavy"),
        (5000, 100),
        (600, 16_000),
    ]:
        name = " ".join([f"{shape[0]:,} × {shape[1]:,}", *shape[2:]])
        peers = {"cv.glmnet": partial(cv_glmnet, shape, 1)}
        yield Case(f"default fit, {name}", partial(fit, shape), peers)
    shape = (120, 3000)
    peers = {"cv.glmnet": partial(cv_glmnet, shape)}
    for name, convert in {
        "column-major": np.asfortranarray,
        "float32": np.float32,
        "pandas": pd.DataFrame,
        "Polars": pl.DataFrame,
    }.items():
        X, y = convert(sample(*shape)[0]), sample(*shape)[1]
        yield Case(
            f"default fit, {name}, 120 × 3,000", partial(ModelAveragingRegressor().fit, X, y), peers
        )
    for name, options in {
        "jackknife, box": {"method": "jackknife"},
        "jackknife, simplex": {"method": "jackknife", "constraint": "simplex"},
        "jackknife, 20 draws": {"method": "jackknife", "n_imputations": 20},
    }.items():
        yield Case(f"{name}, 120 × 3,000", partial(fit, shape, **options), peers)
    yield Case("5 outer folds, 120 × 3,000", partial(fit, shape, n_outer_folds=5))


def parts(n_rows, n_columns):
    X, y, *complete = sample(n_rows, n_columns)
    shape, seen = f"{n_rows:,} × {n_columns:,}", ~np.isnan(y)
    screen, plain = MissingResponseScreen(), SelectKBest(f_regression, k=30)
    note = "no peer imputes"
    yield Case(f"screen, {shape}", partial(screen.fit, X, y), note=note)
    full = np.nan_to_num(y)
    screen.set_params(n_features=30)
    peers = {"SelectKBest": partial(plain.fit, X, full)}
    yield Case(f"screen, nothing missing, {shape}", partial(screen.fit, X, full), peers)
    screen.fit(X, y), plain.fit(*complete)
    peers = {"SelectKBest": partial(plain.transform, X)}
    yield Case(f"screen transform, {shape}", partial(screen.transform, X), peers)
    call = "glmnet(x, y, 'binomial', nlambda = 50, lambda.min.ratio = 0.05)"
    peers = {"glmnet's lasso path": partial(in_r, call, X, seen)}
    for penalty in ["scad", "mcp", "lasso"]:
        model = PenalizedLogistic(penalty=penalty)
        yield Case(f"logistic, {penalty}, {shape}", partial(model.fit, X, seen), peers)
    yield Case(f"logistic predict_proba, {shape}", partial(model.fit(X, seen).predict_proba, X))


def after_fitting(folder):
    shape = (120, 3000)
    model, peer = fit(shape), LassoCV(alphas=3, eps=0.5, cv=2).fit(*sample(*shape)[2:])
    new = np.random.default_rng(0).normal(size=(5000, 3000))
    peers = {"LassoCV": partial(peer.predict, new)}
    yield Case("predict, 5,000 × 3,000", partial(model.predict, new), peers)
    yield Case("predict_interval, 5,000 × 3,000", partial(model.predict_interval, new))
    yield Case("summary, 3,000 columns", lambda: str(model.summary()))
    path = folder / "model.npz"
    yield Case(
        "save and load, 3,000 columns", lambda: (oblong.save(model, path), oblong.load(path))
    )


def tables(folder):
    shape = (120, 3000)
    X, y, _, _ = sample(*shape)
    frame, path = pd.DataFrame(X).add_prefix("g").assign(y=y), folder / "genes.csv"
    frame.to_csv(path, index=False)
    for name, data in {"pandas": frame, "CSV": path}.items():
        job = partial(oblong.fit, "y ~ .", data, ModelAveragingRegressor())
        yield Case(f"formula on {name}, 120 × 3,000", job, {"LassoCV": partial(lasso_cv, shape)})
    script = python(
        "import pandas as pd; from sklearn.linear_model import LassoCV;"
        f"table = pd.read_csv({str(path)!r}).dropna(); y = table.pop('y');"
        "LassoCV(cv=10, eps=1e-2, n_jobs=2).fit(table, y)"
    )
    command = process(Path(sys.executable).with_name("oblong"), "average", path, "--y", "y")
    yield Case("command line, cold, 120 × 3,000", command, {"pandas and LassoCV": script})


def breadth():
    yield from fits()
    yield from parts(100, 1000)
    yield from parts(800, 12_000)
    with tempfile.TemporaryDirectory() as folder:
        yield from after_fitting(Path(folder))
        yield from tables(Path(folder))
