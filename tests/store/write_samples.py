"""Write the sample models of the current format: ``python tests/store/write_samples.py``.

Run this once for each new format version. Samples that have been released must never change.
"""

import json
import warnings
from pathlib import Path

import numpy as np
import polars as pl

import oblong
from oblong.store.schema import FORMAT_VERSION

EVERY_KIND_OF_TERM = (
    "I(y / 2) ~ x0 * g + C(k, contr.sum) + poly(x1, 2) + bs(x2, df=4) + cr(x3, df=3) + scale(x4)"
    " + I(x4 > 0) + poly(log(abs(x5)), 2, raw=True)"
)
COPIES = [f"copy{j}" for j in range(30)]
SAMPLES = {
    "formula": (EVERY_KIND_OF_TERM, oblong.LeastSquares(cov_type="hc1")),
    "least-squares": ("y ~ x0 + x1", oblong.LeastSquares()),
    "absorbed": ("y ~ x0 + x1 | g:k + k", oblong.LeastSquares(cov_type="hc1")),
    "instruments": ("y ~ x0 + [x1 ~ x2 + x3]", oblong.LeastSquares()),
    "weak-instruments": ("y ~ x0 + [x1 ~ period + law]", oblong.LeastSquares()),
    "wild": ("y ~ x0 + x1 | unit", oblong.LeastSquares(cov_type="wild")),
    "lags": ("y ~ lag(x0) | unit[period]", oblong.LeastSquares()),
    "staggered": ("y ~ x0", oblong.LeastSquares()),
    "uneven": ("I(y * exp(x0)) ~ x0 + I(2 * x0) + I(x1 > 3.5)", oblong.LeastSquares()),
    "averaging": ("y ~ x0 + x1", oblong.DataAveragingRegressor()),
    "averaging-unrefined": ("y ~ x0 + x1", oblong.DataAveragingRegressor(refine=False)),
    "sketch": ("y ~ x0 + x1", oblong.SketchedRegressor(sketch_size=40)),
    "logit": ("g ~ x0 + x1", oblong.GeneralizedLinearRegressor(family="binomial")),
    "separated": ("k ~ x0 + I(k == 0)", oblong.GeneralizedLinearRegressor(family="poisson")),
    "firth": ("I(x0 > 0) ~ I(x0 > 1) + x1", oblong.GeneralizedLinearRegressor(family="logit")),
    "conditional": (
        "g ~ x0 | unit",
        oblong.GeneralizedLinearRegressor(family="logit", bias_reduction=True),
    ),
    "negative-binomial": ("k ~ x0", oblong.GeneralizedLinearRegressor(family="negbin")),
    "multinomial": ("k ~ x0 + I(k == 0 & x1 > 1)", oblong.MultinomialClassifier()),
    "cox": ("Surv(abs(y), x2 > -1) ~ x0 + x1 + strata(k)", oblong.CoxRegressor()),
    "model-averaging": ("some_y ~ x0 + x1 + x2 + x3", oblong.ModelAveragingRegressor()),
    "jackknife": ("some_y ~ x0 + x1 + x2 + x3", oblong.ModelAveragingRegressor(method="jackknife")),
    "average-classes": ("g ~ x0 + x1 + some_x", oblong.ModelAveragingClassifier(unpenalized="x1")),
    "average-subtypes": ("C(k) ~ x0 + x1 + x2", oblong.ModelAveragingClassifier(max_features=2)),
    "average-survival": (
        "Surv(exp(-y / 4), k > 0) ~ x0 + x1 + some_x",
        oblong.ModelAveragingSurvival(unpenalized="x1"),
    ),
    "average-shapes": ("I(some_y + x2 * x2) ~ x0 + x1 + x2", oblong.ModelAveragingRegressor()),
    "screen": ("some_y ~ x0 + x1 + x2 + x3", oblong.MissingResponseScreen(n_features=2)),
    "logistic": ("g ~ x0 + x1 + x2", oblong.PenalizedLogistic()),
    "factors": ("y ~ x0 + x1 + x2 + x3 + some_x", oblong.ImputedFactorRegressor()),
    "imputer": ("~ x0 + x1 + x2 + some_x", oblong.BlockImputer()),
    "imputer-levels": ("~ x0 + x1 + C(k) + some_x", oblong.BlockImputer()),
    "imputer-gaussian": ("~ x0 + x1 + some_x", oblong.BlockImputer(method="gaussian", holdout=0.2)),
    "imputer-wide": ("~ " + " + ".join(COPIES), oblong.BlockImputer()),
    "complete-rows": (
        "y ~ x0 + x1 + x2 + some_x",
        oblong.ImputedFactorRegressor(method="complete-rows", n_factors=2),
    ),
    "factor-classes": ("g ~ x0 + x1 + x2 + x3 + some_x", oblong.ImputedFactorClassifier()),
    "multiple-imputer": ("y ~ x0 + x1 + some_x", oblong.MultipleImputer(n_imputations=3)),
    "pooled": ("some_y ~ x0 + x1 * some_x", oblong.LeastSquares()),
    "slopes": ("y ~ x0 + x1", oblong.RandomCoefficientRegressor()),
    "slopes-curved": (
        "I(y + 2 * x1^2) ~ x0 + x1 + C(k)",
        oblong.RandomCoefficientRegressor(random=["x0", "k"]),
    ),
    "slopes-straight": (
        "I(y + 3 * x1^2) ~ x0 + x1",
        oblong.RandomCoefficientRegressor(curvature=False),
    ),
    "slopes-lasso": ("y ~ x0 + x1", oblong.RandomCoefficientRegressor(method="adaptive-lasso")),
    "adaptive-lasso": ("y ~ x0 + x1 + x2", oblong.AdaptiveLasso()),
    "clusters": ("~ far + x0 + x1", oblong.ErrorControlledKMeans(max_clusters=4)),
}
PANEL = {"panel": ("unit", "period")}
OPTIONS = {"lags": PANEL, "staggered": PANEL | {"treatment": "law"}}


