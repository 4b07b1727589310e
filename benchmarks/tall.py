"""Least squares, averaging and sketches beside the fastest exact solvers."""

import tempfile
from functools import cache, partial
from pathlib import Path

import numpy as np
import polars as pl
import statsmodels.api as sm
from sklearn.linear_model import Ridge

import oblong
from benchmarks.harness import Case, best_time, python
from oblong import DataAveragingRegressor, LeastSquares, SketchedRegressor
from oblong.core.rows.passes import row_ranges
from oblong.core.threads import map_threads
from oblong.simulate import tall_regression
from oblong.tall.method import SKETCHES

MODELS = {
    "exact": LeastSquares(),
    "unrefined": DataAveragingRegressor(refine=False),
    "refined": DataAveragingRegressor(),
}
TARGETS = {"exact": (2, 1.3), "unrefined": (5, 8), "refined": (2, 3)}  # p <= 100, p = 400


def ridge(X, y):
    return Ridge(alpha=1e-10, solver="cholesky").fit(X, y)


def glum(X, y):
    from glum import GeneralizedLinearRegressor

    return GeneralizedLinearRegressor(family="normal", alpha=0).fit(X, y)


def polars_ols(frame):
    from polars_ols import OLSKwargs, compute_least_squares

    options = OLSKwargs(solve_method="chol", alpha=1e-10)
    return frame.select(
        compute_least_squares(
            "y", *frame.columns[:-1], add_intercept=True, mode="coefficients", ols_kwargs=options
        )
    )


def pyfixest(frame, **options):
    from pyfixest import feols

    formula = "y ~ " + " + ".join(name for name in frame.columns if name.startswith("x"))
    return feols(formula, frame, lean=True, store_data=False, copy_data=False, **options)


def statsmodels(X, y, weights=1.0, **options):
    fit = sm.WLS(y, sm.add_constant(X, has_constant="add"), weights).fit(**options)
    return fit, fit.bse


def read_once(X):
    """The floor for any pass: a product with a vector, on the same threads."""
    ones = np.ones(X.shape[1], dtype=X.dtype)
    list(map_threads(lambda rows: X[rows] @ ones, row_ranges(*X.shape)))


def multiply_rate():
    square = np.ones((3000, 3000))
    return 2 * 3000**3 / best_time(partial(np.matmul, square, square.copy())).seconds


def as_frame(X, y):
    return pl.DataFrame({**{f"x{j}": column for j, column in enumerate(X.T)}, "y": y})


def in_reads(X, seconds):
    return f"{seconds / best_time(partial(read_once, X)).seconds:.1f} reads of X"


def against_hardware(X, seconds):
    share = X.shape[0] * (X.shape[1] + 2) ** 2 / seconds / multiply_rate()
    return f"{in_reads(X, seconds)}; {share:.0%} of the matrix-multiply rate"


def headline():
    for p in (8, 100, 400):
        data = tall_regression(640_000, p)
        X, y, frame = data.X, data.y, as_frame(data.X, data.y)
        peers = {
            "Ridge": partial(ridge, X, y),
            "glum": partial(glum, X, y),
            "polars-ols": partial(polars_ols, frame),
        }
        if p <= 100:  # Wider, these two need most of a 24 GB machine, and over half a minute.
            peers |= {
                "pyfixest": partial(pyfixest, frame.to_pandas()),
                "statsmodels": partial(statsmodels, X, y),
            }
        for name, model in MODELS.items():
            note = partial(against_hardware if name == "exact" and p > 8 else in_reads, X)
            yield Case(
                f"{name}, 640,000 × {p}",
                partial(model.fit, X, y),
                peers,
                TARGETS[name][p > 100],
                note,
            )
    data = tall_regression(1000, 10)
    peers = {"Ridge": partial(ridge, data.X, data.y)}
    for name, model in MODELS.items():
        yield Case(f"{name}, 1,000 × 10", partial(model.fit, data.X, data.y), peers)


