"""The stored form of what ``oblong.wide`` defines."""

from oblong.store.layout import Migration, Stored, fitted_with

_AVERAGING = (
    "unpenalized shapes n_imputations propensity_penalty propensity_columns n_folds n_outer_folds "
    "random_state max_features"
)

ESTIMATORS: dict[str, Stored] = {
    "ModelAveragingRegressor": Stored(
        "wide.estimator:ModelAveragingRegressor",
        f"method constraint n_groups group_size {_AVERAGING}",
    ),
    "ModelAveragingClassifier": Stored(
        "wide.estimator:ModelAveragingClassifier", f"{_AVERAGING} event"
    ),
    "ModelAveragingSurvival": Stored("wide.estimator:ModelAveragingSurvival", _AVERAGING),
    "MissingResponseScreen": Stored(
        "wide.selectors:MissingResponseScreen", "n_features shapes n_imputations random_state"
    ),
    "PenalizedLogistic": Stored(
        "wide.selectors:PenalizedLogistic",
        "penalty alpha criterion n_folds n_alphas eps tol max_iter random_state event",
    ),
}

RECORDS: dict[str, Stored] = {
    "LogisticFit": Stored(
        "wide.records:LogisticFit",
        "n_obs n_columns event_share alphas columns path_slopes path_intercepts deviances "
        "criteria chosen n_iter separated cautions classes held_out",
    ),
    "Shapes": Stored("wide.shapes:Shapes", "columns forms knots scales slopes"),
    "ColumnScreen": Stored("wide.records:ColumnScreen", "n_obs n_missing covariances selected"),
    "ResponseModel": Stored("wide.records:ResponseModel", "columns slopes intercept shapes"),
    "Missingness": Stored(
        "wide.records:Missingness",
        "observed propensity refitted_propensity model refitted_model n_floored cautions weights",
    ),
    "ModelAverage": Stored(
        "wide.records:ModelAverage",
        "method slopes intercept weights kinds covariances scales criterion missingness "
        "residuals mean mean_std_error observed_mean cautions cv_error cv_std_error mean_df "
        "classes shapes shape_spreads unpenalized held_out beats_unpenalized unpenalized_held_out "
        "shortlist full_held_out",
    ),
}


MIGRATIONS: dict[int, dict[str, Migration]] = {
    1: {
        "ModelAveragingRegressor": fitted_with(shapes=False),
        "MissingResponseScreen": fitted_with(shapes=False),
        "PenalizedLogistic": fitted_with(criterion="ebic"),
    }
}
