"""Regression and clustering for tables that are very tall, very wide, or full of gaps."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

__version__ = "0.4.0"

# Names load on first use, because scikit-learn alone takes a second to import.
_HOMES = {
    "LeastSquares": "tall.estimator",
    "DataAveragingRegressor": "tall.estimator",
    "SketchedRegressor": "tall.estimator",
    "GeneralizedLinearRegressor": "generalized.estimator",
    "MultinomialClassifier": "multinomial.estimator",
    "CoxRegressor": "survival.estimator",
    "ModelAveragingClassifier": "wide.estimator",
    "ModelAveragingRegressor": "wide.estimator",
    "ModelAveragingSurvival": "wide.estimator",
    "MissingResponseScreen": "wide.selectors",
    "PenalizedLogistic": "wide.selectors",
    "ImputedFactorRegressor": "blocks.estimator",
    "ImputedFactorClassifier": "blocks.estimator",
    "BlockImputer": "blocks.imputers",
    "MultipleImputer": "blocks.imputers",
    "RandomCoefficientRegressor": "slopes.estimator",
    "AdaptiveLasso": "slopes.estimator",
    "ErrorControlledKMeans": "clusters.estimator",
    "fit": "fitting.api",
    "fit_many": "fitting.many",
    "TableModel": "fitting.model",
    "pool": "linear.rubin",
    "save": "store.archive",
    "load": "store.archive",
    "plot": "report.plots",
    "compare": "report.comparison",
    "Latex": "report.cells",
    "InputError": "core.errors",
    "OblongWarning": "core.errors",
    "ConvergenceWarning": "core.errors",
    "DataWarning": "core.errors",
    "ModelCheckWarning": "core.errors",
}
__all__ = [*_HOMES, "report", "simulate"]

if TYPE_CHECKING:
    from oblong import simulate as simulate
    from oblong.blocks.estimator import (
        ImputedFactorClassifier as ImputedFactorClassifier,
        ImputedFactorRegressor as ImputedFactorRegressor,
    )
    from oblong.blocks.imputers import (
        BlockImputer as BlockImputer,
        MultipleImputer as MultipleImputer,
    )
    from oblong.clusters.estimator import ErrorControlledKMeans as ErrorControlledKMeans
    from oblong.core.errors import (
        ConvergenceWarning as ConvergenceWarning,
        DataWarning as DataWarning,
        InputError as InputError,
        ModelCheckWarning as ModelCheckWarning,
        OblongWarning as OblongWarning,
    )
    from oblong.fitting.api import fit as fit
    from oblong.fitting.many import fit_many as fit_many
    from oblong.fitting.model import TableModel as TableModel
    from oblong.generalized.estimator import (
        GeneralizedLinearRegressor as GeneralizedLinearRegressor,
    )
    from oblong.linear.rubin import pool as pool
    from oblong.multinomial.estimator import MultinomialClassifier as MultinomialClassifier
    from oblong.report.cells import Latex as Latex
    from oblong.report.comparison import compare as compare
    from oblong.report.page import report as report
    from oblong.report.plots import plot as plot
    from oblong.slopes.estimator import (
        AdaptiveLasso as AdaptiveLasso,
        RandomCoefficientRegressor as RandomCoefficientRegressor,
    )
    from oblong.store.archive import load as load, save as save
    from oblong.survival.estimator import CoxRegressor as CoxRegressor
    from oblong.tall.estimator import (
        DataAveragingRegressor as DataAveragingRegressor,
        LeastSquares as LeastSquares,
        SketchedRegressor as SketchedRegressor,
    )
    from oblong.wide.estimator import (
        ModelAveragingClassifier as ModelAveragingClassifier,
        ModelAveragingRegressor as ModelAveragingRegressor,
        ModelAveragingSurvival as ModelAveragingSurvival,
    )
    from oblong.wide.selectors import (
        MissingResponseScreen as MissingResponseScreen,
        PenalizedLogistic as PenalizedLogistic,
    )


def __getattr__(name: str) -> Any:
    if name in ("report", "simulate"):
        return import_module(f"oblong.{name}")
    if name not in _HOMES:
        raise AttributeError(f"module 'oblong' has no attribute {name!r}")
    return getattr(import_module(f"oblong.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
