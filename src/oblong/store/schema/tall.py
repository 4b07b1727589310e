"""The stored form of what ``oblong.tall`` defines."""

from oblong.store.layout import Fields, Migration, Stored, fitted_with

ESTIMATORS: dict[str, Stored] = {
    "LeastSquares": Stored("tall.estimator:LeastSquares", "fit_intercept cov_type lags"),
    "DataAveragingRegressor": Stored(
        "tall.estimator:DataAveragingRegressor",
        "refine cov_type lags solver tol pilot_size sparse_first random_state",
    ),
    "SketchedRegressor": Stored(
        "tall.estimator:SketchedRegressor", "sketch sketch_size cov_type random_state"
    ),
}

RECORDS: dict[str, Stored] = {}


def _name_default_errors(fields: Fields) -> Fields:
    """In version 1, a ``cov_type`` of None stood for these."""
    options = fields["options"]
    cov_type = options["cov_type"] or ("classical" if options["refine"] else "hc0")
    return fitted_with(cov_type=cov_type)(fields)


MIGRATIONS: dict[int, dict[str, Migration]] = {1: {"DataAveragingRegressor": _name_default_errors}}
