"""The stored form of what ``oblong.generalized`` defines."""

from oblong.store.layout import Migration, Stored

ESTIMATORS: dict[str, Stored] = {
    "GeneralizedLinearRegressor": Stored(
        "generalized.estimator:GeneralizedLinearRegressor",
        "family link fit_intercept cov_type lags event bias_reduction",
    ),
}

RECORDS: dict[str, Stored] = {
    "Separation": Stored("generalized.records:Separation", "directions shift n_rows level_moves"),
    "BiasReduction": Stored("generalized.records:BiasReduction", "method reason is_separated"),
    "GeneralizedFit": Stored(
        "generalized.records:GeneralizedFit",
        "linear family_name link deviance null_deviance log_likelihood pearson n_parameters "
        "calibration n_trials separation n_constant_groups n_constant_rows reduction "
        "effect_biases effect_variances theta theta_error roc",
    ),
}

MIGRATIONS: dict[int, dict[str, Migration]] = {}
