"""The stored form of what ``oblong.survival`` defines."""

from oblong.store.layout import Migration, Stored

ESTIMATORS: dict[str, Stored] = {
    "CoxRegressor": Stored("survival.estimator:CoxRegressor", "cov_type bias_reduction"),
}

RECORDS: dict[str, Stored] = {
    "Baseline": Stored(
        "survival.records:Baseline",
        "centre offset strata ends edges times hazards variances drifts",
    ),
    "Proportionality": Stored(
        "survival.records:Proportionality", "terms tests overall times slopes errors"
    ),
    "CoxFit": Stored(
        "survival.records:CoxFit",
        "linear baseline proportionality n_events log_likelihood concordance is_penalised",
    ),
}

MIGRATIONS: dict[int, dict[str, Migration]] = {}
