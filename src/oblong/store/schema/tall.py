"""The stored form of what ``oblong.tall`` defines."""

from oblong.store.layout import Migration, Stored

ESTIMATORS: dict[str, Stored] = {
    "LeastSquares": Stored("tall.estimator:LeastSquares", "fit_intercept cov_type"),
    "DataAveragingRegressor": Stored(
        "tall.estimator:DataAveragingRegressor",
        "refine cov_type solver tol pilot_size sparse_first random_state",
    ),
    "SketchedRegressor": Stored(
        "tall.estimator:SketchedRegressor", "sketch sketch_size cov_type random_state"
    ),
}

RECORDS: dict[str, Stored] = {}

MIGRATIONS: dict[int, dict[str, Migration]] = {}
