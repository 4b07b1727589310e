"""Least squares, averaging and sketches beside the fastest exact solvers."""

import tempfile
from functools import cache, partial
from pathlib import Path

import numpy as np
import polars as pl
import statsmodels.api as sm
from sklearn.linear_model import Ridge

import oblong
from benchmarks.harness import Case, best_time, close, in_r, python
from oblong import DataAveragingRegressor, LeastSquares, SketchedRegressor
from oblong.core.rows.passes import row_ranges
from oblong.core.threads import map_threads
from oblong.simulate import tall_regression
from oblong.tall.method import SKETCHES

MODELS = {
    "exact, classical errors": LeastSquares(cov_type="classical"),
    "exact, default errors": LeastSquares(),
    "unrefined averaging": DataAveragingRegressor(refine=False),
    "refined averaging": DataAveragingRegressor(),
}
# Speed-ups over Ridge, for each model in turn, up to each number of columns.
TARGETS = {70: (5, 3, 5, 3), 100: (4.5, 3, 6, 3), 400: (2, 1.7, 8, 4)}


def ridge(X, y, weights=None):
    return Ridge(alpha=1e-10, solver="cholesky").fit(X, y, weights).coef_


def glum(X, y):
    from glum import GeneralizedLinearRegressor

    return GeneralizedLinearRegressor(family="normal", alpha=0).fit(X, y).coef_


def polars_ols(frame):
    from polars_ols import OLSKwargs, compute_least_squares

    options = OLSKwargs(solve_method="chol", alpha=1e-10)
    slopes = compute_least_squares(
        "y", *frame.columns[:-1], add_intercept=True, mode="coefficients", ols_kwargs=options
    )
    return np.array(list(frame.select(slopes).item().values())[:-1])


def fixest(X, y):
    call = "feols.fit(y, X, vcov = 'iid', notes = FALSE)"
    setup = "library(fixest); setFixest_nthreads(0); X <- cbind(1, X)"
    return in_r(setup, call, "coef(fit)[-1]", 2, X=X, y=y)


def same_slopes(model, slopes):
    """An exact fit matches to a thousandth of an error, and an approximate one within its own."""
    allowed = {"exact": 1e-3, "refined": 0.1}.get(model.summary().extras["method"], 5)
    allowed = max(allowed, 1.0) if slopes.dtype == np.float32 else allowed  # Ridge's rounding.
    return np.nanmax(np.abs(model.coef_ - slopes) / model.std_errors_[1:]) < allowed


def read_once(X):
    """The floor for any pass: a product with a vector, on the same threads."""
    ones = np.ones(X.shape[1], dtype=X.dtype)
    list(map_threads(lambda rows: X[rows] @ ones, row_ranges(*X.shape)))


@cache
def multiply_rate():
    square = np.ones((3000, 3000))
    return 2 * 3000**3 / best_time(partial(np.matmul, square, square.copy())).seconds


def as_frame(X, **others):
    return pl.DataFrame({f"x{j}": column.copy() for j, column in enumerate(X.T)} | others)


def describe(model, X, seconds):
    notes = []
    if isinstance(model, DataAveragingRegressor) and model.result_.method == "exact":
        notes.append("this is the exact solver")
    if isinstance(X, np.ndarray) and X.size > 10**6:
        notes.append(f"{seconds / best_time(partial(read_once, X), 0.1).seconds:.1f} reads of X")
        if model.get_params()["cov_type"] == "classical":
            share = X.shape[0] * (X.shape[1] + 2) ** 2 / seconds / multiply_rate()
            notes.append(f"{share:.0%} of the matrix-multiply rate")
    return "; ".join(notes)


def each_model(X, y, about, targets=(1,) * 4, **peers):
    peers = {"Ridge": partial(ridge, X, y), **peers}
    for (name, model), target in zip(MODELS.items(), targets, strict=True):
        yield Case(
            f"{name}, {about}{X.shape[0]:,} × {X.shape[1]}",
            partial(model.fit, X, y),
            peers,
            target,
            partial(describe, model, X),
            same_slopes,
        )


