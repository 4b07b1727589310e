"""The stored form of what ``oblong.multinomial`` defines."""

from oblong.store.layout import Migration, Stored

ESTIMATORS: dict[str, Stored] = {
    "MultinomialClassifier": Stored(
        "multinomial.estimator:MultinomialClassifier",
        "reference fit_intercept cov_type bias_reduction",
    ),
}

RECORDS: dict[str, Stored] = {
    "MultinomialFit": Stored(
        "multinomial.records:MultinomialFit",
        "linear classes totals has_intercept log_likelihood is_penalised relations",
    ),
}

MIGRATIONS: dict[int, dict[str, Migration]] = {}
