"""The stored form of what ``oblong.core`` defines."""

from oblong.store.layout import Migration, Stored

ESTIMATORS: dict[str, Stored] = {}

RECORDS: dict[str, Stored] = {
    "Calibration": Stored("core.calibration:Calibration", "sizes predicted observed std_errors"),
    "Caution": Stored("core.errors:Caution", "kind message"),
    "HypothesisTest": Stored(
        "core.inference:HypothesisTest", "statistic df p_value df_denominator effective_df"
    ),
    "Roles": Stored(
        "core.rows.variables:Roles",
        "weights frequencies offset propensity clusters absorb time strata panel treatment",
    ),
    "TermSpan": Stored(
        "core.rows.variables:TermSpan",
        "name start stop factors categories base_columns levels reference affine",
    ),
    "Variables": Stored(
        "core.rows.variables:Variables",
        "labels named terms response classes roles instrumented instruments",
    ),
    "Triangle": Stored("core.linalg.r_factor:RFactor", "factor shift n_rows weighted"),
    "Scaling": Stored("core.linalg.scaling:Scaling", "mean scale constant"),
}

MIGRATIONS: dict[int, dict[str, Migration]] = {}