def headline():
    for p in (20, 46, 70, 100, 400):
        data = tall_regression(640_000, p)
        yield from each_model(data.X, data.y, "", next(t for k, t in TARGETS.items() if p <= k))


def layouts():
    data = tall_regression(500_000, 70, random_state=1)
    X, whole = data.X, np.round(data.X[:, 9])
    y, X[:, 9] = data.y + (whole - X[:, 9]) * data.coef[9], whole
    frame, near = as_frame(X), [0.75 * target for target in TARGETS[70]]
    for layout, (table, targets) in {
        "column-major": (np.asfortranarray(X), near),
        "float32": (X.astype(np.float32), (3,) * 4),
        "pandas": (frame.to_pandas(), near),
        "pandas of mixed types": (frame.to_pandas().astype({"x3": "f4", "x9": "i8"}), near),
        "Polars": (frame, near),
    }.items():
        yield from each_model(table, y, f"{layout}, ", targets)
    data = tall_regression(500_000, 70, design="t3", random_state=1)
    yield from each_model(data.X, data.y, "heavy-tailed columns, ")
    dummies = np.where(np.arange(70) % 2, data.X, data.X > 2)
    y = data.y + (dummies - data.X) @ data.coef
    yield from each_model(dummies, y, "those and dummies, ")


def options(n_rows, n_columns):
    data, shape = tall_regression(n_rows, n_columns, random_state=2), f"{n_rows:,} × {n_columns}"
    X, y, weights = data.X, data.y, np.random.default_rng(0).uniform(1, 2, n_rows)
    others = {
        "glum": partial(glum, X, y),
        "polars-ols": partial(polars_ols, as_frame(X, y=y)),
        "fixest": fixest(X, y),
    }
    yield from each_model(X, y, "every peer, ", **others)
    weighted = partial(LeastSquares().fit, X, y, weights)
    peers = {"Ridge": partial(ridge, X, y, weights)}
    yield Case(f"exact, weighted, {shape}", weighted, peers, agree=same_slopes)
    yield Case(
        f"exact, a repeated column, {shape}",
        lambda X=np.c_[X, X[:, 1]]: LeastSquares().fit(X, y).coef_[:-1],
        {"oblong without it": lambda: LeastSquares().fit(X, y).coef_},
        0.5,
        agree=close(1e-9),
    )
    peers = {"Ridge": partial(ridge, X, y)}
    for sketch in SKETCHES:
        fit = partial(SketchedRegressor(sketch=sketch).fit, X, y)
        yield Case(f"{sketch}, {shape}", fit, peers, agree=same_slopes)

    model, design = LeastSquares(cov_type="classical").fit(X, y), sm.add_constant(X)
    peer, solved = sm.OLS(y, design).fit(), Ridge(alpha=1e-10).fit(X, y)
    peers = {"Ridge": partial(solved.predict, X)}
    yield Case(f"predict, {shape}", partial(model.predict, X), peers, agree=close(1e-9))
    peers = {"statsmodels": lambda: peer.get_prediction(design).conf_int(obs=True)}
    yield Case(f"intervals, {shape}", partial(model.predict_interval, X), peers, agree=close(1e-9))
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "model.npz")
        yield Case(f"save and load, {shape}", lambda: (oblong.save(model, path), oblong.load(path)))


def breadth():
    yield from layouts()
    yield from options(3000, 7)
    yield from options(300_000, 45)
    for n_rows, n_columns in ((1000, 10), (640_000, 8), (6_400_000, 24)):
        data = tall_regression(n_rows, n_columns)
        yield from each_model(data.X, data.y, "")
    start = "import numpy as np; X = np.random.default_rng(0).random((5000, 9)); y = X.sum(1); "
    fit = "{}.fit(X[:, 1:], y).coef_[0]"
    code = f"from sklearn.linear_model import Ridge; print({fit.format('Ridge(1e-10)')})"
    for name, model in MODELS.items():
        ours = python(f"{start}import oblong; print({fit.format(f'oblong.{model!r}')})")
        peers = {"Ridge": python(start + code)}
        yield Case(f"{name}, first call in a new process", ours, peers, agree=close(0.1, float))
