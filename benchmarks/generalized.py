"""Generalised linear models beside rustystats, glum, scikit-learn, statsmodels and fixest.

Every job gives the slopes and their errors: classical for logit, and robust for Poisson. Peers run
at the loosest tolerance that agrees with oblong to a millionth.
"""

import json
import sys
from functools import lru_cache, partial

import numpy as np
import pandas as pd
import polars as pl
from scipy.special import expit

import oblong
from benchmarks.harness import Case, close, in_peer_python, in_r, process
from benchmarks.tables import folder, polars_scan

PIECE_ROWS = 250_000


@lru_cache(maxsize=1)
def design(n_rows, n_columns):
    """Correlated columns of mixed scales, and a predictor with unit variance."""
    rng = np.random.default_rng(0)
    X = rng.standard_normal((n_rows, n_columns))
    X += 0.7 * X[:, :1]
    predictor = X @ rng.normal(size=n_columns)
    X *= np.exp(rng.normal(size=n_columns))
    X += rng.normal(size=n_columns)
    return X, predictor / predictor.std()


def response(predictor, kind):
    rng = np.random.default_rng(1)
    if kind == "poisson":  # Overdispersed, as most counts are.
        return 1.0 * rng.poisson(np.exp(predictor / 2) * rng.gamma(2, 0.5, len(predictor)))
    chances = expit(1.5 * predictor - 1) if kind == "logit" else np.exp(predictor / 2)
    if kind == "rare":
        chances *= 30e-6 / chances.mean()
    return 1.0 * (rng.random(len(predictor)) < chances)


def family_of(kind):
    return "poisson" if kind == "poisson" else "binomial"


def agree(ours, theirs):
    """The first half is the slopes. Errors may differ by a small-sample factor."""
    (slopes, errors), (other_slopes, other_errors) = (np.split(it, 2) for it in (ours, theirs))
    is_close = np.abs(slopes - other_slopes).max() <= 1e-6 * np.abs(slopes).max()
    return is_close and np.allclose(errors, other_errors, rtol=0.05)


def answer(model, names=None):
    if names is None:
        return np.append(model.coef_, model.std_errors_[1:])
    return model.tidy().set_index("term").loc[names, ["estimate", "std_error"]].T.to_numpy().ravel()


def ours(X, y, kind):
    return answer(oblong.GeneralizedLinearRegressor(family=family_of(kind)).fit(X, y))


def glum(X, y, kind, n_slopes=None):
    from glum import GeneralizedLinearRegressor

    model = GeneralizedLinearRegressor(
        family=family_of(kind),
        alpha=0,
        drop_first=True,
        gradient_tol=1e-9 if kind == "rare" else 1e-6,
    ).fit(X, y)
    errors = model.std_errors(X, y, robust=kind == "poisson", dispersion=1.0)
    return np.append(model.coef_[:n_slopes], errors[1:][:n_slopes])


def scikit_learn(X, y, kind):
    """It has no errors, so NumPy adds them."""
    from sklearn.linear_model import LogisticRegression, PoissonRegressor

    options = {"solver": "newton-cholesky", "tol": 1e-10 if kind == "rare" else 1e-6}
    if kind == "poisson":
        model = PoissonRegressor(alpha=0, **options).fit(X, y)
        weights = means = model.predict(X)
    else:
        model = LogisticRegression(C=np.inf, **options).fit(X, y)
        weights = (means := expit(model.decision_function(X))) * (1 - means)

    def products(factors):
        scaled = X * factors[:, None]
        edge = factors @ scaled
        return np.block([[scaled.T @ scaled, edge[:, None]], [edge, factors @ factors]])

    covariance = np.linalg.inv(products(np.sqrt(weights)))
    if kind == "poisson":
        covariance = covariance @ products(y - means) @ covariance
    return np.append(model.coef_, np.sqrt(covariance.diagonal()[:-1]))


def statsmodels(X, y, kind):
    import statsmodels.api as sm

    model = (sm.Poisson if kind == "poisson" else sm.Logit)(
        y, np.c_[X, np.ones(len(X))], check_rank=False
    )
    fit = model.fit(disp=0, cov_type="HC1" if kind == "poisson" else "nonrobust")
    return np.append(fit.params[:-1], fit.bse[:-1])