def table(n_rows=200):
    rng = np.random.default_rng(0)
    X, row = rng.normal(size=(n_rows, 6)) + rng.normal(size=(n_rows, 1)), np.arange(n_rows)
    y = X[:, 0] * rng.normal(2, 1, n_rows) - X[:, 1] + rng.normal(size=n_rows)
    return pl.DataFrame(
        {f"x{j}": column for j, column in enumerate(X.T)}
        | {
            "y": y,
            "g": np.where(y + rng.normal(size=n_rows) > 0, "high", "low"),
            "k": row % 3,
            "unit": row // 5,
            "period": row % 5,
            "law": 1.0 * (row % 5 > 1 + row // 5 % 4),
            "far": X[:, 5] + 20 * (row % 2),
            "some_y": np.where(row % 5 == 0, np.nan, y),
            "some_x": np.where(row % 4 == 0, np.nan, X[:, 4]),
        }
        | {
            name: np.where((row + j) % 9, X[:, j % 6] + np.sin(row * j) / 9, np.nan)
            for j, name in enumerate(COPIES)
        }
    )


def results(model, data):
    """All that a model says about some rows, by the name of the method."""
    methods = ["predict", "predict_interval", "predict_proba", "transform"]
    if model.variables_.roles.absorb:
        methods.remove("predict_interval")
    return {it: getattr(model, it)(data) for it in methods if hasattr(model.estimator_, it)}


def main():
    folder = Path(__file__).parent / f"version_{FORMAT_VERSION}"
    folder.mkdir(exist_ok=True)
    warnings.simplefilter("ignore", oblong.OblongWarning)
    rows, expected = table().head(5), {}
    rows.write_csv(folder / "rows.csv")
    for name, (formula, estimator) in SAMPLES.items():
        gaps = "impute" if name == "pooled" else "drop"
        data = table().head(24 if name == "imputer-wide" else 200)
        model = oblong.fit(
            formula, data, estimator, gaps=gaps, missing="-999", **OPTIONS.get(name, {})
        )
        oblong.save(model, folder / f"{name}.npz")
        expected[name] = {method: it.tolist() for method, it in results(model, rows).items()}
    (folder / "expected.json").write_text(json.dumps(expected) + "\n")


if __name__ == "__main__":
    main()
