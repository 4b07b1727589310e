"""The stored form of what ``oblong.penalized`` defines."""

from oblong.store.layout import Migration, Stored

ESTIMATORS: dict[str, Stored] = {}
RECORDS: dict[str, Stored] = {
    "HeldOut": Stored(
        "penalized.held_out:HeldOut",
        "y predictor weights two_classes error std_error baseline_error evidence classes times",
    ),
}
MIGRATIONS: dict[int, dict[str, Migration]] = {}
