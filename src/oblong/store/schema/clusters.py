"""The stored form of what ``oblong.clusters`` defines."""

from oblong.store.layout import Migration, Stored

ESTIMATORS: dict[str, Stored] = {
    "ErrorControlledKMeans": Stored(
        "clusters.estimator:ErrorControlledKMeans",
        "test alpha max_clusters n_clusters standardize center_rows block_size variance "
        "random_state",
    ),
}

RECORDS: dict[str, Stored] = {
    "ClusterCount": Stored(
        "clusters.records:ClusterCount",
        "test p_values n_clusters statistics noise_variance kappa critical_value checks",
    ),
    "ClusterRule": Stored(
        "clusters.records:ClusterRule", "scaling center_rows directions offsets owners metric"
    ),
    "GroupMetric": Stored("clusters.records:GroupMetric", "centres spreads loadings biases"),
    "ClusterFit": Stored(
        "clusters.records:ClusterFit",
        "count second_count alpha standardized rule labels centres sizes projection "
        "projection_labels notes cautions views chosen deviations",
    ),
}

MIGRATIONS: dict[int, dict[str, Migration]] = {}
