"""Every estimator and main method, for the tests that all must pass."""

from functools import cache
from types import SimpleNamespace

import matplotlib
import pytest
from sklearn.base import clone

import oblong
from oblong import simulate

matplotlib.use("Agg")


@cache
def table_for(family):
    data = {
        "tall": lambda: simulate.tall_regression(6000, 5),
        "wide": lambda: simulate.missing_responses(n_samples=90, n_features=120),
        "blocks": lambda: simulate.missing_blocks(160, 12),
        "slopes": lambda: simulate.random_slopes(5000, 4),
        "clusters": lambda: simulate.clustered_rows(400, 6, distance=9),
    }[family.split()[0]]()
    y = getattr(data, "y", None)
    if family == "wide subtypes":
        return data.X, (data.y_complete // 2).clip(-1, 1).astype(int)
    if family == "wide times":
        return data.X, data.y_complete.max() - data.y_complete + 1
    if family.endswith("counts"):
        return data.X, y.clip(0).round()
    return data.X, (getattr(data, "y_complete", y) > 0).astype(int) if family.endswith(
        "classes"
    ) else y


CHOICES = {
    "exact": ("tall", oblong.LeastSquares(cov_type="hc2")),
    "refined": ("tall", oblong.DataAveragingRegressor(solver="iterative")),
    "unrefined": ("tall", oblong.DataAveragingRegressor(refine=False)),
    "iboss": ("tall", oblong.SketchedRegressor()),
    "poisson": ("tall counts", oblong.GeneralizedLinearRegressor()),
    "multinomial": ("tall classes", oblong.MultinomialClassifier()),
    "cox": ("tall counts", oblong.CoxRegressor()),
    "crossfit": ("wide", oblong.ModelAveragingRegressor()),
    "jackknife": ("wide", oblong.ModelAveragingRegressor(method="jackknife")),
    "average-classes": ("wide classes", oblong.ModelAveragingClassifier()),
    "average-subtypes": ("wide subtypes", oblong.ModelAveragingClassifier(n_folds=2)),
    "average-survival": ("wide times", oblong.ModelAveragingSurvival(n_folds=2)),
    "screen": ("wide", oblong.MissingResponseScreen()),
    "logistic": ("wide classes", oblong.PenalizedLogistic()),
    "factors": ("blocks", oblong.ImputedFactorRegressor()),
    "complete-rows": ("blocks", oblong.ImputedFactorRegressor(method="complete-rows")),
    "factor classes": ("blocks classes", oblong.ImputedFactorClassifier(n_folds=2)),
    "multiple": ("blocks", oblong.MultipleImputer(n_imputations=2)),
    "imputer": ("blocks", oblong.BlockImputer()),
    "weighted": ("slopes", oblong.RandomCoefficientRegressor()),
    "adaptive-lasso": ("slopes", oblong.RandomCoefficientRegressor(method="adaptive-lasso")),
    "lasso": ("slopes", oblong.AdaptiveLasso()),
    "valley": ("clusters", oblong.ErrorControlledKMeans(max_clusters=6)),
    "residual": ("clusters", oblong.ErrorControlledKMeans(test="residual", max_clusters=6)),
}


@pytest.fixture(params=CHOICES)
def choice(request):
    """Each estimator and main method, unfitted, with a small table that suits it."""
    family, estimator = CHOICES[request.param]
    X, y = table_for(family)
    return SimpleNamespace(name=request.param, estimator=clone(estimator), X=X, y=y)


@pytest.fixture
def every_choice():
    return [(clone(estimator), *table_for(family)) for family, estimator in CHOICES.values()]