def fixest(X, y, kind, repeats=1, errors=None, **absorbed):
    errors = errors or ("'hetero'" if kind == "poisson" else "'iid'")
    given = f"X, fixef_df = data.frame({', '.join(absorbed)})" if absorbed else "X"
    setup = "library(fixest); setFixest_nthreads(0); setFixest_notes(FALSE)"
    setup += "".join(f"; {name} <- as.integer({name})" for name in absorbed)
    setup += "; X <- cbind(X, 1)" * (not absorbed)
    call = f"summary(feglm.fit(y, {given}, family = '{family_of(kind)}'), vcov = {errors})"
    slopes = f"1:{X.shape[1]}"
    found = f"c(coef(fit)[{slopes}], se(fit)[{slopes}])"
    return in_r(setup, call, found, repeats, X=X, y=y, **absorbed)


def _arrays(name, n_rows, n_columns, kind, target, peers=(glum, scikit_learn), convert=None):
    def job(fit):
        @lru_cache(maxsize=1)
        def inputs():
            X, predictor = design(n_rows, n_columns)
            return convert(X) if convert and fit is ours else X, response(predictor, kind)

        if fit is fixest:
            return lambda: fixest(*inputs(), kind, repeats=1 if n_rows > 100_000 else 10)()
        return lambda: fit(*inputs(), kind)

    jobs = {fit.__name__.replace("_", "-"): job(fit) for fit in peers}
    return Case(name, job(ours), jobs, target, agree=agree)


@lru_cache(maxsize=1)
def panel(n_rows, n_columns, n_first, n_second, kind):
    rng = np.random.default_rng(2)
    X, predictor = design(n_rows, n_columns)
    g, h = rng.integers(n_first, size=n_rows), rng.integers(n_second, size=n_rows)
    first, second = rng.normal(size=n_first)[g], rng.normal(size=n_second)[h]
    X = X + first[:, None] / 2
    names = [f"x{j}" for j in range(n_columns)]
    y = response(predictor + (first + second * (n_second > 1)) / 2, kind)
    return pd.DataFrame(X, columns=names).assign(y=y, g=g, h=h), names


def _absorbed(name, *shape, target=3):
    def fit():
        frame, names = panel(*shape, "poisson")
        formula = f"y ~ {' + '.join(names)} | g + h"
        return answer(oblong.fit(formula, frame, family="poisson", clusters="g"), names)

    def fepois():
        frame, names = panel(*shape, "poisson")
        X, keys = frame[names].to_numpy(), {"g": frame.g, "h": frame.h}
        return fixest(X, frame.y, "poisson", 2, "'cluster'", **keys)()

    return Case(name, fit, {"fixest": fepois}, target, agree=agree)


def _category(name, n_rows, n_levels, kind):
    table = partial(panel, n_rows, 10, n_levels, 1, kind)

    def fit():
        frame, names = table()
        formula = f"y ~ {' + '.join(names)} + C(g)"
        return answer(oblong.fit(formula, frame, family=family_of(kind)), names)

    def with_glum():
        frame, names = table()
        return glum(frame[names].assign(g=frame.g.astype("category")), frame.y, kind, len(names))

    def absorbing():
        frame, names = table()
        return fixest(frame[names].to_numpy(), frame.y, kind, 2, g=frame.g)()

    return Case(name, fit, {"glum": with_glum, "fixest, absorbing": absorbing}, 2, agree=agree)


@lru_cache(maxsize=1)
def big_file(n_pieces):
    """It repeats one piece, so the slopes are those of the piece."""
    X, predictor = design(PIECE_ROWS, 20)
    piece = pl.DataFrame(X.round(6), orient="row").with_columns(y=response(predictor, "logit"))
    header, _, body = piece.write_csv().encode().partition(b"\n")
    with (path := folder() / f"logit{n_pieces}.csv").open("wb") as stream:
        stream.writelines([header + b"\n", *[body] * n_pieces])
    return path