def layouts():
    data = tall_regression(500_000, 70, design="t3", random_state=1)
    frame = as_frame(data.X, data.y).drop("y")
    for layout, X in {
        "column-major": np.asfortranarray(data.X),
        "float32": data.X.astype(np.float32),
        "pandas": frame.to_pandas(),
        "pandas, mixed types": frame.to_pandas().astype({"x3": np.float32, "x9": np.int64}),
        "Polars": frame,
        "half dummies": np.where(np.arange(70) % 2, data.X, data.X > 2),
    }.items():
        peers = {"Ridge": partial(ridge, X, data.y)}
        for name, model in MODELS.items():
            yield Case(f"{name}, {layout}, 500,000 × 70", partial(model.fit, X, data.y), peers)


def options(n_rows, n_columns):
    data, shape = tall_regression(n_rows, n_columns, random_state=2), f"{n_rows:,} × {n_columns}"
    X, y, rng = data.X, data.y, np.random.default_rng(0)
    groups, weights = rng.integers(n_rows // 50, size=n_rows), rng.uniform(1, 2, n_rows)
    frame = as_frame(X, y).to_pandas().assign(group=groups)
    for kind in ("hc1", "hc3"):
        peers = {
            "statsmodels": partial(statsmodels, X, y, cov_type=kind.upper()),
            "pyfixest": partial(pyfixest, frame, vcov=kind.upper()),
        }
        yield Case(f"exact, {kind}, {shape}", partial(LeastSquares(cov_type=kind).fit, X, y), peers)
    peers = {
        "statsmodels": partial(statsmodels, X, y, cov_type="cluster", cov_kwds={"groups": groups}),
        "pyfixest": partial(pyfixest, frame, vcov={"CRV1": "group"}),
    }
    yield Case(
        f"exact, clustered, {shape}",
        partial(LeastSquares(cov_type="cluster").fit, X, y, clusters=groups),
        peers,
    )
    peers = {"Ridge": partial(Ridge(alpha=1e-10, solver="cholesky").fit, X, y, weights)}
    yield Case(f"exact, weighted, {shape}", partial(LeastSquares().fit, X, y, weights), peers)
    repeated = np.c_[X[:, 1:], X[:, 1]]
    peers = {
        "lstsq": partial(np.linalg.lstsq, repeated, y),
        "pyfixest": partial(pyfixest, frame.assign(x0=frame.x1)),
    }
    yield Case(
        f"exact, a repeated column, {shape}", partial(LeastSquares().fit, repeated, y), peers
    )
    peers = {"Ridge": partial(ridge, X, y)}
    for sketch in SKETCHES:
        yield Case(f"{sketch}, {shape}", partial(SketchedRegressor(sketch=sketch).fit, X, y), peers)

    model, peer, design = (
        LeastSquares().fit(X, y),
        cache(lambda: statsmodels(X, y)[0]),
        sm.add_constant(X),
    )
    yield Case(
        f"predict, {shape}", partial(model.predict, X), {"Ridge": partial(ridge(X, y).predict, X)}
    )
    peers = {"statsmodels": lambda: peer().get_prediction(design).conf_int(obs=True)}
    yield Case(f"intervals, {shape}", partial(model.predict_interval, X), peers)
    yield Case(
        f"summary, {shape}",
        lambda: str(model.summary()),
        {"statsmodels": lambda: str(peer().summary())},
    )
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "model.npz")
        yield Case(f"save and load, {shape}", lambda: (oblong.save(model, path), oblong.load(path)))


def breadth():
    yield from layouts()
    yield from options(3000, 7)
    yield from options(300_000, 45)
    data = tall_regression(6_400_000, 24)
    peers = {"Ridge": partial(ridge, data.X, data.y)}
    for name, model in MODELS.items():
        yield Case(f"{name}, 6,400,000 × 24", partial(model.fit, data.X, data.y), peers)
    start = "import numpy as np; X = np.random.default_rng(0).random((5000, 9)); "
    peers = {
        "Ridge": python(
            start + "from sklearn.linear_model import Ridge; Ridge().fit(X[:, 1:], X[:, 0])"
        )
    }
    for name, model in MODELS.items():
        code = f"{start}import oblong; oblong.{model!r}.fit(X[:, 1:], X[:, 0])"
        yield Case(f"{name}, first call in a new process", python(code), peers)
