"""The stored form of what ``oblong.blocks`` defines."""

from oblong.store.layout import Migration, Stored

ESTIMATORS: dict[str, Stored] = {
    "ImputedFactorRegressor": Stored(
        "blocks.estimator:ImputedFactorRegressor",
        "method n_factors head fill screen screen_score n_folds max_iter tol random_state",
    ),
    "BlockImputer": Stored(
        "blocks.estimator:BlockImputer", "method n_factors holdout max_iter tol random_state"
    ),
}

RECORDS: dict[str, Stored] = {
    "VariationalFactors": Stored(
        "blocks.records:VariationalFactors", "mean loadings noise uncertainty"
    ),
    "CompleteRowFactors": Stored(
        "blocks.records:CompleteRowFactors", "first_loadings loadings noise"
    ),
    "GaussianMoments": Stored("blocks.records:GaussianMoments", "moments n_rows"),
    "NeighbourDonors": Stored("blocks.records:NeighbourDonors", "columns scores"),
    "GapFiller": Stored("blocks.records:GapFiller", "scaling columns factors gaussian donors"),
    "GapMap": Stored(
        "blocks.records:GapMap", "source present rows missing_share n_complete n_cell_patterns"
    ),
    "HoldoutError": Stored("blocks.records:HoldoutError", "cells model column_means"),
    "Imputation": Stored(
        "blocks.records:Imputation", "method filler gaps n_iter at_factor_cap cautions holdout"
    ),
    "FactorHead": Stored(
        "blocks.records:FactorHead", "kind slopes intercept penalty r_squared left_out_r_squared"
    ),
    "FactorRegression": Stored(
        "blocks.records:FactorRegression", "imputation head n_responses n_screened_out"
    ),
}

MIGRATIONS: dict[int, dict[str, Migration]] = {}
