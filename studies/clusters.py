"""How often each way of counting clusters finds too many, too few or the right number.

Run ``python -m studies.clusters [SECTION ...]``; it prints one Markdown table per section.
"""

import zlib
from collections import Counter
from functools import partial

import numpy as np
from sklearn.cluster import KMeans
from sklearn.metrics import adjusted_rand_score, calinski_harabasz_score, silhouette_score
from sklearn.mixture import GaussianMixture

from oblong import ErrorControlledKMeans
from oblong.clusters.asymptotic import asymptotic_test, split_noise
from oblong.clusters.noise import centre_rows
from oblong.clusters.residual import residual_test
from studies import cluster_tables as tables
from studies.cluster_designs import (
    CURVES,
    EXPRESSION,
    HIDDEN,
    MANY,
    RECORDING,
    SHAPES,
    SHELVES,
    SUBTYPES,
    TINY,
    groups,
)
from studies.runner import run

RUNS = 10  # For each design of the valley test.
PEER_COUNTS = range(1, 7)
CENTRED = {"center_rows": True, "advance": lambda share: None}


def oblong_count(X, **options):
    return ErrorControlledKMeans(**options).fit(X).n_clusters_


# The estimator would run the valley test beside each of these, and triple the study's time.
def published_count(X):
    X = centre_rows(X)
    noise = split_noise(X, 20, center_rows=True)
    return asymptotic_test(X, 20, 0.05, noise, block_size=1, **CENTRED).count.n_clusters


def residual_count(block_size, X):
    search = centre_rows(X), 20, 0.05, np.random.default_rng(0)
    return residual_test(*search, block_size=block_size, expected=20, **CENTRED).count.n_clusters


def kmeans_fits(X):
    return [KMeans(k, n_init=1, random_state=0).fit(X) for k in PEER_COUNTS]


def best_score_count(score, X):
    return 2 + int(np.argmax([score(X, fit.labels_) for fit in kmeans_fits(X)[1:]]))


def gap_count(X):
    """The gap statistic: 10 references in the principal-axis box, one-standard-error rule."""
    rotated = X @ np.linalg.svd(X - X.mean(axis=0), full_matrices=False)[2].T
    boxes = np.random.default_rng(0).uniform(rotated.min(0), rotated.max(0), (10, *X.shape))
    logs = np.log([[fit.inertia_ for fit in kmeans_fits(data)] for data in [X, *boxes]])
    gaps, errors = logs[1:].mean(axis=0) - logs[0], logs[1:].std(axis=0) * np.sqrt(1.1)
    return 1 + int(np.argmax([*(gaps[:-1] >= gaps[1:] - errors[1:]), True]))


def bic_count(X):
    """The lowest BIC over diagonal and shared-covariance normal mixtures, after 8 EM steps."""

    def bic(k, kind):
        return GaussianMixture(k, covariance_type=kind, max_iter=8, random_state=0).fit(X).bic(X)

    return min(PEER_COUNTS, key=lambda k: min(bic(k, "diag"), bic(k, "tied")))


def rates(design, method, runs, seed):
    """Percentages over, under and right. Every method sees the same data sets."""
    name, truth, draw = design
    seeds = ([seed, zlib.crc32(name.encode()), repeat] for repeat in range(runs))
    counts = np.array([method(draw(np.random.default_rng(s))) for s in seeds], dtype=float)
    shares = (100 * np.mean(hit) for hit in (counts > truth, counts < truth, counts == truth))
    return "/".join(f"{share:.{int(runs > 100)}f}".removesuffix(".0") for share in shares)


def normal_noise(seed):
    designs = [
        (groups(200, 10), 1000),
        (groups(1000, 30), 400),
        (groups(200, 200), 200),
        (groups(1000, 30, 3, 12), 300),
        (groups(1000, 30, 3, 6), 100),
        (groups(1000, 30, 10, 8), 100),
        (groups(1000, 30, 10, 12, balanced=False), 150),
        (groups(200, 200, 10, 24, balanced=False), 100),
        (groups(100_000, 10, 3, 14), 20),
    ]
    methods = {
        "asymptotic": published_count,
        "residual, maximum": partial(residual_count, 1),
        "residual, blocked": partial(residual_count, 25),
    }
    for design, runs in designs:
        cells = {name: rates(design, method, runs, seed) for name, method in methods.items()}
        yield {"design": design[0], "runs": runs, **cells}


