"""The stored form of what ``oblong.staggered`` defines."""

from oblong.store.layout import Migration, Stored

ESTIMATORS: dict[str, Stored] = {
    "StaggeredTreatment": Stored("staggered.estimator:StaggeredTreatment", "cov_type"),
}

RECORDS: dict[str, Stored] = {
    "TreatmentEffects": Stored("staggered.records:TreatmentEffects", "values std_errors df n_rows"),
    "LeftOut": Stored(
        "staggered.records:LeftOut", "n_units n_unit_rows n_periods n_period_rows n_other_rows"
    ),
    "StaggeredFit": Stored(
        "staggered.records:StaggeredFit",
        "average by_time event_times covariance by_cohort cohorts pre_trends untreated cov_type "
        "clusters n_clusters n_treated_units n_never_treated period left_out n_incomplete cautions",
    ),
}

MIGRATIONS: dict[int, dict[str, Migration]] = {}
