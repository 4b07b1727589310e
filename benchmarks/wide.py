"""Model averaging, screening and penalised paths. Peers fit the rows whose y is present.

Where two methods fit different models, they agree if oblong's predicts fresh rows as well as the
peer's or better, to within 15% of its error.
"""

import json
import sys
import tempfile
from functools import lru_cache, partial
from pathlib import Path

import numpy as np
import pandas as pd
from scipy import sparse
from sklearn.feature_selection import SelectKBest, f_regression
from sklearn.linear_model import LassoCV, lasso_path
from sklearn.preprocessing import scale

import oblong
from benchmarks.harness import Case, close, in_r, process, python
from oblong import (
    MissingResponseScreen,
    ModelAveragingClassifier,
    ModelAveragingRegressor,
    ModelAveragingSurvival,
    PenalizedLogistic,
)
from oblong.penalized.lasso_path import ScaledColumns, penalized_path
from oblong.simulate import missing_responses
from studies.wide_outcomes import deviance, log_loss

N_FRESH = 300


@lru_cache(maxsize=2)
def sample(n_rows, n_columns, kind="sparse"):
    """X, y with a quarter missing, fresh rows and their y. Low propensities go missing first."""
    design = kind if kind in ("dense", "heavy", "square") else "sparse"
    data = missing_responses(n_rows + N_FRESH, n_columns, design=design, random_state=11)
    X, y = data.X, 1.0 * (data.y_complete > 0) if kind == "classes" else data.y_complete.copy()
    chances = data.propensity[:n_rows] / np.random.default_rng(12).random(n_rows)
    y[np.argsort(chances)[: n_rows // 4]] = np.nan
    if kind == "heavy":
        X = np.sinh(1.5 * X)
    return X[:n_rows], y[:n_rows], X[n_rows:], y[n_rows:]


def complete_cases(shape):
    X, y = sample(*shape)[:2]
    return X[~np.isnan(y)], y[~np.isnan(y)]


def fitting(shape, convert=np.asarray, **options):
    X, y = sample(*shape)[:2]
    kind = ModelAveragingClassifier if "classes" in shape else ModelAveragingRegressor
    return partial(kind(**options).fit, convert(X), y)


def predicts_as_well(shape):
    """An answer is a fitted model, or its predictions of the fresh rows."""
    fresh, truth = sample(*shape)[2:]

    def error(answer):
        if hasattr(answer, "predict_proba"):
            answer = answer.predict_proba(fresh)[:, 1]
        elif hasattr(answer, "predict"):
            answer = answer.predict(fresh)
        return np.mean((answer - truth) ** 2)

    return lambda ours, theirs: error(ours) <= 1.15 * error(theirs)


def lasso_cv(shape):
    return partial(LassoCV(cv=10, eps=1e-2, n_jobs=2).fit, *complete_cases(shape))


def cv_glmnet(shape, repeats=3):
    (X, y), family = complete_cases(shape), "binomial" if "classes" in shape else "gaussian"
    call, answer = (
        f"cv.glmnet(x, y, family = '{family}')",
        "predict(fit, new, 'lambda.min', type = 'response')",
    )
    return in_r("library(glmnet)", call, answer, repeats, x=X, y=y, new=sample(*shape)[2])


def beside_glmnet(shape, target=1.0, repeats=3):
    name = " ".join([f"default fit, {shape[0]:,} × {shape[1]:,}", *shape[2:]])
    peers = {"cv.glmnet": cv_glmnet(shape, repeats)}
    return Case(name, fitting(shape), peers, target, agree=predicts_as_well(shape))


def outcome_case(kind, n_rows=200, n_columns=5000):
    """Four classes, or times of which a third are censored. They agree within 2% of the loss."""
    data, rng = missing_responses(n_rows + N_FRESH, n_columns), np.random.default_rng(13)
    (X, fresh), signal = np.split(data.X, [n_rows]), data.signal / data.signal.std()
    if kind == "survival":
        ends, censoring = rng.exponential(np.exp(-signal)), rng.exponential(2, len(signal))
        y = np.rec.fromarrays([ends < censoring, np.minimum(ends, censoring)], names="event,time")
        model, loss, arrays = ModelAveragingSurvival(), deviance, {"t": y.time, "d": y.event}
        call = "cv.glmnet(x, survival::Surv(t, d), family = 'cox')"
    else:
        scores = 1.5 * np.column_stack([signal, -signal, 0 * signal, data.X[:, -1]])
        y = (scores + rng.gumbel(size=scores.shape)).argmax(axis=1)
        model, loss, arrays = ModelAveragingClassifier(), log_loss, {"y": y}
        call = "cv.glmnet(x, factor(y), family = 'multinomial')"
    arrays = {name: values[:n_rows] for name, values in arrays.items()}
    setup, answer = "library(glmnet); library(survival)", "predict(fit, new, 'lambda.min')"
    peers = {"cv.glmnet": in_r(setup, call, answer, 1, x=X, new=fresh, **arrays)}

    def agree(ours, theirs):
        scores, truth = getattr(ours, "decision_function", ours.predict)(fresh), y[n_rows:]
        return loss(truth, scores) <= 1.02 * loss(truth, theirs.reshape(-1, N_FRESH).T)

    name = f"default fit, {n_rows:,} × {n_columns:,} {kind}"
    return Case(name, partial(model.fit, X, y[:n_rows]), peers, 2, agree=agree)


def sparse_counts(n_rows, n_columns):
    """Counts in 5% of the cells, one in each run of 20 columns, and a number that 200 explain."""
    rng, per_row = np.random.default_rng(14), n_columns // 20
    columns = rng.integers(20, size=(n_rows, per_row), dtype=np.int32)
    columns += 20 * np.arange(per_row, dtype=np.int32)
    counts = rng.integers(1, 6, columns.size, dtype=np.int8).astype(np.float32)
    starts = np.arange(n_rows + 1, dtype=np.int32) * per_row
    X = sparse.csr_array((counts, columns.ravel(), starts), (n_rows, n_columns))
    signal = X[:, :200] @ rng.normal(size=200)
    return X, signal + signal.std() * rng.normal(size=n_rows)


def sparse_case(n_rows=100_000, n_columns=20_000):
    """A whole process, so that its peak memory counts X too. The best possible R² is 0.5."""
    job = python(
        "import oblong; from benchmarks.wide import sparse_counts;"
        f"model = oblong.ModelAveragingRegressor().fit(*sparse_counts({n_rows}, {n_columns}));"
        "assert model.held_out_.r_squared > 0.45"
    )
    return Case(f"sparse, {n_rows:,} × {n_columns:,} at 5%", job, note="the limit is 4,000 MB")


def path_case(gap):
    """100 lasso fits, each to within a relative duality gap. The note gives the gaps reached."""
    X, y = complete_cases((200, 5000))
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

    def agree(ours, theirs):  # Slopes are not unique, but fitted values are.
        return close(30 * gap**0.5)(X @ ours, X @ theirs)

    return Case(f"lasso path to a gap of {gap:g}, 150 × 5,000", ours, peers, 2, note, agree)


def headline():
    for kind in [(), ("classes",)]:
        yield beside_glmnet((200, 5000, *kind), target=2)
        yield beside_glmnet((5000, 100, *kind))
    yield outcome_case("four classes")
    yield outcome_case("survival")
    shape = (200, 5000)
    peers, agree = {"LassoCV": lasso_cv(shape)}, predicts_as_well(shape)
    yield Case("default fit beside LassoCV, 200 × 5,000", fitting(shape), peers, 5, agree=agree)
    yield path_case(1e-4)
    yield path_case(1e-7)
    yield Case("default fit, 1,000 × 50,000", fitting((1000, 50_000)), note="X is 400 MB")


def fits():
    for shape in [
        (40, 300),
        (300, 1000, "dense"),
        (150, 3000, "heavy"),
        (300, 3000, "square"),
        (90, 10_000, "classes"),
    ]:
        yield beside_glmnet(shape, repeats=1)
    shape = (120, 3000)
    peers, agree = {"cv.glmnet": cv_glmnet(shape)}, predicts_as_well(shape)
    yield Case("default fit, pandas, 120 × 3,000", fitting(shape, pd.DataFrame), peers, agree=agree)
    jackknife = fitting(shape, method="jackknife")
    yield Case("jackknife, 120 × 3,000", jackknife, note="no peer fits it")


def parts(n_rows, n_columns):
    shape, name = (n_rows, n_columns, "classes"), f"{n_rows:,} × {n_columns:,}"
    (X, y), complete = sample(*shape)[:2], complete_cases(shape)
    yield Case(
        f"screen, {name}", partial(MissingResponseScreen().fit, X, y), note="no peer imputes"
    )
    screen, plain = (
        MissingResponseScreen(n_features=30, shapes=False),
        SelectKBest(f_regression, k=30),
    )
    peers, agree = (
        {"SelectKBest": partial(plain.fit, *complete)},
        close(0, lambda fit: fit.get_support()),
    )
    yield Case(f"plain screen, {name}", partial(screen.fit, *complete), peers, agree=agree)
    peers, agree = {"cv.glmnet": cv_glmnet(shape, 1)}, predicts_as_well(shape)
    yield Case(f"logistic, {name}", partial(PenalizedLogistic().fit, *complete), peers, agree=agree)


def after_fitting():
    shape = (120, 3000)
    model, peer = fitting(shape, shapes=False)(), LassoCV(alphas=3, eps=0.5, cv=2)
    vars(peer.fit(*complete_cases(shape))).update(coef_=model.coef_, intercept_=model.intercept_)
    new = np.random.default_rng(0).normal(size=(5000, 3000))
    peers = {"LassoCV": partial(peer.predict, new)}
    yield Case("predict, 5,000 × 3,000", partial(model.predict, new), peers, agree=close(1e-9))


def tables(folder):
    shape = (120, 3000)
    X, y, fresh, _ = sample(*shape)
    frame, path = pd.DataFrame(X).add_prefix("g").assign(y=y), folder / "genes.csv"
    frame.to_csv(path, index=False)
    peers, agree = {"LassoCV": lasso_cv(shape)}, predicts_as_well(shape)
    for name, data in {"pandas": frame, "CSV": path}.items():
        yield Case(
            f"formula on {name}, 120 × 3,000",
            lambda data=data: oblong.fit("y ~ .", data, ModelAveragingRegressor()).estimator_,
            peers,
            agree=agree,
        )
    script = python(
        "import polars as pl; from sklearn.linear_model import LassoCV;"
        f"table = pl.read_csv({str(path)!r}).drop_nulls('y');"
        "fit = LassoCV(cv=10, eps=1e-2, n_jobs=2).fit(table.drop('y').to_numpy(), table['y']);"
        "print([float(fit.intercept_), *fit.coef_.tolist()])"
    )

    def printed_agree(ours, theirs):
        own = [row["estimate"] for row in json.loads(ours)["coefficients"]]
        return agree(*(b[0] + fresh @ b[1:] for b in (own[:3001], json.loads(theirs))))

    oblong_path = Path(sys.executable).with_name("oblong")
    command = process(oblong_path, "average", path, "--y", "y", "--json")
    peers = {"Polars and LassoCV": script}
    yield Case("command line, 120 × 3,000", command, peers, agree=printed_agree)


def breadth():
    yield from fits()
    yield from parts(300, 3000)
    yield from after_fitting()
    yield sparse_case()
    with tempfile.TemporaryDirectory() as folder:
        yield from tables(Path(folder))
