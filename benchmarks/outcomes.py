"""Cox regression beside R's survival, and the multinomial logit beside scikit-learn.

oblong's Cox fit includes the concordance, the test of proportional hazards and the baseline, of
which ``coxph`` has only the first and ``coxph.fit`` none. scikit-learn gives no errors. Each of its
solvers runs at the loosest tolerance that agrees with oblong to a thousandth.
"""

from functools import lru_cache, partial

import numpy as np
import pandas as pd

import oblong
from benchmarks.generalized import design
from benchmarks.harness import Case, close, in_r


@lru_cache(maxsize=1)
def cohort(n_rows, n_columns, in_days):
    """About 60% of the rows have an event."""
    (X, predictor), rng = design(n_rows, n_columns), np.random.default_rng(1)
    events, censoring = rng.exponential(np.exp(-predictor / 2)), rng.exponential(1.5, n_rows)
    times = np.minimum(events, censoring)
    y = np.column_stack([np.ceil(1000 * times) if in_days else times, events < censoring])
    return X, y, rng.integers(max(n_rows // 50, 1), size=n_rows)


def _cox(n_rows, n_columns, peer, target, in_days=False, grouped=None):
    inputs = partial(cohort, n_rows, n_columns, in_days)

    def ours():
        X, y, g = inputs()
        model = oblong.CoxRegressor().fit(X, y, **{grouped: g} if grouped else {})
        return np.append(model.coef_, model.std_errors_)

    def theirs():
        X, y, g = inputs()
        term = {None: "", "strata": " + strata(g)", "clusters": " + cluster(g)"}[grouped]
        call = f"coxph(Surv(y[, 1], y[, 2]) ~ X{term})"
        if peer == "coxph.fit":
            call = "coxph.fit(X, S, NULL, NULL, NULL, coxph.control(), NULL, 'efron', NULL)"
        setup, answer = (
            "library(survival); S <- Surv(y[, 1], y[, 2])",
            "c(fit$coef, diag(fit$var)^0.5)",
        )
        return in_r(setup, call, answer, 1 if n_rows > 100_000 else 10, X=X, y=y, g=g)()

    details = ", times in days" * in_days + (f", {grouped} of 50 rows" if grouped else "")
    name = f"Cox, {n_rows:,} × {n_columns}{details}, beside {peer}"
    return Case(name, ours, {peer: theirs}, target, agree=close(1e-5))


@lru_cache(maxsize=1)
def subtypes(n_rows, n_columns, n_classes):
    (X, _), rng = design(n_rows, n_columns), np.random.default_rng(2)
    predictors = (X - X.mean(axis=0)) / X.std(axis=0) @ rng.normal(size=(n_columns, n_classes))
    return X, (predictors / predictors.std() + rng.gumbel(size=predictors.shape)).argmax(axis=1)


def _multinomial(n_rows, n_columns, n_classes, target, as_frame=False):
    inputs = partial(subtypes, n_rows, n_columns, n_classes)

    @lru_cache(maxsize=1)
    def frame():
        return pd.DataFrame(inputs()[0]).add_prefix("x").assign(y=inputs()[1])

    def ours():
        if as_frame:
            return oblong.fit("y ~ .", frame(), family="multinomial").coef_
        return oblong.MultinomialClassifier().fit(*inputs()).coef_

    def scikit_learn(solver, tol):
        from sklearn.linear_model import LogisticRegression

        X, y = inputs()
        scales = X.std(axis=0) if solver == "lbfgs" else np.ones(n_columns)  # Or it is far slower.
        X = (X - X.mean(axis=0)) / scales if solver == "lbfgs" else X
        slopes = LogisticRegression(C=np.inf, solver=solver, tol=tol).fit(X, y).coef_ / scales
        return slopes - slopes[0]

    solvers = {"lbfgs": 1e-5, "newton-cholesky": 1e-4}
    peers = {
        f"scikit-learn, {name}": partial(scikit_learn, name, tol) for name, tol in solvers.items()
    }
    name = f"{n_classes} classes, {n_rows:,} × {n_columns}" + ", a formula" * as_frame
    return Case(name, ours, peers, target, agree=close(1e-3))


def headline():
    yield _cox(1_000_000, 20, "coxph", 20)
    yield _cox(1_000_000, 20, "coxph.fit", 4)
    yield _multinomial(1_000_000, 10, 4, 3)


def breadth():
    yield _cox(1_000_000, 20, "coxph.fit", 2, in_days=True)
    yield _cox(200_000, 10, "coxph", 2, in_days=True, grouped="strata")
    yield _cox(200_000, 10, "coxph", 2, in_days=True, grouped="clusters")
    yield _cox(20_000, 100, "coxph", 2)
    yield _cox(1000, 10, "coxph", 1)
    yield _multinomial(1_000_000, 10, 4, 2, as_frame=True)
    yield _multinomial(100_000, 20, 10, 1)
    yield _multinomial(1000, 10, 3, 1)
