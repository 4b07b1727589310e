"""The stored form of what ``oblong.linear`` defines."""

from oblong.store.layout import Migration, Stored

ESTIMATORS: dict[str, Stored] = {}

RECORDS: dict[str, Stored] = {
    "HeldOut": Stored(
        "linear.held_out:HeldOut",
        "y predictor weights two_classes error std_error baseline_error evidence",
    ),
    "Uncertainty": Stored("linear.records:Uncertainty", "cov_type root origin sigma df n_clusters"),
    "LinearFit": Stored(
        "linear.records:LinearFit",
        "method labels slopes intercept kept n_rows uncertainty cautions r_squared weighted "
        "n_iter sketch_size chosen_rows column_order lack_of_fit triangle",
    ),
}

MIGRATIONS: dict[int, dict[str, Migration]] = {}
