"""The coverage of default intervals, and the size of the overall test, beside named errors."""

import numpy as np
from scipy.signal import lfilter

from oblong import LeastSquares
from studies.runner import run

RUNS = 2000


def skewed(rng, n):
    return np.exp(0.7 * rng.normal(size=n))


def dummy(rng, n):
    return (np.arange(n) < n // 10) * 1.0


def normal(rng, n):
    return rng.normal(size=n)


# The regressor, its noise's standard deviation, and whether rows have survey weights.
ROW_DESIGNS = {
    "noise grows with a skewed x": (skewed, lambda x: 0.5 * x, False),
    "10% dummy, triple noise": (dummy, lambda x: 1 + 2 * x, False),
    "survey weights": (normal, np.ones_like, True),
    "even noise": (normal, np.ones_like, False),
    "even noise, skewed x": (skewed, np.ones_like, False),
    "even noise, 10% dummy": (dummy, np.ones_like, False),
}


def first_slope(model):
    """Whether the interval holds a true slope of 1, and its width; NaN if there is none."""
    table = model.summary().estimates
    low, high = table["conf_low"][1], table["conf_high"][1]
    return (np.nan if np.isnan(low) else low < 1 < high), high - low


def percent(hits):
    given = np.asarray(hits, dtype=float)
    given = given[~np.isnan(given)]
    return f"{100 * given.mean():.1f}" if len(given) else "none"


def rows(seed):
    rng = np.random.default_rng(seed)
    for name, (regressor, spread, weighted) in ROW_DESIGNS.items():
        for n in (50, 200, 2000):
            found, kept = [], []
            for _ in range(RUNS):
                x = regressor(rng, n)
                y = x + spread(x) * rng.normal(size=n)
                weights = rng.lognormal(size=n) if weighted else None
                fits = [
                    LeastSquares(cov_type=kind).fit(x[:, None], y, weights)
                    for kind in ("auto", "classical")
                ]
                found.append([first_slope(fit) for fit in fits])
                kept.append(fits[0].cov_type_ == "classical")
            hits, widths = np.transpose(found)
            yield {
                "design": name,
                "rows": n,
                "default": percent(hits[0]),
                "classical": percent(hits[1]),
                "width ratio": f"{widths[0].mean() / widths[1].mean():.2f}",
                "kept classical": percent(kept),
            }


def clustered_sample(rng, n_clusters, n_treated, uneven=False, n_columns=0):
    """Twenty rows a cluster, or lognormal sizes. Half of the noise's variance is shared."""
    sizes = np.ceil(20 * rng.lognormal(size=n_clusters) if uneven else np.full(n_clusters, 20))
    group = np.repeat(np.arange(n_clusters), sizes.astype(int))
    treated = (group < n_treated) * 1.0
    noise = rng.normal(size=n_clusters)[group] + rng.normal(size=len(group))
    others = np.sign(rng.normal(size=(n_clusters, n_columns)))[group]
    X = np.column_stack([treated, rng.normal(size=len(group)), others])
    return X, treated + noise * (1 + uneven * treated), group


def clusters(seed):
    rng = np.random.default_rng(seed)
    designs = {f"{k} of 30 treated": (30, k) for k in (1, 2, 3, 5, 15)} | {
        "2 of 30, uneven sizes and noise": (30, 2, True),
        "3 of 30, uneven sizes and noise": (30, 3, True),
        "30 of 60, uneven sizes and noise": (60, 30, True),
        "20 of 40, 10 more cluster-level columns": (40, 20, False, 10),
        "3 of 6 treated": (6, 3),
    }
    for name, design in designs.items():
        hits = []
        for _ in range(RUNS // 2):
            X, y, group = clustered_sample(rng, *design)
            fits = (
                LeastSquares(cov_type=it).fit(X, y, clusters=group) for it in ("auto", "cluster")
            )
            hits.append([first_slope(fit)[0] for fit in fits])
        default, named = np.transpose(hits)
        yield {
            "design": name,
            "default": percent(default),
            "no interval": percent(np.isnan(default)),
            "cluster": percent(named),
        }


def series(seed):
    """The regressor and the noise are both autoregressive."""
    rng = np.random.default_rng(seed)
    for n in (100, 500):
        for persistence in (0.0, 0.5, 0.8):
            hits = []
            for _ in range(RUNS // 2):
                x, noise = lfilter([1], [1, -persistence], rng.normal(size=(2, n + 50)))[:, 50:]
                fits = (
                    LeastSquares(cov_type=kind).fit(x[:, None], x + noise, time=np.arange(n))
                    for kind in ("auto", "hac")
                )
                hits.append([first_slope(fit)[0] for fit in fits])
            default, named = map(percent, np.transpose(hits))
            yield {"periods": n, "autocorrelation": persistence, "default": default, "hac": named}


def predictions(seed):
    """Coverage of new responses in each fifth of the fitted values."""
    rng = np.random.default_rng(seed)
    designs = {
        "noise in proportion to a skewed mean": (skewed, lambda x: 0.5 * x),
        "noise from 1 to 3 over a uniform mean": (
            lambda it, n: 9 * it.random(n),
            lambda x: 1 + x / 4.5,
        ),
        "noise exponential in a normal mean": (
            lambda it, n: 4 * normal(it, n),
            lambda x: np.exp(x / 8),
        ),
    }
    for name, (regressor, spread) in designs.items():
        for n in (50, 200, 2000):
            hits = []
            for _ in range(RUNS // 8):
                x = np.append(regressor(rng, n), np.sort(regressor(rng, 500)))
                y = x + spread(x) * rng.normal(size=len(x))
                low, high = LeastSquares().fit(x[:n, None], y[:n]).predict_interval(x[n:, None]).T
                hits.append(((low < y[n:]) & (y[n:] < high)).reshape(5, -1).mean(axis=1))
            fifths = {f"fifth {k}": percent(it) for k, it in enumerate(np.transpose(hits), 1)}
            yield {"design": name, "rows": n, **fifths}


def pure_noise(seed):
    """How often the overall test rejects at 5%, and the finding names a slope."""
    rng = np.random.default_rng(seed)
    for n, p, n_clusters in (
        (50, 10, 0),
        (150, 100, 0),
        (300, 100, 0),
        (1000, 100, 0),
        (600, 10, 30),
        (600, 20, 30),
        (1000, 100, 200),
    ):
        rejects, names = [], []
        for _ in range(RUNS // 8):
            group = np.arange(n) % n_clusters if n_clusters else None
            fit = LeastSquares().fit(rng.normal(size=(n, p)), rng.normal(size=n), clusters=group)
            rejects.append(np.nan if fit.f_test_ is None else fit.f_test_.p_value < 0.05)
            names.append("most clearly" in fit.summary().finding)
        yield {
            "rows": n,
            "columns": p,
            "clusters": n_clusters or "",
            "rejects": percent(rejects),
            "names a slope": percent(names),
        }


if __name__ == "__main__":
    run(__doc__, [rows, clusters, series, predictions, pure_noise], seed=2024)
