"""The stored form of what ``oblong.slopes`` defines."""

from oblong.store.layout import Fields, Migration, Stored, fitted_with

ESTIMATORS: dict[str, Stored] = {
    "RandomCoefficientRegressor": Stored(
        "slopes.estimator:RandomCoefficientRegressor", "method random curvature sparse_means alpha"
    ),
    "AdaptiveLasso": Stored("slopes.estimator:AdaptiveLasso", "alpha"),
}

RECORDS: dict[str, Stored] = {
    "StandardUnits": Stored("slopes.units:StandardUnits", "centres scales"),
    "Relations": Stored("slopes.identification:Relations", "kept aliased weights"),
    "IdentifiedSet": Stored("slopes.identification:IdentifiedSet", "covariance relations margins"),
    "AdaptivePath": Stored("slopes.records:AdaptivePath", "alphas coefs bic chosen converged"),
    "AdaptiveLassoFit": Stored(
        "slopes.records:AdaptiveLassoFit", "slopes intercept std_errors path n_rows cautions"
    ),
    "OmittedTerm": Stored("slopes.records:OmittedTerm", "name p_value affected"),
    "CovarianceErrors": Stored(
        "slopes.records:CovarianceErrors", "std_errors centres scales accelerations df"
    ),
    "AddedTerms": Stored("slopes.terms:AddedTerms", "names factors ranges linear_parts"),
    "Variation": Stored(
        "slopes.records:Variation",
        "random covariance errors variance_bounds selected verdicts units identified_set "
        "mean_covariance residual_counts omitted_terms rank test_statistic constraint_cost alpha "
        "added added_means curve_limits averaging_covariance mean_df n_clusters derived_rates",
    ),
    "RandomCoefficientFit": Stored(
        "slopes.records:RandomCoefficientFit", "slopes intercept variation method n_rows cautions"
    ),
}


def _store_verdicts(fields: Fields) -> Fields:
    """Version 1 let every slope vary, and read its verdicts from the selection alone."""
    import numpy as np

    from oblong.slopes import verdicts
    from oblong.slopes.intervals import LEVEL, covariance_interval
    from oblong.slopes.records import CovarianceErrors, OmittedTerm

    covariance, selected = fields["covariance"], fields["selected"]
    errors = CovarianceErrors(**fields["errors"].fields)
    is_clear = covariance_interval(errors, covariance, LEVEL)[..., 0].diagonal() > 0
    words = np.where(selected & is_clear, verdicts.VARIES, verdicts.NOT_SHOWN).astype(object)
    words[selected & np.isnan(covariance.diagonal())], words[0] = verdicts.BOUNDED, verdicts.ERROR
    omitted = [OmittedTerm(**term.fields) for term in fields["omitted_terms"]]
    return {name: value for name, value in fields.items() if name != "gap"} | {
        "random": np.arange(len(selected)),
        "verdicts": verdicts.withheld(list(map(str, words)), omitted),
        "constraint_cost": fields["gap"],
    }


MIGRATIONS: dict[int, dict[str, Migration]] = {
    1: {"RandomCoefficientRegressor": fitted_with(curvature=False), "Variation": _store_verdicts}
}
