"""The stored form of what ``oblong.slopes`` defines."""

from oblong.store.layout import Migration, Stored

ESTIMATORS: dict[str, Stored] = {
    "RandomCoefficientRegressor": Stored(
        "slopes.estimator:RandomCoefficientRegressor", "method sparse_means alpha"
    ),
    "AdaptiveLasso": Stored("slopes.estimator:AdaptiveLasso", "alpha"),
}

RECORDS: dict[str, Stored] = {
    "StandardUnits": Stored("slopes.units:StandardUnits", "centres scales"),
    "Relations": Stored("slopes.identification:Relations", "kept aliased weights"),
    "IdentifiedSet": Stored("slopes.identification:IdentifiedSet", "covariance relations"),
    "AdaptivePath": Stored("slopes.records:AdaptivePath", "alphas coefs bic chosen converged"),
    "AdaptiveLassoFit": Stored(
        "slopes.records:AdaptiveLassoFit", "slopes intercept std_errors path n_rows cautions"
    ),
    "OmittedTerm": Stored("slopes.records:OmittedTerm", "name p_value affected"),
    "CovarianceErrors": Stored("slopes.records:CovarianceErrors", "std_errors centres scales"),
    "Variation": Stored(
        "slopes.records:Variation",
        "covariance errors variance_bounds selected units identified_set mean_covariance "
        "residual_counts omitted_terms rank test_statistic gap alpha",
    ),
    "RandomCoefficientFit": Stored(
        "slopes.records:RandomCoefficientFit", "slopes intercept variation method n_rows cautions"
    ),
}

MIGRATIONS: dict[int, dict[str, Migration]] = {}