def other_noise(seed):
    designs = [
        groups(600, 30),
        groups(600, 30, 3, 5),
        groups(600, 30, 3, 3.5),
        groups(600, 30, 3, 12, "t5"),
        groups(600, 30, 3, 12, "exponential"),
        groups(600, 30, 3, 12, "unequal-columns"),
        groups(600, 30, noise="correlated"),
        groups(600, 30, 3, 12, "unequal-groups"),
        groups(600, 30, 3, 12, "outliers"),
        groups(600, 2, noise="uniform"),
        groups(150, 2, 3, 6),
    ]
    peers = {
        "silhouette": partial(best_score_count, silhouette_score),
        "CH": partial(best_score_count, calinski_harabasz_score),
        "gap": gap_count,
        "BIC": bic_count,
    }
    for design in designs:
        is_wide = design[2](0).shape[1] >= 4
        yield {
            "design": design[0],
            "asymptotic": rates(design, published_count, 100, seed) if is_wide else "",
            "valley": rates(design, partial(oblong_count, max_clusters=6), RUNS, seed),
            **{name: rates(design, peer, 20, seed) for name, peer in peers.items()},
        }


def valley_rates(designs, runs, seed, **options):
    for design in designs:
        cell = rates(design, partial(oblong_count, **options), runs, seed)
        yield {"design": design[0], "runs": runs, "valley": cell}


def hard_shapes(seed):
    yield from valley_rates(SHELVES, 10 * RUNS, seed)
    yield from valley_rates([*SHAPES, *CURVES], RUNS, seed)


def recording(seed):
    return valley_rates(RECORDING, RUNS, seed)


def power(seed):
    close = [(75, 10, 5), (75, 10, 6), (150, 10, 4), (150, 10, 5), (600, 30, 3.5), (600, 30, 4)]
    close += [(3000, 10, 3), (3000, 10, 3.25)]
    yield from valley_rates([groups(n, p, 3, d) for n, p, d in close], RUNS, seed)
    yield from valley_rates([*HIDDEN, *TINY], RUNS, seed)


def many_groups(seed):
    for name, _, draw in MANY:
        counts = (oblong_count(draw(np.random.default_rng([seed, k]))) for k in range(3))
        yield {"design": name, "groups, 3 runs": tally(counts)}


def expression(seed):
    yield from valley_rates(EXPRESSION, RUNS, seed)
    yield from valley_rates(SUBTYPES, 5, seed)


def shuffled_tables(seed):
    for name in tables.WIDE:
        if (table := tables.load(name)) is not None:
            X = table[0].to_numpy()
            design = name, 1, lambda rng, X=X: rng.permuted(X, axis=0)
            yield from valley_rates([design], 3, seed)


def expression_tables(seed):
    return labelled_tables(name for name in tables.EXPRESSION if tables.load(name) is not None)


def tally(counts):
    found = Counter(str(count or "more") for count in counts)
    return ", ".join(f"{count} in {times}" for count, times in found.most_common())


def labelled_tables(names):
    """Default fits with the default seed and four others, beside k-means told the count."""
    scores = []
    for name in names:
        X, classes = tables.load(name)
        fits = [ErrorControlledKMeans(random_state=k).fit(X) for k in range(5)]
        ours = [adjusted_rand_score(classes, fit.labels_) for fit in fits]
        standard = ((X - X.mean()) / X.std()).fillna(0)
        told = KMeans(len(set(classes)), n_init=10, random_state=0).fit_predict(standard)
        scores.append([ours[0], np.mean(ours), adjusted_rand_score(classes, told)])
        counts = tally(fit.n_clusters_ for fit in fits)
        yield index_row(name, "{:,} × {:,}".format(*X.shape), len(set(classes)), counts, scores[-1])
    yield index_row("mean", "", None, "", np.mean(scores, axis=0), digits=3)


def index_row(name, shape, n_classes, counts, scores, digits=2):
    headings = ["index", "index, 5 seeds", "k-means told K"]
    cells = {
        heading: f"{score:.{digits}f}" for heading, score in zip(headings, scores, strict=True)
    }
    return {"table": name, "shape": shape, "classes": n_classes, "groups, 5 seeds": counts, **cells}


def tuning_tables(seed):
    return labelled_tables(tables.TUNING_LABELLED)


def other_tables(seed):
    return labelled_tables(tables.OTHER_LABELLED)


def ungrouped_tables(seed):
    for name in [*tables.TUNING_UNGROUPED, *tables.OTHER_UNGROUPED]:
        X, _ = tables.load(name)
        yield {
            "table": name,
            "shape": "{:,} × {:,}".format(*X.shape),
            "used in development": name in tables.TUNING_UNGROUPED,
            "groups, 2 seeds": tally(oblong_count(X, random_state=k) for k in range(2)),
        }


if __name__ == "__main__":
    run(
        __doc__,
        [
            tuning_tables,
            other_tables,
            ungrouped_tables,
            expression_tables,
            shuffled_tables,
            expression,
            normal_noise,
            other_noise,
            hard_shapes,
            recording,
            power,
            many_groups,
        ],
        seed=2021,
    )