def _command(source):
    options = ("--y", "y", "--family", "binomial", "--json")
    return lambda: process(sys.executable, "-m", "oblong", "regress", source(), *options)()


def _slopes_in(printed):
    return np.array([row["estimate"] for row in json.loads(printed)["coefficients"][1:]])


def _agrees_with_a_piece(printed, _):
    X, predictor = design(PIECE_ROWS, 20)
    expected = scikit_learn(X.round(6), response(predictor, "logit"), "logit")[:20]
    return np.allclose(_slopes_in(printed), expected, atol=1e-6)


def _firth(n_rows):
    """One column is a rare dummy that meets no event. Both give every term's profile interval."""

    @lru_cache(maxsize=1)
    def inputs():
        X, predictor = design(n_rows, 9)
        rare = np.arange(n_rows) % 2000 == 0
        return np.c_[X, rare], response(predictor, "logit") * ~rare

    def fit():
        tidy = oblong.GeneralizedLinearRegressor(family="logit").fit(*inputs()).tidy()
        return tidy[["estimate", "conf_low", "conf_high"]].T.to_numpy().ravel()

    def logistf():
        X, y = inputs()
        found = "c(coef(fit), fit$ci.lower, fit$ci.upper)"
        return in_r("library(logistf)", "logistf(y ~ X)", found, 1, X=X, y=y)()

    return Case(f"Firth's logit, {n_rows:,} × 10", fit, {"logistf": logistf}, 5, agree=close(1e-4))


