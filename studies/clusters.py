"""How often each way of counting clusters finds too many, too few or the right number.

Run ``python -m studies.clusters [SECTION ...]``; it prints one Markdown table per section.
"""

import zlib
from functools import partial

import numpy as np
import pandas as pd
from sklearn.cluster import KMeans
from sklearn.datasets import load_iris, load_wine
from sklearn.metrics import adjusted_rand_score, calinski_harabasz_score, silhouette_score
from sklearn.mixture import GaussianMixture

from oblong import ErrorControlledKMeans
from oblong.clusters.asymptotic import asymptotic_test, split_noise
from oblong.clusters.noise import centre_rows
from oblong.clusters.residual import residual_test
from oblong.simulate import clustered_rows
from studies.runner import PUBLIC_DATA, run

PHONEME = PUBLIC_DATA / "phoneme.csv"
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


def groups(n, p, k=1, d=0.0, noise="normal", balanced=True):
    """A design's name, its true count, and a function from a generator to rows."""
    name = f"{n:,} × {p}, {k} group{'s' * (k > 1)}" + (f" at {d:g}" if k > 1 else "")
    name += ("" if noise == "normal" else f", {noise}") + ("" if balanced else ", unbalanced")
    options = {"n_clusters": k, "distance": d, "noise": noise, "balanced": balanced}
    return name, k, lambda rng: clustered_rows(n, p, **options, random_state=rng).X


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
        cells["valley"] = rates(design, oblong_count, min(runs, 50), seed)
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
            "valley": rates(design, partial(oblong_count, max_clusters=6), 100, seed),
            **{name: rates(design, peer, 20, seed) for name, peer in peers.items()},
        }


def shelf(n, p, rng):
    """A peak at the edge of a flat background: one end of an edge is high, the other just flat."""
    X = rng.random((n, p))
    X[: n // 3] *= 0.25
    return rng.permutation(X)


def disc(rng):
    angles = rng.uniform(0, 2 * np.pi, 1000)
    return np.sqrt(rng.random((1000, 1))) * np.column_stack([np.cos(angles), np.sin(angles)])


def mean_imputed(rng):
    X = np.clip(rng.normal(3.2, 1, (2000, 2)).round(), 1, 5)
    return np.where(rng.random(X.shape) < 0.05, X.mean(axis=0), X)


def two_bars(rng):
    return rng.random((1000, 2)) * [12, 1] + rng.integers(2, size=(1000, 1)) * [0, 2]


def hard_shapes(seed):
    designs = [
        ("uniform, 60 × 1", 1, lambda rng: rng.random((60, 1))),
        ("uniform, 300 × 1", 1, lambda rng: rng.random((300, 1))),
        ("uniform, 20,000 × 1", 1, lambda rng: rng.random((20_000, 1))),
        ("uniform square, 1,000 × 2", 1, lambda rng: rng.random((1000, 2))),
        ("uniform disc, 1,000 × 2", 1, disc),
        ("uniform 10 : 1 bar, 600 × 5", 1, lambda rng: rng.random((600, 5)) * [10, 1, 1, 1, 1]),
        ("normal 10 : 1, 600 × 2", 1, lambda rng: rng.normal(size=(600, 2)) * [10, 1]),
        ("peak on a shelf, 300 × 1", 1, partial(shelf, 300, 1)),
        ("peak on a shelf, 1,000 × 1", 1, partial(shelf, 1000, 1)),
        ("peak on a shelf, 1,000 × 2", 1, partial(shelf, 1000, 2)),
        ("exponential, 600 × 1", 1, lambda rng: rng.exponential(size=(600, 1))),
        ("lognormal, 2,000 × 3", 1, lambda rng: rng.lognormal(size=(2000, 3))),
        ("Cauchy, 2,000 × 2", 1, lambda rng: rng.standard_cauchy((2000, 2))),
        ("normal, 60 × 1,000", 1, lambda rng: rng.normal(size=(60, 1000))),
        ("rounded normal, 2,000 × 2", 1, lambda rng: rng.normal(size=(2000, 2)).round()),
        ("two dice, 1,000 × 2", 1, lambda rng: rng.integers(6, size=(1000, 2))),
        ("log counts, 2,000 × 2", 1, lambda rng: np.log1p(rng.poisson(2, (2000, 2)))),
        ("ratings with imputed means, 2,000 × 2", 1, mean_imputed),
        ("two parallel bars, 1,000 × 2", 2, two_bars),
        groups(900, 1, 3, 6, "uniform"),
    ]
    for design in designs:
        runs = 1000 if design[0].startswith("peak") else 200
        yield {"design": design[0], "runs": runs, "valley": rates(design, oblong_count, runs, seed)}


def power(seed):
    for n, p, distances, runs in [
        (75, 10, [5, 6], 100),
        (150, 10, [4, 5], 100),
        (600, 30, [3.25, 4], 100),
        (600, 30, [3.5], 600),
        (3000, 10, [3, 3.25], 50),
    ]:
        for distance in distances:
            design = groups(n, p, 3, distance)
            cell = rates(design, oblong_count, runs, seed)
            yield {"design": design[0], "runs": runs, "valley": cell}


def real_data(seed):
    data = {"iris": (*load_iris(return_X_y=True), False)}
    data["wine, standardised"] = (*load_wine(return_X_y=True), True)
    if PHONEME.is_file():
        frame = pd.read_csv(PHONEME)
        data["phoneme"] = frame.drop(columns="label"), frame["label"], False
    for name, (X, classes, standardize) in data.items():
        count = partial(oblong_count, X, standardize=standardize)
        model = ErrorControlledKMeans(standardize=standardize).fit(X)
        found = np.bincount([count(random_state=seed + repeat) for repeat in range(50)])
        yield {
            "data": name,
            "classes": len(set(classes)),
            "asymptotic": str(count(test="asymptotic") or "none"),
            "valley": model.n_clusters_,
            "adjusted Rand index": round(adjusted_rand_score(classes, model.labels_), 2),
            "valley, 50 other seeds": ", ".join(f"{k} in {n}" for k, n in enumerate(found) if n),
        }


if __name__ == "__main__":
    run(__doc__, [normal_noise, other_noise, hard_shapes, power, real_data], seed=2021)
