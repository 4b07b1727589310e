"""The stored form of what ``oblong.blocks`` defines."""

from oblong.store.layout import Migration, Stored

_HEAD_OPTIONS = (
    "method n_factors head fill screen screen_score unpenalized n_folds max_iter tol random_state"
)

ESTIMATORS: dict[str, Stored] = {
    "ImputedFactorRegressor": Stored("blocks.estimator:ImputedFactorRegressor", _HEAD_OPTIONS),
    "ImputedFactorClassifier": Stored(
        "blocks.estimator:ImputedFactorClassifier", f"{_HEAD_OPTIONS} event"
    ),
    "MultipleImputer": Stored(
        "blocks.imputers:MultipleImputer", "n_imputations method n_rounds random_state"
    ),
    "BlockImputer": Stored(
        "blocks.imputers:BlockImputer",
        "method n_factors possible_values holdout max_iter tol random_state",
    ),
}

RECORDS: dict[str, Stored] = {
    "VariationalFactors": Stored(
        "blocks.records:VariationalFactors", "mean loadings noise uncertainty"
    ),
    "CompleteRowFactors": Stored(
        "blocks.records:CompleteRowFactors", "first_loadings loadings noise"
    ),
    "GaussianMoments": Stored("blocks.records:GaussianMoments", "moments n_rows penalty"),
    "RowRidge": Stored("blocks.records:RowRidge", "table penalty"),
    "NearestRows": Stored("blocks.records:NearestRows", "table missing"),
    "Blend": Stored("blocks.records:Blend", "weights bounds ridge nearest"),
    "PossibleValues": Stored("blocks.records:PossibleValues", "n_levels low high whole"),
    "NeighbourDonors": Stored("blocks.records:NeighbourDonors", "columns scores"),
    "GapFiller": Stored(
        "blocks.records:GapFiller", "scaling columns factors gaussian donors blend"
    ),
    "GapMap": Stored(
        "blocks.records:GapMap", "source present rows missing_share n_complete n_cell_patterns"
    ),
    "HoldoutError": Stored("blocks.records:HoldoutError", "cells model column_means"),
    "Imputation": Stored(
        "blocks.records:Imputation",
        "method filler gaps n_iter at_factor_cap cautions holdout possible",
    ),
    "FactorHead": Stored(
        "blocks.records:FactorHead", "kind slopes intercept penalty r_squared left_out_r_squared"
    ),
    "FactorRegression": Stored(
        "blocks.records:FactorRegression",
        "imputation head n_responses n_screened_out unpenalized held_out classes "
        "unpenalized_held_out beats_unpenalized",
    ),
    "ImputedColumn": Stored(
        "blocks.multiple.records:ImputedColumn", "name n_missing levels edges shares means chains"
    ),
    "Imputations": Stored(
        "blocks.multiple.records:Imputations", "table fills method n_rounds seed columns cautions"
    ),
    "Pooling": Stored(
        "blocks.multiple.records:Pooling",
        "n_imputations n_rounds n_incomplete missing_information columns seed auxiliary categories",
    ),
}

MIGRATIONS: dict[int, dict[str, Migration]] = {}