def _conditional(n_rows, group_size):
    def inputs():
        frame, names = panel(n_rows, 10, n_rows // group_size, 1, "logit")
        return frame[names].to_numpy(), frame.y, frame.g

    def fit():
        X, y, g = inputs()
        model = oblong.GeneralizedLinearRegressor(family="logit", cov_type="classical")
        return np.append(model.fit(X, y, absorb=g).coef_, model.std_errors_)

    def clogit():
        found, (X, y, g) = "c(coef(fit), sqrt(diag(vcov(fit))))", inputs()
        return in_r("library(survival)", "clogit(y ~ X + strata(g))", found, 2, X=X, y=y, g=g)()

    name = f"Conditional logit, {n_rows:,} × 10 in groups of about {group_size}"
    return Case(name, fit, {"clogit": clogit}, 5, agree=agree)


RUSTYSTATS = """
import sys, time, polars as pl, rustystats
path, family, response, *names = sys.argv[1:]
data, best = pl.read_parquet(path, columns=[response, *names]), float("inf")
terms = {n: {"type": "categorical" if data[n].dtype == pl.String else "linear"} for n in names}
shape = {"theta": "estimate"} if family == "negbinomial" else {}
kept = {"store_design_matrix": family == "poisson"}  # Robust errors need it.
for _ in range(3 if len(data) > 100_000 else 20):
    started = time.perf_counter()
    complete = data.drop_nulls() if any(column.has_nulls() for column in data) else data
    fit = rustystats.glm_dict(response, terms, complete, family=family, **shape).fit(**kept)
    fit.bse_robust("HC1") if family == "poisson" else fit.bse()
    best = min(best, time.perf_counter() - started)
print(best, *fit.params[1:])
"""


def rustystats(frame, family):
    """The slopes of a Polars frame's last column on the others."""
    frame.write_parquet(path := folder() / "rustystats.parquet")
    return in_peer_python(RUSTYSTATS, path, family, frame.columns[-1], *frame.columns[:-1])


def _from_polars(n_rows, n_columns, kind):
    @lru_cache(maxsize=1)
    def inputs():
        X, predictor = design(n_rows, n_columns)
        y = response(predictor, kind)
        return X, y, pl.DataFrame(X, orient="row").with_columns(y=y)

    peers = {
        "rustystats": lambda: rustystats(inputs()[2], family_of(kind)),
        "glum": lambda: glum(*inputs()[:2], kind)[:n_columns],
        "scikit-learn": lambda: scikit_learn(*inputs()[:2], kind)[:n_columns],
    }
    return Case(
        f"{kind.title()} from Polars, {n_rows:,} × {n_columns}",
        lambda: oblong.fit("y ~ .", inputs()[2], family=family_of(kind)).coef_,
        peers,
        4,
        agree=close(1e-5),
    )


def _negative_binomial(n_rows):
    @lru_cache(maxsize=1)
    def inputs():
        X, predictor = design(n_rows, 10)
        return X, response(predictor, "poisson")

    def with_rustystats():
        X, y = inputs()
        return rustystats(pl.DataFrame(X, orient="row").with_columns(y=y), "negbinomial")

    def fenegbin():
        (X, y), setup = inputs(), "library(fixest); setFixest_nthreads(0); d <- data.frame(y, X)"
        call = "summary(fenegbin(y ~ .[names(d)[-1]], d))"
        return in_r(setup, call, "coef(fit)[2:11]", 1, X=X, y=y)()

    def fit():
        return oblong.GeneralizedLinearRegressor(family="negbin").fit(*inputs()).coef_

    peers = {"rustystats": with_rustystats, "fixest": fenegbin}
    return Case(f"Negative binomial, {n_rows:,} × 10", fit, peers, 5, agree=close(1e-4))


def headline():
    with_fixest = (glum, scikit_learn, fixest)
    yield _from_polars(1_000_000, 20, "logit")
    yield _from_polars(1_000_000, 20, "poisson")
    yield _arrays("Logit, 2M × 20", 2_000_000, 20, "logit", 6, with_fixest)
    yield _arrays("Poisson, 2M × 20", 2_000_000, 20, "poisson", 6)
    yield _arrays("Logit, 1M × 100", 1_000_000, 100, "logit", 6)
    yield _arrays("Poisson, 1M × 100", 1_000_000, 100, "poisson", 6)
    yield _arrays("30 events, 1M × 10", 1_000_000, 10, "rare", 2)
    yield _category("Logit, 1M × 10 and 500 levels", 1_000_000, 500, "logit")
    yield _absorbed("Poisson, 1M × 10, absorbing 50,000 + 500 levels", 1_000_000, 10, 50_000, 500)
    yield _firth(100_000)
    yield _conditional(100_000, 5)
    yield _negative_binomial(1_000_000)
    every_peer = (*with_fixest, statsmodels)
    yield _arrays("Logit, 1,000 × 10", 1000, 10, "logit", 1, every_peer)
    yield _arrays("Poisson, 1,000 × 10", 1000, 10, "poisson", 1, every_peer)
    source = partial(big_file, 21)
    name = "Logit on a 1 GB CSV, beside reading it"
    yield Case(name, _command(source), polars_scan(source), 1 / 3, agree=_agrees_with_a_piece)


def _script(source):
    code = (
        "import sys, json, pandas as pd, statsmodels.api as sm\n"
        "data = pd.read_csv(sys.argv[1], engine='pyarrow'); y = data.pop('y')\n"
        "fit = sm.Logit(y, sm.add_constant(data)).fit(disp=0); fit.summary()\n"
        "print(json.dumps({'coefficients': [{'estimate': it} for it in fit.params]}))"
    )
    return lambda: process(sys.executable, "-c", code, source())()


def breadth():
    yield _arrays("Logit, 30,000 × 20", 30_000, 20, "logit", 1, (glum, scikit_learn, statsmodels))
    yield _arrays(
        "Poisson, 30,000 × 20", 30_000, 20, "poisson", 1, (glum, scikit_learn, statsmodels)
    )
    yield _arrays("Logit, 20,000 × 300", 20_000, 300, "logit", 1)
    polars = partial(pl.DataFrame, orient="row")
    yield _arrays("Logit, a Polars frame, 1M × 20", 1_000_000, 20, "logit", 1, convert=polars)
    yield _category("Poisson, a formula, 200,000 × 10 and 300 levels", 200_000, 300, "poisson")
    yield _absorbed(
        "Poisson, 20,000 × 3, absorbing 1,000 + 20 levels", 20_000, 3, 1000, 20, target=1
    )
    source = partial(big_file, 1)
    yield Case(
        "The command on a 50 MB CSV",
        _command(source),
        {"pandas + statsmodels": _script(source)},
        agree=lambda ours, theirs: np.allclose(_slopes_in(ours), _slopes_in(theirs)),
    )
