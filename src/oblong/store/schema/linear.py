"""The stored form of what ``oblong.linear`` defines."""

from oblong.store.layout import Fields, Migration, Stored

ESTIMATORS: dict[str, Stored] = {}

RECORDS: dict[str, Stored] = {
    "Uncertainty": Stored(
        "linear.records:Uncertainty",
        "cov_type root origin sigma df groups n_groups lags variant reason term_df design_root "
        "n_confined adjusted n_imputations default_clusters bootstrap",
    ),
    "Bootstrap": Stored("linear.records:Bootstrap", "root moments placebo"),
    "PackedLabels": Stored("linear.absorb.records:PackedLabels", "values ends"),
    "CategoryEffects": Stored(
        "linear.absorb.records:CategoryEffects",
        "name labels values counts anchor groups anchor_groups slopes",
    ),
    "LevelSlopes": Stored("linear.absorb.records:LevelSlopes", "name values unfixed relations"),
    "AbsorbedEffects": Stored(
        "linear.absorb.records:AbsorbedEffects",
        "categories rank n_singletons n_unfixed within_r_squared",
    ),
    "Noise": Stored("linear.records:Noise", "fitted deviations df quantiles"),
    "ColumnRelations": Stored("linear.records:ColumnRelations", "vectors slack"),
    "ReducedForm": Stored(
        "linear.instruments.records:ReducedForm",
        "estimate unit residual first_stage covariances df is_classical",
    ),
    "WeakSlopes": Stored(
        "linear.instruments.records:WeakSlopes",
        "changes coordinates explained unexplained least_statistic variance n_instruments df",
    ),
    "StageEstimates": Stored("linear.instruments.records:StageEstimates", "columns errors mean"),
    "InstrumentChecks": Stored(
        "linear.instruments.records:InstrumentChecks",
        "columns instruments first_stages overidentification reduced_form weak_slopes stages "
        "endogeneity",
    ),
    "ProfileIntervals": Stored(
        "linear.records:ProfileIntervals", "name statistics p_values lower upper overall"
    ),
    "LinearFit": Stored(
        "linear.records:LinearFit",
        "method labels slopes intercept kept n_rows uncertainty cautions r_squared weighted "
        "n_iter sketch_size chosen_rows column_order lack_of_fit triangle constant unbounded "
        "relations noise unweighted_noise typical_weight absorbed instruments never_negative "
        "profile response_mean",
        {"triangle": "r_factor"},
    ),
}


def _list_groups(fields: Fields) -> Fields:
    """Version 1 had one kind of clusters, and kept their count but not their name."""
    kept = {name: value for name, value in fields.items() if name != "n_clusters"}
    count = fields["n_clusters"]
    return kept if count is None else kept | {"groups": ("clusters",), "n_groups": (count,)}


def _find_typical_weight(fields: Fields) -> Fields:
    """Version 1 kept only the weights' sum, so their plain mean has to serve."""
    if not fields["weighted"] or (triangle := fields["triangle"]) is None:
        return fields
    total_weight = float(triangle.fields["factor"][0, 0]) ** 2
    return fields | {"typical_weight": total_weight / fields["n_rows"]}


MIGRATIONS: dict[int, dict[str, Migration]] = {
    1: {"Uncertainty": _list_groups, "LinearFit": _find_typical_weight}
}
