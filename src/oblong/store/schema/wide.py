"""The stored form of what ``oblong.wide`` defines."""

from oblong.store.layout import Migration, Stored

ESTIMATORS: dict[str, Stored] = {
    "ModelAveragingRegressor": Stored(
        "wide.estimator:ModelAveragingRegressor",
        "method constraint n_groups group_size n_imputations propensity_penalty "
        "propensity_columns n_folds n_outer_folds random_state",
    ),
    "MissingResponseScreen": Stored(
        "wide.estimator:MissingResponseScreen", "n_features n_imputations random_state"
    ),
    "PenalizedLogistic": Stored(
        "wide.estimator:PenalizedLogistic", "penalty alpha n_alphas eps tol max_iter"
    ),
}

RECORDS: dict[str, Stored] = {
    "LogisticFit": Stored(
        "wide.records:LogisticFit",
        "n_obs n_columns event_share alphas columns path_slopes path_intercepts deviances "
        "criteria chosen n_iter separated cautions classes",
    ),
    "ColumnScreen": Stored("wide.records:ColumnScreen", "n_obs n_missing covariances selected"),
    "ResponseModel": Stored("wide.records:ResponseModel", "columns slopes intercept"),
    "Missingness": Stored(
        "wide.records:Missingness",
        "observed propensity refitted_propensity model refitted_model n_floored cautions",
    ),
    "ModelAverage": Stored(
        "wide.records:ModelAverage",
        "method slopes intercept weights kinds covariances scales criterion missingness "
        "residuals mean mean_std_error observed_mean cautions cv_error cv_std_error",
    ),
}

MIGRATIONS: dict[int, dict[str, Migration]] = {}
